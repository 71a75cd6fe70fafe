"""Triggers, which start a hosted member's runs when a message is published or on a schedule."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, cast

from covey.agents.core._addresses import Address
from covey.agents.core._budget import Budget, Budgets
from covey.agents.core._messages import Task
from covey.agents.engine._concurrency import resolved
from covey.agents.engine._versions import highest
from covey.agents.hosting._trigger_budgets import budget_for, is_named, warn_of_missing_budgets
from covey.agents.hosting._trigger_groups import group_name, warn_of_abandoned_groups
from covey.agents.messaging._starter import RunStarter
from covey.agents.messaging._startup import Startup
from covey.agents.runs._chains import inherit_from
from covey.agents.runs._definition import Definition
from covey.agents.runs._enqueue import QueueOptions, queued_run, store_run
from covey.agents.runs._launch import start
from covey.agents.runs._manager import RunManager
from covey.agents.runs._options import RunOptions
from covey.runtime._errors import DefinitionError, RunFailed, StoreError, UnhandledMessage
from covey.runtime._log import get_logger
from covey.runtime._message_store import Delivery, StoredSubscription, may_hear
from covey.runtime._patterns import check_topic
from covey.runtime._publisher import check_subscription
from covey.runtime._queue_store import QueuedRun
from covey.runtime._runtime import Runtime
from covey.runtime._store_link import STALL
from covey.runtime.actors._actor import Actor, handler
from covey.runtime.actors._behaviour import Behaviour
from covey.runtime.actors._origin import Origin
from covey.runtime.actors._topics import Subscription
from covey.runtime.cluster._codec import read_message
from covey.runtime.durable._alarm import Alarm
from covey.runtime.durable._deliveries import Deliveries
from covey.runtime.durable._schedules import Schedules, check_schedule

log = get_logger("triggers")


@dataclass(frozen=True, slots=True)
class OnTopic:
    """A trigger for `Runtime.host`, which starts a run for each message published to a topic that matches `pattern`.

    Unless it is `durable`, every node that hosts the member hears each message, so with several nodes give a `key`. If
    the member has a version, its hosts share the messages instead.
    """

    pattern: str
    message: type
    """The class of the messages."""
    budget: Budget | Callable[[Any], Budget] = field(kw_only=True)
    """A named budget, which all the trigger's runs draw on, or a function of the message that returns one."""
    task: Callable[[Any], Any] | None = field(default=None, kw_only=True)
    """Makes the task from a message, or returns None to let it go by. By default the message is the task."""
    key: Callable[[Any], Any] | None = field(default=None, kw_only=True)
    """Names a message's run `MEMBER/KEY`, so that messages with the same key and scope start one run."""
    scope: str | Callable[[Any], str] = field(default="", kw_only=True)
    """The scope of the runs, or a function of the message. By default, that in which the message was published.

    With a fixed scope, the trigger hears no other tenant's messages.
    """
    concurrency: int = field(default=16, kw_only=True)
    """How many of its runs are at work on each node.

    Beyond that, messages wait in a mailbox, and publishers wait once that is full. For a `durable` trigger, the host's
    own `concurrency` takes its place. Without one, the host takes queued runs up to the sum of its durable triggers'.
    """
    conversation: str | Callable[[Any], str | None] | None = field(default=None, kw_only=True)
    """The conversation of the runs, or a function of the message. Its runs start in order, one at a time."""
    durable: bool = field(default=False, kw_only=True)
    """Whether messages are stored, so that none is lost and each becomes exactly one queued run."""
    name: str = field(default="", kw_only=True)
    """Tells apart a member's durable triggers that have the same pattern and the same fixed scope, or none.

    Messages are stored for the trigger's member, fixed scope, pattern and name, so changing one starts a new group.
    """

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise DefinitionError(f"A trigger's name is text, not {self.name!r:.60}.")
        if not (isinstance(self.scope, str) or callable(self.scope)):
            raise DefinitionError(f"A trigger's scope is text or a function of the message, not {self.scope!r:.60}.")
        if not (is_named(self.budget) or callable(self.budget)):
            raise DefinitionError(
                f'The runs that "{self.pattern}" starts need one budget for them all, such as '
                'Budget(name="watcher", usd=5, per="day"), or a function of the message that returns one.'
            )


@dataclass(frozen=True, slots=True)
class OnSchedule:
    """A trigger for `Runtime.host`, which starts a run of `task` whenever `cron` says, or once `at` a time.

    `cron` is read in `timezone`, and each run gets the `budget` and the `scope`. If firings were missed while no node
    was up, one is made up. The schedule is stored as `MEMBER/name`, and a run's id is that with `@` and the time it was
    due.
    """

    name: str
    task: Task
    cron: str | None = field(default=None, kw_only=True)
    at: datetime | None = field(default=None, kw_only=True)
    timezone: str = field(default="UTC", kw_only=True)
    budget: Budget | None = field(default=None, kw_only=True)
    scope: str = field(default="", kw_only=True)


@dataclass(slots=True)
class _Armed:
    member: Definition[Any]
    triggers: Sequence[OnTopic | OnSchedule]
    schedules: dict[str, OnSchedule]
    plain: dict[str, OnTopic]
    """The triggers that are not durable, by the name of their group on the bus."""
    subscriptions: list[Subscription] = field(default_factory=list)
    starters: list[RunStarter] = field(default_factory=list)


class Triggers:
    """A runtime's triggers. Of a member's versions that are hosted with any, only those of the highest apply."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.armed: dict[str, _Armed] = {}

    async def arm(self, member: Definition[Any], triggers: Sequence[OnTopic | OnSchedule]) -> None:
        runtime, version, old = self._runtime, member._run_version, self.armed.get(member.name)
        on_topics = [each for each in triggers if isinstance(each, OnTopic)]
        armed = _Armed(member, triggers, _schedules(member, triggers), _plain_groups(member, on_topics))
        if old and highest([old.member._run_version, version]) != version:
            return
        armed.starters = await self._subscribe_durably(member, [each for each in on_topics if each.durable])
        topics = {name: await runtime.spawn(_watcher(member, each, name)) for name, each in armed.plain.items()}
        # Nothing is awaited between the old subscriptions and the new, so no message is missed or heard by both.
        self.armed[member.name] = armed
        for subscription in old.subscriptions if old else ():
            subscription.cancel()
        for starter in old.starters if old else ():
            runtime.service(Deliveries).remove(starter)
        for starter in armed.starters:
            runtime.service(Deliveries).add(starter)
        for name, ref in topics.items():
            pattern, group = armed.plain[name].pattern, name if version else None
            armed.subscriptions.append(runtime.system.bus.topics.subscribe(pattern, ref, group=group))
        if runtime.system.cluster:
            await runtime.system.cluster.confirm()
        kind = f"schedule:{member.name}"
        if armed.schedules and kind not in runtime.system.hosts:
            await runtime.host(ScheduleActor, kind=kind, factory=partial(ScheduleActor, member.name))
        for name, each in armed.schedules.items():
            alarmed = runtime.ref(ScheduleActor, each.name, kind=kind)
            await Schedules(runtime).set(name, alarmed, cron=each.cron, at=each.at, timezone=each.timezone)

    async def in_force(self, name: str) -> _Armed:
        """A member's triggers, once no higher version is about to replace them.

        A member with no version does not wait, since a worker's function may host it and then never return.
        """
        if self.armed[name].member._run_version:
            await self._runtime.service(Startup).done.wait()
        return self.armed[name]

    async def warn_of_mistakes(self, name: str) -> None:
        """Compare a hosted member's triggers with what is stored. Hosting does not depend on the store's answer."""
        armed = self.armed.get(name)
        taken = {starter.queue for starter in armed.starters} if armed else set()
        budgets = [each.budget for each in armed.triggers] if armed else []
        with suppress(StoreError, TimeoutError):
            async with asyncio.timeout(STALL):
                await warn_of_abandoned_groups(self._runtime.store.messages, name, taken)
                await warn_of_missing_budgets(Budgets(self._runtime), name, budgets)

    async def _subscribe_durably(self, member: Definition[Any], triggers: Sequence[OnTopic]) -> list[RunStarter]:
        runtime, groups = self._runtime, {_group(member, each): each for each in triggers}
        await runtime._publisher.subscribe(*(_subscription(member, each) for each in triggers))
        return [
            RunStarter(runtime, name, partial(_queued_run, member, it, runtime, _watcher(member, it).__behaviour__))
            for name, it in groups.items()
        ]


def check_triggers(member: Definition[Any], triggers: Sequence[OnTopic | OnSchedule]) -> None:
    """Raise what arming them would, before anything is hosted, subscribed or stored."""
    for name, schedule in _schedules(member, triggers).items():
        if not isinstance(schedule.name, str):
            raise DefinitionError(f"A schedule's name is text, not {schedule.name!r:.60}.")
        check_schedule(name, schedule.at, None, schedule.cron, schedule.timezone)
    groups = set[str]()
    for trigger in (each for each in triggers if isinstance(each, OnTopic)):
        check_topic(trigger.pattern, wildcards=True)
        if trigger.durable:
            check_subscription(subscription := _subscription(member, trigger))
            if subscription.group in groups:
                raise DefinitionError(
                    f'"{member.name}" has two durable triggers on "{trigger.pattern}" whose stored messages could not '
                    'be told apart. Give the one that you added a name of its own, as in OnTopic(..., name="audit").'
                )
            groups.add(subscription.group)
        _watcher(member, trigger).__behaviour__.check()


def _schedules(member: Definition[Any], triggers: Sequence[OnTopic | OnSchedule]) -> dict[str, OnSchedule]:
    schedules: dict[str, OnSchedule] = {}
    for trigger in triggers:
        if isinstance(trigger, OnSchedule):
            if schedules.setdefault(f"{member.name}/{trigger.name}", trigger) is not trigger:
                raise DefinitionError(f'"{member.name}" has two schedules named "{trigger.name}".')
        elif not isinstance(trigger, OnTopic):
            raise DefinitionError(f"A trigger is an OnTopic or an OnSchedule, not {trigger!r}.")
    return schedules


def _fixed_scope(trigger: OnTopic) -> str:
    return "" if callable(trigger.scope) else trigger.scope


def _group(member: Definition[Any], trigger: OnTopic) -> str:
    """It does not depend on the member's other triggers, so they can change while this one's messages are stored."""
    return group_name(member.name, _fixed_scope(trigger), trigger.pattern, *filter(None, [trigger.name]))


def _plain_groups(member: Definition[Any], triggers: Sequence[OnTopic]) -> dict[str, OnTopic]:
    """Plain triggers may be alike. Each of those hears every message, so they are numbered."""
    groups, seen = dict[str, OnTopic](), Counter[str]()
    for trigger in (each for each in triggers if not each.durable):
        seen[name := _group(member, trigger)] += 1
        groups[f"{name}#{seen[name]}"] = trigger
    return groups


def _subscription(member: Definition[Any], trigger: OnTopic) -> StoredSubscription:
    return StoredSubscription(group := _group(member, trigger), trigger.pattern, group, scope=_fixed_scope(trigger))


class ScheduleActor(Actor):
    """Starts the run of an `OnSchedule` when its alarm comes. `name` is that of the hosted member."""

    def __init__(self, name: str) -> None:
        self._name = name

    @handler
    async def start(self, alarm: Alarm) -> None:
        armed = await self.runtime.service(Triggers).in_force(self._name)
        if (trigger := armed.schedules.get(alarm.name)) is None:
            log.warning("a stored schedule has no trigger here", schedule=alarm.name)
            return
        # An alarm may come twice. The run's id makes the second one find the first one's run.
        run_id = f"{alarm.name}@{alarm.time:%Y-%m-%dT%H:%M:%SZ}"
        options: RunOptions = {"budget": trigger.budget, "scope": trigger.scope, "run_id": run_id}
        await start(armed.member, trigger.task, {**options, "runtime": self.runtime})


async def _run_for(
    member: Definition[Any], trigger: OnTopic, message: Any, origin: Origin
) -> tuple[Task, QueueOptions] | None:
    """The task and the options of the run that a message starts, if it starts one."""
    fixed_scope = _fixed_scope(trigger)
    if not may_hear(fixed_scope, "", origin.scope, ""):
        return None
    if (task := await resolved(trigger.task(message)) if trigger.task else message) is None:
        return None
    scope = trigger.scope(message) if callable(trigger.scope) else fixed_scope or origin.scope
    conversation = trigger.conversation(message) if callable(trigger.conversation) else trigger.conversation
    if (
        origin.sender
        and isinstance(conversation, str)
        and origin.sender == Address(member.name, scope, conversation).member
    ):
        return None
    run_id = f"{member.name}/{trigger.key(message)}" if trigger.key else None
    budget = await budget_for(message, trigger.budget, trigger.pattern)
    options: QueueOptions = {"budget": budget, "run_id": run_id, "scope": scope, "conversation": conversation}
    return task, {**options, "while_waiting": "continue"}


async def _queued_run(
    member: Definition[Any], trigger: OnTopic, runtime: Runtime, watcher: Behaviour, delivery: Delivery
) -> QueuedRun | None:
    stored, origin = delivery.message, Origin.decode(delivery.message.headers)
    try:
        message = read_message(watcher, stored.type, stored.body, runtime.system, or_plain=True)
    except UnhandledMessage:
        wanted_class, given = getattr(trigger.message, "__name__", trigger.message), stored.type.partition(":")[2]
        raise UnhandledMessage(f'The trigger on "{trigger.pattern}" takes {wanted_class}, not {given}.') from None
    try:
        wanted = await _run_for(member, trigger, message, origin)
    except StoreError as error:  # It is the user's function that failed, and not this node's own store.
        raise RunFailed(f"StoreError: {error}") from error
    return None if wanted is None else await queued_run(member, wanted[0], runtime, wanted[1], origin)


async def _run_now(member: Definition[Any], trigger: OnTopic, runtime: Runtime, message: Any, origin: Origin) -> None:
    if (wanted := await _run_for(member, trigger, message, origin)) is None:
        return
    task, options = wanted
    if options["conversation"] is None:
        own = inherit_from(origin, member.name, options).options
        result = await (await start(member, task, cast("RunOptions", own | {"runtime": runtime}))).wait()
    else:  # It must not overtake what is in that agent's mailbox.
        key = await store_run(member, task, runtime, options, origin)
        result = await runtime.service(RunManager).wait(key, None)
    if result.error:
        log.warning("a triggered run did not complete", run_id=result.id, error=str(result.error))


def _watcher(member: Definition[Any], trigger: OnTopic, group: str = "") -> type[Actor]:
    async def watch(self: Actor, message: Any) -> None:
        """If a higher version has replaced this trigger with one like it, that one gets what was heard before."""
        origin, armed = Origin.of_current_message(), await self.runtime.service(Triggers).in_force(member.name)
        if (latest := armed.plain.get(group)) and latest.message == trigger.message:
            await _run_now(armed.member, latest, self.runtime, message, origin)
        else:
            await _run_now(member, trigger, self.runtime, message, origin)

    watch.__annotations__ = {"message": trigger.message, "return": None}  # a handler is chosen by its annotation
    return type("Watcher", (Actor,), {"watch": handler(concurrent=True)(watch)}, concurrency=trigger.concurrency)
