"""One memory store that behaves like a database server, and each node's connection to it."""

import asyncio
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from covey import StoreError
from covey.runtime._events import Event, decode_events, encode_events
from covey.runtime._message_store import StoredMessage
from covey.runtime._queue_store import QueuedRun, Taken
from covey.runtime._run_record import Lease, RunKey
from covey.runtime._store import Done
from covey.runtime._store_link import StoreLink
from covey.runtime.stores._memory import MemoryStore
from simulation.clock import Clock, Process

_WRITES = ("change", "take", "finish", "release", "subscribe")


class Database:
    """`on_commit` is told of each event as it is stored, and `on_write` of each request that would change something."""

    def __init__(self, clock: Clock, source: random.Random, latency: float) -> None:
        self.clock, self.source, self._latency = clock, source, latency
        self.memory = MemoryStore()
        self.journals: dict[str, list[Event]] = defaultdict(list)
        self.holders: dict[str, Connection] = {}
        """Each owner of a lease, by its name."""
        self.posted: dict[tuple[str, str], float] = {}
        """When each key reached each run's inbox."""
        self.published = Counter[str]()
        """How many messages have been stored, by topic."""
        self.on_commit: list[Callable[[Event], None]] = []
        self.on_write: Callable[[Process], None] = lambda process: None

    def delay(self) -> float:
        return self._latency * self.source.random() * (20 if self.source.random() < 0.03 else 1)

    def committed(self, events: Sequence[Event]) -> None:
        for event in events:
            self.journals[event.run_id].append(event)
            for listener in self.on_commit:
                listener(event)

    def document(self, space: str, key: str) -> Any:
        return at_once(self.memory.records.get(space, key))


class Connection:
    """A `Store`. Requests and replies take time, and either is lost while the connection is cut."""

    url, shared = "simulated://", True

    def __init__(self, database: Database, process: Process) -> None:
        self.database, self.process, self.cut_until = database, process, 0.0
        self.has_failed, self.link = False, StoreLink()
        self.journal = self.leases = self.inbox = self.index = _Runs(self, database.memory.journal)
        self.records = _Table(self, database.memory.records)
        self.queue, self.messages = _Queue(self, database.memory.queue), _Messages(self, database.memory.messages)

    async def open(self) -> None:
        pass

    async def close(self) -> None:
        pass

    def send(self, perform: Callable[[], Any], reply: Callable[[Any, Exception | None], None]) -> None:
        database, clock = self.database, self.database.clock

        def arrive() -> None:
            result = error = None
            if not (clock.now < self.cut_until or (self.process.is_dead and database.source.random() < 0.5)):
                try:
                    result = perform()
                except Exception as refusal:
                    error = refusal
                if clock.now >= self.cut_until:
                    return clock.after(database.delay(), answer, result, error)
            self.has_failed = True
            clock.after(0.02, answer, None, StoreError("The database cannot be reached."))

        def answer(result: Any, error: Exception | None) -> None:
            if clock.now < self.cut_until:
                self.has_failed, error = True, StoreError("The connection was lost.")
            self.process.call(report, result, error)

        def report(result: Any, error: Exception | None) -> None:
            if type(error) is StoreError:  # as both SQL stores do before they raise
                self.link.note_outage()
            reply(result, error)

        clock.after(database.delay(), arrive)

    def request(self, perform: Callable[[], Any], *, writes: bool = True) -> asyncio.Future:
        def reply(result: Any, error: Exception | None) -> None:
            if not future.done():
                future.set_exception(error) if error else future.set_result(result)

        future = self.process.loop.create_future()
        self.send(perform, reply)
        if writes:
            self.database.on_write(self.process)
        return future


class _Table:
    """Passes on each call to the same part of the memory store."""

    def __init__(self, connection: Connection, part: Any) -> None:
        self._connection, self._database, self._part = connection, connection.database, part

    def __getattr__(self, name: str) -> Callable:
        async def call(*args: Any, **options: Any) -> Any:
            return await self._connection.request(lambda: at_once(method(*args, **options)), writes=name in _WRITES)

        method = getattr(self._part, name)
        setattr(self, name, call)
        return call


class _Runs(_Table):
    """Events go in and out in their stored form, so no node shares an object with another."""

    def append(self, lease: Lease, events: Sequence[Event], done: Done) -> None:
        def perform() -> None:
            self._part.append(lease, copies, lambda error: None)
            self._database.committed(copies)

        copies = _copied(events, lease.run)
        self._connection.send(perform, lambda _, error: done(error))
        self._database.on_write(self._connection.process)

    async def read(self, run: RunKey, after: int = 0) -> list[Event]:
        return _copied(await self._connection.request(lambda: at_once(self._part.read(run, after)), writes=False), run)

    async def create(self, run: RunKey, team: str, summary: dict, events: Sequence[Event], *args, **options) -> Any:
        copies = _copied(events, run)
        return await self._lease(partial(self._part.create, run, team, summary, copies, *args, **options), copies)

    async def claim(self, *args: Any, **options: Any) -> Lease | None:
        return await self._lease(partial(self._part.claim, *args, **options), ())

    async def renew(self, *args: Any) -> list[RunKey]:
        """Sorted, because the order of a set of texts differs from process to process."""
        return sorted(await self._connection.request(lambda: at_once(self._part.renew(*args)), writes=False))

    async def release(self, lease: Lease, events: Sequence[Event], *args: Any, **options: Any) -> bool:
        def perform() -> bool:
            if released := at_once(self._part.release(lease, copies, *args, **options)):
                self._database.committed(copies)
            return released

        copies = _copied(events, lease.run)
        return await self._connection.request(perform)

    async def post(self, run: RunKey, key: str, letter: Any) -> Any:
        def perform() -> Any:
            self._database.posted.setdefault((run.id, key), self._database.clock.now)
            return at_once(self._part.post(run, key, letter))

        return await self._connection.request(perform)

    def _lease(self, take: Callable[[], Coroutine], events: Sequence[Event]) -> asyncio.Future:
        def perform() -> Lease | None:
            if lease := at_once(take()):
                self._database.holders[lease.owner] = self._connection
                self._database.committed(events)
            return lease

        return self._connection.request(perform)


class _Messages(_Table):
    async def publish(self, message: StoredMessage | None, id: str, *, heard_elsewhere: bool) -> bool:
        def perform() -> bool:
            if (is_new := at_once(self._part.publish(message, id, heard_elsewhere=heard_elsewhere))) and message:
                self._database.published[message.topic] += 1
            return is_new

        return await self._connection.request(perform)


class _Queue(_Table):
    async def add(self, runs: Sequence[QueuedRun], owner: str) -> list:
        def perform() -> list:
            results = at_once(self._part.add(copies, owner))
            for new in (new for new, result in zip(copies, results, strict=True) if result is True):
                self._database.committed(new.events)
            return results

        copies = [replace(new, events=_copied(new.events, new.run)) for new in runs]
        return await self._connection.request(perform)

    async def take(self, *args: Any) -> list[Taken]:
        def perform() -> list[Taken]:
            taken = at_once(self._part.take(*args))
            self._database.holders |= {each.lease.owner: self._connection for each in taken}
            return [each._replace(events=_copied(each.events, each.lease.run)) for each in taken]

        return await self._connection.request(perform)


def at_once(coroutine: Coroutine) -> Any:
    """The result of a method of the memory store, which never waits."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("The memory store waited.")


def _copied(events: Sequence[Event], run: RunKey) -> list[Event]:
    return decode_events(encode_events(events), run.id)
