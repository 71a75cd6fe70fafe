// The questions that wait for a person, longest wait first.

import { get, link, poll } from "../shared/api.js";
import { h, put, sync } from "../shared/dom.js";
import { moment } from "../shared/format.js";
import { QuestionCards } from "../shared/question.js";
import { backend } from "./actions.js";
import { runLink } from "./runs.js";

export function showInbox(main, values, signal) {
  const [list, footer] = [h("div.stack"), h("div")];
  put(main, h("div.narrow", h("h1", "Inbox"), list, footer));
  const cards = new QuestionCards(list, { ...backend(signal), heading: origin });
  poll(signal, 1, async () => {
    const { entries, next } = await get("inbox", values, signal);
    await cards.show(entries);
    const note = entries.length ? "" : "No question waits for a person.";
    sync(footer, [{ note, next }], () =>
      h(
        "div.row.pager",
        h("span.muted", note),
        values.after && h("a.button", { href: link("inbox") }, "Longest waits"),
        next && h("a.button", { href: link("inbox", { after: next }) }, "More"),
      ),
    );
  });
}

function origin(run, question) {
  const about = [run.team, run.scope, `asked ${moment(question.asked)}`].filter(Boolean).join(" · ");
  return h("div.origin", runLink(run), h("div.muted", about));
}
