// One run, kept up to date while it goes on.

import { Refusal, get, link, poll, request, showFailure } from "../shared/api.js";
import { badge, card, h, meter, put, sync } from "../shared/dom.js";
import { drawFiles, save } from "../shared/files.js";
import { count, dollars, duration, moment, plural } from "../shared/format.js";
import { drawGraph } from "../shared/graph.js";
import { QuestionCards } from "../shared/question.js";
import { drawTodos, latestTodos } from "../shared/step.js";
import { act, backend } from "./actions.js";
import { LEGEND, drawTimeline } from "./timeline.js";
import { Transcript } from "./transcript.js";

export function showRun(main, { scope, id }, signal) {
  const [head, questions, timeline] = [h("div"), h("div.stack"), h("div")];
  const transcript = new Transcript({ scope, id }, signal);
  const side = {
    spend: h("div"),
    todos: h("div.stack"),
    files: h("div"),
    graph: h("div"),
    context: h("div"),
    feedback: h("div"),
  };
  const cards = new QuestionCards(questions, backend(signal));
  let run = null;
  poll(signal, 0.4, async () => {
    let news;
    try {
      news = await get("run", { scope, id, ...run?.seen }, signal);
    } catch (error) {
      if (!(error instanceof Refusal && error.status === 404)) throw error;
      put(main, h("div.narrow", card("No such run", h("p", "It was never in this store, or it has been deleted."))));
      return false;
    }
    if (news?.is_unreadable) {
      const { team, task, status, created, conversation, labels, error, set_aside } = news;
      if (run || !head.isConnected) put(main, head);
      const facts = { id, scope, team, task, status, created, conversation, labels, error, set_aside };
      sync(head, [{ ...facts, is_unreadable: true }], drawHead);
      run = null;
      return;
    }
    if (news) await transcript.show([...news.steps, ...output(news)]);
    if (!run) {
      const columns = h("div.columns", transcript.element, h("div.stack.side", Object.values(side)));
      put(main, head, questions, card(["Timeline", LEGEND], timeline), columns);
    }
    run = news ?? run;
    const {
      team,
      task,
      status,
      created,
      conversation,
      labels,
      error,
      steps,
      pauses,
      last_agent,
      version,
      is_cancelling,
    } = run;
    const { abandoned } = run.seen;
    const ahead = status === "running" && !abandoned ? Math.max(0, Date.now() / 1000 - run.updated) : 0;
    sync(timeline, [{ seen: run.seen, ahead }], () =>
      drawTimeline(steps, pauses, [run.now[0] + ahead, run.now[1]], (index) => transcript.reveal(index)),
    );
    if (!news) return;
    const known = { id, scope, team };
    const facts = { ...known, task, status, created, conversation, labels, error, version };
    sync(head, [{ ...facts, abandoned, is_cancelling }], drawHead);
    sync(side.spend, [[run.settled, run.spend, run.shared]], drawSpend);
    sync(side.todos, latestTodos(steps), drawTodos);
    sync(side.files, run.files.length ? [run.files] : [], (files) => drawFiles(files, transcript.page.file));
    sync(side.graph, run.graph.length ? [[run.graph, last_agent]] : [], (each) => card("Handoffs", drawGraph(...each)));
    sync(
      side.context,
      Object.keys(run.context.first).length + run.context.changes.length ? [run.context] : [],
      drawContext,
    );
    sync(side.feedback, run.feedback.length ? [run.feedback] : [], drawFeedback);
    await cards.show(run.questions.map((question) => ({ run: known, question })));
  });
}

/** The run's output as a last step, unless it only repeats the last reply. */
function output({ steps, output: text, now }) {
  const isRepeated = steps.findLast((step) => step.text)?.text === text;
  return text && !isRepeated ? [{ kind: "output", agent: "output", text, end: now }] : [];
}

function drawHead(run) {
  const problem = h("p.error");
  const attempt = (action) => () => action().catch((error) => showFailure(problem, error));
  const cancel = attempt(async () => confirm("Cancel this run? It cannot be resumed.") && act("cancel", run));
  const retry = attempt(() => act("retry", run));
  const remove = attempt(async () => confirm("Delete this run and its journal for good?") && act("delete", run));
  const isOpen = ["queued", "running", "waiting"].includes(run.status);
  const canCancel = isOpen || (run.set_aside && run.status === "failed");
  const download = attempt(async () => {
    save(await (await request("events", { scope: run.scope, id: run.id })).blob(), `${run.id}.json`);
  });
  const fact = (name, value) => value && h("span", h("span.muted", name, " "), value);
  const runs = (filter, text) => text && h("a", { href: link("runs", { scope: run.scope, ...filter }) }, text);
  return h(
    "div.head",
    h(
      "div.row",
      badge(run.status),
      h("h1.line", run.task.trim() || run.id),
      ["failed", "exhausted"].includes(run.status) && h("button", { onclick: retry }, "Retry run"),
      canCancel && h("button.danger", { onclick: cancel, disabled: run.is_cancelling }, "Cancel run"),
      !isOpen && h("button.danger", { onclick: remove }, "Delete run"),
      !run.is_unreadable && h("button", { onclick: download }, "Download events"),
    ),
    h(
      "div.row.facts",
      fact("Team", runs({ team: run.team }, run.team)),
      fact("Version", runs({ team: run.team, version: run.version }, run.version)),
      fact("Scope", runs({}, run.scope)),
      fact("Conversation", runs({ conversation: run.conversation }, run.conversation)),
      Object.entries(run.labels).map((label) => fact("Label", runs({ label: label.join("=") }, label.join("=")))),
      fact("Started", moment(run.created)),
      fact("Id", h("span.code", run.id)),
    ),
    run.error && h("p.failure.text", run.error),
    isOpen && run.is_cancelling && h("p.muted", "It is being cancelled. A tool that is not idempotent finishes first."),
    run.abandoned && h("p.failure", `Its process is gone. It goes on as soon as a node hosts "${run.team}".`),
    problem,
  );
}

function drawSpend([settled, own, shared]) {
  const others = shared.map(({ name, per, gauges }) => [
    h("h3", name, h("span.muted", per ? ` shared, ${per === "day" ? "today" : `this ${per}`}` : " shared")),
    gauges.map((each) => gauge(each)),
  ]);
  const { usd, tokens, unpriced } = settled;
  const held = (quantity, spent) => own.find((each) => each.quantity === quantity).spent - spent;
  const reserved = [
    held("usd", usd) > 0 && dollars(held("usd", usd)),
    held("tokens", tokens) > 0 && plural(held("tokens", tokens), "token"),
  ];
  const ended = own.map((each) => ({ ...each, spent: settled[each.quantity] ?? each.spent }));
  return card(
    "Spend against budget",
    ended.map((each) => gauge(each, each.quantity === "usd" && unpriced && !usd)),
    reserved.some(Boolean) &&
      h("p.muted.small", `Calls in flight have reserved ${reserved.filter(Boolean).join(" and ")} more.`),
    unpriced > 0 &&
      h("p.muted.small", `The cost leaves out ${plural(unpriced, "model call")} whose price is not known.`),
    others,
  );
}

function gauge({ quantity, spent, limit }, isUnknown = false) {
  const format = { usd: dollars, seconds: duration }[quantity] ?? count;
  const name = { usd: "cost", seconds: "time" }[quantity] ?? quantity.replace("_", " ");
  const share = limit === null ? 0 : limit ? spent / limit : 1;
  const amount = h(
    "span.number",
    isUnknown ? "unknown" : format(spent),
    h("span.muted", limit === null ? " no limit" : ` / ${format(limit)}`),
  );
  return h("div.gauge", h("span", name), meter(share, share >= 0.9 ? "bad" : ""), amount);
}

function drawContext({ first, changes }) {
  const start = Object.entries(first).map(([name, value]) => h("div.text.code", h("span.muted", name, " "), value));
  const change = ({ agent, field, old, new: value }) =>
    h(
      "div.change",
      h("div", h("code", field), h("span.muted", " changed by ", agent)),
      old !== null && h("del.text.code", old),
      value !== null && h("ins.text.code", value),
    );
  return card("Context", start, changes.map(change));
}

function drawFeedback(feedback) {
  const entry = ({ score, comment, by, time }) =>
    h(
      "div.change",
      h("div.muted", [score !== null && `score ${score}`, by, moment(time)].filter(Boolean).join(" · ")),
      h("div.text", comment),
    );
  return card("Feedback", feedback.map(entry));
}
