"""Teams through the real clients, against a server that refuses invalid histories and schemas."""

import pytest

from covey import Agent, Captain, Debate, GroupChat, Mentorship, Review, Runtime, Swarm
from covey.captain import Observer, Plan, Role, Step
from covey.testing import ToolCall
from support.providers import PROTOCOLS, Provider

pytestmark = pytest.mark.parametrize("protocol", PROTOCOLS)
TASK = "Where is order 7?"
PLAN = Plan(
    roles=[Role(name="Sales & Größe Analyst", tools=["lookup"], reason="It knows orders.")],
    steps=[Step(id=id, role="Sales & Größe Analyst", task="Look it up.") for id in "ab"],
)


def lookup() -> str:
    return "shipped"


def members(model, names):
    return [Agent(name, model=model, instructions=f"You are {name}.", tools=[lookup]) for name in names.split()]


def captain(model):
    return Captain("team", model=model, tools=[lookup], observer=Observer(policy="Be polite."))


TEAMS = {
    "chat": lambda model: GroupChat(members(model, "one two three"), name="team", max_turns=4, summary=True),
    "debate": lambda model: Debate(members(model, "one two"), name="team", rounds=2, judge=Agent("j", model=model)),
    "review": lambda model: Review([*members(model, "one"), Agent("critic", model=model)], name="team"),
    "mentorship": lambda model: Mentorship(members(model, "one two"), name="team", check=Agent("c", model=model)),
    "captain": captain,
}


@pytest.mark.parametrize("kind", TEAMS)
async def test_a_team_that_is_handed_a_task_makes_only_valid_requests_that_all_have_the_task(kind, protocol):
    critiques, plans = iter(["Say more.", "APPROVED"]), iter(["", PLAN])

    def respond(request):
        if "transfer_to_team" in request.tools:
            return ToolCall("transfer_to_team")
        if request.schema:
            return next(plans) if "roles" in request.schema["properties"] else None
        if "lookup" in request.tools and "shipped" not in str(request.messages):
            return ToolCall("lookup")
        return next(critiques) if "APPROVED" in request.text else f"Answer: {len(server.requests)}"

    with Provider(respond) as server:
        model = server.model(protocol)
        result = await Swarm([Agent("desk", model=model, handoffs=["team"]), TEAMS[kind](model)]).run(TASK)
    assert (server.rejected, result.error) == ([], None)
    working = [each for each in server.requests if "verdict" not in (each.schema or {}).get("properties", ())]
    assert all(TASK in str(each.messages) for each in working)
    assert all(TASK in each.text for each in working if "APPROVED" in each.text or "you decide" in each.text)


async def test_a_plan_is_asked_for_under_a_schema_that_the_provider_enforces(protocol):
    with Provider([PLAN]) as server:
        await Captain(model=server.model(protocol), tools=[lookup]).run(TASK)
    body = server.requests[0].body
    holder = body.get("text") or body.get("output_config") or {"format": body["response_format"]["json_schema"]}
    assert (holder["format"].get("strict", protocol == "anthropic"), server.rejected) == (True, [])


async def test_a_models_key_is_not_stored(protocol, tmp_path, sqlite_url):
    with Provider([ToolCall("lookup"), "It has shipped."], key="sk-never-to-be-stored") as provider:
        async with Runtime(store=sqlite_url) as runtime:
            agent = Agent("a", model=provider.model(protocol), tools=[lookup])
            assert (await agent.run(TASK, runtime=runtime, conversation="c")).output == "It has shipped."
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert TASK.encode() in stored and provider.key.encode() not in stored
