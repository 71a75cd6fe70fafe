// One run, kept up to date while it goes on.

import { Refusal, act, explain, get, link, poll, request } from "./api.js";
import { badge, card, h, meter, put, sync } from "./dom.js";
import { count, dollars, duration, moment, plural } from "./format.js";
import { drawGraph } from "./graph.js";
import { QuestionCards } from "./question.js";
import { LEGEND, drawTimeline } from "./timeline.js";

export function showRun(main, { scope, id }, signal) {
  const [head, questions, timeline, transcript] = [h("div"), h("div.stack"), h("div"), h("div.transcript")];
  const side = { spend: h("div"), graph: h("div"), context: h("div"), feedback: h("div") };
  const reveal = (index) => {
    transcript.children[index].scrollIntoView({ block: "center" });
    transcript.children[index].focus();
  };
  const cards = new QuestionCards(questions, signal);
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
    if (!run) {
      const columns = h("div.columns", card("Transcript", transcript), h("div.stack", Object.values(side)));
      put(main, head, questions, card(["Timeline", LEGEND], timeline), columns);
    }
    run = news ?? run;
    const { team, task, status, created, conversation, labels, error, steps, pauses, last_agent, version, is_cancelling } = run;
    const { abandoned } = run.seen;
    const ahead = status === "running" && !abandoned ? Math.max(0, Date.now() / 1000 - run.updated) : 0;
    sync(timeline, [{ seen: run.seen, ahead }], () =>
      drawTimeline(steps, pauses, [run.now[0] + ahead, run.now[1]], reveal),
    );
    if (!news) return;
    const known = { id, scope, team };
    const facts = { ...known, task, status, created, conversation, labels, error, version };
    sync(head, [{ ...facts, abandoned, is_cancelling }], drawHead);
    const repeated = steps.findLast((step) => step.text)?.text === run.output;
    const output = run.output && !repeated ? [{ kind: "output", agent: "output", text: run.output }] : [];
    sync(transcript, [...steps, ...output], drawStep);
    sync(side.spend, [[run.spend, run.shared]], drawSpend);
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

function drawHead(run) {
  const problem = h("p.error");
  const attempt = (action) => () => action().catch((error) => put(problem, explain(error)));
  const cancel = attempt(async () => confirm("Cancel this run? It cannot be resumed.") && act("cancel", run));
  const retry = attempt(() => act("retry", run));
  const remove = attempt(async () => confirm("Delete this run and its journal for good?") && act("delete", run));
  const isOpen = ["queued", "running", "waiting"].includes(run.status);
  const canCancel = isOpen || (run.set_aside && run.status === "failed");
  const download = attempt(async () => {
    const href = URL.createObjectURL(await (await request("events", { scope: run.scope, id: run.id })).blob());
    h("a", { href, download: `${run.id}.json` }).click();
    URL.revokeObjectURL(href);
  });
  const fact = (name, value) => value && h("span", h("span.muted", name, " "), value);
  const filter = (name) => run[name] && h("a", { href: link("runs", { [name]: run[name] }) }, run[name]);
  const alike = (name, value) => value && h("a", { href: link("runs", { scope: run.scope, [name]: value }) }, value);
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
      fact("Team", filter("team")),
      fact("Version", run.version),
      fact("Scope", filter("scope")),
      fact("Conversation", alike("conversation", run.conversation)),
      Object.entries(run.labels).map((label) => fact("Label", alike("label", label.join("=")))),
      fact("Started", moment(run.created)),
      fact("Id", h("span.code", run.id)),
    ),
    run.error && h("p.failure.text", run.error),
    isOpen && run.is_cancelling && h("p.muted", "It is being cancelled. A tool that is not idempotent finishes first."),
    run.abandoned && h("p.failure", `Its process is gone. It goes on as soon as a node hosts "${run.team}".`),
    problem,
  );
}

function drawStep(step) {
  const { kind, agent, title, text, error, notes = [], start, end, tokens, usd } = step;
  if (kind === "handoff") return h("div.step.handoff", { tabindex: -1 }, h("span", `${agent} hands off to ${title}`));
  const timed = kind === "model" || kind === "tool";
  const figures = [
    timed && (end ? duration(end[0] - start[0]) : "in progress"),
    tokens && plural(tokens, "token"),
    usd && dollars(usd),
  ];
  return h(
    `div.step.${kind}`,
    { tabindex: -1 },
    h(
      "div.row",
      h("strong", agent),
      kind === "tool" ? h("code", title) : h("span.muted", kind === "history" ? "earlier" : title),
      h("span.muted.figures", figures.filter(Boolean).join(" · ")),
    ),
    step.arguments && step.arguments !== "{}" && h("div.text.code.muted", step.arguments),
    text && h(kind === "tool" ? "div.text.code" : "div.text", text),
    error && h("div.text.error", error),
    notes.length > 0 &&
      h(
        "div.row.notes",
        notes.map((note) => h("span", note)),
      ),
  );
}

function drawSpend([own, shared]) {
  const others = shared.map(({ name, per, gauges }) => [
    h("h3", name, h("span.muted", per ? ` shared, ${per === "day" ? "today" : `this ${per}`}` : " shared")),
    gauges.map(gauge),
  ]);
  return card("Spend against budget", own.map(gauge), others);
}

function gauge({ quantity, spent, limit }) {
  const format = { usd: dollars, seconds: duration }[quantity] ?? count;
  const name = { usd: "cost", seconds: "time" }[quantity] ?? quantity.replace("_", " ");
  const share = limit === null ? 0 : limit ? spent / limit : 1;
  const amount = h("span.number", format(spent), h("span.muted", limit === null ? " no limit" : ` / ${format(limit)}`));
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
