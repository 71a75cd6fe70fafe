// Failures, latency and cost over the newest runs.

import { get, link, once } from "../shared/api.js";
import { card, h, meter, put, table } from "../shared/dom.js";
import { cost, count, duration, moment, percent, plural } from "../shared/format.js";
import { RUN_COLUMNS, STATUSES, filters, nameFields, withFences } from "./runs.js";

const WINDOWS = [100, 1000, 10000, 100000];
const OUTLIERS = 20;

const rate = (row, whole) => h("div.rate", meter(row.failed / (whole || 1), "bad"), percent(row.failed, whole));

const teamColumns = (scope) => [
  ["Team", (row) => h("a", { href: link("runs", { team: row.team, scope }) }, row.team), "name"],
  ["Runs", (row) => count(row.runs), "number"],
  ["Failure rate", (row) => rate(row, row.ended), "number"],
  ["Latency p50", (row) => duration(row.seconds.p50), "number"],
  ["Latency p99", (row) => duration(row.seconds.p99), "number"],
  ["Cost per run", (row) => cost(row.usd.mean, row.model_calls), "number"],
  ["Cost p99", (row) => cost(row.usd.p99, row.model_calls), "number"],
  ["Total cost", (row) => cost(row.total_usd, row.model_calls), "number"],
];

const ROLE_COLUMNS = [
  ["Role", (row) => [row.role, row.team !== row.role && h("span.muted", " in ", row.team)], "name"],
  ["Runs", (row) => count(row.runs), "number"],
  ["Failure rate", (row) => rate(row, row.runs), "number"],
  ["Model errors", (row) => percent(row.model_errors, row.model_calls), "number"],
  ["Tool errors", (row) => percent(row.tool_errors, row.tool_calls), "number"],
  ["Model call p50", (row) => duration(row.seconds.p50), "number"],
  ["Model call p99", (row) => duration(row.seconds.p99), "number"],
  ["Cost per run", (row) => cost(row.usd, row.model_calls), "number"],
  ["Feedback", ({ feedback }) => (feedback.runs ? `${feedback.score.toFixed(2)} from ${plural(feedback.runs, "run")}` : "–"), "number"],
];

const DRIFT_COLUMNS = [
  ["Task or group", (row) => [row.group, h("span.muted", " for ", row.team)], "name"],
  ["Runs", (row) => count(row.runs), "number"],
  ["Drift", (row) => percent(row.drift, 1), "number"],
  ["Roles, with their runs", (row) => Object.entries(row.roles).map(([role, runs]) => `${role} (${runs})`).join(", "), "name"],
];

function drawDrift({ groups, drift }) {
  const note = `Of ${plural(groups, "task")} that came more than once, ${drift.length ? "these" : "none"} went to different roles.`;
  return groups > 0 && [h("h3", "Role drift"), h("p.muted", note), drift.length > 0 && table(DRIFT_COLUMNS, drift)];
}

export function showStatistics(main, values, signal) {
  const chosen = Number(values.window ?? 10000);
  const options = WINDOWS.map((size) =>
    h("option", { value: size, selected: size === chosen }, `Newest ${count(size)} runs`),
  );
  const fields = [h("select", { name: "window", "aria-label": "Window" }, options), nameFields(values, signal)];
  const [body, roles] = [h("div.stack", h("p.muted", "Reading runs…")), h("div", h("p.muted", "Reading journals…"))];
  put(main, h("div.row.spread", h("h1", "Statistics"), filters("statistics", {}, fields)), body);
  once(signal, async () => {
    const figures = await get("statistics", values, signal);
    put(body, figures.runs ? drawFigures(figures, roles, values.scope) : h("p.muted", "There are no runs to count."));
    const found = await get("roles", values, signal);
    const note = `From the journals of the newest ${plural(found.runs, "run")}. A failure counts against the role in which it arose, out of the runs it took part in.`;
    put(roles, h("p.muted", note), table(ROLE_COLUMNS, found.roles), drawDrift(found));
  });
}

function drawFigures(figures, roles, scope) {
  const { runs, ended, failed, seconds, usd, model_calls, since, until, teams, outliers, outlier_count } = figures;
  const tile = (name, value, note) =>
    h("div.card.tile", h("div.muted", name), h("strong", value), h("div.muted.small", note));
  const rule = "took far more time or money than is usual for the team";
  return [
    h(
      "p.window",
      `These figures cover the newest ${plural(runs, "run")}, started from ${moment(since)} to ${moment(until)}.`,
    ),
    h(
      "div.tiles",
      tile("Failure rate", percent(failed, ended), `${count(failed)} of ${count(ended)} failed or exhausted`),
      tile("Latency p50", duration(seconds.p50), "without waits for people"),
      tile("Latency p99", duration(seconds.p99), "without waits for people"),
      tile("Cost per run", cost(usd.mean, model_calls), `mean; p99 is ${cost(usd.p99, model_calls)}`),
      tile("Total cost", cost(figures.total_usd, model_calls), "of models with a known price"),
    ),
    drawColumns(figures),
    card("By role", roles),
    card("By team", table(teamColumns(scope), teams)),
    card(
      "Outliers",
      h(
        "p.muted",
        `${plural(outlier_count, "run")} ${rule}.`,
        outlier_count > outliers.length && ` These are the ${count(outliers.length)} furthest out.`,
      ),
      outliers.length > 0 && drawOutliers(h("div"), withFences(outliers, teams), OUTLIERS),
    ),
  ];
}

function drawOutliers(parent, runs, shown) {
  const more = h("button", { onclick: () => drawOutliers(parent, runs, 2 * shown) }, "Show more");
  return put(parent, table(RUN_COLUMNS, runs.slice(0, shown)), shown < runs.length && h("div.row.pager", more));
}

function drawColumns({ columns, statuses, since, until }) {
  const tallest = Math.max(...columns.map((column) => Object.values(column).reduce((sum, each) => sum + each, 0)));
  const present = (counts) => STATUSES.filter((status) => counts[status]);
  const column = (counts) =>
    h(
      "div",
      {
        title: present(counts)
          .map((status) => `${count(counts[status])} ${status}`)
          .join(", "),
      },
      present(counts).map((status) =>
        h(`div.${status}`, { style: { height: `${(100 * counts[status]) / tallest}%` } }),
      ),
    );
  const legend = h(
    "span.legend",
    present(statuses).map((status) => h(`span.${status}`, `${count(statuses[status])} ${status}`)),
  );
  const axis = h("div.row.spread.muted.small", h("span", moment(since)), h("span", moment(until)));
  return card(["Runs over time", legend], h("div.chart", columns.map(column)), axis);
}
