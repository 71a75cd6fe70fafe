"""An agent or a team as an actor."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypedDict, Unpack, cast

from covey.agents.core._addresses import Address, Target
from covey.agents.core._budget import Budget, write_budget
from covey.agents.core._durations import Duration, seconds_of
from covey.agents.core._messages import Task, any_as_task
from covey.agents.core._values import to_data
from covey.agents.engine._context import calling_tool
from covey.agents.messaging._listener import PlainSubscriptions
from covey.agents.runs._blueprint import ELSEWHERE
from covey.agents.runs._definition import Definition
from covey.agents.runs._enqueue import (
    HIGHEST_PRIORITY,
    QueueOptions,
    caller_on,
    check_queue_options,
    enqueue,
    store_run,
)
from covey.agents.runs._options import WhileWaiting
from covey.agents.runs._result import Output, Result
from covey.agents.runs._run import Run
from covey.runtime._errors import Deadlock, DefinitionError, did_you_mean
from covey.runtime._labels import checked_labels, tags_for
from covey.runtime._message_store import DEFAULT_BACKLOG, StoredSubscription
from covey.runtime._queue_store import ANY_VERSION
from covey.runtime._run_record import UNDER_WAY
from covey.runtime._runtime import Runtime
from covey.runtime.actors._origin import Origin
from covey.runtime.actors._topics import Subscription
from covey.runtime.durable._subscriptions import checked_count


class RefOptions(TypedDict, total=False):
    """The options of `runtime.ref` for an agent or a team. They apply to the run of each message."""

    scope: str
    budget: Budget | None
    context: Any
    labels: Mapping[str, str] | None
    while_waiting: WhileWaiting
    max_hops: int
    priority: int


class AgentRef(Generic[Output]):
    """The address of an agent or a team, from `runtime.ref(member, key)`. Its `key` is its conversation in its `scope`.

    Its mailbox is in the store. Each message is one queued run, on whichever node hosts the member. They start in the
    order in which they were stored, each when the one before has ended or waits.

    `runtime.ref` takes `scope`, `budget`, `context`, `labels`, `max_hops`, `priority` and `while_waiting`, which apply
    to each of those runs as they do for `enqueue`. Here `while_waiting` is `"continue"` by default.
    """

    key: str
    scope: str

    def __init__(
        self, runtime: Runtime, member: Definition[Output], key: str, /, **options: Unpack[RefOptions]
    ) -> None:
        for name in options.keys() - RefOptions.__optional_keys__:
            raise TypeError(
                f'An agent\'s ref has no option "{name}".{did_you_mean(name, RefOptions.__optional_keys__)}'
            )
        if not isinstance(key, str):
            raise DefinitionError(f"An agent's key is text, not {key!r:.80}.")
        caller = calling_tool.get()
        self.key, self.scope = key, options.get("scope", caller.scope if caller else "")
        self._runtime, self._member, self._address = runtime, member, Address(member.name, self.scope, key)
        self._options = cast("QueueOptions", {"while_waiting": "continue", **options, "scope": self.scope})
        self._options["conversation"], self._options["labels"] = key, checked_labels(options.get("labels"))
        check_queue_options(member, runtime, self._options)
        self._plain_subscriptions = PlainSubscriptions(runtime, self._address, self._deliver)

    async def tell(self, task: Task, *, run_id: str | None = None) -> Run[Output]:
        """Store `task` as a message, and return its run without waiting for it.

        Sending it again with the same `run_id` adds nothing. Raises `BacklogFull` if the scope's queue is at its limit.
        """
        return await enqueue(self._member, task, self._runtime, {**self._options, "run_id": run_id})

    async def ask(self, task: Task, timeout: Duration | None = None, *, run_id: str | None = None) -> Result[Output]:
        """Store `task` as `tell` does, and return the result when its run ends or waits.

        Raises TimeoutError after `timeout`, in seconds or as a timedelta. The message is still handled then, as it is
        if the caller is cancelled. A run that asks its own address gets `Deadlock`.
        """
        caller, seconds = caller_on(self._runtime), None if timeout is None else seconds_of(timeout, "timeout")
        if caller and (caller.scope, caller.conversation) == (self.scope, self.key):
            raise Deadlock(f"{self} takes its next message only when this run has ended. Use tell.")
        options: QueueOptions = {**self._options, "run_id": run_id}
        if caller:  # A run that is at work waits for this one.
            options.setdefault("priority", HIGHEST_PRIORITY)
        run = await enqueue(self._member, task, self._runtime, options)
        try:
            async with asyncio.timeout(seconds):
                return await run.wait()
        except TimeoutError:
            why = await self._obstacle(run)
            raise TimeoutError(
                f'{self} did not answer in {seconds:g} s. Its run "{run.id}" is kept, and {why}.'
            ) from None

    async def _obstacle(self, run: Run[Any]) -> str:
        tags, index = tags_for(self.key, {}), self._runtime.store.index
        for first in (await index.find(scope=self.scope, status=UNDER_WAY, tags=tags, limit=1000))[-1:]:
            team = f'"{first.team}"' + (f' version "{first.version}"' if first.version not in ("", ANY_VERSION) else "")
            state = f"waits for a host of {team} with room" if first.status == "queued" else "is under way"
            return state if first.id == run.id else f'is behind run "{first.id}", which {state}'
        return "has just ended"

    async def __subscribe__(self, pattern: str, group: str | None, durable: bool, backlog: int | None) -> Subscription:
        runtime, address = self._runtime, self._address
        if not durable:  # Its own group makes it one subscriber, however many nodes subscribe it.
            return await self._plain_subscriptions.subscribe(pattern, address.group if group is None else group, self)
        stored = address.subscription(
            pattern, self._target(), group, checked_count(backlog, "backlog", DEFAULT_BACKLOG)
        )
        removals, topics = runtime.service(_Removals), runtime.system.bus.topics
        await removals.settled()
        await runtime._publisher.subscribe(stored)
        return _DurableSubscription(
            pattern, cast("Any", self), "wait", topics, group=stored.group, stored=stored, owner=removals
        )

    async def _deliver(self, message: Any, origin: Origin) -> None:
        await store_run(self._member, any_as_task(message), self._runtime, self._options, origin)

    def _target(self) -> Target:
        options, member = self._options, self._member
        is_declared = member.blueprint.context_type or member.shape() == ELSEWHERE
        if not (is_declared or isinstance(options.get("context"), Mapping | None)):
            raise DefinitionError(f'A stored subscription keeps no class. Give "{member.name}" that context_type.')
        return Target(
            write_budget(options.get("budget") or Budget()),
            dict(options["labels"] or {}),
            to_data(options.get("context"), "The context"),
            options["while_waiting"],
            options.get("max_hops"),
            options.get("priority", 0),
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AgentRef) and self._address == other._address

    def __hash__(self) -> int:
        return hash(self._address)

    def __str__(self) -> str:
        return f"{self._member.name}/{self.key}"

    def __repr__(self) -> str:
        return f"<AgentRef {self}>"


class _Removals:
    """The stored subscriptions that a runtime is removing. It does not close before they are gone."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._removals: set[asyncio.Task[int]] = set()

    def remove(self, stored: StoredSubscription) -> None:
        removal = self._runtime.store.messages.unsubscribe(stored.group, stored.pattern, stored.member)
        self._removals.add(task := self._runtime.start_task(removal))
        task.add_done_callback(self._removals.discard)

    async def settled(self, seconds: float | None = None) -> None:
        if self._removals:
            await asyncio.wait(self._removals, timeout=seconds)

    async def close(self, grace: float) -> None:
        await self.settled(max(grace, 1.0))


@dataclass(eq=False, slots=True, kw_only=True)
class _DurableSubscription(Subscription):
    """An agent's durable subscription. It needs no process of the subscriber's, so cancelling removes it."""

    stored: StoredSubscription
    owner: _Removals

    def cancel(self) -> None:
        self.owner.remove(self.stored)
