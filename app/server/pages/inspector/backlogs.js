// What waits in the store: queued runs, the messages of durable groups, and their dead letters.

import { get, link, poll, request, showFailure } from "../shared/api.js";
import { card, h, put, sync, table } from "../shared/dom.js";
import { count, duration, moment, plural } from "../shared/format.js";

const age = ({ oldest }) => oldest && duration(Math.max(1, Math.round((Date.now() - new Date(oldest)) / 1000)));
const figure = (heading, name) => [heading, (row) => count(row[name]), "number"];

const RUN_COLUMNS = [
  [
    "Team",
    ({ team, version, scope }) => h("a", { href: link("runs", { status: "queued", team, version, scope }) }, team),
    "name",
  ],
  ["Version", (row) => row.version, "name"],
  ["Scope", (row) => row.scope, "name"],
  figure("Queued", "queued"),
  figure("Delayed", "delayed"),
  ["Longest wait", (row) => row.age, "number"],
];

const GROUP_COLUMNS = [
  ["Group", (row) => row.group, "name"],
  ["Patterns", (row) => h("span.code", row.patterns.join(" ")), "name"],
  figure("Queued", "queued"),
  figure("At work", "at_work"),
  figure("Retrying", "retrying"),
  ["Dead", ({ group, dead }) => dead && h("a.error", { href: link("backlogs", { group }) }, count(dead)), "number"],
  ["Oldest", (row) => row.age, "number"],
];

export function showBacklogs(main, values, signal) {
  const [queued, grouped, dead, footer] = [h("div"), h("div"), h("div"), h("div")];
  const title = values.group ? `Dead letters of ${values.group}` : "Dead letters";
  put(
    main,
    h("h1", "Backlogs"),
    card("Queued runs", queued),
    card("Durable groups", grouped),
    card(title, dead, footer),
  );
  // A letter keeps its place until the page is left. If it moved, a second click could discard another.
  const listed = new Map();
  poll(signal, 2, async () => {
    const { runs, groups, letters, next } = await get("backlogs", values, signal);
    fill(queued, RUN_COLUMNS, runs, "No run is queued.");
    fill(grouped, GROUP_COLUMNS, groups, "There are no durable groups.");
    for (const letter of letters) listed.set(letter.id, listed.get(letter.id) ?? letter);
    sync(dead, [...listed.values()], drawLetter);
    sync(footer, [{ next, isEmpty: !listed.size }], () =>
      h(
        "div.row.pager.flush",
        h("span.muted", !listed.size && "No message has been given up on."),
        (values.after || values.group) && h("a.button", { href: link("backlogs") }, "All, from the oldest"),
        next && h("a.button", { href: link("backlogs", { group: values.group, after: next }) }, "More"),
      ),
    );
  });
}

function fill(parent, columns, { rows, total }, none) {
  const aged = rows.map((row) => ({ ...row, age: age(row) }));
  const rest = total > rows.length && h("p.muted", `These are the largest ${count(rows.length)} of ${count(total)}.`);
  sync(parent, [[aged, total]], () => h("div", total ? table(columns, aged) : h("span.muted", none), rest));
}

function drawLetter({ id, group, topic, type, message, scope, published, attempts, error }) {
  const problem = h("p.error", { role: "alert" });
  const settle = async (action, done) => {
    try {
      const found = await (await request(action, { id }, { body: "{}" })).json();
      put(actions, h("span.answered.row", found ? done : "Somebody else has dealt with it."));
    } catch (failure) {
      showFailure(problem, failure);
    }
  };
  const discard = () => confirm("Delete this message for good?") && settle("discard", "Discarded.");
  const actions = h(
    "div.row",
    h("button", { onclick: () => settle("resend", "Sent again.") }, "Send again"),
    h("button.danger", { onclick: discard }, "Discard"),
  );
  const about = [group, scope, type, moment(published), plural(attempts, "attempt")].filter(Boolean).join(" · ");
  return h(
    "div.letter",
    h("div.row.spread", h("div", h("code", topic), h("div.muted.small", about)), actions),
    h("div.text.error", error),
    h(
      "div.given",
      message.map(({ name, text }) => [h("span.code", name), h("div.text.code", text)]),
    ),
    problem,
  );
}
