"""A chat from its first message to its summary."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING, Any

from covey.agents.core._budget import Budget
from covey.classic._checks import one_of, only_keys, warn_unused
from covey.classic._cost import metered
from covey.classic._events import TerminationEvent
from covey.classic._records import Record, Said, as_record, text_of
from covey.classic._session import is_users, preferring_async
from covey.classic._streams import announce, quiet
from covey.runtime._errors import DefinitionError, did_you_mean

if TYPE_CHECKING:
    from covey.classic._agent import ConversableAgent

SUMMARY_PROMPT = "State what the conversation above concluded, and nothing else."
ARGUMENTS = ["recipient", "message", "clear_history", "silent", "cache", "max_turns", "summary_method", "summary_args"]
ARGUMENTS += ["carryover", "budget"]

_recipient_may_end = ContextVar("covey.classic.recipient_may_end", default=False)


@dataclass
class ChatResult:
    """`cost` covers every model call made during the chat, by any agent."""

    chat_id: int | None = None
    chat_history: list[Record] = field(default_factory=list)
    summary: Any = ""
    cost: dict[str, dict[str, Any]] = field(default_factory=dict)
    human_input: list[str] = field(default_factory=list)


@dataclass
class Chat:
    """The arguments of `initiate_chat`, checked before anything is said."""

    sender: "ConversableAgent"
    recipient: "ConversableAgent"
    message: Said | Callable[..., Said] | None
    clear_history: bool
    silent: bool | None
    max_turns: int | None
    summary_method: str | Callable[..., Any] | None
    summary_args: dict[str, Any]
    context: dict[str, Any]

    def __post_init__(self) -> None:
        own_opening = is_users(self.sender.generate_init_message)
        if not (callable(self.message) or own_opening):
            check_further_arguments(self.context)
        if self.max_turns is not None and (not isinstance(self.max_turns, int) or self.max_turns < 1):
            raise DefinitionError(f"max_turns must be a whole number above 0, not {self.max_turns!r}.")
        if self.summary_method is not None and not callable(self.summary_method):
            one_of("summary_method", self.summary_method, ["last_msg", "reflection_with_llm"])
            only_keys("summary_args", self.summary_args, ["summary_prompt", "summary_role"])
        if self.summary_method == "reflection_with_llm" and not (self.recipient.llm_config or self.sender.llm_config):
            raise DefinitionError('summary_method="reflection_with_llm" needs an llm_config on one of the two agents.')

    def hold(self) -> ChatResult:
        sender, recipient = self.sender, self.recipient
        for agent, peer in ((sender, recipient), (recipient, sender)):
            agent._prepare_chat(peer, self.clear_history, reply_at_receive=self.max_turns is None)
        token = quiet.set(bool(self.silent) or quiet.get())
        try:
            with metered() as meter:
                self._talk()
                summary = self._summarize()
        finally:
            quiet.reset(token)
        return ChatResult(None, sender.chat_messages[recipient], summary, meter.report(), sender._human_input)

    def _talk(self) -> None:
        sender, recipient = self.sender, self.recipient
        message = self._opening()
        if self.max_turns is None:
            preferring_async(sender, "send")(message, recipient)  # Each now answers whatever it receives.
            return
        history = sender.chat_messages[recipient]
        for turn in count(1):
            length = len(history)
            preferring_async(sender, "send")(message, recipient, request_reply=True)
            if turn == self.max_turns:
                announce(TerminationEvent(termination_reason=f"The chat has had its {turn} turns."))
                return
            if len(history) == length + 1 or self._recipient_is_done(history[-1]):
                return
            message = preferring_async(sender, "generate_reply")(messages=history, sender=recipient)
            if message is None:
                return

    def _recipient_is_done(self, reply: Record) -> bool:
        sender, recipient = self.sender, self.recipient
        if not _recipient_may_end.get():
            return False
        if sender._auto_replies[recipient] >= recipient.max_consecutive_auto_reply():
            return True
        return reply.get("content") is not None and bool(recipient._is_termination_msg(reply))

    def _opening(self) -> Said:
        if callable(self.message):
            return self.message(self.sender, self.recipient, self.context)
        return self.sender.generate_init_message(self.message, **self.context)

    def _summarize(self) -> Any:
        sender, recipient = self.sender, self.recipient
        if callable(self.summary_method):
            return self.summary_method(sender, recipient, self.summary_args)
        if self.summary_method is None:
            return ""
        if self.summary_method == "last_msg":
            return text_of(recipient.last_message(sender) or {}).replace("TERMINATE", "")
        writer = recipient if recipient.llm_config else sender
        return reflect(writer, recipient.chat_messages_for_summary(sender), self.summary_args)


@contextmanager
def ending_on_recipients_terms() -> Iterator[None]:
    """In here a chat with `max_turns` also ends if the recipient's reply passes its own termination test or limit.

    That is AG2's rule, and so that of `run`, which only AG2 has. In AutoGen 0.2 the sender is asked for its next turn.
    """
    token = _recipient_may_end.set(True)
    try:
        yield
    finally:
        _recipient_may_end.reset(token)


def reflect(writer: "ConversableAgent", messages: list[Record], summary_args: dict[str, Any]) -> str:
    """Have `writer`'s model sum up the messages."""
    request = {
        "role": summary_args.get("summary_role") or "system",
        "content": summary_args.get("summary_prompt") or writer.DEFAULT_SUMMARY_PROMPT,
    }
    return text_of(as_record(writer._ask_model([*messages, request])))


def check_further_arguments(arguments: Mapping[str, Any]) -> None:
    """AutoGen passes over the arguments that nothing reads, and programs have many. A lost limit must not pass."""
    for name, value in arguments.items():
        if isinstance(value, Budget):
            raise DefinitionError(f'A chat has no argument "{name}". Give its limits as budget=.')
        if name not in ARGUMENTS:
            reason = "only a message that is a function is given a chat's further arguments."
            warn_unused(name, reason + did_you_mean(name, ARGUMENTS))


def with_carryover(message: Said, carryover: Any) -> Said:
    if not (notes := as_notes(carryover)):
        return message
    context = "\n".join(text_of(note) if isinstance(note, dict) else str(note) for note in notes)
    text = f"{text_of(as_record(message))}\nContext: \n{context}"
    return text if isinstance(message, str) else {**message, "content": text}


def as_notes(carryover: Any) -> list[Any]:
    return list(carryover) if isinstance(carryover, list | tuple) else [carryover] if carryover else []
