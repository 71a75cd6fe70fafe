"""An agent or a team as an actor."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypedDict, Unpack, cast

from covey.agents.core._addresses import Address
from covey.agents.core._budget import Budget, write_budget
from covey.agents.core._durations import Duration, seconds_of
from covey.agents.core._messages import Media, Message, Task
from covey.agents.core._values import to_data
from covey.agents.engine._context import calling_tool
from covey.agents.messaging._chains import as_task, woken_by
from covey.agents.runs._definition import Definition
from covey.agents.runs._enqueue import QueueOptions, check_queue_options, enqueue, store_run
from covey.agents.runs._options import WhileWaiting
from covey.agents.runs._result import Output, Result
from covey.agents.runs._run import Run
from covey.runtime._errors import Deadlock, DefinitionError, did_you_mean
from covey.runtime._labels import checked_labels
from covey.runtime._message_store import DEFAULT_BACKLOG, StoredSubscription, may_hear
from covey.runtime._runtime import Runtime
from covey.runtime.actors._actor import Actor, handler
from covey.runtime.actors._origin import Origin
from covey.runtime.actors._ref import ActorRef
from covey.runtime.actors._topics import Subscription
from covey.runtime.durable._subscriptions import checked_count


class RefOptions(TypedDict, total=False):
    """They apply to the run of each message."""

    scope: str
    budget: Budget | None
    context: Any
    labels: Mapping[str, str] | None
    while_waiting: WhileWaiting
    max_hops: int
    priority: int


class AgentRef(Generic[Output]):
    """The address of an agent or a team, from `runtime.ref`. Its `key` is its conversation.

    Its mailbox is in the store. Each message is one run, on whichever node hosts it, and they start in order.
    """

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

    async def tell(self, task: Task, *, run_id: str | None = None) -> Run[Output]:
        """Store a message, and return the run that it is. Sending it again with the same `run_id` adds nothing."""
        return await enqueue(self._member, task, self._runtime, {**self._options, "run_id": run_id})

    async def ask(self, task: Task, timeout: Duration | None = None, *, run_id: str | None = None) -> Result[Output]:
        """`tell`, and wait until the run ends or waits. If the caller gives up, the message is still handled."""
        caller, seconds = calling_tool.get(), None if timeout is None else seconds_of(timeout, "timeout")
        if caller and caller._calls.is_open and (caller.scope, caller.conversation) == (self.scope, self.key):
            raise Deadlock(f"{self} takes its next message only when this run has ended. Use tell.")
        run = await self.tell(task, run_id=run_id)
        try:
            async with asyncio.timeout(seconds):
                return await run.wait()
        except TimeoutError:
            raise TimeoutError(
                f'{self} did not answer in {seconds:g} s. Its message is kept as run "{run.id}". Is it hosted?'
            ) from None

    async def __subscribe__(self, pattern: str, group: str | None, durable: bool, backlog: int | None) -> Subscription:
        runtime, address = self._runtime, self._address
        subscribers = runtime.service(_Subscribers)
        if not durable:  # Its own group makes it one subscriber, however many nodes subscribe it.
            listener = await subscribers.listener_for(self)
            return await runtime.subscribe(pattern, listener, group=address.group if group is None else group)
        options: dict[str, Any] = {**self._options}
        options["budget"] = options.get("budget") and write_budget(options["budget"])
        options["context"] = to_data(options.get("context"), "The context")
        stored = address.subscription(pattern, options, group, checked_count(backlog, "backlog", DEFAULT_BACKLOG))
        await subscribers.settled()
        await runtime._publisher.subscribe(stored)
        topics = runtime.system.bus.topics
        return _Stored(pattern, cast("Any", self), "wait", topics, group=stored.group, stored=stored, owner=subscribers)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AgentRef) and self._address == other._address

    def __hash__(self) -> int:
        return hash(self._address)

    def __str__(self) -> str:
        return f"{self._member.name}/{self.key}"

    def __repr__(self) -> str:
        return f"<AgentRef {self}>"


class _Listener(Actor):
    """Puts what it hears on plain topics into an agent's mailbox."""

    def __init__(self, agents: Mapping[Address, AgentRef[Any]], address: Address) -> None:
        self._agents, self._address = agents, address

    @handler
    async def hear(self, message: Message | Media | object) -> None:
        agent, origin = self._agents[self._address], Origin.of_current_message()
        if may_hear(agent.scope, self._address.member, origin.scope, origin.sender):
            options = woken_by(origin, self._address.team, agent._options)
            await store_run(agent._member, as_task(message), self.runtime, options)


_Listener.__behaviour__.takes_plain_data = True


class _Subscribers:
    """A runtime's agents that subscribe to plain topics, and the stored subscriptions that it is removing."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._agents: dict[Address, AgentRef[Any]] = {}
        self._listeners: dict[Address, ActorRef[_Listener]] = {}
        self._removals: set[asyncio.Task[int]] = set()

    async def listener_for(self, agent: AgentRef[Any]) -> ActorRef[_Listener]:
        self._agents[address := agent._address] = agent
        if address not in self._listeners:
            self._listeners[address] = await self._runtime.spawn(lambda: _Listener(self._agents, address))
        return self._listeners[address]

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
class _Stored(Subscription):
    """An agent's durable subscription. It needs no process of the subscriber's, so cancelling removes it."""

    stored: StoredSubscription
    owner: _Subscribers

    def cancel(self) -> None:
        self.owner.remove(self.stored)
