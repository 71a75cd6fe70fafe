"""Turning stored messages into queued runs. One write removes a message and adds its run, so it starts exactly one."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from covey.agents.calls._tool_call import UNTRUSTED
from covey.agents.core._addresses import Target, mail_of
from covey.agents.core._budget import read_budget
from covey.agents.core._messages import Media, Message, any_as_task, task_message
from covey.agents.messaging._startup import Startup
from covey.agents.runs._definition import Definition
from covey.agents.runs._enqueue import QueueOptions, queued_run
from covey.runtime._errors import BacklogFull, BudgetExceeded, StoreError
from covey.runtime._message_store import Delivery
from covey.runtime._packing import unpack
from covey.runtime._queue_store import QueuedRun
from covey.runtime._runtime import Runtime
from covey.runtime.actors._origin import Origin
from covey.runtime.cluster._codec import decode, type_name
from covey.runtime.durable._deliveries import Consumer, Deliveries

_BATCH = 100
_WHEN_FULL = 60.0
"""Seconds for which a message waits if its scope's queue of runs is at its limit."""
_OWN_CLASSES = {type_name(cls): cls for cls in (Message, Media)}


class RunStarter(Consumer):
    """`prepare` gives the run that a message starts, or None to let it go by."""

    alone = True

    def __init__(
        self, runtime: Runtime, queue: str, prepare: Callable[[Delivery], Awaitable[QueuedRun | None]]
    ) -> None:
        super().__init__(queue)
        self._queue, self._deliveries, self._prepare = runtime.store.queue, runtime.service(Deliveries), prepare
        self._started = runtime.service(Startup).done

    @property
    def room(self) -> int:
        return 0 if self.held or not self._started.is_set() else _BATCH

    async def handle(self, batch: Sequence[Delivery]) -> None:
        deliveries, runs, others = self._deliveries, dict[int, QueuedRun](), []
        prepared = await asyncio.gather(*map(self._prepare, batch), return_exceptions=True)
        if outage := next((each for each in prepared if isinstance(each, StoreError)), None):
            raise outage  # They all go back, which keeps their order.
        for at, run in enumerate(prepared):
            if isinstance(run, QueuedRun):
                runs[at] = replace(run, delivery=batch[at].id)
        results: dict[int, object] = dict(enumerate(prepared))
        results |= zip(runs, await self._add(list(runs.values())), strict=True)
        for at, delivery in enumerate(batch):
            if isinstance(result := results[at], BacklogFull):
                others.append(deliveries.postpone(self, delivery, _WHEN_FULL))
            elif isinstance(result, Exception):
                others.append(deliveries.fail(self, delivery, result, for_good=isinstance(result, BudgetExceeded)))
            elif result is None:
                others.append(deliveries.finish(self, delivery))
            elif at in runs:
                deliveries.forget(self, delivery)
        await asyncio.gather(*others)

    async def _add(self, runs: list[QueuedRun]) -> Sequence[bool | Exception]:
        """A run that the store cannot take fails alone."""
        try:
            return await self._queue.add(runs, self._deliveries.owner) if runs else []
        except StoreError:
            raise
        except Exception as error:
            return [error] if len(runs) == 1 else [result for run in runs for result in await self._add([run])]


class HostedMail:
    """Takes the stored messages of the agents that a runtime hosts, for all their addresses that have subscribed."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._deliveries = runtime, runtime.service(Deliveries)
        self._starters: dict[str, RunStarter] = {}

    def deliver_to(self, member: Definition[Any]) -> None:
        """It takes the place of any other version."""
        if old := self._starters.get(member.name):
            self._deliveries.remove(old)
        prepare = partial(_run_for_subscriber, member, self._runtime)
        starter = self._starters[member.name] = RunStarter(self._runtime, mail_of(member.name), prepare)
        self._deliveries.add(starter)


async def _run_for_subscriber(member: Definition[Any], runtime: Runtime, delivery: Delivery) -> QueuedRun:
    """The run that a message is, for the address of `member` that has subscribed to it."""
    stored, target = delivery.message, Target(**unpack(delivery.target))
    task = any_as_task(decode(stored.body, _OWN_CLASSES.get(stored.type, Any)))
    if target.with_topic:
        message = task_message(task)
        mark = UNTRUSTED if message.text.startswith(UNTRUSTED) else ""  # It counts only at the very start.
        task = replace(message, text=f'{mark}Published to "{stored.topic}": {message.text.removeprefix(mark)}')
    options: QueueOptions = {
        "scope": target.scope,
        "conversation": target.conversation,
        "budget": read_budget(target.budget),
        "labels": target.labels,
        "context": target.context,
        "while_waiting": "hold" if target.while_waiting == "hold" else "continue",
        "priority": target.priority,
    }
    if target.max_hops is not None:
        options["max_hops"] = target.max_hops
    return await queued_run(member, task, runtime, options, Origin.decode(stored.headers))
