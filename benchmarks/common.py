"""The work and the timing that Covey and every peer share. It needs only the standard library.

Each script that uses it runs alone as `python SCRIPT WORKLOAD [ARGUMENT...]` and prints its figures as JSON.
"""

import asyncio
import gc
import inspect
import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter, process_time
from urllib.parse import urlsplit

TEXT = "hello, this is a small message"
TURN_TEXT = "lorem ipsum " * 17  # 204 characters: one chat turn.
MODEL = "gpt-4o-2024-08-06"  # A name that every client knows. The server is the scripted one on loopback.
MODEL_DELAY = 0.2
IDLE_ACTORS = 20_000
DURABLE_RUNS, DURABLE_STEPS = 100, 20
POSTGRES_IN_FLIGHT, POSTGRES_RUNS, POSTGRES_WARM_UP = 300, 900, 30


@dataclass
class Ping:
    n: int
    text: str


class Tally:
    """A count for handlers to raise. One on their class would slow them, by resetting Python's cache of its methods."""

    count = 0

    async def reach(self, count):
        while self.count < count:
            await asyncio.sleep(0)
        assert self.count == count, (self.count, count)


def memory(field="VmRSS"):
    """This process's resident bytes, or with "VmHWM" the most that it has had."""
    gc.collect()
    lines = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(lines[field].split()[0]) * 1024


def start_clock():
    """The time, after a collection, so that nobody pays inside the measurement for what importing left behind."""
    gc.collect()
    return perf_counter()


def folder_size(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".pyc")


@contextmanager
def child(script, *arguments):
    """Start a server in a second process, and give the first line that it prints."""
    with subprocess.Popen([sys.executable, script, *arguments], stdout=subprocess.PIPE, text=True) as process:
        try:
            line = process.stdout.readline().strip()
            assert line, f"{script} did not start"
            yield line
        finally:
            process.kill()


@contextmanager
def fresh_database():
    """The URL of an empty database on the server that `database.py` has started."""
    import psycopg

    server, name = os.environ["BENCHMARK_POSTGRES"], f"sample_{os.getpid()}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        try:
            yield urlsplit(server)._replace(path=name).geturl()
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


async def rate(call, expected, seconds=2.0, chunk=100):
    """Awaited calls a second, one after another, after one chunk to warm up. Returns that and the number of calls."""
    for _ in range(chunk):
        assert await call() == expected
    calls, start = 0, start_clock()
    while (elapsed := perf_counter() - start) < seconds:
        for _ in range(chunk):
            reply = await call()
        assert reply == expected
        calls += chunk
    return calls / elapsed, calls + chunk


async def asks(send, seen):
    per_s, calls = await rate(lambda: send(Ping(1, TEXT)), Ping(1, TEXT))
    assert seen.count == calls
    return {"per_s": per_s}


async def remote_asks(send, seconds=1.0, in_flight=256):
    """Requests a second: one at a time, and then from many callers that each wait for their reply."""

    async def caller(n):
        calls = 0
        while perf_counter() < start + seconds:
            assert (await send(Ping(n, TEXT))).n == n
            calls += 1
        return calls

    per_s, _ = await rate(lambda: send(Ping(1, TEXT)), Ping(1, TEXT))
    start = perf_counter()
    total = sum(await asyncio.gather(*map(caller, range(in_flight))))
    return {"per_s": per_s, "pipelined_per_s": total / (perf_counter() - start)}


@contextmanager
def footprint(actors):
    """The time and memory that the block spends on each actor, in a dict that is filled when it ends."""
    figures, before, start = {}, memory(), perf_counter()
    yield figures
    figures["spawn_us"] = (perf_counter() - start) / actors * 1e6
    figures["bytes_each"] = (memory() - before) / actors


class Script:
    """What the scripted models and the tool share: a delay, and counts that prove the work was done.

    In `handoff`, triage hands off to a specialist, who calls a tool and answers "done". `run` returns that answer.
    """

    calls_per_run = 3

    def __init__(self):
        self.delay, self.model_calls, self.tool_calls, self.stamps = 0.0, 0, 0, None

    async def model_call(self):
        self.model_calls += 1
        if self.stamps is not None:
            self.stamps.append(perf_counter())
        if self.delay:
            await asyncio.sleep(self.delay)

    def check(self, runs):
        counts = (self.model_calls, self.tool_calls)
        assert counts == (self.calls_per_run * runs, runs), (counts, runs)

    async def sequential(self, run):
        per_s, runs = await rate(run, "done", chunk=10)
        self.check(runs)
        return {"per_s": per_s}

    @asynccontextmanager
    async def openai_server(self):
        """In the block, an OpenAI client talks to a second process, whose count of calls is then taken as ours."""
        with child(Path(__file__).with_name("openai_server.py")) as port:
            os.environ.update(
                OPENAI_BASE_URL=f"http://127.0.0.1:{port}/v1", OPENAI_API_KEY="none", no_proxy="127.0.0.1"
            )
            yield
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(b"GET /calls HTTP/1.1\r\n\r\n")
            self.model_calls = int(await reader.readline())
            writer.close()

    async def through_openai(self, build):
        """`build()` makes a `run` whose models are the framework's OpenAI client."""
        async with self.openai_server():
            per_s, runs = await rate(await _awaited(build()), "done", chunk=5)
        self.check(runs)
        return {"per_s": per_s}

    async def concurrent(self, run, n):
        """`n` runs at once. With no overhead they would take three times MODEL_DELAY."""
        await run()
        self.delay, before, start, cpu_start = MODEL_DELAY, memory(), perf_counter(), process_time()
        answers = await asyncio.gather(*(run() for _ in range(n)))
        wall, cpu = perf_counter() - start, process_time() - cpu_start
        assert answers == ["done"] * n
        self.check(n + 1)
        return {"wall_s": wall, "cpu_s": cpu, "added_mb": (memory("VmHWM") - before) / 1e6}

    async def in_flight(self, run, before_start=None):
        """Runs a second, with POSTGRES_IN_FLIGHT callers that each start another run when theirs has ended."""
        per_s = await _with_many_callers(run, before_start)
        self.check(POSTGRES_WARM_UP + POSTGRES_RUNS)
        return {"per_s": per_s}

    async def in_flight_through_openai(self, build):
        async with self.openai_server():
            per_s = await _with_many_callers(build())
        self.check(POSTGRES_WARM_UP + POSTGRES_RUNS)
        return {"per_s": per_s}

    async def turns(self, chat, n):
        """The mean time of a turn over the 50 up to turn 100, and over the 100 up to turn `n`."""
        stamps = self.stamps = []
        await chat
        assert len(stamps) == n, len(stamps)
        return {"ms_at_100": (stamps[99] - stamps[49]) * 20, "ms_at_end": (stamps[-1] - stamps[-101]) * 10}


async def _with_many_callers(run, before_start=None):
    async def caller():
        for _ in range(POSTGRES_RUNS // POSTGRES_IN_FLIGHT):
            assert await run() == "done"

    await asyncio.gather(*(run() for _ in range(POSTGRES_WARM_UP)))
    if before_start:
        await before_start()
    start = start_clock()
    await asyncio.gather(*(caller() for _ in range(POSTGRES_IN_FLIGHT)))
    return POSTGRES_RUNS / (perf_counter() - start)


async def _awaited(value):
    return await value if inspect.isawaitable(value) else value


def main(workloads):
    name, *arguments = sys.argv[1:]
    figures = workloads[name](*(int(argument) if argument.isdigit() else argument for argument in arguments))
    print(json.dumps(asyncio.run(figures) if inspect.iscoroutine(figures) else figures), flush=True)
