"""Opening a store, for commands that work on runs which exist."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from getpass import getuser
from pathlib import Path

from covey.runtime._errors import DefinitionError, StoreError
from covey.runtime._plugins import find_plugin
from covey.runtime._runtime import Runtime
from covey.runtime._store import Store
from covey.runtime.stores._database import take_timeout


@asynccontextmanager
async def opened(url: str) -> AsyncIterator[Runtime]:
    """A runtime on a store that exists."""
    runtime = Runtime(store=url)
    check_store(url)
    async with runtime:
        yield runtime


@asynccontextmanager
async def opened_to_read(url: str) -> AsyncIterator[Store]:
    """A store that exists, which is neither migrated nor written to."""
    store: Store = find_plugin("store", url)(url)
    check_store(url)
    try:
        await store.open(read_only=True)
        yield store
    finally:
        await store.close()


def check_store(url: str) -> None:
    """A mistyped path must not look like a store with nothing in it."""
    if url.startswith("memory:"):
        raise DefinitionError("A memory:// store is seen only by its own process. Give --store sqlite:///PATH.")
    if url.startswith("sqlite:"):
        given = take_timeout(url)[0].removeprefix("sqlite:///")
        if not (path := Path(given).expanduser().absolute()).exists():
            advice = "Name the store with --store or COVEY_STORE."
            if Path("/", given).is_file():
                advice = f"Three slashes start a relative path. Did you mean sqlite:////{given}?"
            raise StoreError(f"There is no store at {path}. {advice}")


def user_name() -> str:
    try:
        return getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return ""
