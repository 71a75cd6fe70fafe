"""Normalising a conversation into the form that every provider accepts."""

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from covey.agents.core._messages import Media, Message, ToolCall

CONTINUE = Message("user", "Continue.")
_UNSAFE_IN_NAME = re.compile(r"[^A-Za-z0-9_-]")


def normalise(
    messages: Iterable[Message], valid_id: re.Pattern[str], is_paused: Callable[[Message], bool] = lambda _: False
) -> list[Message]:
    """The same conversation, in which:

    - only the first message can be a system message, and the user speaks first and last (a result counts as the user);
    - the assistant never speaks twice in a row, says nothing, or has media;
    - each call has an id of its own that matches `valid_id`, and is followed at once by exactly one result;
    - a user message with a name says that name in its text.

    A reply that `is_paused` is only the start of one, so it may be empty, come last, or have the rest of it follow.
    A history that grows keeps the shape of its earlier part, so providers' prompt caches go on matching.
    """
    turns: list[Message] = []
    ids: set[str] = set()
    unanswered: list[tuple[str, ToolCall]] = []
    shown: tuple[Media, ...] = ()

    def end_results() -> None:
        nonlocal shown
        turns.extend(Message("tool", "No result.", call.name, call_id=call.id, is_error=True) for _, call in unanswered)
        unanswered.clear()
        if shown:
            turns.append(Message("user", "The assistant attached:", media=shown))
            shown = ()

    def needs_user() -> bool:
        return not turns or turns[-1].role == "system" or (turns[-1].role == "assistant" and not is_paused(turns[-1]))

    for message in messages:
        role = message.role
        if role == "tool" and (call := _answered(unanswered, message.call_id)):
            turns.append(message if call.id == message.call_id else replace(message, call_id=call.id))
            continue
        if unanswered or shown:
            end_results()
        if role == "assistant":
            shown = message.media
            if not message.calls and not message.text.strip() and not is_paused(message):
                continue
            if needs_user():
                turns.append(CONTINUE)
            if message.calls:
                calls = tuple([_valid_call(call, valid_id, ids) for call in message.calls])
                unanswered.extend(zip([call.id for call in message.calls], calls, strict=True))
                if calls != message.calls:
                    message = replace(message, calls=calls)
            turns.append(message)
        elif role == "system" and not message.media and (not turns or turns[-1].role == "system"):
            if message.text.strip():
                turns[:] = [Message("system", f"{turns[0].text}\n\n{message.text}") if turns else message]
        else:
            turns.append(_as_user(message))
    end_results()
    if needs_user():
        turns.append(CONTINUE)
    return turns


def _answered(unanswered: list[tuple[str, ToolCall]], call_id: str) -> ToolCall | None:
    for place, (original_id, _) in enumerate(unanswered):
        if original_id == call_id:
            return unanswered.pop(place)[1]
    return None


def _valid_call(call: ToolCall, valid_id: re.Pattern[str], ids: set[str]) -> ToolCall:
    call_id = call.id
    while call_id in ids or not valid_id.fullmatch(call_id):
        # Nine letters and digits is the one form that Mistral takes, and all the others take it too.
        call_id = hashlib.sha256(f"{len(ids)} {call_id!a}".encode()).hexdigest()[:9]
    ids.add(call_id)
    # A name or arguments that a model made up were answered with an error, and must still go back to it.
    name = _UNSAFE_IN_NAME.sub("_", call.name)[:64] or "_"
    if call_id == call.id and name == call.name and isinstance(call.arguments, dict):
        return call
    arguments = call.arguments if isinstance(call.arguments, dict) else {"unreadable": call.arguments}
    return ToolCall(name, arguments, call_id, call.opaque)


def _as_user(message: Message) -> Message:
    speaker = message.name or ("" if message.role == "user" else message.role)
    if speaker:
        return Message("user", f"{speaker}: {message.text}", media=message.media)
    return message if message.media or message.text.strip() else Message("user", "(empty)")


def in_order(layout: Sequence[Any], text: list[Any], calls: list[Any]) -> list[Any]:
    """A reply's parts as the provider sent them. `layout` has its opaque parts, with "text" and "call" for the rest."""
    parts: list[Any] = []
    for entry in layout:
        if entry == "text":
            parts, text = parts + text, []
        elif entry == "call":
            parts, calls = parts + calls[:1], calls[1:]
        else:
            parts.append(entry)
    return parts + text + calls


def opaque_for(opaque: dict[str, Any] | None, provider: str) -> dict[str, Any]:
    """What `provider` attached to a message or a call."""
    return opaque.get(provider, {}) if opaque else {}
