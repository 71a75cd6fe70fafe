"""Sending and receiving: the part of a classic agent that keeps its histories."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

from covey.classic._checks import one_of
from covey.classic._events import message_event
from covey.classic._records import Record, Said, as_record
from covey.classic._session import in_callers_thread, in_session, in_thread, is_users, preferring_async
from covey.classic._streams import announce
from covey.runtime._errors import DefinitionError

HOOKS = ["process_message_before_send", "process_last_received_message", "process_all_messages_before_reply"]
HOOKS += ["update_agent_state"]
_RESULTS = ("tool", "function")
_KEPT = ("content", "function_call", "tool_calls", "tool_responses", "tool_call_id", "name")


class Agent:
    """What all classic agents are. Each keeps its own copy of its chat with each other agent."""

    def __init__(self, name: str, *, description: str = "", silent: bool | None = None) -> None:
        if not isinstance(name, str) or not name.strip():
            raise DefinitionError(f"An agent needs a name, and {name!r} is not one.")
        self.name, self.description, self.silent = name, description, silent
        self.chat_messages: defaultdict[Any, list[Record]] = defaultdict(list)
        self.reply_at_receive: defaultdict[Agent, bool] = defaultdict(bool)
        self.hook_lists: dict[str, list[Callable[..., Any]]] = {hook: [] for hook in HOOKS}

    def send(
        self, message: Said, recipient: "Agent", request_reply: bool | None = None, silent: bool | None = False
    ) -> None:
        for hook in self.hook_lists["process_message_before_send"]:
            message = hook(sender=self, message=message, recipient=recipient, silent=silent)
        self._keep(message, recipient, role="assistant", author=self)
        preferring_async(recipient, "receive")(message, self, request_reply, silent)

    def receive(
        self, message: Said, sender: "Agent", request_reply: bool | None = None, silent: bool | None = False
    ) -> None:
        process = partial(self._process_received_message, message, sender, silent)
        if is_users(self._process_received_message) or is_users(self._print_received_message):
            in_callers_thread(process)  # An override draws on a page, and Streamlit drops what other threads draw.
        else:
            process()
        if self.reply_at_receive[sender] if request_reply is None else request_reply:
            with in_session(self.name):
                _converse(self, sender, silent)

    def generate_reply(self, messages: list[Record] | None = None, sender: Any = None) -> Said | None:
        raise NotImplementedError(f"{type(self).__name__} must override generate_reply.")

    async def a_send(
        self, message: Said, recipient: "Agent", request_reply: bool | None = None, silent: bool | None = False
    ) -> None:
        await in_thread(self.name, lambda: self.send(message, recipient, request_reply, silent))

    async def a_receive(
        self, message: Said, sender: "Agent", request_reply: bool | None = None, silent: bool | None = False
    ) -> None:
        await in_thread(self.name, lambda: self.receive(message, sender, request_reply, silent))

    async def a_generate_reply(
        self, messages: list[Record] | None = None, sender: Any = None, **options: Any
    ) -> Said | None:
        return await in_thread(self.name, lambda: self.generate_reply(messages=messages, sender=sender, **options))

    def register_hook(self, hookable_method: str, hook: Callable[..., Any]) -> None:
        one_of("hookable_method", hookable_method, HOOKS)
        self.hook_lists[hookable_method].append(hook)

    def last_message(self, agent: "Agent | None" = None) -> Record | None:
        """The last message of the chat with `agent`, who may be left out if there is only one."""
        chats = {peer: history for peer, history in self.chat_messages.items() if history}
        if agent is None and len(chats) > 1:
            raise ValueError(f'"{self.name}" has several chats. Say which, as in last_message(other_agent).')
        if agent is not None and agent not in self.chat_messages:
            raise KeyError(f'"{self.name}" has had no chat with "{agent.name}".')
        history = next(iter(chats.values()), None) if agent is None else chats.get(agent)
        return history[-1] if history else None

    def chat_messages_for_summary(self, agent: "Agent") -> list[Record]:
        return self.chat_messages[agent]

    def clear_history(self, recipient: "Agent | None" = None, nr_messages_to_preserve: int | None = None) -> None:
        for peer in list(self.chat_messages) if recipient is None else [recipient]:
            history = self.chat_messages[peer]
            cut = max(len(history) - (nr_messages_to_preserve or 0), 0)
            if 0 < cut < len(history) and history[cut].get("role") in _RESULTS:
                cut -= 1  # A result stays with its call.
            del history[:cut]

    def stop_reply_at_receive(self, sender: "Agent | None" = None) -> None:
        if sender is None:
            self.reply_at_receive.clear()
        else:
            self.reply_at_receive[sender] = False

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    # Programs override or use these four, above all to show a chat in a page of their own, so the names are AutoGen's.

    def _process_received_message(self, message: Said, sender: "Agent", silent: bool | None) -> None:
        self._keep(message, sender, role="user", author=sender)
        if not (silent if sender.silent is None else sender.silent):
            self._print_received_message(message, sender)

    def _print_received_message(self, message: Said, sender: "Agent") -> None:
        announce(message_event(as_record(message), sender.name, self.name))

    _message_to_dict = staticmethod(as_record)

    @property
    def _oai_messages(self) -> defaultdict[Any, list[Record]]:
        return self.chat_messages

    def _keep(self, message: Said, peer: "Agent", *, role: str, author: "Agent") -> None:
        given = as_record(message)
        if given.get("context"):
            raise DefinitionError('covey.classic does not support "context" in a message. Fill the text in first.')
        record = {key: given[key] for key in _KEPT if given.get(key) is not None}
        if record.get("tool_calls") or record.get("function_call"):
            record = {"content": None, **record, "role": "assistant"}
        elif "content" in record:
            record["role"] = given["role"] if given.get("role") in _RESULTS else given.get("override_role", role)
            record.setdefault("name", author.name)
        else:
            raise ValueError(f'A message needs "content" or "tool_calls", but "{author.name}" sent {message!r}.')
        self.chat_messages[peer].append(record)


def _converse(speaker: Agent, listener: Agent, silent: bool | None) -> None:
    """Answer back and forth. A loop, because one `receive` inside another would overflow the stack in a long chat."""
    while True:
        reply = preferring_async(speaker, "generate_reply")(messages=speaker.chat_messages[listener], sender=listener)
        if reply is None:
            return
        receives_as_usual = getattr(preferring_async(listener, "receive"), "__func__", None) is Agent.receive
        if not (receives_as_usual and listener.reply_at_receive[speaker]):
            preferring_async(speaker, "send")(reply, listener, silent=silent)
            return
        preferring_async(speaker, "send")(reply, listener, request_reply=False, silent=silent)
        speaker, listener = listener, speaker
