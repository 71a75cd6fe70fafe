"""Patterns: the members of a group chat, and who follows an agent that has not handed off."""

from collections.abc import Callable, Sequence
from typing import Any

from covey.classic._agent import ConversableAgent
from covey.classic._checks import instance_of
from covey.classic._context_variables import ContextVariables
from covey.classic._targets import (
    AgentTarget,
    AskUserTarget,
    GroupManagerTarget,
    RandomAgentTarget,
    TerminateTarget,
    TransitionTarget,
)
from covey.runtime._errors import DefinitionError


class Pattern:
    """What all patterns are. Programs give their arguments by position too, so each has AG2's signature in full."""

    def __init__(
        self,
        initial_agent: ConversableAgent,
        agents: Sequence[ConversableAgent],
        user_agent: ConversableAgent | None = None,
        group_manager_args: dict[str, Any] | None = None,
        context_variables: ContextVariables | None = None,
        group_after_work: TransitionTarget | None = None,
        exclude_transit_message: bool = True,
        summary_method: str | Callable[..., Any] | None = "last_msg",
    ) -> None:
        if hasattr(self, "prepare_group_chat"):
            raise DefinitionError("covey.classic never calls prepare_group_chat. Use handoffs, or a covey.workflow.")
        if initial_agent not in (*agents, user_agent):
            raise DefinitionError(f"The initial agent, {initial_agent!r}, is not one of the pattern's agents.")
        self.initial_agent, self.agents, self.user_agent = initial_agent, list(agents), user_agent
        self.group_manager_args = group_manager_args or {}
        variables = ContextVariables() if context_variables is None else context_variables
        self.context_variables = instance_of("context_variables", variables, ContextVariables)
        self.group_after_work = instance_of("group_after_work", group_after_work or TerminateTarget(), TransitionTarget)
        self.exclude_transit_message, self.summary_method = exclude_transit_message, summary_method

    def _prepare(self) -> None:
        """Set the agents' after-work rules, if the pattern has a say in them."""

    def _everyone(self) -> list[ConversableAgent]:
        """The agents, and then the user."""
        user = [self.user_agent] if self.user_agent else []
        return [*(agent for agent in self.agents if agent is not self.user_agent), *user]


class DefaultPattern(Pattern):
    """Agents hand off by their own rules. If none applies, `group_after_work` does, which by default ends the chat."""


class AutoPattern(Pattern):
    """The manager's model chooses who follows. `group_manager_args` gives it an `llm_config`."""

    def __init__(
        self,
        initial_agent: ConversableAgent,
        agents: Sequence[ConversableAgent],
        user_agent: ConversableAgent | None = None,
        group_manager_args: dict[str, Any] | None = None,
        context_variables: ContextVariables | None = None,
        selection_message: Any = None,
        exclude_transit_message: bool = True,
        summary_method: str | Callable[..., Any] | None = "last_msg",
    ) -> None:
        common = (initial_agent, agents, user_agent, group_manager_args, context_variables)
        super().__init__(*common, GroupManagerTarget(selection_message), exclude_transit_message, summary_method)


class ManualPattern(Pattern):
    """A person chooses who follows."""

    def __init__(
        self,
        initial_agent: ConversableAgent,
        agents: Sequence[ConversableAgent],
        user_agent: ConversableAgent | None = None,
        group_manager_args: dict[str, Any] | None = None,
        context_variables: ContextVariables | None = None,
        exclude_transit_message: bool = True,
        summary_method: str | Callable[..., Any] | None = "last_msg",
    ) -> None:
        common = (initial_agent, agents, user_agent, group_manager_args, context_variables)
        super().__init__(*common, AskUserTarget(), exclude_transit_message, summary_method)


class RoundRobinPattern(Pattern):
    """The initial agent, the others in order, the user, and round again. It replaces the agents' after-work rules."""

    def _prepare(self) -> None:
        order = [self.initial_agent, *(agent for agent in self._everyone() if agent is not self.initial_agent)]
        for agent, following in zip(order, [*order[1:], order[0]], strict=True):
            agent.handoffs.set_after_work(AgentTarget(following))


class RandomPattern(Pattern):
    """Anyone else follows, by chance. It replaces the agents' after-work rules."""

    def _prepare(self) -> None:
        for agent in self._everyone():
            agent.handoffs.set_after_work(RandomAgentTarget(self._everyone()))
