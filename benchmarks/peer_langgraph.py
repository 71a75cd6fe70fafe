"""LangGraph, with flat graphs: the cheapest way to write each workload in it."""

import sqlite3
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, closing
from itertools import cycle
from time import perf_counter
from typing import Annotated, TypedDict
from uuid import uuid4

from common import (
    DURABLE_RUNS,
    DURABLE_STEPS,
    MODEL,
    TEXT,
    TURN_TEXT,
    Script,
    folder_size,
    fresh_database,
    main,
    start_clock,
)
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command

script = Script()


class Fake(BaseChatModel):
    respond: Callable

    @property
    def _llm_type(self):
        return "fake"

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        raise NotImplementedError

    async def _agenerate(self, messages, stop=None, run_manager=None, **kwargs):
        await script.model_call()
        return ChatResult(generations=[ChatGeneration(message=self.respond(messages))])


def call(name, **args):
    return AIMessage("", tool_calls=[{"name": name, "args": args, "id": name}])


@tool
async def lookup(order: int) -> str:
    """Look up an order."""
    script.tool_calls += 1
    return "shipped"


@tool
def transfer() -> str:
    """Hand off to the specialist."""
    return "ok"


def handoff_run(model=None, checkpointer=None):
    if model:
        router, helper = model.bind_tools([transfer]), model.bind_tools([lookup])
    else:
        router = Fake(respond=lambda _: call("transfer"))
        helper = Fake(respond=lambda m: AIMessage("done") if m[-1].content == "shipped" else call("lookup", order=1))

    async def triage(state):
        reply = await router.ainvoke(state["messages"])
        result = ToolMessage("ok", tool_call_id=reply.tool_calls[0]["id"])
        return Command(goto="specialist", update={"messages": [reply, result]})

    async def specialist(state):
        return {"messages": [await helper.ainvoke(state["messages"])]}

    async def route(state):
        return tools_condition(state)

    builder = StateGraph(MessagesState).add_node(triage).add_node(specialist).add_node("tools", ToolNode([lookup]))
    builder.add_edge(START, "triage").add_conditional_edges("specialist", route).add_edge("tools", "specialist")
    graph = builder.compile(checkpointer=checkpointer)

    async def run():
        stored = {"config": {"configurable": {"thread_id": uuid4().hex}}, "durability": "sync"} if checkpointer else {}
        return (await graph.ainvoke({"messages": [("user", TEXT)]}, **stored))["messages"][-1].content

    return run


async def handoff():
    return await script.sequential(handoff_run())


def openai_model():
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model=MODEL, use_responses_api=False)


async def handoff_openai():
    return await script.through_openai(lambda: handoff_run(openai_model()))


async def concurrent(n=1000):
    return await script.concurrent(handoff_run(), n)


async def chat(turns=1000):
    model, builder = Fake(respond=lambda _: AIMessage(TURN_TEXT)), StateGraph(MessagesState)

    async def speak(state):
        done = len(state["messages"])
        reply = await model.ainvoke(state["messages"])
        return Command(goto=END if done == turns else f"a{done % 3}", update={"messages": [reply]})

    for i in range(3):
        builder.add_node(f"a{i}", speak)
    graph = builder.add_edge(START, "a0").compile()
    return await script.turns(graph.ainvoke({"messages": [("user", TEXT)]}, {"recursion_limit": turns + 10}), turns)


def extend(state, writes):
    return [*state, *(message for write in writes for message in write)]


class Recorded(TypedDict):
    """A delta channel stores each message once. The default one stores the whole history at every step."""

    messages: Annotated[list, DeltaChannel(extend)]
    steps: int


def step(state):
    following = END if len(state["messages"]) == state["steps"] else "step"
    return Command(goto=following, update={"messages": [AIMessage(TURN_TEXT)]})


def durable(steps=1000, runs=1):
    """Each step adds one message, and is checkpointed before the next starts. Threads beat its async saver here."""

    def run(name, steps=steps):
        config = {"recursion_limit": steps + 10, "configurable": {"thread_id": name}}
        state = graph.invoke({"messages": [AIMessage(TEXT)], "steps": steps}, config, durability="sync")
        assert len(state["messages"]) == steps + 1

    with tempfile.TemporaryDirectory() as folder:
        with (
            closing(sqlite3.connect(f"{folder}/db", check_same_thread=False)) as db,
            ThreadPoolExecutor(runs) as pool,
        ):
            graph = StateGraph(Recorded).add_node(step).add_edge(START, "step").compile(checkpointer=SqliteSaver(db))
            run("warm-up", 1)
            start = start_clock()
            list(pool.map(run, map(str, range(runs))))
            elapsed = perf_counter() - start
            assert len(graph.get_state({"configurable": {"thread_id": "0"}}).values["messages"]) == steps + 1
            assert db.execute("PRAGMA synchronous").fetchone() == (2,)  # FULL
        return {"per_s": runs * steps / elapsed, "mb": folder_size(folder) / 1e6}


def durable_many():
    return durable(DURABLE_STEPS, DURABLE_RUNS)


@asynccontextmanager
async def postgres_savers(count=8):
    """A saver does one thing at a time, so several share the runs."""
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

    with fresh_database() as url:
        async with AsyncExitStack() as stack:
            savers = [await stack.enter_async_context(AsyncPostgresSaver.from_conn_string(url)) for _ in range(count)]
            await savers[0].setup()
            yield savers


def stored_run(savers, model=None):
    """Each step is checkpointed before the next starts."""
    runs = cycle([handoff_run(model, saver) for saver in savers])
    return lambda: next(runs)()


async def postgres():
    async with postgres_savers() as savers:
        return await script.in_flight(stored_run(savers))


async def postgres_openai():
    async with postgres_savers() as savers:
        return await script.in_flight_through_openai(lambda: stored_run(savers, openai_model()))


if __name__ == "__main__":
    main(globals())
