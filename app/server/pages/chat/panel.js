// The run beside the chat: its spend, handoffs, to-do lists, files and steps.

import { request } from "../shared/api.js";
import { badge, card, h, keepingToTheEnd, put, sync } from "../shared/dom.js";
import { drawFiles } from "../shared/files.js";
import { cost, count } from "../shared/format.js";
import { drawGraph } from "../shared/graph.js";
import { Markdown } from "../shared/markdown.js";
import { drawStep, drawTodos, isProse, latestTodos } from "../shared/step.js";
import { runPath } from "./watch.js";

export class Panel {
  element = h(
    "aside.stack",
    { "aria-label": "Run" },
    card("Run", h("span.muted", "Its steps, handoffs and spend will appear here.")),
  );
  #watch = null;

  async show(watch, signal) {
    if (!watch?.view) return;
    if (watch !== this.#watch) this.#reset(watch);
    const { view, steps, files } = watch;
    const all = steps.all.map((step) => ({ ...step })); // It grows while the Markdown loads.
    await this.page.markdown.load(all.filter(isProse), signal);
    const file = async (path) =>
      (await request(`${runPath(watch.id)}/files/${encodeURIComponent(path)}`, {}, { signal })).blob();
    sync(this.parts.summary, [[view.status, view.usage, watch.id]], drawSummary);
    keepingToTheEnd(
      this.parts.details,
      () => {
        sync(this.parts.graph, steps.handoffs.length ? [steps.handoffs] : [], (edges) =>
          card("Handoffs", drawGraph(edges)),
        );
        sync(this.parts.todos, latestTodos(all), drawTodos);
        sync(this.parts.files, files.length ? [files] : [], () => drawFiles(files, file));
        sync(this.parts.steps, all, (step) => drawStep(step, this.page));
      },
      watch.isOpen,
    );
  }

  #reset(watch) {
    const [summary, graph, todos, files, steps] = [h("div"), h("div"), h("div.stack"), h("div"), h("div.transcript")];
    const details = h("div.stack.details", graph, todos, files, card("Steps", steps));
    this.#watch = watch;
    this.parts = { summary, details, graph, todos, files, steps };
    this.page = { markdown: new Markdown(), opened: new Set() };
    put(this.element, summary, details);
  }
}

/** A call in flight counts as the most that it can cost. */
function drawSummary([status, usage, id]) {
  const most = usage?.estimated ? "≤ " : "";
  const figure = (name, value) => h("div", h("div.muted.small", name), h("strong", value));
  const figures = usage && [
    figure("Cost", (Number(usage.usd) ? most : "") + cost(usage.usd, usage.model_calls)),
    figure("Tokens", most + count(usage.tokens)),
    figure("Model calls", count(usage.model_calls)),
    figure("Tool calls", count(usage.tool_calls)),
  ];
  return card([h("span", "Run ", h("span.muted.code", id)), badge(status)], h("div.row.spread.spend", figures));
}
