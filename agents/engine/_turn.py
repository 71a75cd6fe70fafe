"""The steps that a member may take in its turn."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from hashlib import blake2b
from typing import Any

from covey.agents.core._budget import Budget, accounts_of
from covey.agents.core._events import Noted, QuestionAnswered, TextDelta, TurnStarted
from covey.agents.core._failures import LONGEST_ERROR, TurnFailed
from covey.agents.core._messages import Message
from covey.agents.core._questions import Answer, Kind, Question, Suspended, read_answer, write_answer
from covey.agents.core._transcript import Transcript
from covey.agents.core._values import to_data
from covey.agents.engine._actor import send_turn
from covey.agents.engine._background import BackgroundTurns
from covey.agents.engine._concurrency import resolved
from covey.agents.engine._context import Context
from covey.agents.engine._dry import not_recorded
from covey.agents.engine._environment import E
from covey.agents.engine._participant import Participant
from covey.agents.engine._payer import RunPayer
from covey.agents.engine._request import TurnRequest, TurnResult
from covey.agents.engine._signals import guarding, receive_signals
from covey.agents.engine._versions import keep_version
from covey.runtime._error_data import describe_error
from covey.runtime._errors import BudgetExceeded, DefinitionChanged, StoreError
from covey.runtime._events import Decided, StepFinished
from covey.runtime.runs._accounts import Account, Shortage
from covey.runtime.runs._path import AGAIN, ANY_TURN, StepPath
from covey.runtime.runs._steps import Outcome, recorded

_A_TURN, _AN_AGENT = {"turns": 1}, {"turns": 1, "agents": 1}


class Turn:
    """A member at work on a `request`. A team's policy is a function of its turn that gives turns to its members.

    That function runs again from the top when a run resumes, so whatever could come out differently must be a step:
    a turn given, a `decide`, an `ask`, or a model or tool call. Each has a key that is unique within the turn.

    A member may set `history` and `last_agent`, which become part of its result. It only reads the rest.
    """

    __slots__ = (
        "_given",
        "_hired",
        "accounts",
        "background",
        "history",
        "last_agent",
        "member",
        "path",
        "request",
        "run",
    )

    def __init__(self, request: TurnRequest, accounts: tuple[Account, ...]) -> None:
        self.request, self.member, self.run = request, request.member, request.run
        self.path, self.accounts = request.path, accounts
        self.history, self.last_agent = request.history, request.member.name
        self._given: dict[str, int] = {}
        self._hired: set[str] = set()
        self.background: BackgroundTurns | None = None

    def say(self, *messages: Message) -> None:
        self.history = self.history.plus(messages)

    def speak(self, key: str, message: Message) -> None:
        """Say a message that no model streamed, and stream it whole."""
        self.say(message)
        self.stream(key, message)

    def stream(self, key: str, message: Message) -> None:
        """Stream a message's text whole, once however often the run resumes."""
        request, steps, path = self.request, self.run.steps, f"{self.path}/{key}/spoken"
        if request.streaming and message.text and not steps.outcome(path):
            steps.emit(TextDelta(agent=message.name, path=path, text=message.text, for_user=request.for_user))
            steps.finish(Decided(agent=self.member.name, path=path))

    @contextmanager
    def unstreamed(self) -> Iterator[None]:
        """Stream nothing that is written in the block, by this member or by those that it gives turns."""
        request, self.request = self.request, replace(self.request, streaming=False, for_user=False)
        try:
            yield
        finally:
            self.request = request

    def context(self, key: str) -> Context[Any]:
        """What a user's function gets. Its updates and questions are steps below `key`."""
        if self.run.dry:
            raise not_recorded()
        return Context(self, key)

    def recorded(self, key: str, kind: type[Outcome]) -> Outcome | None:
        """The outcome of the step at `key`, if the run has been there before."""
        return recorded(self.run.steps, f"{self.path}/{key}", kind)

    async def events(self, kind: type[E], below: str = "") -> list[E]:
        """The whole run's events of one class so far, or only those `below` a key of this turn."""
        events, path = await self.run.steps.find(kind), StepPath.parse(f"{self.path}/{below}")
        return [event for event in events if StepPath.parse(event.path).is_below(path)] if below else events

    def finish(self, key: str, outcome: StepFinished) -> None:
        """Record what came of work that costs nothing. It never waits, so no cancellation can lose the outcome."""
        outcome.agent, outcome.path = self.member.name, f"{self.path}/{key}"
        self.run.steps.finish(outcome)

    def settle(self, key: str, value: Any) -> Decided:
        """Record plain data as the decision at `key`, unless there is one."""
        if (decided := self.recorded(key, Decided)) is None:
            self.finish(key, decided := Decided(value=value))
        return decided

    async def decide(self, key: str, choose: Callable[[], Any | Awaitable[Any]]) -> Any:
        """The plain data that `choose` returned the first time that the run came here."""
        if (decided := self.recorded(key, Decided)) is None:
            if self.run.dry:
                raise not_recorded()
            async with RunPayer(self, key):
                chosen = await resolved(choose())
            decided = self.settle(key, to_data(chosen, f'What "{self.member.name}" returned'))
        return decided.value

    async def note(self, key: str, topic: str, compute: Callable[[], Any]) -> Any:
        """Like `decide`, and the rest of the run can look the data up by its `topic`."""
        if (noted := self.recorded(key, Noted)) is None:
            if self.run.dry:
                raise not_recorded()
            async with RunPayer(self, key):
                value = to_data(await resolved(compute()), f"A note on {topic}")
            self.finish(key, noted := Noted(topic=topic, value=value))
        return noted.value

    async def record(self, key: str, event: StepFinished) -> bool:
        """Charge and record a step that has no effect. False if the run has recorded it before."""
        event.path = f"{self.path}/{key}"
        if recorded(self.run.steps, event.path, type(event)):
            return False
        await self.run.steps.record(event, self.accounts)
        return True

    async def ask(
        self,
        key: str,
        kind: Kind,
        prompt: str,
        *,
        tool: str | None = None,
        arguments: dict[str, Any] | None = None,
        deadline: float | None = None,
        default: Answer | None = None,
    ) -> Answer:
        """A person's answer. Until there is one the run waits, holding nothing."""
        if (answered := self.recorded(key, QuestionAnswered)) is None:
            path = f"{self.path}/{key}"
            short = blake2b(path.encode(errors="replace"), digest_size=5).hexdigest()
            due = None if deadline is None else self.run.now() + deadline
            question = Question(f"q{short}", kind, self.member.name, prompt, tool, arguments, due)
            answered = await self.run.steps.consult(path, question, None if default is None else write_answer(default))
            if answered is None:
                raise Suspended([question])
        return read_answer(answered.answer)

    async def give(
        self,
        member: Participant[Any],
        history: Iterable[Message] | None = None,
        *,
        branch: str = "",
        keep: bool = False,
        aside: bool = False,
        for_user: bool = True,
        closing: bool = False,
        budget: Budget | None = None,
        targets: Mapping[str, str] | None = None,
        budgeted_over: str = "",
    ) -> TurnResult:
        """Send `member` a turn, and return its result. Its error, or its wait for people, is raised here.

        Without `history` it carries on this turn's transcript. With one it sees only that, and what it says is
        added here only if `keep`. A turn `aside` is off the run's main line: it is not `for_user`, no person's message
        comes before it, and it is not the last agent. Turns that run at once are aside, in a `branch` each.
        The member's own budget covers its turns in one branch, or in all that match the pattern `budgeted_over`.
        """
        own, place = self.request, f"{branch}/{member.slug}" if branch else member.slug
        speaker = "" if aside or self._given else own.speaker
        number = self._given[place] = self._given.get(place, -1) + 1
        key, taken = f"{place}/{number}", None
        seen = history if history is None or isinstance(history, Transcript) else Transcript(history)
        if self.run.steps.has_signals and not aside:
            added, taken = await receive_signals(self, key, member)
            seen = None if seen is None else seen.plus(added)
        covered = f"{budgeted_over}/{member.slug}" if budgeted_over else place
        request = self._request(member, covered, key, self.history if seen is None else seen, budget)
        request.for_user, request.main = own.for_user and for_user and not aside, own.main and history is None
        request.closing, request.targets, request.speaker = closing, targets, speaker
        try:
            if taken:
                request.progress = result = request.result_so_far()
                result.history, result.output = result.history.plus([taken]), taken.text
                return result
            return await self._send(request, place)
        finally:
            result = request.result_so_far()
            if history is None:
                self.history = result.history
            elif keep:
                self.say(*result.said)
            if not aside:
                self.last_agent = result.last_agent

    async def delegate(
        self,
        member: Participant[Any],
        history: Iterable[Message],
        key: str,
        budget: Budget | None,
        *,
        is_steered: bool = False,
        **changes: Any,
    ) -> TurnResult:
        """Run a member for `ctx.run`, outside the main transcript, with its own budget for this call alone.

        `changes` replace fields of the run's environment, such as `deps`. One that `is_steered` is a background task,
        which takes messages as the run's main line does.
        """
        place = f"{key}/{member.slug}"
        request = self._request(member, place, f"{place}/0", Transcript(history), budget)
        request.position, request.run = f"{self.path}/{place}", replace(self.run, **changes) if changes else self.run
        request.for_user, request.main = False, is_steered
        if is_steered:
            request.guarded_by, request.defers_signals = None, False
        self._admit(request, place)
        return await self._send(request, place)

    def below(self, key: str, history: Transcript) -> "Turn":
        """This turn at a numbered `key` of its own, on a copy of the transcript, for one `ctx.turn`."""
        own, place = self.request, StepPath.parse(key).parent
        position = f"{own.position}/{ANY_TURN}/{place}" if own.depth else f"{own.position}/{place}/{ANY_TURN}"
        inner = _TurnBelow(replace(own, path=f"{self.path}/{key}", position=position, history=history), self.accounts)
        inner._hired = self._hired
        return inner

    def limited(self, key: str, budget: Budget) -> "Turn":
        """This turn with one more budget, for its steps below `key`. Like a default, it needs no known price."""
        own, *named = accounts_of(budget, f"{self.path}/{key}", depth=self.request.depth)
        # It comes first, so that it is the one to refuse a step that the others would refuse too.
        inner = Turn(self.request, (replace(own, defaults=tuple(own.limits)), *self.accounts, *named))
        inner.path, inner.history, inner.background = self.path, self.history, self.background
        return inner

    def _admit(self, request: TurnRequest, place: str) -> None:
        """A function has named the member, so the checks of the team's blueprint may not have covered it."""
        if self.run.dry:
            self.run.dry.members.append(request.member)
        if self.run.dry or not self.run.steps.offline:  # An evaluation plays an old run against any version.
            keep_version(self, place, request)

    def _request(
        self, member: Participant[Any], place: str, key: str, history: Transcript, budget: Budget | None
    ) -> TurnRequest:
        own = self.request
        position = f"{own.position}/{ANY_TURN}/{place}" if own.depth else f"{own.position}/{place}"
        request = TurnRequest(
            member, self.run, f"{self.path}/{key}", position, self.accounts, history, own.streaming, own.depth + 1
        )
        request.budget, request.defers_signals = budget, own.defers_signals
        request.guarded_by = guarding(own) if self.member.guards else own.guarded_by
        return request

    async def _send(self, request: TurnRequest, place: str) -> TurnResult:
        member = request.member
        for account in self.accounts:
            if request.depth > (limit := account.limits.get("depth", request.depth)):
                raise Shortage(account, "depth", request.depth - 1, limit).error(member.name)
        cost = _A_TURN if member.members or place in self._hired else _AN_AGENT
        if not recorded(self.run.steps, request.path, TurnStarted):
            await self.run.steps.record(TurnStarted(agent=member.name, path=request.path, spent=cost), self.accounts)
        self._hired.add(place)
        result = await send_turn(request)
        if result.error and not (isinstance(result.error, StoreError | DefinitionChanged) or self.run.steps.offline):
            error = describe_error(result.error, LONGEST_ERROR)
            self.run.steps.emit(
                TurnFailed(agent=member.name, path=request.path, kind=error["type"], error=error["message"])
            )
        result.raise_if_unfinished()
        return result

    async def again(self, attempt: str) -> None:
        """Move to fresh keys, so that the member can act once more within this turn."""
        await self.run.steps.flush()
        self._given, self._hired = {}, set()
        self.path = f"{self.path}/{AGAIN}{attempt}"

    def is_fatal(self, error: BaseException) -> bool:
        """Whether an error from below must end this turn too. Any other is only one branch's failure."""
        if isinstance(error, BudgetExceeded):
            return any(error.budget == (account.name or "run") for account in self.accounts)
        return isinstance(error, StoreError | DefinitionChanged) or not isinstance(error, Exception)


class _TurnBelow(Turn):
    """The turn that `Turn.below` makes."""

    __slots__ = ()

    async def _send(self, request: TurnRequest, place: str) -> TurnResult:
        self._admit(request, place)
        return await super()._send(request, place)
