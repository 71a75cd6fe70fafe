"""A classic group chat: its members, its messages, and who may speak next."""

import random
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from covey.agents.teams._speaker import names_in
from covey.classic._agent import ConversableAgent
from covey.classic._checks import one_of
from covey.classic._client import OpenAIWrapper
from covey.classic._records import Record, as_record, functions_called, text_of
from covey.classic._session import preferring_async
from covey.classic._streams import announce_text
from covey.runtime._errors import CoveyError, DefinitionError

METHODS = ("auto", "manual", "random", "round_robin")


class NoEligibleSpeaker(CoveyError):
    """No one may speak next, which ends the chat."""


@dataclass
class GroupChat:
    """In a template, `{agentlist}` is who may be chosen, `{roles}` their descriptions, and `{messages}` the chat."""

    agents: list[ConversableAgent]
    messages: list[Record] = field(default_factory=list)
    max_round: int = 10
    admin_name: str = "Admin"
    func_call_filter: bool = True
    speaker_selection_method: str | Callable[..., Any] = "auto"
    max_retries_for_selecting_speaker: int = 2
    allow_repeat_speaker: bool | list[ConversableAgent] | None = None
    allowed_or_disallowed_speaker_transitions: dict[ConversableAgent, list[ConversableAgent]] | None = None
    speaker_transitions_type: str | None = None
    enable_clear_history: bool = field(default=False, kw_only=True)
    send_introductions: bool = field(default=False, kw_only=True)
    select_speaker_message_template: str = field(
        default="You decide who speaks next in a team. Its members:\n{roles}", kw_only=True
    )
    select_speaker_prompt_template: str | None = field(
        default="Which of {agentlist} should speak now? Answer with the name alone.", kw_only=True
    )
    select_speaker_auto_multiple_template: str = field(
        default="That names several members. Answer with exactly one of {agentlist}.", kw_only=True
    )
    select_speaker_auto_none_template: str = field(
        default="That names no member. Answer with exactly one of {agentlist}.", kw_only=True
    )
    select_speaker_auto_verbose: bool | None = field(default=False, kw_only=True)
    select_speaker_auto_llm_config: dict[str, Any] | None = field(default=None, kw_only=True)
    role_for_select_speaker_messages: str = field(default="system", kw_only=True)

    def __post_init__(self) -> None:
        config = self.select_speaker_auto_llm_config
        self._client = OpenAIWrapper(**config) if config else None
        if not self.agents or len(set(self.agent_names)) < len(self.agents):
            raise DefinitionError(f"A group chat needs agents with different names, but has {self.agent_names}.")
        if not callable(self.speaker_selection_method):
            one_of("speaker_selection_method", str(self.speaker_selection_method).lower(), METHODS)
        one_of(
            "role_for_select_speaker_messages", self.role_for_select_speaker_messages, ["system", "user", "assistant"]
        )
        if (transitions := self.allowed_or_disallowed_speaker_transitions) is not None:
            one_of("speaker_transitions_type", self.speaker_transitions_type, ["allowed", "disallowed"])
            if self.allow_repeat_speaker is not None:
                raise DefinitionError("Give allow_repeat_speaker or speaker transitions, but not both.")
            for agent in (agent for source, targets in transitions.items() for agent in (source, *targets)):
                if agent not in self.agents:
                    raise DefinitionError(f"The transitions name {agent!r}, which is not one of the chat's agents.")

    @property
    def agent_names(self) -> list[str]:
        return [agent.name for agent in self.agents]

    @property
    def allowed_speaker_transitions_dict(self) -> dict[ConversableAgent, list[ConversableAgent]]:
        return {last: [agent for agent in self.agents if self._may_follow(last, agent)] for last in self.agents}

    def agent_by_name(self, name: str) -> ConversableAgent | None:
        return next((agent for agent in self.agents if agent.name == name), None)

    def reset(self) -> None:
        self.messages.clear()

    def append(self, message: Record, speaker: ConversableAgent) -> None:
        # In AutoGen, calls that come without text get the content "None" here, so programs count on a string.
        message["content"] = "None" if message.get("content") is None else text_of(message)
        if message.get("role") != "function":  # There the name is the function's.
            message["name"] = speaker.name
        self.messages.append(message)

    def introductions_msg(self) -> str:
        return f"The members of this chat are:\n{_roles(self.agents)}"

    def select_speaker_msg(self, agents: list[ConversableAgent] | None = None) -> str:
        """The system message with which a model is asked to choose among `agents`."""
        return self._filled(self.select_speaker_message_template, agents or self.agents)

    def select_speaker_prompt(self, agents: list[ConversableAgent] | None = None) -> str | None:
        """The question that follows the chat, if there is one."""
        template = self.select_speaker_prompt_template
        return self._filled(template, agents or self.agents) if template else None

    def next_agent(self, agent: ConversableAgent, agents: list[ConversableAgent] | None = None) -> ConversableAgent:
        """The first of `agents` after `agent`, going round."""
        start = self.agents.index(agent) + 1 if agent in self.agents else 0
        return next(each for each in self.agents[start:] + self.agents[:start] if agents is None or each in agents)

    def select_speaker(self, last_speaker: ConversableAgent, selector: ConversableAgent) -> ConversableAgent:
        method = self.speaker_selection_method
        if callable(method):
            method = method(last_speaker, self)
            if method is None:
                raise NoEligibleSpeaker("The speaker selection function ended the chat.")
            if isinstance(method, ConversableAgent) and method in self.agents:
                return method
            if not isinstance(method, str):
                raise DefinitionError(f"The speaker selection function chose {method!r}, which is not in the chat.")
        one_of("speaker_selection_method", method := method.lower(), METHODS)
        candidates = self._candidates(last_speaker)
        if len(candidates) == 1:
            return candidates[0]
        if method == "random":
            return random.choice(candidates)
        chosen = None
        if method != "round_robin":
            chosen = self._ask_model(selector, candidates) if method == "auto" else _ask_person(selector, candidates)
        return chosen or self.next_agent(last_speaker, candidates)

    def _candidates(self, last: ConversableAgent) -> list[ConversableAgent]:
        agents = self.agents
        if self.func_call_filter and self.messages and (calls := functions_called(self.messages[-1])):
            names = [call["name"] for call in calls]
            able = [agent for agent in agents if agent.can_execute_function(names)]
            agents = able or [agent for agent in agents if agent.function_map]
            if not agents:
                raise DefinitionError(f'No agent can run "{names[0]}". Use register_for_execution on one of them.')
            if len(agents) == 1:
                return agents
        if last in self.agents:
            agents = [agent for agent in agents if self._may_follow(last, agent)]
        if not agents:
            raise NoEligibleSpeaker(f'No one may speak after "{last.name}".')
        return agents

    def _may_follow(self, last: ConversableAgent, agent: ConversableAgent) -> bool:
        if (transitions := self.allowed_or_disallowed_speaker_transitions) is not None:
            return (agent in transitions.get(last, ())) == (self.speaker_transitions_type == "allowed")
        repeat = self.allow_repeat_speaker
        return agent is not last or (agent in repeat if isinstance(repeat, list) else repeat is not False)

    def _filled(self, template: str, agents: list[ConversableAgent]) -> str:
        values = {
            "agentlist": str([agent.name for agent in agents]),
            "roles": _roles(agents),
            "messages": "\n".join(f"{message.get('name')}: {text_of(message)}" for message in self.messages),
        }
        # In one pass, so that braces in a message or a description stay text.
        return re.sub(r"\{\{|\}\}|\{(agentlist|roles|messages)\}", lambda at: values.get(at[1], at[0][0]), template)

    def _ask_model(self, selector: ConversableAgent, candidates: list[ConversableAgent]) -> ConversableAgent | None:
        if not (client := self._client or selector._client):
            raise DefinitionError(f'"{selector.name}" needs an llm_config to choose speakers with the method "auto".')
        by_name, role = {agent.name: agent for agent in candidates}, self.role_for_select_speaker_messages
        conversation = [{"role": "system", "content": self.select_speaker_msg(candidates)}, *self.messages]
        if question := self.select_speaker_prompt(candidates):
            conversation.append({"role": role, "content": question})
        for _ in range(1 + self.max_retries_for_selecting_speaker):
            answer = text_of(as_record(client._ask(selector.name, conversation, with_tools=False)))
            if self.select_speaker_auto_verbose:
                announce_text(f"Asked for one of {list(by_name)}, the model said: {answer}")
            if len(named := names_in(answer, by_name)) == 1:
                return by_name[named[0]]
            again = self.select_speaker_auto_multiple_template if named else self.select_speaker_auto_none_template
            conversation.append({"role": "assistant", "content": answer})
            conversation.append({"role": role, "content": self._filled(again, candidates)})
        return None


def _roles(agents: list[ConversableAgent]) -> str:
    return "\n".join(f"{agent.name}: {agent.description}".strip() for agent in agents)


def _ask_person(selector: ConversableAgent, candidates: list[ConversableAgent]) -> ConversableAgent | None:
    numbered = {str(number): agent for number, agent in enumerate(candidates, 1)}
    menu = "".join(f"{number}: {agent.name}\n" for number, agent in numbered.items())
    for _ in range(3):
        answer = preferring_async(selector, "get_human_input")(
            f"{menu}Who speaks next? Enter takes the next in order: "
        )
        if answer.strip() in (*numbered, "", "q"):
            return numbered.get(answer.strip())
    return None
