"""The result of a final tool is its agent's answer."""

from datetime import date

import pytest
from pydantic import BaseModel

from covey import Agent, Approve, OutputError, Runs, Runtime, TextDelta, ToolCall, ToolError, tool
from covey.testing import Reply, ScriptedModel
from support.scripts import assert_valid

REPORT = "A long report. " * 10_000


class Quote(BaseModel):
    total: int


@tool(final=True, untrusted=True)
def report(ready: bool = True) -> str:
    if not ready:
        raise ToolError("Not yet.")
    return REPORT


async def test_it_is_the_output_whole_and_is_streamed_with_no_further_model_call():
    model = ScriptedModel([ToolCall("report", {"ready": False}), Reply(calls=[ToolCall("report"), ToolCall("log")])])
    async with Agent("a", model=model, tools=[report, tool(lambda: "logged", name="log")]).stream("go") as run:
        streamed = [event.text async for event in run if isinstance(event, TextDelta)]
    assert streamed == [run.result.output] == [REPORT]
    assert [each.text for each in run.result.messages[-2:]] == ["logged", REPORT]
    assert_valid(run.result.messages)


@pytest.mark.parametrize(
    ("kind", "value"), [(Quote, Quote(total=7)), (list[int], [1, 2]), (int, 0), (str, ""), (date, date(2027, 1, 1))]
)
async def test_it_keeps_its_type_across_a_wait_and_in_the_store(store_url, kind, value):
    final = tool(lambda: value, name="quote", final=True, approval=True)
    agent = Agent("a", model=ScriptedModel([ToolCall("quote")]), tools=[final], output=kind)
    async with Runtime(store=store_url) as runtime:
        waiting = await agent.run("go", runtime=runtime)
        result = await agent.resume(waiting.id, runtime=runtime, answers={waiting.pending[0].id: Approve()})
        assert result.output == (await agent.resume(result.id, runtime=runtime)).output == value
        assert (await (await Runs(runtime).get(result.id)).wait()).messages == result.messages


async def test_a_result_of_the_wrong_type_fails_the_run():
    result = await Agent("a", model=ScriptedModel([ToolCall("report")]), tools=[report], output=Quote).run("go")
    with pytest.raises(OutputError, match='final tool of "a"'):
        _ = result.output
