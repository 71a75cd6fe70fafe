"""A throw-away PostgreSQL server for the workloads that need one. It is that of the tests, with `fsync` on."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from environments import HERE


@contextmanager
def postgres_server() -> Iterator[None]:
    """Samples find it in `BENCHMARK_POSTGRES`. If that is set already, it names the server to use."""
    if "BENCHMARK_POSTGRES" in os.environ:
        yield
        return
    sys.path.append(str(HERE.parent / "tests"))
    from support import postgres

    postgres.SETTINGS["fsync"] = "on"
    with postgres.PostgresServer(postgres.find_binaries()) as server:
        os.environ["BENCHMARK_POSTGRES"] = server.url("postgres")
        yield
