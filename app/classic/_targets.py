"""Where a handoff in a group chat leads."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from covey.classic._checks import instance_of, only_keys
from covey.classic._context_variables import ContextStr, ContextVariables
from covey.classic._messaging import Agent
from covey.classic._session import awaited
from covey.runtime._errors import DefinitionError

if TYPE_CHECKING:
    from covey.classic._agent import ConversableAgent
    from covey.classic._swarm import Swarm

Choice: TypeAlias = "ConversableAgent | str | None"
"""The next speaker, a method of choosing one, or None to end the chat."""


class TransitionTarget:
    """What all targets are. A model reads their names and their `str`, so those are AutoGen's."""

    _names: ClassVar[tuple[str, str, str]]
    """The target's name in a notice, its name in a function's name, and the result of that function."""

    def display_name(self) -> str:
        return self._names[0]

    def normalized_name(self) -> str:
        return self._names[1]

    def __str__(self) -> str:
        return self._names[2]

    def _choose(self, swarm: "Swarm", current: "ConversableAgent") -> Choice:
        raise DefinitionError(f"covey.classic cannot follow a {type(self).__name__}. Use a FunctionTarget.")

    def _check(self, swarm: "Swarm") -> None:
        """Raise, before the chat starts, if the target cannot be reached."""


class _NamedTarget(TransitionTarget):
    def normalized_name(self) -> str:
        return self.display_name()

    def __str__(self) -> str:
        return f"Transfer to {self.display_name()}"


@dataclass
class _MemberTarget(_NamedTarget):
    agent_name: str

    def display_name(self) -> str:
        return self.agent_name

    def _choose(self, swarm: "Swarm", current: "ConversableAgent") -> Choice:
        return swarm.member(self.agent_name)

    def _check(self, swarm: "Swarm") -> None:
        swarm.member(self.agent_name)


class AgentNameTarget(_MemberTarget):
    """The member that has this name."""


class AgentTarget(_MemberTarget):
    def __init__(self, agent: Agent) -> None:
        super().__init__(instance_of("An AgentTarget's agent", agent, Agent).name)


class RandomAgentTarget(_NamedTarget):
    """One of `agents`, other than the one who hands off."""

    def __init__(self, agents: Sequence[Agent]) -> None:
        self.agent_names = [agent.name for agent in agents]

    def display_name(self) -> str:
        return "a_random_agent"

    def _choose(self, swarm: "Swarm", current: "ConversableAgent") -> Choice:
        return swarm.member(
            random.choice([name for name in self.agent_names if name != current.name] or [current.name])
        )

    def _check(self, swarm: "Swarm") -> None:
        for name in self.agent_names:
            swarm.member(name)


class TerminateTarget(TransitionTarget):
    _names = ("Terminate", "terminate", "Terminate")

    def _choose(self, swarm: "Swarm", current: "ConversableAgent") -> Choice:
        return None


class StayTarget(TransitionTarget):
    _names = ("Stay", "stay", "Stay with agent")

    def _choose(self, swarm: "Swarm", current: "ConversableAgent") -> Choice:
        return current


class RevertToUserTarget(TransitionTarget):
    _names = ("Revert to User", "revert_to_user", "Revert to User")

    def _choose(self, swarm: "Swarm", current: "ConversableAgent") -> Choice:
        if swarm.user is None:
            raise DefinitionError("A RevertToUserTarget needs a pattern with a user_agent.")
        return swarm.user


class AskUserTarget(TransitionTarget):
    """A person picks the next speaker."""

    _names = ("Ask User", "ask_user", "Ask User")

    def _choose(self, swarm: "Swarm", current: "ConversableAgent") -> Choice:
        return "manual"


@dataclass
class GroupManagerSelectionMessageString:
    message: str

    def get_message(self, agent: "ConversableAgent") -> str:
        return self.message


@dataclass
class GroupManagerSelectionMessageContextStr:
    context_str_template: str

    def get_message(self, agent: "ConversableAgent") -> str:
        variables = ContextVariables({**agent.context_variables.data, "agentlist": "{agentlist}"})
        return ContextStr(self.context_str_template).format(variables)


@dataclass
class GroupManagerTarget(_NamedTarget):
    """The manager's model picks the next speaker. `selection_message` replaces the question that it is asked."""

    selection_message: Any = None

    def display_name(self) -> str:
        return "the group manager"

    def _choose(self, swarm: "Swarm", current: "ConversableAgent") -> Choice:
        if self.selection_message:
            swarm.chat.select_speaker_prompt_template = self.selection_message.get_message(current)
        return "auto"

    def _check(self, swarm: "Swarm") -> None:
        if not swarm.manager.llm_config:
            raise DefinitionError('To choose speakers, the pattern needs group_manager_args={"llm_config": ...}.')


@dataclass
class NestedChatTarget(TransitionTarget):
    """Holds the chats of `nested_chat_config["chat_queue"]`, and then returns to the agent that handed off."""

    nested_chat_config: dict[str, Any]
    _names = ("a nested chat", "nested_chat", "Transfer to nested chat")

    def __post_init__(self) -> None:
        keys = ["chat_queue", "reply_func_from_nested_chats", "config", "use_async"]
        only_keys("nested_chat_config", self.nested_chat_config, keys)

    def _choose(self, swarm: "Swarm", current: "ConversableAgent") -> Choice:
        raise DefinitionError("A NestedChatTarget can only be the target of an OnCondition or an OnContextCondition.")


@dataclass(kw_only=True)
class FunctionTargetMessage:
    content: str
    msg_target: Agent


@dataclass(kw_only=True)
class FunctionTargetResult:
    """`messages` that are one text go to the `target`'s agent, or else to the agent that handed off."""

    target: TransitionTarget
    messages: list[FunctionTargetMessage] | str | None = None
    context_variables: ContextVariables | None = None


class FunctionTarget(TransitionTarget):
    """Asks `incoming_fn(last_message, context_variables, **extra_args)` for a `FunctionTargetResult`."""

    def __init__(self, incoming_fn: Callable[..., Any], *, extra_args: dict[str, Any] | None = None) -> None:
        self._function, self.extra_args = incoming_fn, extra_args or {}

    def display_name(self) -> str:
        return self._function.__name__

    normalized_name = display_name

    def __str__(self) -> str:
        return f"Transfer to tool {self.display_name()}"

    def _choose(self, swarm: "Swarm", current: "ConversableAgent") -> Choice:
        name, variables = self.display_name(), current.context_variables
        returned = awaited(self._function(swarm.chat.messages[-1]["content"], variables, **self.extra_args))
        result = instance_of(f'The result of "{name}"', returned, FunctionTargetResult)
        if result.context_variables:
            variables.update(result.context_variables.data)
        choice, messages = result.target._choose(swarm, current), result.messages or []
        if isinstance(messages, str):
            messages = [
                FunctionTargetMessage(content=messages, msg_target=choice if isinstance(choice, Agent) else current)
            ]
        for each in messages:
            text = f"[FUNCTION_HANDOFF] - Reply from function {name}: \n\n {each.content}"
            swarm.manager.send({"name": name, "content": text}, each.msg_target, request_reply=False)
        return choice


@dataclass(kw_only=True)
class ReplyResult:
    """What a tool in a group chat returns to hand off, or to change context variables, as well as to answer."""

    message: str
    target: TransitionTarget | None = None
    context_variables: ContextVariables | None = None

    def __post_init__(self) -> None:
        if self.target is not None:
            instance_of("A ReplyResult's target", self.target, TransitionTarget)

    def __str__(self) -> str:
        return self.message
