"""What the page shows of one run."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from covey.agents.core._budget import Budget, Budgets, read_budget
from covey.agents.core._context_events import apply_update, joined_context
from covey.agents.core._contexts import shown_context
from covey.agents.core._events import ContextUpdated, ConversationJoined, HandedOff, TurnStarted
from covey.agents.core._usage import dollars
from covey.agents.core._values import to_text
from covey.agents.runs._snapshot import RunSnapshot
from covey.agents.tracing._timeline import Span, Timeline
from covey.runtime._events import Event, StepFailed, StepFinished
from covey.runtime._runtime import Runtime
from covey.runtime.runs._steps import charges
from covey.server._page_text import as_json, shown
from covey.server.inspector._steps import Clock, is_unpriced, steps

_QUANTITIES = ("usd", "tokens", "model_calls", "tool_calls", "turns", "handoffs", "seconds")


async def describe(snapshot: RunSnapshot, runtime: Runtime) -> dict[str, Any]:
    started, ended, events = snapshot.started, snapshot.ended, snapshot.events
    spans, clock = _spans(events), Clock(events)
    return {
        "id": started.run_id,
        "team": started.agent,
        "version": started.version,
        "task": shown(started.task.text[:300]),
        "conversation": started.conversation,
        "created": started.time,
        "updated": events[-1].time,
        "status": ended.status if ended else "running",
        "last_agent": ended and ended.agent,
        "output": ended and shown(to_text(ended.output)),
        "error": ended and ended.error and shown(f"{ended.error['type']}: {ended.error['message']}"),
        "steps": [asdict(step) for step in steps(events, spans, clock)],
        "pauses": clock.pauses,
        "now": clock.now,
        "graph": _graph(events, spans),
        "context": _context(snapshot),
        "spend": _spend(snapshot),
        "settled": _settled(events),
        "shared": await _shared_budgets(snapshot, Budgets(runtime)),
    }


def _spans(events: Sequence[Event]) -> list[Span]:
    """Every span of a journal, including those that are still open."""
    closed: list[Span] = []
    timeline = Timeline(closed.append)
    for event in events:
        timeline.feed(event)
    return [*closed, *timeline.open.values()]


def _graph(events: Sequence[Event], spans: Sequence[Span]) -> list[dict[str, Any]]:
    """Who passed the work to whom: by a handoff, or else by giving a member a turn."""
    edges: Counter[tuple[str, str, str]] = Counter()
    givers = {str(span.path): span.parent.agent for span in spans if span.kind == "turn" and span.parent}
    handed: Counter[str] = Counter()
    for event in events:
        if isinstance(event, HandedOff):
            edges[event.agent, event.to, "handoff"] += 1
            handed[event.to] += 1
        elif isinstance(event, TurnStarted):
            if handed[event.agent]:
                handed[event.agent] -= 1
            else:
                edges[givers[event.path], event.agent, "turn"] += 1
    return [{"from": source, "to": to, "kind": kind, "count": count} for (source, to, kind), count in edges.items()]


def _context(snapshot: RunSnapshot) -> dict[str, Any]:
    first = current = snapshot.started.context
    changes = []
    for event in snapshot.events:
        if isinstance(event, ConversationJoined):
            first = current = joined_context(event, current)
        elif isinstance(event, ContextUpdated):
            before, current = current or {}, apply_update(current, event)
            shown_both = shown_context(before), shown_context(current)
            for name in dict.fromkeys((*event.changed, *event.removed, *(str(edit.path[0]) for edit in event.edits))):
                old, new = (as_json(values[name]) if name in values else None for values in shown_both)
                changes.append({"agent": event.agent, "field": name, "old": old, "new": new})
    return {"first": {name: as_json(value) for name, value in shown_context(first or {}).items()}, "changes": changes}


def _spend(snapshot: RunSnapshot) -> list[dict[str, Any]]:
    """As the ledger sees it: a call in flight counts as its reservation."""
    totals: Counter[str] = Counter()
    for _, cost in charges(snapshot.events):
        totals.update(cost)
    spent = {**totals, "usd": dollars(totals["usd"]), "seconds": snapshot.seconds}
    return [_gauge(quantity, spent.get(quantity, 0), _limit(snapshot, quantity)) for quantity in _QUANTITIES]


def _settled(events: Sequence[Event]) -> dict[str, Any]:
    """What the calls that have ended have cost, and how many of them were to a model whose price is not known."""
    costs = [event.spent for event in events if isinstance(event, StepFinished | StepFailed)]
    return {
        "usd": float(dollars(sum(cost.get("usd", 0) for cost in costs))),
        "tokens": sum(cost.get("tokens", 0) for cost in costs),
        "unpriced": sum(map(is_unpriced, events)),
    }


def _limit(snapshot: RunSnapshot, quantity: str) -> Any:
    """The tighter of the run's limit and its team's own. A default gives way to the team's."""
    run, team = snapshot.budget, read_budget(snapshot.started.member_budget)
    if run.name:  # its amounts are shared, and shown apart
        run = Budget(**{name: limit for name, limit in run.given.items() if limit is None or name == "seconds"})
    stated = [each.given[quantity] for each in (run, team) if not each.name and quantity in each.given]
    return min((limit for limit in stated if limit is not None), default=None) if stated else getattr(run, quantity)


async def _shared_budgets(snapshot: RunSnapshot, budgets: Budgets) -> list[dict[str, Any]]:
    names = []
    budget: Budget | None
    for budget in (snapshot.budget, read_budget(snapshot.started.member_budget)):
        while budget:
            names.append(budget.name)
            budget = budget.within
    views = []
    for name in dict.fromkeys(filter(None, names)):
        if balance := await budgets.get(name):
            limits = {each: limit for each, limit in balance.budget.given.items() if each in _QUANTITIES}
            gauges = [_gauge(each, limit - balance.remaining[each], limit) for each, limit in limits.items()]
            views.append({"name": name, "per": balance.budget.per, "gauges": gauges})
    return views


def _gauge(quantity: str, spent: Any, limit: Any) -> dict[str, Any]:
    return {"quantity": quantity, "spent": float(spent), "limit": None if limit is None else float(limit)}
