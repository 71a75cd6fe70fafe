// A lane for each agent. Time at work is to scale, and every pause has one width however long it lasted.

import { h } from "../shared/dom.js";
import { duration } from "../shared/format.js";

const KINDS = { model: "model call", tool: "tool call", question: "question", wait: "wait", broken: "error" };
const waits = (step) => step.kind === "question" || step.kind === "wait";
const PAUSES = { waiting: "waited", interrupted: "no process", failed: "failed", exhausted: "exhausted" };
const ROW = 24;

export const LEGEND = h(
  "span.legend",
  Object.entries(KINDS).map(([kind, name]) => h(`span.${kind}`, name)),
);

export function drawTimeline(steps, pauses, now, reveal) {
  const asking = steps.some((step) => waits(step) && !step.end);
  const gaps = pauses.length + asking;
  const gap = Math.min(12, 36 / gaps);
  const at = ([seconds, pausesBefore]) => (seconds / (now[0] || 1)) * (100 - gaps * gap) + pausesBefore * gap;

  const lanes = new Map();
  steps.forEach((step, index) => {
    if (!(step.kind in KINDS)) return;
    const [from, to] = [at(step.start), step.end ? at(step.end) : waits(step) ? 100 : at(now)];
    if (!lanes.has(step.agent)) lanes.set(step.agent, { ends: [], bars: [] });
    const { ends, bars } = lanes.get(step.agent);
    const free = ends.findIndex((end) => end <= from);
    const row = free < 0 ? ends.length : free;
    ends[row] = to;
    bars.push(bar(step, from, to, row, () => reveal(index)));
  });
  if (!lanes.size) return h("p.muted", "No model or tool has been called.");

  const band = (moment, label) =>
    h("div.pause", { title: label, style: { left: `${at(moment)}%`, width: `${gap}%` } }, label);
  const bands = pauses.map((pause) => band(pause.at, `${PAUSES[pause.why] ?? pause.why} ${duration(pause.seconds)}`));
  const marks = ticks(now[0])
    .map((seconds) => [seconds, at([seconds, pauses.filter((pause) => pause.at[0] < seconds).length])])
    .filter(
      ([, left]) =>
        ![...pauses.map((pause) => at(pause.at)), asking ? at(now) : 100].some(
          (edge) => left <= edge && edge - left < 5,
        ),
    )
    .map(([seconds, left]) => h("div.tick", { style: { left: `${left}%` } }, seconds ? duration(seconds) : "0"));
  const rows = [...lanes].map(([agent, { ends, bars }]) =>
    h(
      "div.lane",
      h("div.line", { title: agent }, agent),
      h("div.track", { style: { height: `${ends.length * ROW}px` } }, bars),
    ),
  );
  return h("div.timeline", h("div.axis", marks, bands, asking && band(now, "waiting")), rows);
}

function bar(step, from, to, row, onclick) {
  const title = `${KINDS[step.kind]} ${step.title}${step.end && !waits(step) ? `, ${duration(step.end[0] - step.start[0])}` : ""}`;
  const style = { left: `${from}%`, width: `${to - from}%`, top: `${row * ROW}px` };
  const spec = `button.bar.${step.error ? "broken" : step.kind}.${!step.end ? "open" : to - from < 0.6 ? "thin" : ""}`;
  return h(spec, { title, "aria-label": title, style, onclick }, to - from > 4 && step.title);
}

/** Round numbers of seconds from 0 to `total`. */
function ticks(total) {
  const power = 10 ** Math.floor(Math.log10(Math.max(total, 0.001) / 8));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((size) => total / size <= 8) ?? 10 * power;
  return Array.from({ length: Math.floor(total / step) + 1 }, (_, index) => index * step);
}
