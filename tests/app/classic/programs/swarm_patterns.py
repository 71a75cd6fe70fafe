"""The patterns, a function as a target, a chat that is resumed, and run_group_chat."""

import autogen
from autogen.agentchat import initiate_group_chat, run_group_chat
from autogen.agentchat.group import AgentTarget, ContextVariables, FunctionTarget, FunctionTargetResult, StayTarget
from autogen.agentchat.group.patterns import AutoPattern, DefaultPattern, RandomPattern, RoundRobinPattern

llm = {"config_list": [{"model": "swarm_patterns"}], "temperature": 0}
REPLIES = [
    "b1", "a1", "c1", "b2",  "a1", "cat", "c1",  "a1", "b1", "a2",  "short", "long enough", "b1",  "b2",
]  # fmt: skip


def agents():
    return [autogen.ConversableAgent(name, f"You are {name}.", llm_config=llm) for name in ("ant", "bee", "cat")]


def said(outcome):
    result, variables, last = outcome
    return [result, variables.to_dict(), last.name]


def long_enough(text, context_variables, least):
    if len(text) < least:
        return FunctionTargetResult(messages="Say more.", target=StayTarget())
    return FunctionTargetResult(target=AgentTarget(_b), context_variables=ContextVariables({"text": text}))


_a, _b, _c = agents()
in_turn = said(initiate_group_chat(RoundRobinPattern(_b, [_a, _b, _c]), "Go.", max_rounds=5))

_a, _b, _c = agents()
chosen = said(initiate_group_chat(AutoPattern(_a, [_a, _b, _c], group_manager_args={"llm_config": llm}), "Go.", 3))

_a, _b, _c = agents()
by_chance = said(initiate_group_chat(RandomPattern(_a, [_a, _b]), "Go.", max_rounds=4))

_a, _b, _c = agents()
_a.handoffs.set_after_work(FunctionTarget(long_enough, extra_args={"least": 6}))
_response = run_group_chat(DefaultPattern(_a, [_a, _b]), "Go.")
speakers = [event.content.speaker for event in _response.events if event.type == "group_chat_run_chat"]
checked = [_response.messages, _response.context_variables.to_dict(), _response.last_speaker]

_a, _b, _c = agents()
_earlier = [{"role": "user", "name": "bee", "content": "Before."}, {"role": "user", "name": "ant", "content": "And?"}]
resumed = said(initiate_group_chat(DefaultPattern(_b, [_a, _b]), _earlier))
