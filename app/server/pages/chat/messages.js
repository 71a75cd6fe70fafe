// What has been said in a conversation, as the server has it.

import { get } from "../shared/api.js";

export class Messages {
  all = [];
  /** If there are older ones, what to ask for them with. */
  before = null;

  constructor(conversation, signal) {
    this.read = (values) =>
      get(`conversations/${encodeURIComponent(conversation)}/messages`, values, signal).catch((error) => {
        if (error.status !== 404) throw error;
        return { messages: [], before: null }; // Nothing has been said in it yet.
      });
  }

  async load() {
    ({ messages: this.all, before: this.before } = await this.read());
  }

  async loadOlder() {
    const asked = this.before;
    const { messages, before } = await this.read({ before: asked });
    if (this.before === asked) [this.all, this.before] = [[...messages, ...this.all], before];
  }

  /** Read again those of the run with this id. Others are read only if it is no longer the newest. */
  async update(id) {
    const { messages } = await this.read({ runs: 1 });
    if (messages[0]?.run_id !== id) return this.load();
    this.all = [...this.all.filter((message) => message.run_id !== id), ...messages];
  }
}

/** What the user has said to a run in progress, until an agent has read it. It lasts through a reload. */
export class Unread {
  constructor(conversation) {
    this.key = `covey.unread ${location.pathname} ${conversation}`;
    this.all = JSON.parse(sessionStorage.getItem(this.key)) ?? [];
  }

  /** The same words may have been said before, so it waits for one more message with them than there is now. */
  add(text, messages) {
    this.#keep([
      ...this.all,
      { text, times: timesSaid(text, messages) + this.all.filter((each) => each.text === text).length },
    ]);
  }

  dropThoseIn(messages) {
    this.#keep(this.all.filter(({ text, times }) => timesSaid(text, messages) <= times));
  }

  take() {
    const text = this.all.map((each) => each.text).join("\n\n");
    this.#keep([]);
    return text;
  }

  #keep(all) {
    sessionStorage.setItem(this.key, JSON.stringify((this.all = all)));
  }
}

function timesSaid(text, messages) {
  return messages.filter((message) => message.role === "user" && message.text === text).length;
}
