"""Where a swarm starts, and handoffs that have a name, an input or a callback of their own."""

import pytest
from pydantic import BaseModel, field_validator

from covey import Agent, Approve, DefinitionError, Handoff, Runtime, Swarm, ToolCall, tool
from covey.testing import ScriptedModel
from support.scripts import Listener, says


class Escalation(BaseModel):
    reason: str
    ctx: int = 0

    @field_validator("reason")
    @classmethod
    def is_not_blank(cls, reason):
        assert reason.strip(), "say why"
        return reason


def desks(**options):
    return Swarm([says("triage", "triage here"), says("billing", "billing here")], **options)


async def test_a_swarm_starts_with_the_member_that_is_named():
    assert (await desks(start="billing").run("go")).last_agent == "billing"


async def test_a_function_chooses_for_each_run_and_a_conversation_stays_where_it_is():
    swarm = desks(start=lambda ctx: ctx.labels.get("desk"))
    async with Runtime() as runtime:
        results = [
            await swarm.run("go", runtime=runtime),
            await swarm.run("go", runtime=runtime, labels={"desk": "billing"}, conversation="c"),
            await swarm.run("go", runtime=runtime, conversation="c"),
        ]
        unknown = await swarm.run("go", runtime=runtime, labels={"desk": "biling"})
    assert [result.last_agent for result in results] == ["triage", "billing", "billing"]
    assert 'Did you mean "billing"?' in str(unknown.error)


async def test_a_handoff_has_its_own_tool_whose_input_reaches_the_callback_once_and_the_receiver(store_url):
    noted, offered = [], []
    calls = iter([{}, {"reason": " "}, {"reason": "angry", "ctx": 2}])

    def escalate(request):
        offered.append([(each.name, each.description) for each in request.tools])
        return ToolCall("escalate", next(calls))

    handoff = Handoff(
        "manager",
        name="escalate",
        description="For complaints.",
        input=Escalation,
        on_handoff=lambda ctx, escalation: noted.append((ctx.agent, escalation)),
    )
    manager = Agent(
        "manager", model=Listener([ToolCall("pay"), "Paid."]), tools=[tool(lambda: "paid", name="pay", approval=True)]
    )
    swarm = Swarm([Agent("triage", model=ScriptedModel(escalate), handoffs=[handoff]), manager])
    async with Runtime(store=store_url) as runtime:
        waiting = await swarm.run("go", runtime=runtime)
        result = await swarm.resume(waiting.id, runtime=runtime, answers={waiting.pending[0].id: Approve()})
    assert (result.output, noted) == ("Paid.", [("triage", Escalation(reason="angry", ctx=2))])
    assert offered == [[("escalate", "For complaints.")]] * 3
    assert "say why" in result.messages[4].text
    assert (manager.model.heard[0][-1].name, "angry" in manager.model.heard[0][-1].text) == ("triage", True)


async def test_a_callback_alone_keeps_the_usual_name_and_takes_only_the_context():
    noted = []
    handoff = Handoff("billing", on_handoff=lambda ctx: noted.append(ctx.agent))
    triage = Agent("triage", model=ScriptedModel([ToolCall("transfer_to_billing")]), handoffs=[handoff])
    assert (await Swarm([triage, says("billing", "Hello.")]).run("go")).output == "Hello."
    assert noted == ["triage"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: desks(start="nobody"), 'start names "nobody"'),
        (lambda: Agent("a", handoffs=[Handoff("b", input=int)]), "must be a pydantic model"),
        (lambda: Agent("a", handoffs=[Handoff("b", on_handoff="notify")]), "Give a function"),
        (lambda: Agent("a", handoffs=[Handoff("b", input=Escalation, on_handoff=lambda ctx: 0)]), "ctx, input"),
        (lambda: Agent("a", handoffs=[Handoff("b", name="go", when=bool)]), "no model calls it"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(make, message):
    with pytest.raises(DefinitionError, match=message):
        make()
