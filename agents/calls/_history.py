"""How much of a long conversation a model is sent. A call always stays with its result."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import Any

from covey.agents.calls._model_call import call_model, checked_max_tokens
from covey.agents.core._conversation_keys import conversation_key
from covey.agents.core._events import Noted
from covey.agents.core._messages import Message, mended
from covey.agents.core._transcript import Transcript, message_size, text_size
from covey.agents.core._values import to_text
from covey.agents.engine._task_messages import is_from_a_person, task_at
from covey.agents.engine._turn import Turn
from covey.agents.models._pool import ModelSpec
from covey.runtime._errors import DefinitionError
from covey.runtime._log import get_logger
from covey.runtime._names import MAX_BYTES
from covey.runtime._run_record import tag

BYTES_PER_TOKEN = 4
"""The usual rate for English. Unlike a budget, a window need not be exact, so an estimate will do."""
SUMMARIES = "summaries"
SUMMARY_HEADING = "Summary of the conversation so far:\n"


class HistoryPolicy(ABC):
    model_specs: Sequence[ModelSpec] = ()

    @abstractmethod
    async def window(self, turn: Turn, key: str, model: ModelSpec | None) -> Transcript:
        """The messages for the call at `key`, which `model` is to answer."""


class LastTokens(HistoryPolicy):
    """About the last `tokens` of the conversation, after the task and what people have said since."""

    def __init__(self, tokens: int) -> None:
        self.tokens = _positive("LastTokens", tokens)

    async def window(self, turn: Turn, key: str, model: ModelSpec | None) -> Transcript:
        history = turn.history
        if not (cut := start_of_last(history, self.tokens * BYTES_PER_TOKEN)):
            return history
        return Transcript([*_task_messages_before(turn, cut, self.tokens), *history[cut:]])


class Summarize(HistoryPolicy):
    """Once the conversation passes about `tokens`, all but the last `keep` are replaced by a summary.

    `model` writes it, or else the agent's own does, under the run's budget and in at most `max_tokens`. It is reused
    until the history outgrows it again, also by the later runs of a conversation. The task, and what people have
    said since, follow it word for word.
    """

    def __init__(
        self,
        tokens: int,
        *,
        keep: int | None = None,
        model: ModelSpec | None = None,
        instructions: str = "Summarise this conversation briefly. Keep every fact, name, number and open request.",
        max_tokens: int | None = None,
    ) -> None:
        self.tokens = _positive("Summarize", tokens)
        self.keep, self.model, self.instructions = tokens // 3 if keep is None else keep, model, instructions
        if not 0 <= self.keep < tokens:
            raise DefinitionError(f"Summarize(keep={keep}) must keep fewer than its {tokens} tokens.")
        self.max_tokens = checked_max_tokens("Summarize", max_tokens)
        self.model_specs = () if model is None else (model,)

    async def window(self, turn: Turn, key: str, model: ModelSpec | None) -> Transcript:
        history = turn.history
        if history.size <= self.tokens * BYTES_PER_TOKEN:
            return history
        start, summary = await self._latest(turn)
        outgrown = sum(map(message_size, history[start:])) > self.tokens * BYTES_PER_TOKEN
        if outgrown and (cut := start_of_last(history, self.keep * BYTES_PER_TOKEN)) > start:
            lines = [summary, *map(as_line, history[start:cut])]
            # The length is asked for in words, since a model that reasons would spend so low a cap on reasoning.
            room = max(256, (self.tokens - self.keep) // 2)
            instructions = f"{self.instructions}\nUse at most {room * 3 // 4} words."
            request = Transcript([Message("user", "\n".join(lines).strip())]).instructed(instructions)
            reply = await call_model(
                turn, f"{key}/summary", self.model or model, request, max_tokens=self.max_tokens, at_least=room
            )
            if (is_empty := not reply.message.text.strip()) or reply.truncated:
                get_logger("history").warning("summary_empty" if is_empty else "summary_cut", agent=turn.member.name)
            if not is_empty:  # Otherwise the messages stay, and the next call asks again.
                start, summary = cut, reply.message.text
                await self._keep(turn, key, {"cut": cut, "start": history.digest(cut).hex(), "text": summary})
        if not start:
            return history
        opening = Message("user", SUMMARY_HEADING + summary)
        return Transcript([opening, *_task_messages_before(turn, start, self.tokens), *history[start:]])

    async def _latest(self, turn: Turn) -> tuple[int, str]:
        """Find the summary that covers most of this history. Return how many messages it covers, and its text."""
        made = [note.value for note in await turn.events(Noted) if note.topic == SUMMARIES][-8:]
        if turn.run.conversation is not None:
            made.append(await turn.run.runtime.store.records.get(SUMMARIES, _record_key(turn)))
        for summary in sorted(filter(None, made), key=lambda summary: -summary["cut"]):
            if _is_of(summary, turn.history):
                return summary["cut"], summary["text"]
        return 0, ""

    async def _keep(self, turn: Turn, key: str, summary: dict[str, Any]) -> None:
        await turn.note(f"{key}/summary/note/0", SUMMARIES, lambda: summary)
        if turn.run.conversation is not None:
            name = _record_key(turn)
            await turn.run.runtime.store.records.change(SUMMARIES, [name], lambda kept, _: kept.update({name: summary}))


class Filter(HistoryPolicy):
    def __init__(self, select: Callable[[Sequence[Message]], Sequence[Message]]) -> None:
        self.select = select

    async def window(self, turn: Turn, key: str, model: ModelSpec | None) -> Transcript:
        return Transcript(mended(self.select(list(turn.history)), "The result was left out."))


def as_policy(history: HistoryPolicy | Callable[[Sequence[Message]], Sequence[Message]] | None) -> HistoryPolicy | None:
    if history is None or isinstance(history, HistoryPolicy):
        return history
    if not callable(history):
        raise DefinitionError(
            f"history takes LastTokens(n), Summarize(n) or a function of the messages, not {history!r}."
        )
    return Filter(history)


def start_of_last(messages: Transcript, room: int, size: Callable[[Message], int] = message_size) -> int:
    """Where the latest messages start that fit in `room` bytes. It keeps the last message, and each result's call."""
    start = len(messages)
    for at in reversed(range(len(messages))):
        if (room := room - size(messages[at])) < 0 and start < len(messages):
            break
        if messages[at].role != "tool":
            start = at
    return start


def _task_messages_before(turn: Turn, cut: int, tokens: int) -> list[Message]:
    """The task and what people have said since, as far as they come before `cut`.

    The task and the user's latest message are always kept. Those between them get `tokens`, latest first, so that a
    long chat with a `Human` cannot outgrow the model's window.
    """
    history = turn.history
    if (task := task_at(turn)) >= cut:
        return []
    since = [message for message in history[task + 1 : cut] if message.role == "user"]
    kept = [since.pop()] if since and all(message.role != "user" for message in history[cut:]) else []
    room = tokens * BYTES_PER_TOKEN
    for message in reversed(since):
        if not is_from_a_person(turn, message):
            continue
        if (room := room - message_size(message)) < 0:
            break
        if message not in kept[-1:]:
            kept.append(message)
    return [history[task], *reversed(kept)]


def as_line(message: Message) -> str:
    calls = "".join(f" [calls {call.name} {to_text(call.arguments)}]" for call in message.calls)
    return f"{message.name or message.role}: {message.text}{calls}"


def _is_of(summary: dict[str, Any], history: Transcript) -> bool:
    """Whether `history` starts with the messages that were summarised. Format 1 has a `digest` of their text."""
    if "start" in summary:
        return bool(summary["start"] == history.digest(summary["cut"]).hex())
    text = "\n".join(map(as_line, history[: summary["cut"]]))
    return bool(summary["digest"] == blake2b(text.encode(errors="replace"), digest_size=16).hexdigest())


def _record_key(turn: Turn) -> str:
    key, name = conversation_key(turn.run.scope, turn.run.conversation), turn.member.name
    return key + (name if len(SUMMARIES + key) + text_size(name) <= MAX_BYTES else tag(name)[:24])


def _positive(policy: str, tokens: int) -> int:
    if not isinstance(tokens, int) or tokens < 1:
        raise DefinitionError(f"{policy}({tokens!r}) takes a number of tokens above 0.")
    return tokens
