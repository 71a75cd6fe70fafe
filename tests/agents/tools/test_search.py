"""A model finds its tools among hundreds."""

import asyncio
import json

import pytest

from covey import Agent, Approve, Captain, Context, DefinitionError, Runtime, Tool, ToolCall, ToolSearch, Toolset, tool
from covey.testing import ScriptedModel
from support.downloads import needs_embedder
from support.memories import REAL_EMBEDDER, WordEmbedder


def getWeather(city: str) -> str:
    """The forecast."""
    return f"Rain in {city}."


def refund(invoice: str) -> str:
    """Pay money back."""
    return f"Refunded {invoice}."


def search(query):
    return ToolCall("search_tools", {"query": query})


class Offered(ScriptedModel):
    """Keeps the names of the tools that each call was offered."""

    def __init__(self, *answers):
        self.offered, script = [], iter(answers)
        super().__init__(lambda request: self.offered.append([each.name for each in request.tools]) or next(script))


async def test_what_a_search_finds_is_offered_from_the_next_call_on_and_in_later_runs():
    model = Offered(search("weather"), ToolCall("getWeather", {"city": "Oslo"}), "Rain.", search("invoices"), "Yes?")
    agent = Agent("a", model=model, tools=[ToolSearch([refund, getWeather])])
    async with Runtime() as runtime:
        result = await agent.run("Will it rain?", runtime=runtime, conversation="c")
        await agent.run("And my money?", runtime=runtime, conversation="c")
    assert result.messages[-2].text == "Rain in Oslo."
    assert [names[1:] for names in model.offered] == [[], *[["getWeather"]] * 3, ["getWeather", "refund"]]


async def test_a_tool_that_was_not_found_cannot_be_called():
    model = Offered(search("zebras"), search(" "), ToolCall("refund", {"invoice": "7"}), "Sorry.")
    result = await Agent("a", model=model, tools=[ToolSearch([refund])]).run("go")
    assert [each.text[:16] for each in result.messages if each.role == "tool"] == [
        "No tool matches.",
        "No tool matches.",
        "There is no tool",
    ]


async def test_a_found_tool_waits_for_approval_and_runs_in_a_new_process(shared_store_url):
    def agent(*answers):
        return Agent("a", model=Offered(*answers), tools=[ToolSearch([getWeather, tool(refund, approval=True)])])

    async with Runtime(store=shared_store_url) as runtime:
        waiting = await agent(search("refund"), ToolCall("refund", {"invoice": "7"})).run("go", runtime=runtime)
    async with Runtime(store=shared_store_url) as runtime:
        result = await agent("Done.").resume(waiting.id, runtime=runtime, answers={waiting.pending[0].id: Approve()})
    assert result.messages[-2].text == "Refunded 7."


async def test_a_search_finds_only_what_a_toolset_gives_this_run():
    class ForStaff(Toolset):
        async def tools_for(self, ctx: Context):
            return [refund] if ctx.scope == "staff" else []

    tools = ToolSearch([getWeather, ForStaff()])
    for scope, found in ("staff", ["refund"]), ("guests", []):
        await Agent("a", model=(model := Offered(search("refund"), "ok")), tools=[tools]).run("go", scope=scope)
        assert model.offered[-1][1:] == found


async def test_only_the_latest_fifty_stay_on_offer():
    tools = [tool(refund, name=f"job{number}") for number in range(60)]
    model = Offered(*(search(f"job{number}") for number in (*range(55), 0)), "ok")
    await Agent("a", model=model, tools=[ToolSearch(tools, limit=1)]).run("go")
    assert model.offered[-1][1:] == [f"job{number}" for number in (0, *range(6, 55))]


async def test_tools_are_embedded_once_however_many_runs_search_at_once():
    tools = ToolSearch([refund, getWeather], embedder := WordEmbedder())
    await asyncio.gather(*(Agent("a", model=Offered(search("money"), "ok"), tools=[tools]).run("go") for _ in range(5)))
    assert sorted(embedder.seen) == ["get Weather: The forecast.", *["money"] * 5, "refund: Pay money back."]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ToolSearch(refund), "takes a list"),
        (lambda: ToolSearch([refund], limit=0), "from 1 to 50"),
        (lambda: ToolSearch([refund, tool(getWeather, name="refund")]), 'two tools named "refund"'),
        (lambda: ToolSearch([ToolSearch([refund])]), "does not work inside"),
        (lambda: Captain(model=Offered(), tools=[ToolSearch([refund])]), "cannot take ToolSearch"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(make, message):
    with pytest.raises(DefinitionError, match=message):
        make()


async def share_found(embedder, shared_data):
    """Of real users' questions, each given as the query, the share whose tool is among the five that are offered."""
    schemas, questions = (
        [json.loads(line) for line in (shared_data / "bfcl" / name).read_text().splitlines()]
        for name in ("live_tools.jsonl", "live_questions.jsonl")
    )
    tools = {each["name"]: Tool.from_schema(**each, function=lambda **arguments: None) for each in schemas}
    searched, right = ToolSearch(list(tools.values()), embedder), 0
    async with Runtime() as runtime:
        for case in questions:
            model = Offered(search(case["question"]), "ok")
            await Agent("a", model=model, tools=[searched]).run("go", runtime=runtime)
            found = model.offered[-1][1:]
            assert len(found) <= 5
            right += tools[case["tool"]].schema.name in found
    print(f"{right} of {len(questions)} questions, with {len(tools)} tools")
    return right / len(questions)


async def test_keywords_find_the_right_one_of_457_real_tools(shared_data):
    assert await share_found(None, shared_data) >= 0.84


@needs_embedder
async def test_keywords_and_meaning_find_the_right_one_of_457_real_tools(shared_data):
    assert await share_found(REAL_EMBEDDER, shared_data) >= 0.93
