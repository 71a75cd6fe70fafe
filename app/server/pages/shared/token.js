// Asking for the token when the server refuses the page.

import { token } from "./api.js";
import { card, h, put } from "./dom.js";

/** Fill `main` with the form, and call `open` once it has been sent. */
export function askForToken(main, title, hint, open) {
  const input = h("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*", "aria-label": "Token" });
  const onsubmit = (event) => {
    event.preventDefault();
    token.set(input.value.trim());
    open();
  };
  const form = h("form.row", { onsubmit }, input, h("button.primary", "Open"));
  put(
    main,
    h("div.narrow", card(title, token.get() ? h("p.error", "That token was refused.") : h("p.muted", hint), form)),
  );
  input.focus();
}
