"""Checks on what goes into a member, what comes out, and the tools it calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b
from itertools import count, islice
from typing import TYPE_CHECKING, Any

from covey.agents.core._events import Interjected
from covey.agents.core._messages import Message
from covey.agents.core._transcript import Transcript
from covey.agents.core._values import to_text
from covey.agents.engine._concurrency import resolved
from covey.agents.engine._handoff import Handoff
from covey.runtime._errors import CoveyError
from covey.runtime._events import Decided
from covey.runtime.runs._path import StepPath

if TYPE_CHECKING:
    from covey.agents.engine._context import Context
    from covey.agents.engine._participant import Participant
    from covey.agents.engine._turn import Turn

Guard = Callable[["Context[Any]", Any], Any]
"""Gets the context and a value. Returns None to pass it, a replacement, or a `Block`. It may be async."""


@dataclass(frozen=True, slots=True)
class Block:
    """A guard's refusal. With `retry`, an output goes back to its author with the `reason`."""

    reason: str
    retry: bool = False


class Blocked(CoveyError):
    """A guard refused an input or an output."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Guards:
    """Checks on what a member is given, what it answers, and the tools that it calls.

    A guard is a function of the `Context` and a value, and may be async. It returns None to pass the value, another
    value to replace it, or a `Block`. A blocked input or output fails the turn, and a blocked call is reported to the
    model.
    """

    input: Sequence[Guard] = ()
    """Each gets the text of the user's message."""
    output: Sequence[Guard] = ()
    """Each gets the member's output, which is streamed only once it has passed."""
    tool: Sequence[Guard] = ()
    """Each gets a `ToolCall` that the member itself makes, before any approval."""
    approve_after_untrusted: bool = False
    """Once the run has read an `untrusted` result, every tool that is not idempotent needs approval."""
    retries: int = 2
    """How many times an output may be sent back by a `Block` with `retry`."""

    async def around(self, turn: Turn) -> Any:
        if self.input:
            await _check_inputs(turn)
        if not self.output:
            return await turn.member.act(turn)
        for attempt in count():
            with turn.unstreamed():
                output = await turn.member.act(turn)
            if isinstance(output, Handoff):
                return output
            verdict = await judge(turn, "guard/output", self.output, output)
            if "block" not in verdict:
                return _pass_output(turn, output, verdict)
            if not verdict["retry"] or attempt == self.retries or turn.member.is_workflow:
                break
            turn.say(Message("user", f"Your answer was not accepted: {verdict['block']}\nAnswer again."))
            await turn.again("guard")
        turn.history = Transcript(turn.history[: len(turn.request.history)])
        raise Blocked(f'A guard blocked the output of "{turn.member.name}": {verdict["block"]}')


async def checked_input(turn: Turn, key: str, member: Participant[Any], message: Message) -> Message:
    """`message` as the input guards of `member` leave it."""
    guards = member.guards.input if member.guards else ()

    async def choose() -> dict[str, Any]:
        verdict = await _verdict(turn.context(key), guards, message.text)
        return verdict | {"passed": _receipt(member, to_text(verdict.get("value", message.text)))}

    verdict = await turn.decide(key, choose)
    if "block" in verdict:
        raise Blocked(f'A guard blocked the input of "{member.name}": {verdict["block"]}')
    return replace(message, text=to_text(verdict["value"])) if "value" in verdict else message


async def _check_inputs(turn: Turn) -> None:
    """Guard the user's latest message. Once people have added messages, guard each that this member has not passed."""
    chosen = turn.recorded("guard/inputs", Decided)
    is_new = chosen is None and turn.run.steps.has_signals and not turn.recorded("guard/input", Decided)
    if is_new and (added := sum(each.count for each in await turn.events(Interjected))):
        chosen = turn.settle("guard/inputs", await _not_yet_passed(turn, added))
    for at in chosen.value if chosen else islice(_user_messages(turn.history), 1):
        message = turn.history[at]
        checked = await checked_input(turn, f"{at}/guard/input" if chosen else "guard/input", turn.member, message)
        if checked is not message:
            turn.history = Transcript([*turn.history[:at], checked, *turn.history[at + 1 :]])


async def _not_yet_passed(turn: Turn, added: int) -> list[int]:
    """Of the latest message, the `added` ones and the task before them, those that the member has not passed."""
    history, places = turn.history, _user_messages(turn.history)
    recent = [*islice(places, 1), *islice((at for at in places if not history[at].name), added)]
    verdicts = [each for each in await turn.events(Decided) if StepPath.parse(each.path).ends_with("guard", "input")]
    passed = {verdict.value.get("passed") for verdict in verdicts if "block" not in verdict.value}
    return [at for at in reversed(recent) if _receipt(turn.member, history[at].text) not in passed]


def _user_messages(history: Transcript) -> Iterator[int]:
    """Their places, latest first."""
    return (at for at in reversed(range(len(history))) if history[at].role == "user")


def _receipt(member: Participant[Any], text: str) -> str:
    """Stands in a verdict for a text as it left a member's guards, so that they do not judge it twice."""
    return blake2b(ascii((member.name, text)).encode(), digest_size=8).hexdigest()


def _pass_output(turn: Turn, output: Any, verdict: dict[str, Any]) -> Any:
    """Stream the answer that passed, and put it in the place of its draft."""
    said, answer = turn.history[len(turn.request.history) :], Message("assistant", to_text(output), turn.member.name)
    if said and said[-1].role == "assistant" and not said[-1].calls:
        answer = said[-1]
        turn.history = Transcript(turn.history[:-1])
    if "value" in verdict:
        output = turn.member.restore(verdict["value"], turn.last_agent)
        answer = Message("assistant", to_text(output), answer.name)
    turn.speak("guard", answer)
    return output


async def judge(turn: Turn, key: str, guards: Sequence[Guard], value: Any) -> dict[str, Any]:
    """Pass `value` through `guards`, once for all replays. The verdict has `block`, or a new `value`, or neither."""
    decided: dict[str, Any] = await turn.decide(key, lambda: _verdict(turn.context(key), guards, value))
    return decided


async def _verdict(ctx: Context[Any], guards: Sequence[Guard], value: Any) -> dict[str, Any]:
    current = value
    for guard in guards:
        result = await resolved(guard(ctx, current))
        if isinstance(result, Block) or result is False:
            block = result or Block(f"{getattr(guard, '__name__', 'A guard')} refused it.")
            return {"block": block.reason, "retry": block.retry}
        if result is not None and result is not True:
            current = result
    return {} if current is value else {"value": current}
