// One step of a run, as inspector/_step.py describes it.

import { card, h, table } from "./dom.js";
import { drawMedia, opener } from "./files.js";
import { bytes, dollars, duration, plural } from "./format.js";

const [FOLDED_LINES, FOLDED_CHARACTERS] = [6, 600];
const TODO_MARKS = { pending: "○", in_progress: "◐", done: "●" };

/** Whether the step's text is somebody's reply, and so Markdown. Any other text is shown as it is. */
export function isProse(step) {
  return ["model", "said", "output", "background"].includes(step.kind);
}

/**
 * `page` has the `markdown` that was loaded, and the set of the parts that are `opened`, which outlives a redraw.
 * For the steps that need them, it has `file(path)` and `media(attachment)` to load one, and `runLink(id)`.
 */
export function drawStep(step, page) {
  const { kind, agent, title, text, error, notes = [], media = [] } = step;
  const shell = (spec, ...children) => h(`div.step.${spec}`, { tabindex: -1 }, children);
  const part = (name) => disclosure(page.opened, `${step.seq} ${name}`);
  switch (kind) {
    case "handoff":
      return shell("handoff", h("span", `${agent} hands off to ${title}`));
    case "turn":
      return shell("handoff", h("span", `${agent} takes a turn`));
    case "file":
      if (step.data === null) return shell("minor", h("div.row", `${agent} deleted`, h("code", title)));
      return shell(
        "minor",
        h(
          "div.row",
          `${agent} wrote`,
          opener(title, () => page.file(title)),
          bytes(step.data),
        ),
      );
    case "child":
      return shell("minor", h("div.row", `${agent} started a run of ${title}`, page.runLink(step.data)));
    case "verdict":
      return shell(
        `verdict.${step.data}`,
        h("div.row", h("span.flag", title), h("span.muted.small", agent)),
        text && folded("div.text", text, part("text")),
        drawNotes(notes),
      );
  }
  const isCode = kind === "tool" || kind === "progress";
  const body = () => {
    if (isProse(step)) return page.markdown.draw(step);
    if (isCode) return folded("div.text.code.result", text, part("text"));
    return kind === "history" ? folded("div.text", text, part("text")) : h("div.text", text);
  };
  const isOneLine = kind === "model" && !text; // It only calls tools, as most replies in long work do.
  const argument = ({ name, text }) => [h("span.code", name), folded("div.text.code", text, part(`argument ${name}`))];
  return shell(
    error ? `${kind}.broken` : kind,
    h(
      "div.row",
      h("strong", agent),
      isCode ? h("code", title) : h("span.muted", kind === "history" ? "earlier" : title),
      isOneLine && drawNotes(notes),
      h("span.muted.figures", figures(step)),
    ),
    step.reasoning && part("reasoning")("Reasoning", h("div.text.muted", step.reasoning), step.is_partial && !text),
    step.arguments?.length > 0 && h("div.given", step.arguments.map(argument)),
    text && (step.is_data ? part("text")("Its reply, as JSON", body()) : body()),
    kind === "plan" && drawPlan(step.data, part),
    kind === "todos" && part("list")(todoCount(step.data), todoList(step.data)),
    error && h("div.text.error", error),
    media.length > 0 &&
      h(
        "div.row.media",
        media.map((each) => drawMedia(each, () => page.media(each))),
      ),
    !isOneLine && drawNotes(notes),
  );
}

/** A card for the latest to-do list of each agent that keeps one. */
export function drawTodos(step) {
  return card([`To do: ${step.agent}`, h("span.muted.small", todoCount(step.data))], todoList(step.data));
}

export function latestTodos(steps) {
  return [...new Map(steps.filter((step) => step.kind === "todos").map((step) => [step.agent, step])).values()];
}

function figures({ kind, start, end, tokens, usd }) {
  const timed = kind === "model" || kind === "tool";
  const time = timed && (end ? duration(end[0] - start[0]) : "in progress");
  const cost = usd === null ? "price unknown" : usd && dollars(usd);
  return [time, tokens && plural(tokens, "token"), cost].filter(Boolean).join(" · ");
}

function drawNotes(notes) {
  return (
    notes.length > 0 &&
    h(
      "div.row.notes",
      notes.map((note) => h("span", note)),
    )
  );
}

/** Gives a function that draws the part called `key`, open if the reader has opened it. */
function disclosure(opened, key) {
  return (summary, content, isOpen = false) => {
    const onclick = () => opened[details.open ? "delete" : "add"](key);
    const details = h("details", { open: isOpen || opened.has(key) }, h("summary", { onclick }, summary), content);
    return details;
  };
}

/** The start of a long text, and the rest on a click. */
function folded(spec, text, disclose) {
  const lines = text.split("\n");
  if (lines.length <= FOLDED_LINES + 2 && text.length <= 1.5 * FOLDED_CHARACTERS) return h(spec, text);
  const start = lines.slice(0, FOLDED_LINES).join("\n").slice(0, FOLDED_CHARACTERS);
  const size = lines.length > FOLDED_LINES ? plural(lines.length, "line") : plural(text.length, "character");
  return h("div.folded", h(`${spec}.start`, `${start} …`), disclose(`All ${size}`, h(spec, text)));
}

function drawPlan({ roles, steps, new_tools = [] }, part) {
  const role = ({ name, reason, tools = [], instructions }) =>
    h(
      "li",
      h("strong", name),
      reason && ` ${reason}`,
      tools.map((tool) => [" ", h("code", tool)]),
      instructions && part(`role ${name}`)("Instructions", h("div.text", instructions)),
    );
  const runsOn = new Map(roles.map(({ name, member, model }) => [name, member ? "existing member" : model]));
  const columns = [
    ["Step", (step) => h("code", step.id)],
    ["Role", (step) => step.role],
    ...([...runsOn.values()].some(Boolean) ? [["Member or model", (step) => runsOn.get(step.role)]] : []),
    ["Task", (step) => step.task],
    ["After", (step) => step.needs?.join(", ")],
  ];
  const written = ({ name, code }) => part(`tool ${name}`)(`New tool ${name}`, h("pre", code));
  return h("div.prose", h("ul", roles.map(role)), table(columns, steps), new_tools.map(written));
}

function todoCount(items) {
  return `${items.filter((item) => item.status === "done").length} of ${items.length} done`;
}

function todoList(items) {
  const item = ({ text, status }) =>
    h(
      "li",
      { "data-status": status },
      h("span", { title: status.replace("_", " ") }, TODO_MARKS[status] ?? "○"),
      h("span", text),
    );
  return h("ul.todo", items.map(item));
}
