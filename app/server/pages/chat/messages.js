// What has been said in a conversation, as the server has it.

import { get } from "../shared/api.js";

const RUNS_IN_A_PAGE = 50;

export class Messages {
  all = [];
  /** If there are older ones, what to ask for them with. */
  before = null;
  /** By id, the status that each run had when its messages were read. */
  statuses = new Map();

  constructor(conversation, signal) {
    Object.assign(this, { conversation, signal });
  }

  async #read({ runs = RUNS_IN_A_PAGE, before } = {}) {
    const { conversation, signal } = this;
    const path = `conversations/${encodeURIComponent(conversation)}/messages`;
    const [page, listed] = await Promise.all([
      get(path, { runs, before }, signal).catch((error) => {
        if (error.status !== 404) throw error;
        return { messages: [], before: null }; // Nothing has been said in it yet.
      }),
      get("runs", { conversation, limit: runs, before }, signal),
    ]);
    for (const { id, status } of listed.runs) this.statuses.set(id, status);
    return page;
  }

  async load() {
    ({ messages: this.all, before: this.before } = await this.#read());
  }

  async loadOlder() {
    const asked = this.before;
    const { messages, before } = await this.#read({ before: asked });
    if (this.before === asked) [this.all, this.before] = [[...messages, ...this.all], before];
  }

  /** Read again those of the run with this id. All are read if another tab has added runs before or after it. */
  async update(id) {
    const known = new Set(this.all.map((message) => message.run_id));
    const { messages } = await this.#read({ runs: known.has(id) ? 1 : 2 });
    const read = new Set(messages.map((message) => message.run_id));
    const hasMissedOne = [...read].some((each) => each !== id && !known.has(each));
    if (messages.at(-1)?.run_id !== id || hasMissedOne) return this.load();
    this.all = [...this.all.filter((message) => !read.has(message.run_id)), ...messages];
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
