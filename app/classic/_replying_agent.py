"""The part of a classic agent that comes to a reply."""

import inspect
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

import anyio.to_thread

from covey.classic._checks import one_of, warn_unused
from covey.classic._code_config import CodeConfig
from covey.classic._events import TerminationEvent
from covey.classic._function_agent import FunctionAgent
from covey.classic._messaging import Agent
from covey.classic._model_agent import Config
from covey.classic._records import Record, Said
from covey.classic._replies import END, PASS, Outcome, ReplyFunction
from covey.classic._session import awaited, in_session, preferring_async
from covey.classic._streams import IOStream, announce
from covey.runtime._errors import DefinitionError


class ReplyingAgent(FunctionAgent):
    MAX_CONSECUTIVE_AUTO_REPLY = 100

    def __init__(
        self,
        *arguments: Any,
        is_termination_msg: Callable[[Record], Any] | None,
        max_consecutive_auto_reply: int | None,
        human_input_mode: str,
        code_execution_config: Config,
        default_auto_reply: Said | None,
        **options: Any,
    ) -> None:
        super().__init__(*arguments, **options)
        one_of("human_input_mode", human_input_mode, ["ALWAYS", "TERMINATE", "NEVER"])
        self.human_input_mode = human_input_mode
        self._code = None if code_execution_config in (False, None) else CodeConfig(code_execution_config)
        if self._code and hasattr(self, "run_code"):
            warn_unused("run_code", "covey.classic never calls it. Override execute_code_blocks in its place.")
        self._is_termination_msg = is_termination_msg or (lambda message: message.get("content") == "TERMINATE")
        self._default_auto_reply = default_auto_reply
        limit = self.MAX_CONSECUTIVE_AUTO_REPLY if max_consecutive_auto_reply is None else max_consecutive_auto_reply
        self._reply_limits: dict[Agent | None, int] = {None: limit}
        self._auto_replies: Counter[Agent | None] = Counter()
        self._human_input: list[str] = []
        built_in: list[tuple[Callable[..., Outcome], int]] = [
            (ReplyingAgent.check_termination_and_human_reply, 2),
            (ReplyingAgent.generate_function_call_reply, 2),
            (ReplyingAgent.generate_tool_calls_reply, 2),
            (ReplyingAgent.generate_code_execution_reply, 1 if self._code else 0),
            (ReplyingAgent.generate_oai_reply, 2),
        ]
        self._replies = [ReplyFunction([Agent, None], function, places=places) for function, places in built_in]

    @property
    def code_executor(self) -> Any:
        return self._code.executor if self._code else None

    def generate_reply(
        self, messages: list[Record] | None = None, sender: Any = None, exclude: Collection[Any] = ()
    ) -> Said | None:
        """The reply of the first reply function that has the last word. None ends the chat."""
        if messages is None and sender is None:
            raise ValueError("generate_reply needs `messages` or a `sender`.")
        messages = self._history(messages, sender)
        for hook in self.hook_lists["update_agent_state"]:
            hook(self, messages)
        if messages and messages[-1].get("content") not in (None, "exit") and "function_call" not in messages[-1]:
            for hook in self.hook_lists["process_last_received_message"]:
                messages[-1]["content"] = hook(messages[-1]["content"])
        for hook in self.hook_lists["process_all_messages_before_reply"]:
            messages = hook(messages)
        with in_session(self.name) as session:
            session.count_turn(self.name)
            for entry in list(self._replies):
                skipped = entry.function in exclude or (entry.only_in_async_chats and not session.is_async)
                if not skipped and entry.answers(sender):
                    final, reply = awaited(entry.function(self, messages=messages, sender=sender, config=entry.config))
                    if final:
                        return reply  # type: ignore[no-any-return]
        return self._default_auto_reply

    def register_reply(
        self,
        trigger: Any,
        reply_func: Callable[..., Any],
        position: int = 0,
        config: Any = None,
        reset_config: Callable[[Any], Any] | None = None,
        *,
        ignore_async_in_sync_chat: bool = False,
        remove_other_reply_funcs: bool = False,
    ) -> None:
        """Add `reply_func(recipient, messages, sender, config) -> (final, reply)`. Position 0 is asked first."""
        only_async = ignore_async_in_sync_chat and inspect.iscoroutinefunction(reply_func)
        entry = ReplyFunction(trigger, reply_func, config, reset_config, only_async)
        if remove_other_reply_funcs:
            self._replies.clear()
        places = [index for index, other in enumerate(self._replies) for _ in range(other.places)]
        index = places[max(position, -len(places))] if places and position < len(places) else len(self._replies)
        self._replies.insert(index, entry)

    def replace_reply_func(self, old_reply_func: Callable[..., Any], new_reply_func: Callable[..., Any]) -> None:
        for entry in self._replies:
            if entry.function == old_reply_func:
                entry.function = new_reply_func

    def check_termination_and_human_reply(
        self, messages: list[Record] | None = None, sender: Any = None, config: Any = None
    ) -> Outcome:
        last = (self._history(messages, sender) or [{}])[-1]
        limit = self.max_consecutive_auto_reply(sender)
        ending, at_limit = self._is_termination_msg(last), self._auto_replies[sender] >= limit
        answer = ""
        if self.human_input_mode == "ALWAYS" or (self.human_input_mode == "TERMINATE" and (ending or at_limit)):
            enter = "ends the chat" if ending else "lets it answer by itself"
            answer = preferring_async(self, "get_human_input")(f'Answer as {self.name}. Enter {enter}, "exit" leaves: ')
            answer = answer or ("exit" if ending else "")
        elif ending or at_limit:
            answer = "exit"
        if not answer and limit:
            self._auto_replies[sender] += 1
            return PASS
        self._auto_replies[sender] = 0
        if answer == "exit":
            reason = "got a termination message" if ending else "used up its auto-replies" if at_limit else "left"
            announce(TerminationEvent(termination_reason=f'"{self.name}" {reason}.'))
            return END
        if calls := last.get("tool_calls"):  # Every call needs a result, and the model should read the answer.
            declined = f"The user did not run this call, and said: {answer}"
            results = [{"tool_call_id": call.get("id", ""), "role": "tool", "content": declined} for call in calls]
            return True, {"role": "tool", "content": answer, "tool_responses": results}
        return True, {"role": "user", "content": answer}

    def generate_code_execution_reply(
        self, messages: list[Record] | None = None, sender: Any = None, config: Any = None
    ) -> Outcome:
        report = self._code and self._code.run_latest(self, self._history(messages, sender))
        return (True, report) if report else PASS

    def execute_code_blocks(self, code_blocks: Sequence[tuple[str, str]]) -> tuple[int, str]:
        """Run pairs of a language and code until one fails. Returns the last exit code, and all the output."""
        if not self._code:
            raise DefinitionError(f'Agent "{self.name}" needs a code_execution_config to run code.')
        return self._code.run(self.name, code_blocks)

    def get_human_input(self, prompt: str) -> str:
        """Override this, or `a_get_human_input`, to ask somewhere other than the terminal."""
        self._human_input.append(IOStream.get_default().input(prompt))
        return self._human_input[-1]

    async def a_get_human_input(self, prompt: str) -> str:
        return await anyio.to_thread.run_sync(self.get_human_input, prompt, abandon_on_cancel=True)

    def max_consecutive_auto_reply(self, sender: Agent | None = None) -> int:
        return self._reply_limits.get(sender, self._reply_limits[None])

    def update_max_consecutive_auto_reply(self, value: int, sender: Agent | None = None) -> None:
        self._reply_limits = {None: value} if sender is None else {**self._reply_limits, sender: value}

    def reset_consecutive_auto_reply_counter(self, sender: Agent | None = None) -> None:
        if sender is None:
            self._auto_replies.clear()
        else:
            self._auto_replies[sender] = 0

    def reset(self) -> None:
        self.clear_history()
        self.reset_consecutive_auto_reply_counter()
        self.stop_reply_at_receive()
        if self._client:
            self._client.clear_usage_summary()
        for entry in self._replies:
            entry.reset()
