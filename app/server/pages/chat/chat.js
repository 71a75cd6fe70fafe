// One conversation: its messages, the reply that is being written, open questions, and the box to type in.

import { Refusal, get, once, poll, post, request, serially, showFailure } from "../shared/api.js";
import { h, keepingToTheEnd, put, sync } from "../shared/dom.js";
import { moment } from "../shared/format.js";
import { Markdown } from "../shared/markdown.js";
import { QuestionCards } from "../shared/question.js";
import { Messages, Unread } from "./messages.js";
import { Panel } from "./panel.js";
import { Watch, runPath } from "./watch.js";

const ENDINGS = { failed: "The run failed.", exhausted: "The run ran out of budget.", cancelled: "Stopped." };

export function showChat(main, conversation, about, signal) {
  const chat = new Chat(conversation, about, signal);
  once(signal, async () => {
    await chat.load();
    put(main, chat.element, chat.panel.element);
    chat.input.focus();
    poll(signal, 3, () => chat.catchUp());
  });
}

/** An output that is JSON is spaced differently from the reply that it was read from. */
function withoutSpaces({ text }) {
  return text.replace(/\s/g, "");
}

class Chat {
  panel = new Panel();
  input = h("textarea", { rows: 1, "aria-label": "Message", onkeydown: (event) => this.#onKey(event) });
  #markdown = new Markdown();
  #watches = new Map();
  #latest = null; // the watch on the newest run
  #chosen = null; // the watch on an earlier one, if the panel shows that
  #cards = null;
  #parts = { older: h("div"), list: h("div.stack"), questions: h("div.stack"), state: h("div", { role: "status" }) };
  #problem = h("p.error.text", { role: "alert" });
  #send = h("button.primary", "Send");
  #stop = h("button.danger", { type: "button", hidden: true, onclick: () => this.#act("cancel") }, "Stop");

  constructor(conversation, about, signal) {
    Object.assign(this, { conversation, about, signal });
    [this.messages, this.unread] = [new Messages(conversation, signal), new Unread(conversation)];
    const draw = serially(() => this.#draw());
    // Polling reports a server that is away, and draws again when it is back.
    this.draw = () => draw().catch((error) => signal.aborted || once(signal, draw));
    const onsubmit = (event) => {
      event.preventDefault();
      this.#submit();
    };
    this.log = h("div.log", h("div.narrow", Object.values(this.#parts)));
    const form = h(
      "form.narrow",
      { onsubmit },
      this.#problem,
      h("div.row.composer", this.input, this.#stop, this.#send),
    );
    this.element = h("section.chat", { "aria-label": "Chat" }, this.log, form);
  }

  async load() {
    await this.messages.load();
    await this.catchUp();
    this.draw();
  }

  /** Follow a run that somebody else has started in this conversation, or has tried again. */
  async catchUp() {
    const shown = this.#latest;
    if (shown?.isOpen) return;
    const [newest] = (await get("runs", { conversation: this.conversation, limit: 1 }, this.signal)).runs;
    if (!newest || this.#latest !== shown) return;
    if (newest.id !== shown?.id) {
      this.#latest = this.#watch(newest.id);
      this.draw();
    } else if (!shown.isOpen && newest.status !== shown.view.status) {
      await shown.refresh();
      shown.follow();
    }
  }

  #watch(id) {
    const listeners = { onChange: this.draw, onNews: (watch) => watch === this.#latest && this.messages.update(id) };
    if (!this.#watches.has(id)) this.#watches.set(id, new Watch(id, this.signal, listeners));
    return this.#watches.get(id);
  }

  /** The question that the box answers: one in words, if nothing else is asked. Any other gets a card. */
  get #asked() {
    const questions = this.#latest?.questions ?? [];
    return questions.length === 1 && questions[0].kind === "input" ? questions[0] : null;
  }

  #onKey(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    this.#submit();
  }

  /** The text stays in the box until the server has it. */
  async #submit() {
    const typed = this.input.value;
    if (!typed.trim() || this.#send.disabled) return;
    this.#send.disabled = true;
    await this.#attempt(async () => {
      await this.#deliver(typed.trim().toWellFormed());
      this.input.value = this.input.value.replace(typed, "");
      this.log.scrollTop = this.log.scrollHeight;
    });
    this.#send.disabled = false;
  }

  async #deliver(text) {
    const run = this.#latest;
    if (this.#asked) {
      await post(`${runPath(run.id)}/answers`, { question_id: this.#asked.id, action: "reply", text });
      return run.refresh().catch(() => {});
    }
    if (run?.isOpen) {
      const before = this.messages.all;
      try {
        await post(`${runPath(run.id)}/say`, { text });
        return this.unread.add(text, before);
      } catch (error) {
        if (error.code !== "conflict") throw error; // It has just ended.
      }
    }
    const { id } = await post("runs", { task: text, conversation: this.conversation, if_busy: "reject" }).catch(
      async (error) => {
        if (error.code === "conflict") error.message += ' "New chat" starts one.';
        if (error.code !== "conversation_busy") throw error;
        await this.load();
        throw new Refusal(error.status, {
          message: "This chat has a run in progress from elsewhere. Send again to add to it.",
        });
      },
    );
    [this.#latest, this.#chosen] = [this.#watch(id), null];
  }

  /** Cancel or resume the newest run. */
  #act(action) {
    const run = this.#latest;
    return this.#attempt(async () => {
      await post(`${runPath(run.id)}/${action}`, {});
      await run.refresh();
      if (action === "resume") run.follow();
    });
  }

  async #attempt(action) {
    try {
      put(this.#problem);
      await action();
    } catch (error) {
      showFailure(this.#problem, error);
    }
    this.draw();
  }

  /** A message that came too late for its run starts the next. After a failure or a stop, it goes back to the box. */
  #passOnUnread() {
    this.unread.dropThoseIn(this.messages.all);
    if (!this.unread.all.length || !this.#latest || this.#latest.isOpen || this.#send.disabled) return;
    const isBoxEmpty = !this.input.value;
    this.input.value = [this.unread.take(), this.input.value].filter(Boolean).join("\n\n");
    if (isBoxEmpty && this.#latest.view.status === "completed") this.#submit();
  }

  async #draw() {
    this.#passOnUnread();
    const [run, items] = [this.#latest, this.#items()];
    await this.#markdown.load(
      items.filter((item) => item.role === "assistant"),
      this.signal,
    );
    const { older, list, state } = this.#parts;
    const loadOlder = () => this.#attempt(() => this.messages.loadOlder());
    let cardsShown;
    keepingToTheEnd(this.log, () => {
      sync(older, this.messages.before ? [true] : [], () => h("button", { onclick: loadOlder }, "Earlier messages"));
      sync(list, items.length || run ? items : [null], (item) => (item ? this.#message(item) : this.#welcome()));
      cardsShown = this.#showQuestions();
      const { status, error, waits } = run?.view ?? {};
      sync(state, run ? [{ status, error, waits, asks: run.questions.length > 0 }] : [], (each) => this.#state(each));
    });
    this.#stop.hidden = !run?.isOpen;
    this.input.placeholder = this.#asked
      ? "Your answer"
      : run?.isOpen
        ? "Add to what you asked"
        : `Message ${this.about.team}`;
    await Promise.all([cardsShown, this.panel.show(this.#chosen ?? run, this.signal)]);
  }

  /** The server's messages leave out what a run wrote on the way to its output. That is added for watched runs. */
  #items() {
    const runs = Map.groupBy(this.messages.all, (message) => message.run_id);
    for (const [id, { steps, isOpen }] of this.#watches) {
      const own = runs.get(id) ?? [];
      const stored = new Set(own.filter((message) => message.role === "assistant").map(withoutSpaces));
      const replies = steps.replies
        .filter((step) => (isOpen || !step.is_partial) && !stored.has(withoutSpaces(step)))
        .map(({ agent, text, start, is_partial }) => ({ role: "assistant", agent, text, time: start[0], is_partial }));
      runs.set(
        id,
        [...own, ...replies].sort((one, other) => one.time - other.time),
      );
    }
    for (const [id, own] of runs) {
      const ending = ENDINGS[this.messages.statuses.get(id)];
      if (ending && id !== this.#latest?.id) own.push({ role: "ending", text: ending, run_id: id });
    }
    return [
      ...[...runs.values()].flat(),
      ...this.unread.all.map(({ text }) => ({ role: "user", text, is_unread: true })),
    ];
  }

  #welcome() {
    return h(
      "div.welcome",
      h("h1", `Chat with ${this.about.team}`),
      h("p.muted", "Each message starts a run, which you can watch as it goes."),
    );
  }

  #message(item) {
    if (item.role === "user") {
      return h("div.message.own", h("div.text", item.text), item.is_unread && h("div.muted.small", "Not read yet"));
    }
    const choose = () => {
      this.#chosen = this.#watch(item.run_id);
      this.draw();
      this.panel.element.scrollIntoView({ block: "nearest" });
    };
    const steps = item.run_id && h("button.link.small", { onclick: choose }, "Show its run");
    if (item.role === "ending") return h("div.row.muted.ending", h("span", item.text), steps);
    const text = item.text.trim() ? this.#markdown.draw(item) : h("div.text.muted", "(no text)");
    return h("div.message.reply", h("div.row", h("strong", item.agent), steps), text);
  }

  /** The cards stay until all of them are settled, so that none moves under the pointer. */
  #showQuestions() {
    const [run, parent] = [this.#latest, this.#parts.questions];
    if (!run?.questions.length || (this.#asked && !this.#cards)) {
      this.#cards = null;
      return put(parent);
    }
    const outcome = ({ id }, question) =>
      get(`page/${runPath(id)}/questions/${encodeURIComponent(question.id)}/outcome`, {}, this.signal);
    this.#cards ??= new QuestionCards(parent, {
      mayAnswer: (question) => question.kind === "input" || this.about.can_approve,
      outcome,
      answer: async ({ id }, question, body) => {
        const refusal = await request(`${runPath(id)}/answers`, {}, { body }).then(
          () => null,
          (error) => (error.code === "conflict" ? error : Promise.reject(error)),
        );
        const settled = await outcome({ id }, question);
        if (refusal && !settled) throw refusal;
        run.refresh().catch(() => {});
        return { outcome: settled, is_taken: !refusal };
      },
    });
    return this.#cards.show(run.questions.map((question) => ({ run: { id: run.id }, question })));
  }

  #state({ status = "running", error, waits = [], asks }) {
    if (status === "failed" || status === "exhausted") {
      const retry = h("button", { onclick: () => this.#act("resume") }, "Try again");
      return h("div.row.spread.failure", h("span.text", error.message), retry);
    }
    const wait = ({ signal, until }) =>
      `It ${signal ? `waits for the signal "${signal}"` : "sleeps"}${until ? ` until ${moment(until)}` : ""}.`;
    const notes = {
      queued: "Queued.",
      cancelled: "Stopped.",
      deleted: "Its run has been deleted.",
      waiting: waits.map(wait).join(" "),
    };
    return status === "running" && !asks ? h("p.muted.working", "Working") : h("p.muted", notes[status]);
  }
}
