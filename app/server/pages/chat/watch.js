// Following one run through the routes that any client has.

import { Refusal, get, poll, request, serially } from "../shared/api.js";
import { RunSteps } from "./steps.js";

export function runPath(id) {
  return `runs/${encodeURIComponent(id)}`;
}

/** Keeps a run's `view`, `questions`, `files` and `steps` up to date. */
export class Watch {
  view = null;
  questions = [];
  files = [];
  steps = new RunSteps();
  #isStreaming = false;
  #streamed = null; // the run's `updated` when its stream was last read to the end

  /** `onNews` is awaited before a new `view` is shown, and `onChange` is called after any change. */
  constructor(id, signal, { onChange, onNews }) {
    Object.assign(this, { id, signal, onChange, onNews });
    this.refresh = serially(() => this.#refresh());
    this.follow();
  }

  get isOpen() {
    return !this.view || ["queued", "running", "waiting"].includes(this.view.status);
  }

  /** Until it ends. A stream ends when its run waits, so only asking shows that somebody else has answered. */
  follow() {
    poll(this.signal, 1, async () => {
      await this.refresh();
      return this.isOpen || this.#streamed !== this.view.updated;
    });
  }

  async #refresh() {
    const view = await get(runPath(this.id), {}, this.signal).catch((error) => {
      if (error.status !== 404) throw error;
      return { status: "deleted", pending: [], waits: [], updated: null };
    });
    if (view.status !== "deleted" && (view.status === "running" || this.#streamed !== view.updated)) this.#stream(view);
    if (JSON.stringify(view) === JSON.stringify(this.view)) return;
    this.questions = view.pending.length ? await get(`page/${runPath(this.id)}/questions`, {}, this.signal) : [];
    if (
      view.usage &&
      JSON.stringify([view.status, view.usage]) !== JSON.stringify([this.view?.status, this.view?.usage])
    ) {
      ({ files: this.files } = await get(`${runPath(this.id)}/files`, {}, this.signal).catch(
        unlessUnreadable({ files: [] }),
      ));
    }
    await this.onNews(this);
    this.view = view;
    this.onChange();
  }

  /** A stream that breaks is opened again by the next refresh, which also reports a server that is away. */
  async #stream({ updated }) {
    if (this.#isStreaming) return;
    this.#isStreaming = true;
    const refreshSoon = () => this.refresh().catch(() => {});
    try {
      const opening = request(`${runPath(this.id)}/events`, { after: this.steps.seq }, { signal: this.signal });
      for await (const event of serverSentEvents(await opening.catch(unlessUnreadable({})))) {
        if (!event.type) return; // an error of the server's
        this.steps.add(event);
        this.onChange();
        if (["run_ended", "question_asked", "question_answered"].includes(event.type)) refreshSoon();
      }
      this.#streamed = updated;
    } catch (error) {
      if (!(error instanceof Refusal || error instanceof TypeError || this.signal.aborted)) throw error;
    } finally {
      this.#isStreaming = false;
    }
  }
}

/** A run that was set aside has a view, but neither events nor files. */
function unlessUnreadable(instead) {
  return (error) => {
    if (error.status !== 409) throw error;
    return instead;
  };
}

/** Not an EventSource, which cannot send the token in a header. The server puts each event on one line. */
async function* serverSentEvents({ body }) {
  if (!body) return;
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done;) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data: ")) yield JSON.parse(line.slice(6), keepLargeNumbers);
  }
}

/** JavaScript would round an argument such as a 64-bit id. */
function keepLargeNumbers(name, value, context) {
  return Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(context.source) : value;
}
