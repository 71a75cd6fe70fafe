// The list of runs.

import { get, link, once, poll } from "../shared/api.js";
import { badge, h, put, sync, table, tableRow } from "../shared/dom.js";
import { cost, count, duration, moment } from "../shared/format.js";

export const STATUSES = ["queued", "running", "waiting", "completed", "failed", "exhausted", "cancelled"];

/** A run's row has `fences`: the time and the cost above which one of its team is an outlier. */
export const RUN_COLUMNS = [
  ["Status", (run) => badge(run.status)],
  ["Task", taskCell, "wide"],
  [
    "Team",
    (run) => [
      run.team,
      run.version && h("span.muted", ` v${run.version}`),
      h("div.muted", run.last_agent !== run.team && run.last_agent),
    ],
    "name",
  ],
  ["Scope", (run) => run.scope, "name"],
  ["Started", (run) => moment(run.created), "muted"],
  ["Time", (run) => figure(run, "seconds", duration, "slow"), "number"],
  ["Tokens", (run) => figure(run, "tokens", count), "number"],
  ["Cost", (run) => figure(run, "usd", (usd) => cost(usd, run.model_calls), "costly"), "number"],
];

function taskCell(run) {
  const title = runLink(run);
  const error = run.set_aside ? `Set aside: ${run.error}` : run.error;
  return [title, error ? h("div.line.error", { title: error }, error) : h("div.line.muted.code", run.id)];
}

function figure(run, name, format, flag) {
  if (run.status === "queued") return "";
  const fence = run.fences?.[name];
  const isOutlier = fence && Number(run[name]) > fence;
  return [
    isOutlier && h("span.flag", { title: `For this team, above ${format(fence)} is an outlier` }, flag),
    format(run[name]),
  ];
}

export function withFences(runs, teams) {
  return runs.map((run) => ({ ...run, fences: teams.find((each) => each.team === run.team)?.fences }));
}

/** A form whose fields are the view's parameters in the address, so that any filter can be linked to. */
export function filters(view, kept, ...fields) {
  const apply = (event) => {
    event.preventDefault();
    location.hash = link(view, { ...kept, ...Object.fromEntries(new FormData(event.currentTarget)) });
  };
  const onchange = (event) => event.target.matches("select") && apply(event);
  return h("form.row.filters", { onsubmit: apply, onchange }, fields, h("button", "Apply"));
}

export function field(name, label, values) {
  return h("input", { name, value: values[name], placeholder: label, "aria-label": label, type: "search" });
}

/** The fields for the team and the scope, which offer the names that the newest runs have. */
export function nameFields(values, signal) {
  const lists = { team: h("datalist", { id: "team-names" }), scope: h("datalist", { id: "scope-names" }) };
  once(signal, async () => {
    const names = await get("names", {}, signal);
    for (const [name, list] of Object.entries(lists))
      put(
        list,
        names[name].map((value) => h("option", { value })),
      );
  });
  return Object.entries({ team: "Team", scope: "Scope" }).map(([name, label]) => {
    const input = field(name, label, values);
    input.setAttribute("list", lists[name].id);
    return [input, lists[name]];
  });
}

function dateField(name, label, values) {
  return h("label.row.muted", label, h("input", { name, value: values[name], type: "date" }));
}

/** The days `from` and `to` are whole ones in the reader's time zone. A later page brings its own `before`. */
function withTimes({ from, to, ...values }) {
  const startOf = (day, later) => {
    const time = new Date(`${day}T00:00`);
    time.setDate(time.getDate() + later);
    return time.toJSON();
  };
  return { since: from && startOf(from, 0), before: to && startOf(to, 1), ...values };
}

export function showRuns(main, values, signal) {
  const { before, ...filter } = values;
  const tabs = ["", ...STATUSES].map((status) => {
    const chosen = status === (values.status ?? "");
    return h("a", { href: link("runs", { ...filter, status }), "aria-current": chosen && "true" }, status || "all");
  });
  const fields = [
    field("text", "Task, error or id", values),
    nameFields(values, signal),
    field("version", "Version", values),
    field("conversation", "Conversation", values),
    field("label", "Label=value", values),
    dateField("from", "From", values),
    dateField("to", "To", values),
  ];
  const list = table(RUN_COLUMNS, []);
  const footer = h("div");
  const form = filters("runs", { status: values.status, since: values.since }, fields);
  put(main, h("div.row.spread", h("div.tabs", tabs), form), h("section.card.flush", list, footer));

  let page = null;
  let teams = [];
  const draw = () =>
    sync(list.querySelector("tbody"), withFences(page.runs, teams), (run) => tableRow(RUN_COLUMNS, run));
  poll(signal, 2, async () => {
    const first = !page;
    page = await get("runs", withTimes(values), signal);
    draw();
    const note = page.runs.length
      ? ""
      : Object.keys(values).length
        ? "No run matches. "
        : "This store has no runs yet. ";
    const parts = Object.entries(page.parts).map(([name, part]) => ` for a ${name} with "${part}" in its name`);
    const isSearch = Boolean(values.text || parts.length);
    const searched = isSearch ? `Searched ${count(page.seen)} runs${parts.join(" and")}.` : "";
    sync(footer, [{ note: note + searched, next: page.next }], (each) => pager("runs", values, each));
    if (first) {
      once(signal, async () => {
        ({ teams } = await get("statistics", { team: values.team, scope: values.scope }, signal));
        draw();
      });
    }
    return !isSearch;
  });
}

export function pager(view, { before, ...filter }, { note, next }) {
  return h(
    "div.row.pager",
    h("span.muted", note),
    before && h("a.button", { href: link(view, filter) }, "Newest"),
    next && h("a.button", { href: link(view, { ...filter, before: next }) }, "Older"),
  );
}

export function runLink({ scope, id, task }) {
  return h("a.line", { href: link("run", { scope, id }) }, task.trim() || "(no text)");
}
