"""A group chat whose agents hand off to each other. It is a classic `GroupChat` with a function to choose speakers."""

import json
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from covey.agents.core._tool_names import safe_name
from covey.classic._agent import ConversableAgent
from covey.classic._chat import ChatResult
from covey.classic._context_variables import ContextVariables
from covey.classic._functions import whole_text
from covey.classic._group_chat import GroupChat
from covey.classic._handoffs import OnCondition, OnContextCondition
from covey.classic._manager import GroupChatManager
from covey.classic._messaging import Agent
from covey.classic._patterns import Pattern
from covey.classic._records import Record, functions_called
from covey.classic._replies import PASS, Outcome, ReplyFunction
from covey.classic._run_response import AsyncRunResponse, RunIterResponse, RunResponse, Work
from covey.classic._session import in_session, in_thread
from covey.classic._targets import AgentTarget, Choice, NestedChatTarget, ReplyResult, TransitionTarget
from covey.classic._tool import Tool
from covey.runtime._errors import DefinitionError, did_you_mean

if TYPE_CHECKING:
    from covey.agents.core._budget import Budget
    from covey.runtime._runtime import Runtime

Rule = TypeVar("Rule", OnCondition, OnContextCondition)
Messages = str | list[Record]
GroupResult = tuple[ChatResult, ContextVariables, ConversableAgent]

_NAMELESS_USER = "_User"


class _ToolExecutor(ConversableAgent):
    """Runs every member's tools, and notes where their results hand off to."""

    _between_results = "\n"

    def __init__(self) -> None:
        super().__init__("_Group_Tool_Executor", human_input_mode="NEVER", llm_config=False)
        self.register_reply([Agent, None], ConversableAgent.generate_tool_calls_reply, remove_other_reply_funcs=True)
        self.register_reply([Agent, None], ConversableAgent.generate_function_call_reply)
        self.next_target: TransitionTarget | None = None

    def _result_text(self, value: Any) -> str:
        if isinstance(value, ReplyResult):
            if value.context_variables:
                self.context_variables.update(value.context_variables.data)
            self.next_target = value.target or self.next_target
        elif isinstance(value, TransitionTarget):
            self.next_target = value
        elif value is not None and not isinstance(value, str):
            with suppress(TypeError, ValueError):
                return json.dumps(value)
        return "" if value is None else whole_text(value)


class _SwarmChat(GroupChat):
    """Neither a model nor a person is offered the members that only do the group's own work."""

    never_offered: Collection[ConversableAgent] = ()

    def _candidates(self, last: ConversableAgent) -> list[ConversableAgent]:
        return [agent for agent in self.agents if agent not in self.never_offered]


class Swarm:
    """One chat of a pattern's agents."""

    def __init__(self, pattern: Pattern, messages: Messages, max_rounds: int) -> None:
        pattern._prepare()
        self._pattern, self.user = pattern, pattern.user_agent
        self._messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        if not self._messages:
            raise DefinitionError("A group chat needs a message to start from.")
        self._executor, self._has_begun = _ToolExecutor(), False
        self._wrappers: list[ConversableAgent] = []
        self._transfers: dict[ConversableAgent, dict[str, OnCondition]] = {}
        self._context_rules: dict[ConversableAgent, list[OnContextCondition]] = {}
        for agent in pattern.agents:
            self._context_rules[agent] = [self._wrapped(agent, rule) for rule in agent.handoffs.context_conditions]
            rules = enumerate([self._wrapped(agent, rule) for rule in agent.handoffs.llm_conditions], 1)
            self._transfers[agent] = {
                safe_name(f"transfer_to_{rule.target.normalized_name()}_{number}"): rule for number, rule in rules
            }
        self._opener = self.user
        if not self.user and len(self._messages) == 1 and "name" not in self._messages[0]:
            self._opener = ConversableAgent(_NAMELESS_USER, human_input_mode="ALWAYS", llm_config=False)
        members = [self._executor, *pattern.agents, *self._wrappers, *filter(None, [self._opener])]
        self.chat = _SwarmChat(list(dict.fromkeys(members)), max_round=max_rounds, speaker_selection_method=self._next)
        self.chat.never_offered = [self._executor, *self._wrappers]
        self.manager = GroupChatManager(self.chat, **pattern.group_manager_args)
        pattern.group_after_work._check(self)
        for agent in pattern.agents:
            for rule in (*self._transfers[agent].values(), *self._context_rules[agent], *agent.handoffs.after_works):
                rule.target._check(self)

    def member(self, name: str) -> ConversableAgent:
        if agent := self.chat.agent_by_name(name):
            return agent
        names = [agent.name for agent in self._pattern._everyone()]
        raise DefinitionError(f'"{name}" is not in the group. Members: {", ".join(names)}.{did_you_mean(name, names)}')

    def hold(self) -> GroupResult:
        pattern, message = self._pattern, self._messages[-1]
        for agent in (*self.chat.agents, self.manager):
            agent.context_variables = pattern.context_variables
        with ExitStack() as stack:
            for agent in pattern.agents:
                stack.enter_context(self._enlisted(agent))
            if resumed := len(self._messages) > 1:
                opener, message = self.manager.resume(self._messages)
            else:
                opener = self.member(message["name"]) if "name" in message else self._opener or self.manager
            result = opener.initiate_chat(
                self.manager, message=message, clear_history=not resumed, summary_method=pattern.summary_method
            )
        for each in result.chat_history:
            if each.get("name") == _NAMELESS_USER:
                del each["name"]
        return result, pattern.context_variables, self.manager.last_speaker or opener

    def _wrapped(self, agent: ConversableAgent, rule: Rule) -> Rule:
        """A nested chat is held by a member of its own, which then hands back."""
        if not isinstance(rule.target, NestedChatTarget):
            return rule
        prefix = f"wrapped_nested_{agent.name}_"
        number = 1 + sum(wrapper.name.startswith(prefix) for wrapper in self._wrappers)
        wrapper = ConversableAgent(f"{prefix}{number}", llm_config=False)
        options = {key: value for key, value in rule.target.nested_chat_config.items() if value is not None}
        wrapper.register_nested_chats(trigger=lambda sender: True, position=0, **options)
        wrapper.handoffs.set_after_work(AgentTarget(agent))
        self._wrappers.append(wrapper)
        return replace(rule, target=AgentTarget(wrapper))

    @contextmanager
    def _enlisted(self, agent: ConversableAgent) -> Iterator[None]:
        """Give an agent its part in this chat, and take it back afterwards, so that it can join another."""
        self._executor.function_map.update(agent.function_map)
        self._executor._registrations.update(agent._registrations)
        for tool in list(agent._offered_tools.values()):
            if (in_group := tool._in_group()) is not tool:
                agent.remove_tool_for_llm(tool)
                in_group.register_for_llm(agent)
            self._executor.register_for_execution(serialize=False)(in_group)
        with ExitStack() as undo:
            hooks: dict[str, Any] = {"update_agent_state": self._offer_transfers}
            if self._pattern.exclude_transit_message:
                hooks["process_all_messages_before_reply"] = self._without_transfers
            for name, hook in hooks.items():
                agent.register_hook(name, hook)
                undo.callback(agent.hook_lists[name].remove, hook)
            agent._replies.insert(0, by_context := ReplyFunction([Agent, None], self._hand_off_by_context))
            undo.callback(agent._replies.remove, by_context)
            undo.callback(self._withdraw_transfers, agent)
            yield

    def _offer_transfers(self, agent: ConversableAgent, messages: list[Record]) -> None:
        self._withdraw_transfers(agent)
        for name, rule in self._transfers[agent].items():
            if rule._is_available(agent, messages):
                transfer = _transfer(name, rule.condition.get_prompt(agent, messages), rule.target)
                transfer.register_for_llm(agent)
                # Two agents' functions can have the same name, so each is registered when its agent is to speak.
                self._executor.register_for_execution(serialize=False)(transfer)

    def _withdraw_transfers(self, agent: ConversableAgent) -> None:
        for tool in list(agent._offered_tools.values()):
            if tool.name in self._transfers[agent]:
                agent.remove_tool_for_llm(tool)
                self._executor.function_map.pop(tool.name, None)

    def _without_transfers(self, messages: list[Record]) -> list[Record]:
        """The messages without the calls that handed off and their results, which a model would imitate."""
        names = {name for transfers in self._transfers.values() for name in transfers}
        kept, dropped = [], set()
        for message in map(dict, messages):
            if calls := message.pop("tool_calls", None):
                dropped = {call["id"] for call in calls if call["function"]["name"] in names}
                if others := [call for call in calls if call["id"] not in dropped]:
                    message["tool_calls"] = others
                elif message.get("content") in (None, "", "None"):
                    continue
            elif answers := message.get("tool_responses"):
                message["tool_responses"] = [answer for answer in answers if answer["tool_call_id"] not in dropped]
                if not message["tool_responses"]:
                    continue
            kept.append(message)
        return kept

    def _hand_off_by_context(
        self, agent: ConversableAgent, messages: list[Record], sender: Any, config: Any
    ) -> Outcome:
        for rule in self._context_rules[agent]:
            if rule._applies(agent, messages):
                self._executor.next_target = rule.target
                return True, f"[Handing off to {rule.target.display_name()}]"
        return PASS

    def _next(self, last: ConversableAgent, chat: GroupChat) -> Choice:
        if not self._has_begun:
            self._has_begun = True
            return self._pattern.initial_agent
        if functions_called(chat.messages[-1]):
            return self._executor
        agents = {agent.name: agent for agent in (*self._pattern.agents, *self._wrappers)}
        spoken = (agents[name] for message in reversed(chat.messages) if (name := message.get("name")) in agents)
        current = next(spoken, self._pattern.initial_agent)
        target, self._executor.next_target = self._executor.next_target, None
        if target:
            return target._choose(self, current)
        if chat.messages[-1]["role"] in ("tool", "function"):
            return current
        if last is self.user:
            if not last.handoffs.after_works:
                return current
            current = last
        applying = (rule.target for rule in current.handoffs.after_works if rule._applies(current, chat.messages))
        return next(applying, self._pattern.group_after_work)._choose(self, current)


def _transfer(name: str, description: str, target: TransitionTarget) -> Tool:
    def transfer() -> TransitionTarget:
        return target

    return Tool(name=name, description=description, func_or_tool=transfer)


def initiate_group_chat(
    pattern: Pattern, messages: Messages, max_rounds: int = 20, *, budget: "Budget | None" = None
) -> GroupResult:
    """Hold a pattern's chat as one run under `budget`. Several `messages` resume an earlier chat.

    Returns the result, the context variables and the last speaker.
    """
    swarm = Swarm(pattern, messages, max_rounds)
    with in_session("group", budget=budget):
        return swarm.hold()


async def a_initiate_group_chat(
    pattern: Pattern,
    messages: Messages,
    max_rounds: int = 20,
    *,
    budget: "Budget | None" = None,
    runtime: "Runtime | None" = None,
) -> GroupResult:
    return await in_thread("group", Swarm(pattern, messages, max_rounds).hold, budget=budget, runtime=runtime)


def run_group_chat(
    pattern: Pattern, messages: Messages, max_rounds: int = 20, *, budget: "Budget | None" = None
) -> RunResponse:
    """`initiate_group_chat` in the background, as `ConversableAgent.run` is to `initiate_chat`."""
    return RunResponse("group", _work_of(pattern, messages, max_rounds), budget)


async def a_run_group_chat(
    pattern: Pattern,
    messages: Messages,
    max_rounds: int = 20,
    *,
    budget: "Budget | None" = None,
    runtime: "Runtime | None" = None,
) -> AsyncRunResponse:
    return AsyncRunResponse("group", _work_of(pattern, messages, max_rounds), budget, runtime)


def run_group_chat_iter(
    pattern: Pattern,
    messages: Messages,
    max_rounds: int = 20,
    *,
    yield_on: Collection[type] | None = None,
    budget: "Budget | None" = None,
) -> RunIterResponse:
    return RunIterResponse("group", _work_of(pattern, messages, max_rounds), budget, yield_on)


def _work_of(pattern: Pattern, messages: Messages, max_rounds: int) -> Work:
    swarm = Swarm(pattern, messages, max_rounds)  # A mistake is raised to the caller, and not in the background.

    def work() -> tuple[ChatResult, ContextVariables, str]:
        result, variables, last = swarm.hold()
        return result, variables, last.name

    return work
