"""DBOS. Each step returns one message, which is recorded before the next step starts."""

import sqlite3
import tempfile
from contextlib import closing, contextmanager
from functools import cache, partial
from time import perf_counter

import psycopg
import queueing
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
from dbos import DBOS, DBOSClient

script = Script()
SETTINGS = {"name": "bench", "log_level": "ERROR", "enable_otlp": False, "run_admin_server": False}


@DBOS.step()
def step():
    return {"role": "assistant", "content": TURN_TEXT}


@DBOS.workflow()
def conversation(steps):
    return len([step() for _ in range(steps)])


def durable(steps=1000, runs=1):
    with tempfile.TemporaryDirectory() as folder:
        with closing(sqlite3.connect(f"{folder}/db")) as db:
            db.execute("PRAGMA journal_mode = WAL")  # Faster than its default, and as safe.
        # One connection, so that concurrent runs queue for it and do not sleep on the file's lock.
        url, engine = f"sqlite:///{folder}/db", {"pool_size": 1, "max_overflow": 0, "pool_timeout": 600}
        dbos = DBOS(config=SETTINGS | {"system_database_url": url, "db_engine_kwargs": engine})
        DBOS.launch()
        conversation(1)
        start = start_clock()
        handles = [DBOS.start_workflow(conversation, steps) for _ in range(runs)]
        assert [handle.get_result() for handle in handles] == [steps] * runs
        elapsed = perf_counter() - start
        assert len(DBOS.list_workflow_steps(handles[-1].workflow_id)) == steps
        with dbos._sys_db.engine.connect() as db:
            assert db.exec_driver_sql("PRAGMA synchronous").scalar() == 2  # FULL
        DBOS.destroy()
        return {"per_s": runs * steps / elapsed, "mb": folder_size(folder) / 1e6}


def durable_many():
    return durable(DURABLE_STEPS, DURABLE_RUNS)


@DBOS.step()
async def model(messages):
    await script.model_call()
    last = messages[-1]["content"]
    return {"role": "assistant", "content": {TEXT: "transfer", "transfer": "lookup", "shipped": "done"}[last]}


@DBOS.step()
async def lookup(order):
    script.tool_calls += 1
    return {"role": "tool", "content": "shipped"}


@DBOS.workflow()
async def handoff(task):
    """DBOS has no agents, so this is the least that one would do: three model calls and a tool, each a bare step."""
    messages = [{"role": "user", "content": task}]
    while (last := messages[-1]["content"]) != "done":
        messages.append(await (lookup(1) if last == "lookup" else model(messages)))
    return last


@cache
def openai_client():
    from openai import AsyncOpenAI

    return AsyncOpenAI()


@DBOS.step()
async def complete(messages, tool):
    tools = [{"type": "function", "function": {"name": tool, "parameters": {"type": "object"}}}]
    reply = await openai_client().chat.completions.create(model=MODEL, messages=messages, tools=tools)
    return reply.choices[0].message.model_dump(exclude_none=True)


@DBOS.workflow()
async def handoff_openai(task):
    """The same, with OpenAI's own client in the steps."""
    messages, tool = [{"role": "user", "content": task}], "transfer"
    while calls := (reply := await complete(messages, tool)).get("tool_calls"):
        result = await lookup(1) if tool == "lookup" else {"role": "tool", "content": "ok"}
        messages, tool = [*messages, reply, result | {"tool_call_id": calls[0]["id"]}], "lookup"
    return reply["content"]


@contextmanager
def on_postgres(pool=4):
    """A small pool of connections is faster here than its default of 20."""
    with fresh_database() as url:
        DBOS(config=SETTINGS | {"system_database_url": url, "sys_db_pool_size": pool})
        DBOS.launch()
        try:
            yield
        finally:
            DBOS.destroy()


async def postgres():
    with on_postgres():
        return await script.in_flight(lambda: handoff(TEXT))


async def postgres_openai():
    with on_postgres():
        return await script.in_flight_through_openai(lambda: partial(handoff_openai, TEXT))


async def queue_worker(url, pool, poll_ms):
    DBOS(config=SETTINGS | {"system_database_url": url, "sys_db_pool_size": pool})
    DBOS.launch()
    await DBOS.register_queue_async("runs", worker_concurrency=queueing.ROOM, polling_interval_sec=poll_ms / 1000)
    queueing.announce_starts(script)
    try:
        return await queueing.until_told_to_stop(script)
    finally:
        DBOS.destroy()


async def postgres_queue(pool=20, poll_ms=10):
    """Its worker polls the queue far more often than its default of once a second."""
    with fresh_database() as url:
        client = DBOSClient(system_database_url=url)
        async with await psycopg.AsyncConnection.connect(url, autocommit=True) as connection:

            async def completed():
                found = await connection.execute("SELECT count(*) FROM dbos.workflow_status WHERE status = 'SUCCESS'")
                return (await found.fetchone())[0]

            enqueue = partial(client.enqueue_async, {"queue_name": "runs", "workflow_name": "handoff"}, TEXT)
            try:
                return await queueing.measure([__file__, "queue_worker", url, pool, poll_ms], enqueue, completed)
            finally:
                client.destroy()


if __name__ == "__main__":
    main(globals())
