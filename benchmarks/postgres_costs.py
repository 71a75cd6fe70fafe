"""What one `handoff` run under a named budget costs a node and its PostgreSQL server, and what an idle host does.

It needs a quiet machine: all the CPU time that is not this process's is counted as the server's.
"""

import asyncio
from time import process_time

import psutil
import psycopg
from common import fresh_database
from covey_agents import handoff_team
from covey_postgres import TENANT, run_on
from database import postgres_server

from covey import Runtime

RUNS = 1500
IDLE_SECONDS = 20


def readings(server):
    query = """SELECT txid_current(), (pg_current_wal_insert_lsn() - '0/0')::float8 / 1000,
               pg_database_size(current_database())::float8 / 1000"""
    commits, log, disk = server.execute(query).fetchone()
    machine, node = psutil.cpu_times(), process_time()
    return {
        "commits": commits,
        "kB of write-ahead log": log,
        "kB on disk": disk,
        "ms of the node's CPU": 1000 * node,
        "ms of the server's CPU": 1000 * (machine.user + machine.system + machine.softirq - node),
    }


async def under_load(in_flight):
    async def caller():
        for _ in range(RUNS // in_flight):
            assert await run() == "done"

    with fresh_database() as url, psycopg.connect(url, autocommit=True) as server:
        async with Runtime(store=url) as runtime:
            await (run := run_on(runtime, TENANT))()
            before = readings(server)
            await asyncio.gather(*(caller() for _ in range(in_flight)))
            after = readings(server)
            query = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'covey'"
            (connections,) = server.execute(query).fetchone()
    costs = ", ".join(f"{(after[name] - before[name]) / RUNS:.3g} {name}" for name in before)
    print(f"With {in_flight} in flight, a run takes {costs}. The node has {connections} connections.")


async def queries_of_a_host(seconds):
    with fresh_database() as url:
        async with Runtime(store=url) as runtime:
            await runtime.host(handoff_team())
            await asyncio.sleep(seconds)
        await asyncio.sleep(1)  # The server adds a connection's counts when it ends.
        with psycopg.connect(url) as server:
            query = "SELECT xact_commit FROM pg_stat_database WHERE datname = current_database()"
            return server.execute(query).fetchone()[0]


async def main():
    for in_flight in (1, 300):
        await under_load(in_flight)
    queries = await queries_of_a_host(2 + IDLE_SECONDS) - await queries_of_a_host(2)
    print(f"An idle host makes {queries / IDLE_SECONDS:.2g} queries a second.")


if __name__ == "__main__":
    with postgres_server():
        asyncio.run(main())
