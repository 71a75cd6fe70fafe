// The chat page. The address names the conversation after its "#", so a reload comes back to it.

import { get, once } from "../shared/api.js";
import { h, put } from "../shared/dom.js";
import { askForToken } from "../shared/token.js";
import { showChat } from "./chat.js";

const [main, earlier] = [document.querySelector("main"), document.getElementById("earlier")];
let current = new AbortController();

function route() {
  current.abort();
  const { signal } = (current = new AbortController());
  const conversation = new URLSearchParams(location.hash.slice(1)).get("chat") || newId();
  history.replaceState(null, "", address(conversation));
  put(main);
  once(signal, async () => {
    const about = await get("page/about", {}, signal);
    await listEarlier(conversation, signal);
    put(document.getElementById("team"), about.team);
    document.title = `${about.team} · Covey`;
    showChat(main, conversation, about, signal);
  });
}

function address(conversation) {
  return `#${new URLSearchParams({ chat: conversation })}`;
}

/** Not `crypto.randomUUID`, which a page that is served over plain HTTP does not have. */
function newId() {
  return [...crypto.getRandomValues(new Uint8Array(12))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** The conversations of the caller's newest runs, each named by the earliest of those. */
async function listEarlier(shown, signal) {
  const { runs } = await get("runs", {}, signal);
  const others = runs.filter(({ conversation }) => conversation && conversation !== shown);
  const titles = new Map(
    others.map(({ conversation, task }) => [conversation, task.trim().slice(0, 60) || conversation]),
  );
  put(
    earlier,
    h("option", { hidden: true }, "Earlier chats"),
    [...titles].map(([value, title]) => h("option", { value }, title)),
  );
  earlier.hidden = !titles.size;
}

earlier.addEventListener("change", () => (location.hash = address(earlier.value)));
addEventListener("hashchange", route);
addEventListener("locked", () => {
  current.abort();
  askForToken(
    main,
    "This server needs a token",
    "It is the value of COVEY_TOKEN, or the one that you were given.",
    route,
  );
});
route();
