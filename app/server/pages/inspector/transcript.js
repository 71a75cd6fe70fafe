// A run's steps in order, with filters for a long one.

import { link, request } from "../shared/api.js";
import { h, keepingToTheEnd, put, sync } from "../shared/dom.js";
import { count } from "../shared/format.js";
import { Markdown } from "../shared/markdown.js";
import { drawStep, isProse } from "../shared/step.js";

const KINDS = {
  "All steps": () => true,
  Messages: (step) => step.text && (isProse(step) || ["user", "question"].includes(step.kind)),
  "Tool calls": (step) => step.kind === "tool",
  "Plans and verdicts": (step) => ["plan", "verdict"].includes(step.kind),
  Errors: (step) => step.error || (step.kind === "verdict" && step.data === "bad"),
};

export class Transcript {
  #steps = [];
  #shown = [];
  #list = h("div.transcript");
  #count = h("span.muted.small");
  #agent = h("select", { "aria-label": "Agent" });
  #kind = h(
    "select",
    { "aria-label": "Kind of step" },
    Object.keys(KINDS).map((name) => h("option", name)),
  );
  #plain = h("input", { type: "checkbox" });
  #markdown = new Markdown();

  constructor({ scope, id }, signal) {
    const load = async (path, values) => (await request(path, { scope, id, ...values }, { signal })).blob();
    this.signal = signal;
    this.page = {
      opened: new Set(),
      file: (path) => load("file", { path }),
      media: ({ seq, message, index }) => load("media", { seq, message, index }),
      runLink: (child) => h("a.code", { href: link("run", { scope, id: child }) }, child),
    };
    const onchange = () => {
      this.#draw();
      if (this.element.getBoundingClientRect().top < 0) this.element.scrollIntoView();
    };
    const top = h("button", { onclick: () => scrollTo(0, 0) }, "Top");
    const end = h("button", { onclick: () => scrollTo(0, document.body.scrollHeight) }, "End");
    const plain = h("label.row.muted", this.#plain, "Plain text");
    const toolbar = h(
      "div.row.toolbar",
      { onchange },
      h("h2", "Transcript"),
      this.#count,
      this.#agent,
      this.#kind,
      plain,
      top,
      end,
    );
    this.element = h("section.card", toolbar, this.#list);
  }

  async show(steps) {
    const marked = steps.map((step, index) => ({
      ...step,
      is_partial: !step.end,
      // The plan that follows says the same, and can be read.
      is_data: step.kind === "model" && step.text.startsWith("{") && leadsToPlan(step, steps, index),
    }));
    await this.#markdown.load(marked.filter(isProse), this.signal);
    this.#steps = marked;
    const agents = new Set(
      steps.filter((step) => !["user", "history", "output"].includes(step.kind)).map((step) => step.agent),
    );
    sync(this.#agent, ["", ...agents], (name) => h("option", { value: name }, name || "All agents"));
    keepingToTheEnd(document.scrollingElement, () => this.#draw(), scrollY > 0);
  }

  /** Go to the step at this index of all the steps. */
  reveal(index) {
    if (!this.#shown.includes(this.#steps[index])) {
      this.#agent.selectedIndex = this.#kind.selectedIndex = 0;
      this.#draw();
    }
    const element = this.#list.children[this.#shown.indexOf(this.#steps[index])];
    element.scrollIntoView();
    element.focus({ preventScroll: true });
  }

  #draw() {
    const [agent, isPlain] = [this.#agent.value, this.#plain.checked];
    this.#shown = this.#steps.filter((step) => (!agent || step.agent === agent) && KINDS[this.#kind.value](step));
    const page = { ...this.page, markdown: isPlain ? new Markdown() : this.#markdown };
    sync(
      this.#list,
      this.#shown.map((step) => ({ ...step, isPlain })),
      (step) => drawStep(step, page),
    );
    const [shown, all] = [this.#shown.length, this.#steps.length].map(count);
    put(this.#count, shown === all ? `${all} steps` : `${shown} of ${all} steps`);
  }
}

function leadsToPlan(step, steps, index) {
  const next = steps.find((each, at) => at > index && each.agent === step.agent && each.kind !== "verdict");
  return next?.kind === "plan";
}
