"""Handoffs by a model, by a tool and by context variables, after-work rules, and a nested chat."""

import autogen
from autogen.agentchat import initiate_group_chat
from autogen.agentchat.group import (
    AgentNameTarget,
    AgentTarget,
    ContextExpression,
    ContextStr,
    ContextStrLLMCondition,
    ContextVariables,
    ExpressionContextCondition,
    NestedChatTarget,
    OnCondition,
    OnContextCondition,
    ReplyResult,
    RevertToUserTarget,
    StringAvailableCondition,
    StringContextCondition,
    StringLLMCondition,
    TerminateTarget,
)
from autogen.agentchat.group.patterns import DefaultPattern

llm = {"config_list": [{"model": "swarm"}], "temperature": 0}
REPLIES = [
    "Who are you?", [["look_up", {}], ["log_in", {"name": "Ann"}]], [["transfer_to_billing_1", {}]],
    [["transfer_to_wrapped_nested_billing_1_1", {}]], "It is allowed.", [["refund", {"amount": 500}]], "Approved.",
]  # fmt: skip
INPUTS = ["I am Ann."]


def log_in(name: str, context_variables: ContextVariables) -> ReplyResult:
    """Log in."""
    context_variables["name"] = name
    context_variables.set("known", True)
    return ReplyResult(message="Welcome.", context_variables=context_variables)


def look_up() -> dict:
    """Look up."""
    return {"open": True, "orders": [1, None]}


def refund(amount: int) -> ReplyResult:
    """Refund."""
    return ReplyResult(
        message="Noted.", target=AgentNameTarget("triage"), context_variables=ContextVariables({"sum": amount})
    )


greeting = autogen.UpdateSystemMessage("You serve {name}.")
triage = autogen.ConversableAgent(
    "triage", llm_config=llm, functions=[log_in, look_up], update_agent_state_before_reply=[greeting]
)
billing = autogen.ConversableAgent("billing", "You refund.", llm_config=llm, functions=refund)
boss = autogen.ConversableAgent("boss", "You approve.", llm_config=llm)
lawyer = autogen.ConversableAgent("lawyer", "You know the law.", llm_config=llm)
user = autogen.ConversableAgent("user", human_input_mode="ALWAYS")

_large = ExpressionContextCondition(ContextExpression("${known} & !(${sum} < 100) and len(${name}) == 3"))
triage.handoffs.add_many([
    OnCondition(
        target=AgentTarget(billing),
        condition=ContextStrLLMCondition(ContextStr(template="{name} wants money.")),
        available=StringAvailableCondition("known"),
    ),
    OnContextCondition(target=AgentTarget(boss), condition=_large),
]).set_after_work(RevertToUserTarget())  # fmt: skip
_legal = {
    "recipient": lawyer,
    "message": "Is it legal?",
    "max_turns": 1,
    "carryover_config": {"summary_method": "last_msg"},
}
billing.handoffs.add(
    OnCondition(
        target=NestedChatTarget(nested_chat_config={"chat_queue": [_legal]}), condition=StringLLMCondition("Ask.")
    )
)
boss.handoffs.set_after_work(AgentTarget(billing))
boss.handoffs.add_after_work(
    OnContextCondition(target=TerminateTarget(), condition=StringContextCondition(variable_name="sum"))
)

_start = ContextVariables({"name": "a stranger", "known": False, "sum": 0})
_pattern = DefaultPattern(triage, [triage, billing, boss], user_agent=user, context_variables=_start)
result, _variables, _last = initiate_group_chat(_pattern, "My money!")
outcome = [_variables.to_dict(), _last.name]
