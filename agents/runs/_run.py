"""A handle on a run."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any, Generic

from covey.agents.core._messages import task_message
from covey.agents.core._questions import Answer
from covey.agents.runs._driver import Driver
from covey.agents.runs._fit import check_fit, check_workflows
from covey.agents.runs._manager import RunManager, check_not_set_aside
from covey.agents.runs._options import RunConfig
from covey.agents.runs._result import Output, Result, State
from covey.agents.runs._signals import SIGNAL, answer_letters, note_key, post_signal, post_together
from covey.agents.runs._snapshot import read_snapshot
from covey.agents.runs._takeover import retry
from covey.agents.runs._whole_updates import WholeUpdates, is_partial
from covey.runtime._errors import CoveyError, DefinitionError, RunConflict
from covey.runtime._events import Event
from covey.runtime._run_record import FINAL, OPEN, RunKey
from covey.runtime._store_link import POLL


class Run(Generic[Output, State]):
    """A handle on the run with this `id` and `scope`, whichever node works on it.

    `start`, `enqueue` and `Runs.get` return one. Iterating over it gives the run's events.
    """

    id: str
    scope: str

    def __init__(
        self,
        manager: RunManager,
        key: RunKey,
        config: RunConfig | None = None,
        driver: Driver | None = None,
        reader: RunConfig | None = None,
    ) -> None:
        self.scope, self.id = key
        self._reader = reader
        """What gives the result its types, in a handle that must never drive the run."""
        self._manager, self._key, self._config, self._driver = manager, key, config, driver
        self._result: Result[Output, State] | None = None
        self._closer: asyncio.Task[Any] | None = None

    @property
    def result(self) -> Result[Output, State]:
        """How the run ended. Reading it raises until `wait` has returned or the events have run out."""
        if (result := self._result or (self._driver.result if self._driver else None)) is None:
            raise CoveyError(f'Run "{self.id}" has not been seen to end. Use `await run.wait()`.')
        return result

    async def wait(self) -> Result[Output, State]:
        """Return the result when the run ends, or waits for a person, a signal or a time.

        A run whose questions have been answered is `waiting`, with nothing `pending`, until a node goes on with it.
        Cancelling this call leaves the run alone.
        """
        result = await driver.outcome() if (driver := self._current()) else None
        if self._closer:
            await asyncio.wait([self._closer])
        self._result = result or await self._manager.wait(self._key, self._config, self._reader)
        return self._result

    async def events(self, after: int = 0) -> AsyncIterator[Event]:
        """The run's events with a `seq` above `after`, past and to come, until it ends or waits.

        They are read from the journal, so a slow reader misses nothing and holds nothing up.
        """
        whole = None if after > 0 else WholeUpdates()
        async with aclosing(self._stored_events(after)) as events:
            async for event in events:
                if whole is None and is_partial(event):
                    whole = WholeUpdates((await self._manager.store.journal.read(self._key))[: event.seq - 1])
                yield whole.of(event) if whole else event

    async def _stored_events(self, after: int) -> AsyncGenerator[Event, None]:
        manager, after = self._manager, max(0, after)
        while True:
            if driver := self._current():
                while after < driver.journal.committed or not driver.done.is_set():
                    if after < driver.journal.committed:
                        after += 1
                        yield driver.journal.events[after - 1]
                    else:
                        await driver.journal.changed()
                if await driver.outcome():
                    return
            record = await manager.record(self._key)
            for event in await manager.store.journal.read(self._key, after):
                after = event.seq
                yield event
            check_not_set_aside(record)
            if record.status == "queued":
                await manager.until_taken(record)
                continue
            if record.status != "running":
                snapshot = await manager.snapshot(self._key)
                if snapshot.ended and snapshot.ended.seq <= after:
                    config = self._config or manager.hosted.for_run(record) or self._reader
                    self._result = await manager.result(snapshot, config)
                    return
            await asyncio.sleep(POLL / 4)

    def __aiter__(self) -> AsyncIterator[Event]:
        """The same as `events()`."""
        return self.events()

    async def cancel(self, *, by: str = "") -> None:
        """End the run for good, and wait until it has stopped. `by` says who cancelled it, in its error.

        A tool that is not idempotent is left to finish first. A run that has ended is left as it is.
        """
        if not self._manager.closing:
            await self._manager.cancel(self._key, by)

    async def retry(self) -> None:
        """Have a node that hosts the team go on with a `failed` or `exhausted` run, without waiting for it.

        It keeps its finished steps, as with `resume`. Raises `RunConflict` if it has another status, or its
        conversation has moved on without it. The run is `running` from now on, even while no host is up, and hosts take
        it up ahead of queued runs.
        """
        await retry(self._manager, record := await self._manager.record(self._key))
        self._result = self._driver = None
        if config := self._manager.hosted.for_run(record, self._config):
            await self._manager.take_over(await self._manager.record(self._key), config)

    async def answer(self, question_id: str, answer: Answer, *, by: str = "") -> None:
        """Answer one of the run's questions. `by` says who did, in its journal.

        A node that hosts the team then goes on with the run, and so does `resume`. If this call raises, the answer has
        had no effect. It is refused if this runtime has the team, and that no longer fits the run.
        """
        manager = self._manager
        snapshot, record = await manager.snapshot(self._key), await manager.record(self._key)
        config = manager.hosted.for_run(record, self._config)
        letters = answer_letters(
            snapshot, {question_id: answer}, by, config.member if config else None, manager.store.link.now()
        )
        if config and record.status not in FINAL and self._key not in manager.live:
            with suppress(DefinitionError):  # This node lacks something that whoever resumes the run may have.
                check_fit(replace(config, models={}), snapshot)
                await check_workflows(manager.store, config, snapshot)
        await post_together(manager.store, snapshot, letters, {})
        await manager.nudge(self._key, self._config)

    async def signal(self, name: str, value: Any = None, *, id: str | None = None, by: str = "") -> None:
        """Send a `value` for `ctx.wait_for(name)`. It is kept until a wait takes it. `by` says who sent it.

        A value of the wrong type is refused if the run already waits for it. A signal with the `id` of an earlier one
        is dropped, so it is safe to send again. Raises `RunConflict` if the run has completed or was cancelled.
        """
        manager = self._manager
        if driver := manager.live.get(self._key):
            snapshot = read_snapshot(driver.journal.events[: driver.journal.committed])
        else:
            snapshot = await manager.snapshot(self._key)
        if snapshot.ended and snapshot.ended.status in FINAL:
            if id is not None and SIGNAL + str(id) in dict(await manager.store.inbox.letters(self._key)):
                return
            raise RunConflict(f'Run "{self.id}" has ended as {snapshot.ended.status}, so it takes no more signals.')
        await post_signal(manager.store, snapshot, name, value, id, by)
        await manager.nudge(self._key, self._config)

    async def pause(self) -> None:
        """Have the run wait before its next turn or model call, on a question of kind `paused`."""
        await self._note({"pause": True})

    async def say(self, text: str) -> None:
        """Add a message of the user's, for the next agent to read."""
        await self._note({"text": task_message(text).text})

    async def _note(self, note: dict[str, Any]) -> None:
        manager = self._manager
        if (status := (await manager.record(self._key)).status) not in OPEN:
            raise RunConflict(f'Run "{self.id}" has ended as {status}, so it takes no more from people.')
        await manager.store.inbox.post(self._key, note_key(), note)
        await manager.nudge(self._key)

    def _current(self) -> Driver | None:
        """The driver on this node whose view of the run is up to date, if any."""
        self._driver = self._manager.live.get(self._key) or self._driver
        driver = self._driver
        if driver is None or not driver.done.is_set() or self._manager.closing:
            return driver
        return driver if driver.result and driver.result.status in FINAL else None

    def __repr__(self) -> str:
        return f"Run({self.id!r})"
