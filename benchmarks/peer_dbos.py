"""DBOS on SQLite. Each step returns one message, which is recorded before the next step starts."""

import sqlite3
import tempfile
from contextlib import closing
from time import perf_counter

from common import DURABLE_RUNS, DURABLE_STEPS, TURN_TEXT, folder_size, main, start_clock
from dbos import DBOS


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
        settings = {"name": "bench", "log_level": "ERROR", "enable_otlp": False, "run_admin_server": False}
        dbos = DBOS(config=settings | {"system_database_url": url, "db_engine_kwargs": engine})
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


if __name__ == "__main__":
    main(globals())
