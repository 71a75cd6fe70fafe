"""A team as its callers reach it: within limits, and each in its own scope and labels."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, fields
from itertools import chain
from typing import Any, Unpack

from covey.agents.core._messages import Task
from covey.agents.core._questions import Answer, Question
from covey.agents.members._member import Member
from covey.agents.runs._conversation import Conversation
from covey.agents.runs._launch import begin, tied_to_the_block
from covey.agents.runs._manager import RunManager
from covey.agents.runs._options import RunOptions, check_options
from covey.agents.runs._run import Run
from covey.agents.runs._runs import RunInfo, Runs
from covey.runtime._errors import DefinitionError, RunConflict, UnknownQuestion
from covey.runtime._events import Event
from covey.runtime._labels import MOST_LABELS, has_own_labels, tags_for
from covey.runtime._run_record import OPEN, RunKey, tag
from covey.runtime._runtime import Runtime
from covey.runtime._store import unknown_run
from covey.runtime._store_link import POLL
from covey.server._access import Caller
from covey.server._answers import give_answer
from covey.server._http import RETRY_SOON, Refused

_QUEUED_PER_RUN = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """How much one `Server` takes on. Past `body_bytes` it answers 413, and past any other limit 429."""

    body_bytes: int = 8_000_000
    """The size of one request's body."""
    runs: int = 1_000
    """Runs in progress on its node, without those that wait. Ten times as many may queue in their conversations."""
    runs_per_scope: int = 200
    """The same, for each scope that `identify` gives."""
    streams: int = 4_000
    """Connections that stay open to follow a run."""
    streams_per_scope: int = 1_000
    """The same, for each scope that `identify` gives."""

    def __post_init__(self) -> None:
        for field in fields(self):
            if not isinstance(value := getattr(self, field.name), int) or value < 1:
                raise DefinitionError(f"Limits({field.name}={value!r}) must be a whole number above 0.")


class Service:
    """Every route, of any protocol, starts and finds runs here, so that none can forget a limit, a scope or a label."""

    def __init__(self, team: Member[Any], runtime: Runtime, limits: Limits) -> None:
        self.team, self.runtime, self.limits = team, runtime, limits
        self._starting: Counter[str] = Counter()
        self._streams: Counter[str] = Counter()

    @property
    def manager(self) -> RunManager:
        return self.runtime.service(RunManager)

    async def start(
        self, caller: Caller, task: Task, overrides: Sequence[str] = (), **options: Unpack[RunOptions]
    ) -> Run[Any]:
        """A run that goes on whatever becomes of the request. `overrides` is as in `RunStarted`."""
        with self._admitting(caller):
            check_options(options := self._as(caller, options))
            if (conversation := options.get("conversation")) is not None and not caller.labels:
                owners = await self._owners_labels(caller, conversation)
                options["labels"] = _labels(caller, owners | dict(options.get("labels") or {}))
            return await begin(
                self.team, task, self.runtime, options, streaming=True, confined_to=caller.labels, overrides=overrides
            )

    @asynccontextmanager
    async def stream(
        self, caller: Caller, task: Task, overrides: Sequence[str] = (), **options: Unpack[RunOptions]
    ) -> AsyncIterator[Run[Any]]:
        """A run that is cancelled if the block is left while it is in progress."""
        async with tied_to_the_block(await self.start(caller, task, overrides, **options)) as run:
            yield run

    async def find(self, caller: Caller, run_id: str) -> Run[Any]:
        """Raises `UnknownRun` alike for a run that does not exist, another caller's and another team's."""
        record = await self.manager.record(key := RunKey(caller.scope, run_id))
        if record.team != self.team.name or not has_own_labels(record, caller.labels):
            raise unknown_run(key)
        return Run(self.manager, key)

    async def runs(self, caller: Caller, *, limit: int, **filters: Any) -> list[RunInfo]:
        """The newest that the caller may see. `filters` are those of `Runs.list`."""
        filters |= {"team": self.team.name, "scope": caller.scope, "labels": _labels(caller, filters.get("labels"))}
        found: list[RunInfo] = []
        while True:
            page = await Runs(self.runtime).list(limit=limit, **filters)
            found += [run for run in page if not caller.labels or await self._is_own(caller, run)]
            if len(found) >= limit or len(page) < limit:
                return found[:limit]
            filters["before"] = page[-1].created

    async def _owners_labels(self, caller: Caller, conversation: str) -> dict[str, str]:
        """What staff say in a customer's conversation is the customer's too, to read and to have erased."""
        state = await self.manager.conversation_called(caller.scope, conversation).state()
        if "confined_by" not in state:
            return {}
        tags = [*state["owner"], *tags_for(conversation, {})]  # The state has no label's value, so a run is asked.
        runs = await self.manager.store.index.find(scope=caller.scope, tags=tags, limit=1)
        return {name: run.summary["labels"][name] for run in runs for name in state["confined_by"]}

    async def _is_own(self, caller: Caller, run: RunInfo) -> bool:
        record = await self.manager.store.index.get(RunKey(run.scope, run.id))
        return record is not None and has_own_labels(record, caller.labels)

    async def conversation(self, caller: Caller, id: str) -> Conversation:
        """It need not exist yet. Raises `ForeignConversation` if it is another caller's."""
        conversation = self.manager.conversation_called(caller.scope, id)
        await conversation.check_open_to(caller.labels)
        return conversation

    async def events(self, run: Run[Any], after: int = 0) -> AsyncGenerator[Event, None]:
        """A run's events after that `seq`, through all its waits, until it is over."""
        while not await self.is_over(run, after):
            # A run can wait for days, and `run.events` would read its whole journal each time.
            if not await self.has_news(run, after):
                await asyncio.sleep(POLL)
                continue
            async for event in run.events(after):
                after = event.seq
                yield event

    async def has_news(self, run: Run[Any], after: int) -> bool:
        return bool(await self.manager.store.journal.read(key_of(run), after))

    async def is_over(self, run: Run[Any], after: int) -> bool:
        """Whether it has ended, and has no event after this one."""
        return (await self.manager.record(key_of(run))).status not in OPEN and not await self.has_news(run, after)

    async def answer(self, caller: Caller, run: Run[Any], question_id: str, answer: Answer) -> None:
        asked = (await self.manager.snapshot(key_of(run))).asked.get(question_id)
        if asked is None:  # Ids can be foreseen, and it might be asked between this check and the answer.
            raise UnknownQuestion(f'Run "{run.id}" has no question "{question_id}". See its "pending".')
        check_may_answer(caller, asked.question)
        try:
            await give_answer(run, question_id, answer, caller.name)
        except RunConflict:
            if caller.trusted:
                raise
            # The error's own text says who answered, and how.
            raise RunConflict(f'Question "{question_id}" was already answered, or has been withdrawn.') from None

    async def resume(self, caller: Caller, run: Run[Any]) -> None:
        """Go on with a run that is failed or exhausted. It takes up room as a new one does."""
        with self._admitting(caller):
            await run.retry()

    @contextmanager
    def following(self, caller: Caller) -> Iterator[None]:
        """Count a connection that stays open."""
        limits, streams = self.limits, self._streams
        _check("streams", streams.total(), limits.streams, caller, streams[caller.scope], limits.streams_per_scope)
        with _counted(streams, caller.scope):
            yield

    @contextmanager
    def _admitting(self, caller: Caller) -> Iterator[None]:
        limits, manager, starting = self.limits, self.manager, self._starting
        in_scope = [key in manager.in_line for key in manager.live if key.scope == caller.scope] if caller.scope else []
        own = starting[caller.scope] + in_scope.count(False)
        _check("runs", starting.total() + manager.at_work, limits.runs, caller, own, limits.runs_per_scope)
        most, most_own = _QUEUED_PER_RUN * limits.runs, _QUEUED_PER_RUN * limits.runs_per_scope
        _check("runs", len(manager.in_line), most, caller, in_scope.count(True), most_own)
        with _counted(starting, caller.scope):
            try:
                yield
            except DefinitionError as error:
                if caller.trusted:
                    raise Refused(400, "invalid_request", str(error)) from None
                raise

    def _as(self, caller: Caller, options: RunOptions) -> RunOptions:
        context = caller.context if options.get("context") is None else options["context"]
        labels = _labels(caller, options.get("labels"))
        return options | RunOptions(
            runtime=self.runtime, scope=caller.scope, budget=caller.budget, context=context, labels=labels
        )


def key_of(run: Run[Any]) -> RunKey:
    return RunKey(run.scope, run.id)


def run_id_for(caller: Caller, *keys: str) -> str:
    """The id of the run that a client's own keys stand for. Callers with other labels get other ids."""
    return tag(*keys, *chain(*sorted(caller.labels.items())))


def may_answer(caller: Caller, question: Question) -> bool:
    return question.kind == "input" or caller.can_approve


def check_may_answer(caller: Caller, question: Question) -> None:
    if not may_answer(caller, question):
        raise Refused(403, "forbidden", f'A question of kind "{question.kind}" needs a caller with can_approve.')


def check_may_delete(caller: Caller) -> None:
    if not caller.can_delete:
        raise Refused(403, "forbidden", "Deleting needs a caller with can_delete.")


def _labels(caller: Caller, given: Mapping[str, str] | None) -> dict[str, str]:
    labels = {**caller.labels, **(given or {})}
    if changed := [name for name, value in caller.labels.items() if labels[name] != value]:
        raise Refused(403, "forbidden", f'This caller cannot choose its label "{changed[0]}".')
    if len(labels) > MOST_LABELS:
        raise Refused(400, "invalid_request", f"A run has at most {MOST_LABELS} labels, with those of its caller.")
    return labels


def _check(what: str, everyone: int, most: int, caller: Caller, own: int, most_own: int) -> None:
    if caller.scope and own >= most_own:
        raise Refused(429, f"too_many_{what}", f"A caller may have {most_own:,} {what} at once.", RETRY_SOON)
    if everyone >= most:
        raise Refused(429, f"too_many_{what}", f"This server takes {most:,} {what} at once.", RETRY_SOON)


@contextmanager
def _counted(counts: Counter[str], scope: str) -> Iterator[None]:
    counts[scope] += 1
    try:
        yield
    finally:
        counts[scope] -= 1
        if not counts[scope]:
            del counts[scope]
