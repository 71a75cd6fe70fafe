"""The step log of a dry replay: a journal in memory, behind which there is no store, no ledger and no inbox."""

import asyncio
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from covey.agents.calls._step_call import StepCall
from covey.agents.core._events import (
    Checkpoint,
    ContextUpdated,
    Interjected,
    QuestionAnswered,
    SignalReceived,
    ToolStarted,
    TurnStarted,
)
from covey.agents.core._file_history import FileHistory, FilesView
from covey.agents.core._questions import Question, Wait
from covey.agents.core._stored_files import FileChanged, StoredFile
from covey.agents.engine._call import Call
from covey.agents.engine._dry import DryRun, not_recorded
from covey.agents.engine._environment import E
from covey.agents.engine._turn import Turn
from covey.agents.runs._blueprint import everyone_in
from covey.agents.runs._definition import Definition
from covey.agents.runs._snapshot import RunSnapshot
from covey.agents.tools._tool import Tool
from covey.runtime._events import Amounts, Event, StepFailed, StepFinished, StepStarted
from covey.runtime.runs._accounts import Account, Claim, Grant
from covey.runtime.runs._journal import StepIndex
from covey.runtime.runs._path import StepPath
from covey.runtime.runs._steps import recorded


class DryLog(StepIndex):
    """It begins no step but the call of a member's `as_tool`, which has no code of the user's."""

    offline = True
    inherited_files: Sequence[StoredFile] = ()

    def __init__(self, team: Definition[Any], snapshot: RunSnapshot) -> None:
        super().__init__()
        self.dry, self.events = DryRun([team]), list(snapshot.events)
        self.context, self.version = snapshot.context, 0
        self.untrusted, self.has_signals = snapshot.untrusted, snapshot.has_signals
        self.member_steps: set[str] = set()
        """The paths of the calls of `ctx.step` whose tool is a member."""
        for event in snapshot.events:
            self._index(event)
        self._unread = {event.path: event.agent for event in snapshot.events if isinstance(event, Checkpoint)}
        self.outcome = self._read

    def unchecked(self) -> list[str]:
        """The members with a function that is unfinished and has made calls, which the replay has not looked at."""
        enclosing = {path: StepPath.parse(path).prefixes() for path in self._unread}
        is_open = {
            path for path, above in enclosing.items() if not any(self._is_done(str(each)) for each in above[:-1])
        }
        return sorted({self._unread[path] for path in is_open})

    def prepare_step(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> StepCall:
        is_member = isinstance(function, Tool) and _is_member(function)
        return (_MemberStep if is_member else StepCall)(function, args, kwargs)

    async def begin(self, intent: StepStarted, accounts: Sequence[Account], claim: Claim, wait: bool) -> Grant | None:
        if intent.path in self.member_steps or (isinstance(intent, ToolStarted) and self._calls_a_member(intent)):
            return Grant(0)
        raise not_recorded()

    def finish(self, end: StepFinished | StepFailed) -> None:
        self.events.append(end)
        self._index(end)

    async def record(self, outcome: StepFinished, accounts: Sequence[Account]) -> None:
        raise not_recorded()

    async def wait_for_room(self, intent: StepStarted, accounts: Sequence[Account], claim: Claim) -> None:
        raise not_recorded()

    async def update(self, change: ContextUpdated, version: int, after: dict[str, Any] | None = None) -> bool:
        raise not_recorded()

    async def consult(self, path: str, question: Question, default: dict[str, Any] | None) -> QuestionAnswered | None:
        return None

    async def interjection(self, before: str) -> Interjected | None:
        return recorded(self, f"{before}/interjection", Interjected)

    async def take_signal(self, path: str, wait: Wait) -> SignalReceived | None:
        return None

    async def until_ready(self, questions: Sequence[Question], waits: Sequence[Wait]) -> None:
        await asyncio.Event().wait()

    async def find(self, kind: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kind)]

    async def list_files(self, folder: str, version: int | None) -> FilesView:
        return self._files.listing(folder, version)

    async def read_file(self, name: str, version: int | None) -> FilesView:
        return self._files.read(name, version)

    async def change_file(self, change: FileChanged, based_on: int | None) -> None:
        raise not_recorded()

    async def unspent(self, accounts: Sequence[Account]) -> Amounts:
        raise not_recorded()

    def emit(self, event: Event) -> None:
        pass

    async def flush(self) -> None:
        pass

    @cached_property
    def _files(self) -> FileHistory:
        return FileHistory(self.events, self.inherited_files)

    def _read(self, path: str) -> StepFinished | None:
        self._unread.pop(path, None)
        return self.outcomes.get(path)

    def _is_done(self, path: str) -> bool:
        if outcome := self.outcomes.get(path):
            return not isinstance(outcome, TurnStarted)
        return any(failure.raised for failure in self.failures(path))

    def _calls_a_member(self, call: ToolStarted) -> bool:
        teams = {id(team): team for team in self.dry.members if isinstance(team, Definition)}.values()
        callers = (member for team in teams for member in everyone_in(team) if member.name == call.agent)
        tools = [tool for member in callers for tool in member.tools if tool.name == call.tool]
        return bool(tools) and all(map(_is_member, tools))


class _MemberStep(StepCall):
    async def perform(self, turn: Turn, call: Call) -> Any:
        assert isinstance(turn.run.steps, DryLog)
        turn.run.steps.member_steps.add(f"{turn.path}/{call.key}")
        return await super().perform(turn, call)


def _is_member(tool: Tool) -> bool:
    """A wrapper of the user's, made with `functools.wraps`, has the attribute `delegate` too."""
    return hasattr(tool.function, "delegate") and not hasattr(tool.function, "__wrapped__")
