"""run() with and without a recipient, its events, and run_iter()."""

import asyncio

import autogen
from autogen.events.agent_events import TextEvent, ToolCallEvent
from autogen.tools import tool

llm = {"config_list": [{"model": "run"}], "temperature": 0}
REPLIES = [
    [["square", {"n": 3}], ["cube", {"n": 2}]], "9 and 8. TERMINATE", "Who?", "Hello Ann.", "Pong.", "DONE",
    [["square", {"n": 5}]], "25.", "Later.",
]  # fmt: skip
INPUTS = ["Ann"]
squared = []


def square(n: int) -> int:
    """Square it."""
    squared.append(n)
    return n**2


@tool(description="Cube it.")
def cube(n: int) -> int:
    return n**3


def results(response):
    return [response.summary, response.messages, response.last_speaker]


def agent(name, **options):
    return autogen.ConversableAgent(name, "Count.", llm_config=llm, human_input_mode="NEVER", **options)


_counter = agent("counter", functions=[square])
response = _counter.run(message="Go.", tools=[cube])
kinds = [event.type for event in response.events]
alone = results(response)

response = agent("greeter").run(message="Greet me.", user_input=True, max_turns=2)
response.process()
asked = results(response)

response = agent("left").run(agent("right"), message="Ping.", max_turns=1)
texts = [[e.content.sender, e.content.content] for e in response.events if isinstance(e, TextEvent)]
paired = results(response)

response = agent("brief", is_termination_msg=lambda m: m["content"] == "DONE").run(message="Stop soon.", max_turns=5)
response.process()
ended = results(response)

response = agent("stepped", functions=[square]).run_iter(message="Go.", max_turns=2, yield_on=[ToolCallEvent])
steps = [[event.content.tool_calls[0].function.name, list(squared)] for event in response]
stepped = results(response)


async def later():
    response = await agent("later").a_run(message="When?", max_turns=1)
    await response.process()
    return [await response.summary, await response.messages]


awaited = asyncio.run(later())
