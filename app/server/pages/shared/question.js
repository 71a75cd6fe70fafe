// The card of a question: a form until it is settled, and then who decided what.

import { showFailure } from "./api.js";
import { h, put } from "./dom.js";
import { moment } from "./format.js";

/** A card is drawn once, and keeps its place until the page is left. If it moved, a click could approve another call. */
export class QuestionCards {
  #cards = new Map();

  /**
   * `backend` is how the page reaches the server. `answer(run, question, body)` sends JSON text and gives
   * {outcome, is_taken}, and `outcome(run, question)` gives what came of a question. It may also have
   * `heading(run, question)` and `mayAnswer(question)`, and `takesNotes` if an answer can carry a note.
   */
  constructor(parent, backend) {
    Object.assign(this, { parent, backend });
  }

  /** `entries` are {run, question}. A card that is not among them is asked about, since it need not be settled. */
  async show(entries) {
    const unlisted = new Set(this.#cards.values());
    for (const { run, question } of entries) {
      const key = JSON.stringify([run.scope ?? "", run.id, question.id, question.asked]);
      if (!this.#cards.has(key)) {
        this.#cards.set(key, new QuestionCard(key, run, question, this.backend));
        this.parent.append(this.#cards.get(key).element);
      }
      unlisted.delete(this.#cards.get(key));
      this.#cards.get(key).settle(question.outcome);
    }
    await Promise.all([...unlisted].filter((card) => !card.isFinal).map((card) => card.refresh()));
  }
}

class QuestionCard {
  #outcome = null;
  #isAnswering = false;
  #isLate = false;

  constructor(key, run, question, backend) {
    Object.assign(this, { run, question, backend, draft: new Draft(key) });
    const { kind, agent, tool, prompt, deadline } = question;
    const titles = {
      approval: tool ? [agent, " asks to call ", h("code", tool)] : [agent, " asks for approval"],
      interrupted: [agent, " was interrupted while calling ", h("code", tool)],
      input: [agent, " asks"],
      paused: ["Paused before ", agent],
    };
    // Where the prompt only repeats the call, the news is what follows the question mark.
    const repeats = kind === "approval" && prompt.startsWith(`May ${agent} call ${tool}(`);
    const text = repeats ? prompt.slice(prompt.lastIndexOf(")?") + 2).trim() : prompt;
    this.body = h("div", this.#form());
    this.element = h(
      "section.card.question",
      backend.heading?.(run, question),
      h("h3", titles[kind]),
      text && h("p.text", text),
      deadline &&
        h(
          "p.muted",
          `If nobody has answered by ${moment(deadline)}, it counts as: ${question.default ?? "its default answer"}`,
        ),
      this.body,
    );
  }

  /** Whether nothing more can happen to it. */
  get isFinal() {
    return this.#outcome !== null && this.#outcome.by !== null && !this.#outcome.is_unread;
  }

  async refresh() {
    this.settle(await this.backend.outcome(this.run, this.question));
  }

  /** An answer is for good, so an older report cannot undo it. A question that was withdrawn can be open again. */
  settle(outcome) {
    const isAnswered = this.#outcome !== null && this.#outcome.by !== null;
    if (this.#isAnswering || (isAnswered && !outcome) || JSON.stringify(outcome) === JSON.stringify(this.#outcome))
      return;
    // The card must not shrink, or the next one would move under the pointer.
    this.element.style.minHeight = `${this.element.offsetHeight}px`;
    this.element.classList.toggle("settled", outcome !== null);
    this.#outcome = outcome;
    put(this.body, outcome ? this.#settled(outcome) : this.#form());
  }

  #settled({ text, arguments: final, is_unread }) {
    const typed = this.draft.summary();
    const next = is_unread ? ` The run goes on as soon as a node hosts "${this.run.team}".` : "";
    return [
      h(
        "div.arguments",
        final.map((argument) => argumentEditor(argument).row),
      ),
      h("div.row.answered", `${text}${/[.!?]$/.test(text) ? "" : "."}${next}`),
      this.#isLate && h("p.error", { role: "alert" }, "Your answer was not taken, because this was settled first."),
      typed && h("p.muted.text", `You had typed: ${typed}`),
    ];
  }

  #form() {
    const { kind, arguments: given } = this.question;
    if (this.backend.mayAnswer?.(this.question) === false) {
      const rows = given.map((argument) => argumentEditor(argument).row);
      return [h("div.arguments", rows), h("div.row.answered", "It waits for somebody who may approve it.")];
    }
    const editors = given.map((argument) => argumentEditor(argument, kind === "approval" && this.draft));
    const labels = { approval: "Reason", interrupted: "The result or a reason", input: "Your answer" };
    const noted =
      this.backend.takesNotes && { approval: "Reason or note", interrupted: "The result, a reason or a note" }[kind];
    const label = noted || (labels[kind] ?? "A message, or your reply in its place");
    const note = this.draft.keep("", h("textarea", { rows: 1, placeholder: label, "aria-label": label }));
    const problem = h("p.error.text", { role: "alert" });
    const said = (name) => () => `,"${name}":${JSON.stringify(note.value)}`;
    const remark = this.backend.takesNotes ? said("note") : () => "";
    const written = () =>
      note.value.trim() || confirm("Your answer is empty. Send it all the same?") ? said("text")() : null;
    const edits = () => {
      const changed = editors.map((editor) => editor.edit()).filter(Boolean);
      return (changed.length ? `,"arguments":{${changed}}` : "") + remark();
    };
    const button = (spec, name, action, details) =>
      h(spec, { onclick: () => this.#answer(form, problem, action, details) }, name);
    const reject = button("button.danger", "Reject", "reject", said("reason"));
    const buttons = {
      approval: [button("button.primary", "Approve", "approve", edits), reject],
      interrupted: [
        button("button", "Run it again", "retry", remark),
        button("button", "It was done", "done", said("result")),
        reject,
      ],
      input: [button("button.primary", "Send", "reply", written)],
      paused: [
        button("button.primary", "Continue", "reply", said("text")),
        button("button", "Take over", "take_over", written),
      ],
    };
    const form = h(
      "fieldset",
      h(
        "div.arguments",
        editors.map((editor) => editor.row),
      ),
      h("div.row", note, buttons[kind]),
      problem,
    );
    return form;
  }

  /** `details` gives the answer's other members as JSON text, or null if the person has thought again. */
  async #answer(form, problem, action, details) {
    let reply;
    try {
      const members = details();
      if (members === null) return;
      form.disabled = this.#isAnswering = true;
      const body = `{"question_id":${JSON.stringify(this.question.id)},"action":"${action}"${members}}`;
      reply = await this.backend.answer(this.run, this.question, body);
    } catch (error) {
      if (error instanceof SyntaxError) put(problem, error.message);
      else showFailure(problem, error);
      form.disabled = false;
      return;
    } finally {
      this.#isAnswering = false;
    }
    this.#isLate = !reply.is_taken;
    if (reply.is_taken) this.draft.clear();
    this.settle(reply.outcome);
  }
}

/** What was typed into one card. It lasts as long as the tab, through a reload or a look at another page. */
class Draft {
  constructor(card) {
    this.key = `covey.draft.${card}`;
    this.values = new Map(JSON.parse(sessionStorage.getItem(this.key)) ?? []);
  }

  /** `name` is that of an argument, or empty for the note. */
  keep(name, input) {
    const original = input.value;
    input.value = this.values.get(name) ?? original;
    input.addEventListener("input", () => {
      if (input.value === original) this.values.delete(name);
      else this.values.set(name, input.value);
      sessionStorage.setItem(this.key, JSON.stringify([...this.values]));
    });
    return input;
  }

  summary() {
    return [...this.values].map(([name, value]) => (name ? `${name} = ${value}` : value)).join("; ");
  }

  clear() {
    this.values.clear();
    sessionStorage.removeItem(this.key);
  }
}

/** `edit` gives a member of a JSON object if the value was changed. It stays text, so that no number is rounded. */
function argumentEditor({ name, text, is_json }, draft) {
  const mark = () => input.classList.toggle("edited", input.value !== shown);
  const input = h(
    "textarea.code",
    { rows: text.split("\n").length, readonly: !draft, spellcheck: "false", oninput: mark },
    text,
  );
  const shown = input.value; // not always `text`: a textarea turns CRLF into LF
  if (draft) draft.keep(name, input);
  mark();
  const edit = () => {
    if (input.value === shown) return null;
    try {
      if (is_json) JSON.parse(input.value);
    } catch {
      throw new SyntaxError(`"${name}" must be JSON, such as 12, true or ["a"].`);
    }
    return `${JSON.stringify(name)}:${is_json ? input.value : JSON.stringify(input.value)}`;
  };
  return { row: h("label", h("span.code", name), input), edit };
}
