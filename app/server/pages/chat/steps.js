// A run's events as steps. A caller that is not trusted gets fewer events with fewer fields, and so plainer steps.

const ANSWERS = { approve: "Approved", reject: "Rejected" };

export class RunSteps {
  seq = 0;
  all = [];
  /** Who handed off to whom, as graph.js takes it. */
  handoffs = [];
  #open = new Map(); // by path, or a question by its id

  /** What the team has written for the user. */
  get replies() {
    return this.all.filter((step) => step.for_user && step.text);
  }

  add(event) {
    this.seq = event.seq;
    const { path, agent, time } = event;
    const begin = (key, kind, fields) => {
      if (!this.#open.has(key)) this.#open.set(key, this.#push(event, kind, { is_partial: true, ...fields }));
      return this.#open.get(key);
    };
    const end = (key, fields) => {
      Object.assign(this.#open.get(key) ?? {}, { end: [time], is_partial: false }, fields);
      this.#open.delete(key);
    };
    if (!event.type.endsWith("_delta")) {
      // Only a trusted caller is told that a reply is whole. For another, it is when its author goes on.
      for (const [key, step] of this.#open) if (step.kind === "said" && step.agent === agent && key !== path) end(key);
    }
    switch (event.type) {
      case "model_started":
        return begin(path, "model", { title: event.model });
      case "text_delta":
        begin(path, "said").text += event.text;
        return Object.assign(this.#open.get(path), { for_user: event.for_user });
      case "reasoning_delta":
        return (begin(path, "said").reasoning += event.text);
      case "text_reset":
        for (const step of this.all) if (step.path === path) step.text = step.reasoning = "";
        return;
      case "model_finished":
        begin(path, "model", { title: event.model });
        return end(path, { ...reply(event.message), ...cost(event.spent) });
      case "step_failed":
        return end(path, failure(event));
      case "tool_started":
        return begin(path, "tool", {
          title: event.tool,
          arguments: Object.entries(event.arguments ?? {}).map(argument),
        });
      case "tool_finished":
        begin(path, "tool", { title: event.tool });
        return end(
          path,
          event.is_error ? { error: event.message?.text ?? "It failed." } : { text: event.message?.text },
        );
      case "question_asked":
        return begin(event.question.id, "question", { title: event.question.kind, text: event.question.prompt });
      case "question_answered":
        return end(event.question_id, { notes: [ANSWERS[event.answer?.action] ?? "Answered"] });
      case "turn_started":
        return this.all.at(-1)?.kind === "handoff" || this.#push(event, "turn");
      case "handed_off":
        this.#countHandoff(agent, event.to);
        return this.#push(event, "handoff", { title: event.to });
      case "progress":
        if (isTodoList(event)) return this.#push(event, "todos", { title: "to-do list", data: event.data });
        return this.#push(event, "progress", { title: event.name, text: event.data === null ? "" : json(event.data) });
      case "run_ended":
        for (const [key, step] of this.#open) if (step.kind !== "question") end(key);
    }
  }

  #push({ seq, path, agent, time }, kind, fields) {
    this.all.push({ seq, path, agent, kind, start: [time], text: "", reasoning: "", ...fields });
    return this.all.at(-1);
  }

  #countHandoff(from, to) {
    const edge = this.handoffs.find((each) => each.from === from && each.to === to);
    if (edge) edge.count += 1;
    else this.handoffs.push({ from, to, kind: "handoff", count: 1 });
  }
}

function reply({ text, reasoning, calls }) {
  return { text, reasoning, notes: calls.map((call) => `calls ${call.name}`) };
}

/** A call that stopped to wait, or was cancelled, has not gone wrong. The texts are those of agents/core/_stops.py. */
function failure({ error }) {
  if (error.startsWith("It stopped to wait,")) return { notes: ["stopped to wait"] };
  return error === "CancelledError" ? { notes: ["cancelled"] } : { error };
}

function cost({ tokens, usd }) {
  return tokens ? { tokens, usd: usd === undefined ? null : usd / 1e12 } : {};
}

function json(value) {
  return JSON.stringify(value, null, 2);
}

function argument([name, value]) {
  return { name, text: typeof value === "string" ? value : json(value) };
}

function isTodoList({ name, data }) {
  const isItem = (item) => typeof item?.text === "string" && typeof item.status === "string";
  return name === "todos" && Array.isArray(data) && data.every(isItem);
}
