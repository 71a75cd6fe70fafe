"""What must hold of every simulated run. The world checks budgets and choices as effects happen, and this the rest."""

from collections import Counter

from covey.agents.core._events import (
    ContextUpdated,
    ModelFinished,
    ModelStarted,
    Progress,
    QuestionAsked,
    RunEnded,
    RunStarted,
    SignalReceived,
    SignalRejected,
    ToolStarted,
    WaitEnded,
)
from covey.runtime._events import Event, StepFailed, StepFinished, StepStarted
from covey.runtime.runs._shared import SPACE
from simulation.determinism import EPOCH
from simulation.plan import TENANT
from simulation.store import Database
from simulation.tools import TOOLS
from simulation.world import World


def check_journal(world: World, events: list[Event]) -> None:
    """The journal is whole, and nothing in it is begun or finished again once it has finished."""
    finished: set[object] = set()
    failed: set[object] = set()
    in_flight: dict[str, object] = {}
    for seq, event in enumerate(events, 1):
        if event.seq != seq:
            return world.fail("journal out of order", f"event {seq} of {event.run_id} has seq {event.seq}")
        if isinstance(event, StepStarted):
            # A step of the program is known by its site, whichever path the engine gives it.
            identity = in_flight[event.path] = _site(event) or event.path
            if identity in finished or identity in failed:
                world.fail("finished step ran twice", f"{identity}, at {event.path}")
        elif isinstance(event, StepFailed):
            identity = in_flight.pop(event.path, event.path)
            failed |= {identity} if event.raised else set()
        elif isinstance(event, StepFinished):
            identities = {event.path, in_flight.pop(event.path, event.path), _content(event) or event.path}
            if identities & finished:
                world.fail("step finished twice", f"{event.type} at {event.path}")
            finished |= identities
        elif isinstance(event, RunEnded):
            if in_flight:
                world.fail("reservation leaked", f"the run is {event.status} with {list(in_flight)} in flight")
            if event.error:
                failed.clear()
        match event:
            case RunStarted(task=task):
                world.agree(task.text)
            case RunEnded(output=value) | Progress(data=value):
                world.agree(value)
            case QuestionAsked(question=question):
                world.agree(question.prompt)


def check_effects(world: World, database: Database, retries: Counter[int]) -> None:
    """Each effect had a recorded intent, and one that is not idempotent happened again only if a person said so."""
    intents: Counter[int] = Counter()
    for event in (event for events in database.journals.values() for event in events):
        if isinstance(event, ModelStarted):
            intents[int(event.agent.removeprefix("agent"))] += 1
        elif site := _site(event):
            intents[site] += 1
    for site, times in (world.started - intents).items():
        world.fail("effect not recorded", f"site {site} ran {times} more times than its journal says")
    for site, times in world.completed.items():
        part = world.plan.sites[site]
        if times > 1 + retries[site] and part.kind != "finally" and not TOOLS[part.variant or "once"].idempotent:
            world.fail("effect repeated", f"site {site} is not idempotent, and had its effect {times} times")


def check_signals(world: World, database: Database, events: list[Event]) -> None:
    """Each signal goes to one wait, oldest first, and no wait runs out while there is one for it."""
    run_id, holders, taken, rejected = events[0].run_id, {}, set(), set()
    inbox = {key.removeprefix("signal:"): at for (run, key), at in database.posted.items() if run == run_id}
    for event in events:
        if isinstance(event, SignalReceived):
            if event.id in holders:
                world.fail("signal taken twice", f"{event.id}, by {holders[event.id]} and {event.wait}")
            for older in list(inbox)[: list(inbox).index(event.id)]:
                if older.startswith(f"{event.name}_") and older not in holders:
                    world.fail("signal lost", f"{event.id} was taken, though {older} came first")
            holders[event.id] = event.wait
            taken.add(event.id)
        elif isinstance(event, SignalRejected):
            rejected.add(event.id)
        elif isinstance(event, WaitEnded) and event.reason == "cancelled":
            holders = {id: wait for id, wait in holders.items() if wait != event.wait.id or id in rejected}
        elif isinstance(event, WaitEnded) and event.reason == "time" and event.wait.signal:
            for id, at in inbox.items():
                if id.startswith(f"{event.wait.signal}_") and id not in taken and EPOCH + at < event.wait.until:
                    world.fail("signal lost", f"{event.wait.id} ran out, though {id} had come")
    for id in holders if events[-1].status == "completed" else ():
        function = world.plan.sites[int(id.removeprefix("wrong ").partition("_")[0][:-1])]
        if not (id in rejected or id in world.signals_seen or function.scope.is_optional):
            world.fail("signal lost", f"{id} was taken by {holders[id]}, and its function never got it")
    got = Counter(world.choices.get(part.site, "late") for part in world.plan.of_kind("wait_for"))
    for id, times in got.items():
        if times > 1 and id != "late" and not world.is_undisturbed:
            world.fail("signal taken twice", f"{times} waits returned {id}")


def check_once_each(world: World, events: list[Event]) -> None:
    """Every update and progress event of a completed run is there once."""
    states = [event.changed["updates"] for event in events if isinstance(event, ContextUpdated) and event.changed]
    found = Counter([*(states[-1] if states else ()), *(e.data[0] for e in events if isinstance(e, Progress))])
    for part in (*world.plan.of_kind("update"), *world.plan.of_kind("emit")):
        is_due = events[-1].status == "completed" and world.plan.sites[part.scope.run].name == events[0].agent
        if found[part.site] > 1 or (is_due and not (found[part.site] or part.scope.is_optional)):
            world.fail(f"{part.kind} not made once", f"site {part.site} is there {found[part.site]} times")


def check_named_budget(world: World, database: Database) -> None:
    """It was charged all that was spent, and holds nothing but what a node could not release when it was struck."""
    if (document := database.document(SPACE, TENANT)) is None:
        return
    charged = Counter(document["spent"])
    for owner, share in document["shares"].items():
        charged.update(share["held"])
        holder = database.holders[owner]
        if any(share["held"].values()) and not (holder.process.has_crashed or holder.has_failed):
            world.fail("reservation leaked", f"{TENANT} still holds {share['held']} for {holder.process.name}")
    charged["usd"] //= 10**6
    if uncharged := world.spent[TENANT] - charged:
        world.fail("spending not charged", f"{TENANT} lacks {dict(uncharged)}")


def _site(event: Event) -> int | None:
    return event.arguments.get("site") if isinstance(event, ToolStarted) else None


def _content(event: StepFinished) -> object:
    """What tells a model's reply from every other, since each follows from its request."""
    if isinstance(event, ModelFinished):
        return event.agent, event.message.text, str([call.arguments for call in event.message.calls])
    return None
