"""Passing the conversation to another member of a swarm."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from covey.agents.core._messages import Message, ToolCall
from covey.agents.core._tool_names import safe_name
from covey.agents.core._transcript import Transcript
from covey.agents.core._values import to_text
from covey.agents.models._model import Schema

if TYPE_CHECKING:
    from covey.agents.engine._context import Context

_TRANSFER, _TRANSFERRED = "transfer_to_", "Transferred to "


@dataclass(frozen=True, slots=True)
class Handoff:
    """Pass the conversation `to` a member, by name.

    A tool can return one, with `result` as what the model reads. Among an agent's `handoffs`, one with `when` is not
    offered to the model: it happens as soon as `when(ctx)` holds. Any other is offered as a tool, which can have its
    own `name` and `description`. The model fills in the fields of `input`, and `on_handoff(ctx, input)` is called
    first, or `on_handoff(ctx)` if there is no `input`.
    """

    to: str
    result: Any = None
    when: Callable[["Context[Any]"], Any] | None = field(default=None, kw_only=True)
    name: str | None = field(default=None, kw_only=True)
    description: str | None = field(default=None, kw_only=True)
    input: Any = field(default=None, kw_only=True)
    on_handoff: Callable[..., Any] | None = field(default=None, kw_only=True)

    @property
    def _is_plain(self) -> bool:
        return self.name is self.description is self.input is self.on_handoff is None


@lru_cache(maxsize=4096)
def transfer_tool(to: str, description: str) -> Schema:
    about = f"Hand the conversation to {to}. {description}".strip()
    return Schema(safe_name(_TRANSFER + to), about, {"type": "object", "properties": {}})


def transfer_names(to: str) -> tuple[str, str]:
    """A model may call a transfer by the name that it was shown, or by the member's own."""
    return transfer_tool(to, "").name, _TRANSFER + to


def transferred(to: str) -> str:
    """The result of a call that hands off."""
    return f"{_TRANSFERRED}{to}."


class OwnView:
    """`seen_by` for one agent's turn. What the turn adds has no transfer by another, and is passed on as it is."""

    __slots__ = ("_given", "_seen")

    def __init__(self) -> None:
        self._given: Transcript | None = None

    def of(self, agent: str, messages: Transcript, members: Collection[str]) -> Transcript:
        if (given := self._given) is None or not messages.extends(given):
            self._seen = seen_by(agent, messages, members)
        else:
            self._seen = messages if self._seen is given else self._seen.plus(messages[len(given) :])
        self._given = messages
        return self._seen


def seen_by(agent: str, messages: Transcript, members: Collection[str]) -> Transcript:
    """`messages` without the transfers that other agents made, which a model would take for its own finished work.

    What came with a transfer, in words or as arguments, is heard as a message from its author.
    An agent that handed off and got the conversation back is told so. It would otherwise believe it still elsewhere.
    """
    if not messages.called or not (members or any(name.startswith(_TRANSFER) for name in messages.called)):
        return messages
    seen: list[Message] = []
    has_handed_off = is_changed = False
    for message, results in _exchanges(messages):
        if not message.calls:
            seen += [message, *results]
            continue
        transfers = {call.id: to for call in message.calls if (to := _receiver(call, results, members))}
        if not transfers or message.name == agent:
            has_handed_off = has_handed_off or bool(transfers)
            seen += [message, *results]
            continue
        is_changed = True
        if calls := tuple(call for call in message.calls if call.id not in transfers):
            seen.append(replace(message, text="", calls=calls))
            seen += [each for each in results if each.call_id not in transfers]
        passed_on = [to_text(call.arguments) for call in message.calls if call.id in transfers and call.arguments]
        remarks = [message.text.strip(), *passed_on]
        if has_handed_off and agent in transfers.values():
            remarks.append("I am handing this conversation back to you.")
            has_handed_off = False
        if any(remarks):
            seen.append(Message("user", "\n".join(filter(None, remarks)), message.name))
    return Transcript(seen) if is_changed else messages


def _exchanges(messages: Transcript) -> list[tuple[Message, list[Message]]]:
    """Each message, with the results of its calls."""
    exchanges: list[tuple[Message, list[Message]]] = []
    for message in messages:
        if message.role == "tool" and exchanges:
            exchanges[-1][1].append(message)
        else:
            exchanges.append((message, []))
    return exchanges


def _receiver(call: ToolCall, results: list[Message], members: Collection[str]) -> str | None:
    """Whom `call` handed off to, if that is all that its result says. A bank's `transfer_to_savings` is no handoff."""
    result = next((each.text for each in results if each.call_id == call.id), "")
    if not result.startswith(_TRANSFERRED) or result != transferred(to := result[len(_TRANSFERRED) : -1]):
        return None
    # The receiver may also be a member of an outer swarm.
    return to if to in members or (not call.arguments and call.name in transfer_names(to)) else None


def no_swarm(agent: str, to: str) -> str:
    return f'Agent "{agent}" hands off to "{to}", but it is not in a swarm. Put both in one: Swarm([...]).'
