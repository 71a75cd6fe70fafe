"""Fixtures and rules for the whole suite. Fixtures start the servers that they need."""

import asyncio
import os
import sys
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest

from covey.agents.models._local_embedder import LocalEmbedder
from support.downloads import PATIENCE, loaded
from support.postgres import CannotRun, PostgresServer, find_binaries
from support.workers import worker_count

DATA_SETS = ("banking77", "bfcl", "gsm8k", "provider_replies", "tau_airline")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--uvloop", action="store_true", help="run the async tests on uvloop")


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> None:
    keep_bytecode(config.rootpath / ".pytest_cache" / "bytecode")
    use_the_cores(config)


def keep_bytecode(folder: Path) -> None:
    """Many images set PYTHONDONTWRITEBYTECODE. Each process that a test starts would compile every library anew."""
    if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
        os.environ["PYTHONPYCACHEPREFIX"] = sys.pycache_prefix = str(folder)
        sys.dont_write_bytecode = False


def use_the_cores(config: pytest.Config) -> None:
    """Share the test files among the cores, unless `-n` says otherwise or the run is one that a person is watching."""
    option = config.option
    if not config.pluginmanager.hasplugin("xdist") or hasattr(config, "workerinput"):
        return
    files = {argument.partition("::")[0] for argument in config.args}
    one_file = len(files) == 1 and files.pop().endswith(".py")
    if option.numprocesses is None and not (one_file or option.usepdb or option.trace or option.capture == "no"):
        option.numprocesses = count if (count := worker_count()) > 1 else 0
    if option.numprocesses and option.dist == "no":
        option.dist = "loadfile"  # A file's tests share servers and models.


def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    for item in items:
        if "embedder_at_hand" in item.fixturenames:  # Whichever comes first waits for the download.
            item.add_marker(pytest.mark.timeout(PATIENCE + 120))


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "pgvector: keeps embeddings in its store, so PostgreSQL needs that extension")
    if config.getoption("--uvloop"):
        config.pluginmanager.register(OnUvloop())
    if os.environ.get("CI") == "true":
        config.pluginmanager.register(SkipsFail())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport() -> Generator[None, Any, Any]:
    """Some tests log lone surrogates, which pytest-xdist cannot send from one process to another."""
    report = yield
    report.sections = [(title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections]
    return report


class OnUvloop:
    def pytest_asyncio_loop_factories(self) -> dict[str, Callable[[], Any]]:
        import uvloop

        return {"uvloop": uvloop.new_event_loop}


class SkipsFail:
    """CI installs all that the tests need, so a skip there means that something went untested by mistake."""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, Any]:
        return self._judge((yield))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, Any]:
        return self._judge((yield))

    def _judge(self, report: Any) -> Any:
        if report.skipped and not hasattr(report, "wasxfail"):
            reason = report.longrepr[2].removeprefix("Skipped: ")
            if not reason.startswith("optional:"):
                report.outcome = "failed"
                report.longrepr = f'In CI a skip fails unless its reason starts with "optional:". The reason: {reason}'
        return report


@pytest.fixture(scope="session")
def shared_data() -> Path:
    """The public data sets, which are kept in shared/data beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if missing := [name for name in DATA_SETS if not (folder / name).is_dir()]:
        pytest.skip(f"the public data sets {', '.join(missing)} are not in {folder}")
    return folder


@pytest.fixture(scope="session")
def embedder_at_hand() -> None:
    """The default local embedder is loaded, and in the cache for other processes. Use the mark `needs_embedder`."""
    with ThreadPoolExecutor(1) as thread:  # This thread's event loop may belong to a test.
        thread.submit(asyncio.run, loaded(LocalEmbedder())).result()


@pytest.fixture(scope="session")
def postgres() -> Iterator[PostgresServer]:
    """One server for the session. A test may `stop`, `start` and `restart` it."""
    try:
        with PostgresServer(find_binaries()) as server:
            yield server
    except CannotRun as error:
        pytest.skip(str(error))


@pytest.fixture
def postgres_url(postgres: PostgresServer, request: pytest.FixtureRequest) -> Iterator[str]:
    """An empty database."""
    if request.node.get_closest_marker("pgvector") and not postgres.has_extension("vector"):
        pytest.skip("this PostgreSQL lacks the extension pgvector")
    name = postgres.create_database()
    yield postgres.url(name)
    postgres.start()  # The test may have left it stopped.
    postgres.drop_database(name)


@pytest.fixture
def effects_file(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """Where this test and its processes note what really happened."""
    monkeypatch.setenv("COVEY_TEST_EFFECTS", str(tmp_path / "effects"))
    return tmp_path / "effects"


@pytest.fixture
def sqlite_url(tmp_path: Path) -> str:
    return f"sqlite:///{tmp_path / 'covey.db'}"


@pytest.fixture(params=["sqlite", "postgres"])
def shared_store_url(request: pytest.FixtureRequest) -> str:
    """An empty store of each kind that several processes can open."""
    return str(request.getfixturevalue(f"{request.param}_url"))


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def store_url(request: pytest.FixtureRequest) -> str:
    """An empty store of each kind."""
    return "memory://" if request.param == "memory" else str(request.getfixturevalue(f"{request.param}_url"))
