"""The classic agent, and the ways in which it starts chats."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from covey.classic._chat import SUMMARY_PROMPT, Chat, ChatResult, ending_on_recipients_terms, with_carryover
from covey.classic._chat_queue import a_initiate_chats, check_nested, initiate_chats, summary_from_nested_chats
from covey.classic._checks import instance_of, one_of
from covey.classic._context_variables import ContextVariables, UpdateSystemMessage
from covey.classic._handoffs import Handoffs
from covey.classic._messaging import Agent
from covey.classic._model_agent import Config
from covey.classic._paths import advice_on
from covey.classic._records import Record, Said, text_of
from covey.classic._replying_agent import ReplyingAgent
from covey.classic._run_response import AsyncRunResponse, RunIterResponse, RunResponse, Work
from covey.classic._session import in_session, in_thread, preferring_async
from covey.classic._tool import Tool, as_tool, labels_of
from covey.classic.cache import Cache, using_cache
from covey.runtime._errors import DefinitionError

if TYPE_CHECKING:
    from covey.agents.core._budget import Budget
    from covey.runtime._runtime import Runtime


class ConversableAgent(ReplyingAgent):
    """An agent that asks, in order: a person, its functions, its code executor and its model."""

    DEFAULT_SUMMARY_PROMPT = SUMMARY_PROMPT

    def __init__(
        self,
        name: str,
        system_message: str | None = "Help with what you are asked.",
        is_termination_msg: Callable[[Record], Any] | None = None,
        max_consecutive_auto_reply: int | None = None,
        human_input_mode: str = "TERMINATE",
        function_map: dict[str, Callable[..., Any]] | None = None,
        code_execution_config: Config = False,
        llm_config: Config = None,
        default_auto_reply: Said | None = "",
        description: str | None = None,
        chat_messages: dict[Agent, list[Record]] | None = None,
        silent: bool | None = None,
        context_variables: ContextVariables | None = None,
        functions: Sequence[Callable[..., Any]] | Callable[..., Any] | None = None,
        update_agent_state_before_reply: Any = None,
        handoffs: Handoffs | None = None,
    ) -> None:
        super().__init__(
            name,
            system_message or "",
            llm_config,
            description=(system_message or "") if description is None else description,
            silent=silent,
            is_termination_msg=is_termination_msg,
            max_consecutive_auto_reply=max_consecutive_auto_reply,
            human_input_mode=human_input_mode,
            code_execution_config=code_execution_config,
            default_auto_reply=default_auto_reply,
        )
        self.register_function({**(function_map or {})})
        self.chat_messages.update(chat_messages or {})
        variables = ContextVariables() if context_variables is None else context_variables
        self.context_variables = instance_of("context_variables", variables, ContextVariables)
        self.handoffs = instance_of("handoffs", handoffs or Handoffs(), Handoffs)
        self._finished_chats: list[ChatResult] | dict[Any, ChatResult] = []
        self._run_executor: ConversableAgent | None = None
        for function in _listed(functions):
            is_described = isinstance(function, Tool) or "description" in labels_of(function)
            docstring = None if is_described else (function.__doc__ or "").strip()
            as_tool(function, description=docstring).register_for_llm(self)
        for update in _listed(update_agent_state_before_reply):
            self.register_hook(
                "update_agent_state", update._apply if isinstance(update, UpdateSystemMessage) else update
            )

    def initiate_chat(
        self,
        recipient: "ConversableAgent",
        clear_history: bool = True,
        silent: bool | None = False,
        cache: Cache | None = None,
        max_turns: int | None = None,
        summary_method: str | Callable[..., Any] | None = "last_msg",
        summary_args: dict[str, Any] | None = None,
        message: Said | Callable[..., Said] | None = None,
        *,
        budget: "Budget | None" = None,
        **context: Any,
    ) -> ChatResult:
        """Chat until one side stops. All that happens on the way, inner chats too, is one run under `budget`."""
        instance_of("recipient", recipient, Agent)
        chat = Chat(
            self, recipient, message, clear_history, silent, max_turns, summary_method, summary_args or {}, context
        )
        with using_cache(cache), in_session(self.name, budget=budget):
            return chat.hold()

    async def a_initiate_chat(
        self,
        recipient: "ConversableAgent",
        *arguments: Any,
        budget: "Budget | None" = None,
        runtime: "Runtime | None" = None,
        **options: Any,
    ) -> ChatResult:
        """`initiate_chat` in a worker thread. With `runtime`, the run is recorded and traced there."""
        chat = partial(self.initiate_chat, recipient, *arguments, **options)
        return await in_thread(self.name, chat, budget=budget, runtime=runtime)

    def generate_init_message(self, message: Said | None, **context: Any) -> Said:
        """The first message of a chat. An override is given the further arguments of `initiate_chat`."""
        opening: Said = preferring_async(self, "get_human_input")("> ") if message is None else message
        return with_carryover(opening, context.get("carryover"))

    def initiate_chats(
        self, chat_queue: Sequence[dict[str, Any]], *, budget: "Budget | None" = None
    ) -> list[ChatResult]:
        self._finished_chats = results = initiate_chats(
            [{"sender": self, **chat} for chat in chat_queue], budget=budget
        )
        return results

    async def a_initiate_chats(
        self, chat_queue: Sequence[dict[str, Any]], *, budget: "Budget | None" = None, runtime: "Runtime | None" = None
    ) -> dict[Any, ChatResult]:
        chats = [{"sender": self, **chat} for chat in chat_queue]
        self._finished_chats = results = await a_initiate_chats(chats, budget=budget, runtime=runtime)
        return results

    def get_chat_results(self, chat_index: int | None = None) -> Any:
        return self._finished_chats if chat_index is None else self._finished_chats[chat_index]

    def run(self, *arguments: Any, budget: "Budget | None" = None, **options: Any) -> RunResponse:
        """Start a chat in the background. It takes the arguments of `initiate_chat`.

        Without a recipient, the other side is an agent named "user", made with `executor_kwargs`, which runs this
        agent's tools and the further `tools`. It asks a person if `user_input` is true, and it speaks first unless
        `msg_to` is "user".
        """
        return RunResponse(self.name, self._chat_to_run(*arguments, **options), budget)

    async def a_run(
        self, *arguments: Any, budget: "Budget | None" = None, runtime: "Runtime | None" = None, **options: Any
    ) -> AsyncRunResponse:
        return AsyncRunResponse(self.name, self._chat_to_run(*arguments, **options), budget, runtime)

    def run_iter(
        self, *arguments: Any, yield_on: Collection[type] | None = None, budget: "Budget | None" = None, **options: Any
    ) -> RunIterResponse:
        """`run`, held at each event, or at those of the classes in `yield_on`, until the loop asks for the next."""
        return RunIterResponse(self.name, self._chat_to_run(*arguments, **options), budget, yield_on)

    def register_nested_chats(
        self,
        chat_queue: Sequence[dict[str, Any]],
        trigger: Any,
        reply_func_from_nested_chats: str | Callable[..., Any] = "summary_from_nested_chats",
        position: int = 2,
        use_async: bool | None = None,
        **options: Any,
    ) -> None:
        """Answer `trigger` by holding the chats of the queue. `options` are those of `register_reply`.

        With `use_async`, the chats are held side by side, as by `a_initiate_chats`.
        """
        if callable(reply_from := reply_func_from_nested_chats):
            function = reply_from
        else:
            one_of("reply_func_from_nested_chats", reply_from, ["summary_from_nested_chats"])
            check_nested(chat_queue, side_by_side=bool(use_async))
            function = partial(summary_from_nested_chats, side_by_side=bool(use_async))

        def reply(recipient: ConversableAgent, messages: list[Record], sender: Any, config: Any) -> Any:
            return function(chat_queue, recipient, messages, sender, config)

        self.register_reply(trigger, reply, position, **options)

    def register_handoffs(self, conditions: Sequence[Any]) -> None:
        self.handoffs.add_many(conditions)

    if not TYPE_CHECKING:  # A type checker would take any misspelt attribute for one that exists.

        def __getattr__(self, name):
            if advice := advice_on(name):
                raise AttributeError(f"An agent of covey.classic has no {name}. {advice}".strip())
            return object.__getattribute__(self, name)

    def _prepare_chat(self, peer: "ConversableAgent", clear_history: bool, *, reply_at_receive: bool) -> None:
        self.reset_consecutive_auto_reply_counter(peer)
        self.reply_at_receive[peer] = reply_at_receive
        if clear_history:
            self.clear_history(peer)
            self._human_input = []

    def _chat_to_run(
        self,
        recipient: "ConversableAgent | None" = None,
        *arguments: Any,
        executor_kwargs: dict[str, Any] | None = None,
        tools: Sequence[Callable[..., Any]] | Callable[..., Any] | None = None,
        user_input: bool = False,
        msg_to: str = "agent",
        **options: Any,
    ) -> Work:
        one_of("msg_to", msg_to, ["agent", "user"])
        if recipient and (executor_kwargs or tools or user_input or msg_to != "agent"):
            raise DefinitionError("executor_kwargs, tools, user_input and msg_to are for a run without a recipient.")

        @ending_on_recipients_terms()
        def with_recipient(recipient: ConversableAgent) -> tuple[ChatResult, None, str]:
            result = self.initiate_chat(recipient, *arguments, **options)
            answered = result.chat_history[-1].get("name") == recipient.name
            last = getattr(recipient, "last_speaker", None) or (recipient if answered else self)
            return result, None, last.name

        @ending_on_recipients_terms()
        def alone() -> tuple[ChatResult, None, str]:
            executor = self._executor_for_run(executor_kwargs or {}, user_input)
            given = [Tool(func_or_tool=each) for each in _listed(tools)]
            for each in (*self._offered_tools.values(), *given):
                each.register_for_execution(executor)
            lent = [self.register_for_llm()(each) for each in given if each.name not in self._offered_tools]
            first, second = (executor, self) if msg_to == "agent" else (self, executor)
            try:
                return first.initiate_chat(second, *arguments, **options), None, self.name
            finally:
                for each in lent:
                    self.remove_tool_for_llm(each)

        return partial(with_recipient, recipient) if recipient else alone

    def _executor_for_run(self, options: dict[str, Any], user_input: bool) -> "ConversableAgent":
        """A new one for each run's options. It takes over the last one's chat, for `clear_history=False`."""
        defaults: dict[str, Any] = {
            "name": "user",
            "human_input_mode": "ALWAYS" if user_input else "NEVER",
            "is_termination_msg": lambda message: "TERMINATE" in text_of(message),
            "llm_config": False,
        }
        earlier, executor = self._run_executor, ConversableAgent(**(defaults | options))
        if earlier:
            executor.chat_messages[self] = earlier.chat_messages[self]
            self.chat_messages[executor] = self.chat_messages.pop(earlier, [])
        self._run_executor = executor
        return executor


def register_function(
    f: Callable[..., Any],
    *,
    caller: ConversableAgent,
    executor: ConversableAgent,
    name: str | None = None,
    description: str | None = None,
) -> None:
    """Let `caller` suggest calls of `f`, and `executor` run them."""
    tool = as_tool(f, name, description)
    tool.register_for_llm(caller)
    tool.register_for_execution(executor)


def _listed(one_or_many: Any) -> list[Any]:
    return list(one_or_many) if isinstance(one_or_many, list | tuple) else [one_or_many] if one_or_many else []
