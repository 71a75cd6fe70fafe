"""Teams that check an answer before they give it: a writer with a critic, and a student with a mentor."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any, Unpack

from covey.agents.core._errors import OutputError
from covey.agents.core._messages import Message
from covey.agents.core._values import to_text
from covey.agents.engine._branches import attempted
from covey.agents.engine._context import Context
from covey.agents.engine._guards import Block
from covey.agents.engine._request import TurnResult
from covey.agents.engine._turn import Turn
from covey.agents.members._member import Member, MemberOptions
from covey.agents.teams._arguments import check_counts, check_functions
from covey.agents.teams._task import ask_judge, request_of
from covey.agents.teams._team import Team, decide_by
from covey.runtime._errors import DefinitionError
from covey.runtime._events import Decided

Check = Callable[[Context[Any], Any], Any]
"""Gets the context and an output. Returns None or True to pass it, and otherwise False or what is wrong with it."""
_CRITIQUE = 'If this answer does the task well, reply with only the word "APPROVED". If not, say what must change.'
_JUDGE = "Judge whether this answer does the task well, and say what must change if it does not."
_DENIED = r"\?|[\"'* ]*[:=]\W*(false\b|no\W*$|no\**[.,;!])"
"""Text after the word "approved" that negates it, as in `{"approved": false}`."""
_APPROVAL = re.compile(rf"(?im)\A\W*approved\b(?!{_DENIED})|^[^\w\n]*approved[^\w\n?]*\s*\Z")


class _Checked(Team[Any]):
    verdict: Check | None = None

    def __init__(
        self,
        authors: Sequence[Member[Any]],
        checks: Sequence[Member[Any] | Check],
        name: str,
        **options: Unpack[MemberOptions],
    ) -> None:
        super().__init__([*authors, *(each for each in checks if isinstance(each, Member))], name, **options)
        if not checks or not all(isinstance(each, Member) or callable(each) for each in checks):
            raise DefinitionError(f"{self.title} needs a check: an agent, or a function of the context and the output.")
        self._checks = tuple(checks)

    async def _fault(self, turn: Turn, key: str, draft: TurnResult) -> Message | None:
        """Run the checks on `draft`. Return the objection of the first that fails, or None if all pass."""
        for index, check in enumerate(self._checks):
            if isinstance(check, Member):
                if objection := await self._critique(turn, key, index, check, draft):
                    return Message("user", objection, check.name)
            elif fault := await decide_by(turn, f"{key}/check/{index}", check, draft.output, read=_objection):
                return Message("user", fault, self.name)
        return None

    async def _critique(self, turn: Turn, key: str, index: int, critic: Member[Any], draft: TurnResult) -> str | None:
        """What goes back to the writer, or None if `critic` approves of `draft`."""
        shown = f"The answer of {draft.agent}:\n{draft.answer.text}"
        judged = await ask_judge(turn, critic, shown, _JUDGE if self.verdict else _CRITIQUE)
        in_full = judged.answer.text or "That answer was not approved."

        def read(result: Any) -> str | None:
            # Empty text refuses, or `verdict.ok or verdict.advice` would approve a refusal that has no advice.
            return in_full if result is False or result == "" else _objection(result)

        if self.verdict:
            objection = await decide_by(turn, f"{key}/verdict/{index}", self.verdict, judged.output, read=read)
        else:
            objection = None if _approves(judged.output) else in_full
        turn.settle(f"{key}/critique/{index}", {"critic": critic.name, "approved": not objection})  # for readers
        return objection

    def shape(self) -> str:
        shape = f"a {type(self).__name__} of {', '.join(each.name for each in self.members)}"
        return f"{shape}, with a verdict function" if self.verdict else shape


class Review(_Checked):
    """The first member writes, and revises until `check` and then each of the other members passes its output.

    A critic passes it by answering "APPROVED", True, or a value whose `approved` is true. If none of `rounds` drafts
    passes, the run fails with `OutputError`, and the drafts are in its messages. Resuming it allows `rounds` more.

    With `verdict`, each critic's output goes to `verdict(ctx, output)`, which decides instead. It returns None or True
    to approve, and otherwise what the writer is told, or False to pass on the critic's whole answer.
    """

    def __init__(
        self,
        members: Sequence[Member[Any]],
        *,
        name: str = "review",
        check: Member[Any] | Check | None = None,
        verdict: Check | None = None,
        rounds: int = 3,
        **options: Unpack[MemberOptions],
    ) -> None:
        if not isinstance(members, list | tuple) or not members:
            raise DefinitionError(f'Review "{name}" takes a list of the writer and any critics, not {members!r}.')
        super().__init__(members[:1], [*([check] if check else []), *members[1:]], name, **options)
        check_counts(self.title, rounds=rounds)
        check_functions(self.title, verdict=verdict)
        if verdict and len(self.members) == 1:
            raise DefinitionError(f"{self.title} has a verdict function but no critic. To judge the draft, use check.")
        self.verdict = verdict
        self.writer, self.critics, self.checker, self.rounds = members[0], tuple(members[1:]), check, rounds

    async def act(self, turn: Turn) -> Any:
        for number in count():
            draft = await turn.give(self.writer, for_user=False)
            if (fault := await self._fault(turn, str(number), draft)) is None:
                _accept(turn, draft)
                return draft.output
            turn.say(fault)
            drafts = number + 1
            # Giving up is recorded, so that a run which is resumed after it goes on past this point.
            if drafts % self.rounds == 0 and await turn.record(f"{number}/gave_up", Decided(agent=self.name)):
                raise OutputError(
                    f'No draft of "{self.writer.name}" passed in {drafts} rounds. The last fault: {fault.text:.300}'
                )


class Mentorship(_Checked):
    """Of two members, the student tries first. The mentor is asked only if that fails, or `check` does not pass it.

    The mentor's answer is final. `on_lesson(ctx, task, attempt, answer)` then gets the three texts, once.
    """

    def __init__(
        self,
        members: Sequence[Member[Any]],
        *,
        check: Member[Any] | Check,
        name: str = "mentorship",
        on_lesson: Callable[[Context[Any], str, str, str], Any] | None = None,
        **options: Unpack[MemberOptions],
    ) -> None:
        if not isinstance(members, list | tuple) or len(members) != 2:
            raise DefinitionError(f'Mentorship "{name}" takes a list of the student and the mentor, not {members!r}.')
        super().__init__(members, [check], name, **options)
        check_functions(self.title, on_lesson=on_lesson)
        self.student, self.mentor = self.members[:2]
        self.checker, self.on_lesson = check, on_lesson

    async def act(self, turn: Turn) -> Any:
        task, attempt = request_of(turn)[1].text, ""
        give = partial(turn.give, self.student, turn.history, branch="attempt", for_user=False)
        tried = await attempted(turn, "attempt", give)
        if isinstance(tried, TurnResult):
            turn.say(*tried.said)
            attempt = tried.answer.text
            if (fault := await self._fault(turn, "attempt", tried)) is None:
                _accept(turn, tried)
                return tried.output
            turn.say(Message("user", f"That answer was not accepted: {fault.text}\nGive a right one.", fault.name))
        taught = await turn.give(self.mentor)
        if self.on_lesson:
            await decide_by(turn, "lesson", self.on_lesson, task, attempt, taught.answer.text, read=lambda _: None)
        return taught.output


def _accept(turn: Turn, draft: TurnResult) -> None:
    """Stream the accepted answer to the user. Drafts are not streamed, because they may be rejected."""
    history = turn.history
    turn.speak("accepted", draft.answer)
    if history[-1].text == draft.answer.text:
        turn.history = history


def _objection(result: Any) -> str | None:
    """What a check's `result` says is wrong, or None if the output passes."""
    if result is False or isinstance(result, Block):
        return (result and result.reason) or "That answer did not pass the check."
    return None if result is True or (isinstance(result, list | tuple) and not result) else to_text(result) or None


def _approves(output: Any) -> bool:
    if isinstance(output, str):
        return bool(_APPROVAL.search(output))
    return (output.get("approved") if isinstance(output, dict) else getattr(output, "approved", output)) is True
