"""What memories and knowledge bases share: a name, an embedder, and a place in the runtime's database."""

from collections.abc import Sequence
from typing import ClassVar

import anyio

from covey.agents.memory._index import BATCH, Index, embed, signature
from covey.agents.memory._table import Table, set_vectors, stale_entries
from covey.agents.models._embedder import Embedder
from covey.agents.models._resolve import resolve_embedder
from covey.runtime._errors import DefinitionError
from covey.runtime._runtime import Runtime

KEYWORD_WEIGHT = 0.25


class MemoryService:
    """A runtime's access to the memory tables. It connects on first use, and disconnects when the runtime closes."""

    def __init__(self, runtime: Runtime) -> None:
        self.table_class = _table_class_for(runtime.store.url)
        self.database = self.table_class.database_for(runtime.store)
        self.database.start()
        # Not in a `close` method: runs and actors that are finishing may use memory after services have closed.
        runtime.start_task(self._close_when_cancelled())

    async def _close_when_cancelled(self) -> None:
        try:
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                await self.database.close()


class Collection:
    """The base of `Memory` and `KnowledgeBase`. It holds no connection, so one object works with any runtime."""

    name: str
    _kind: ClassVar[str]

    def __init__(self, name: str, embedder: str | Embedder, keyword_weight: float) -> None:
        if not isinstance(name, str) or not name.strip():
            raise DefinitionError(f'A {type(self).__name__} needs a name, such as "notes", and got {name!r}.')
        if not 0 <= keyword_weight <= 1:
            raise DefinitionError(f'"{name}" has keyword_weight={keyword_weight}. Give a number from 0 to 1.')
        self.name, self.embedder = name, resolve_embedder(embedder)
        self._keyword_weight = keyword_weight
        self._stored_name = f"{self._kind}/{name}"

    async def reembed(self, runtime: Runtime) -> int:
        """Embed again, in every scope, the entries whose vectors came from another embedder. Return their number.

        If it is interrupted, it carries on from there the next time.
        """
        database = runtime.service(MemoryService).database
        [probe] = await embed(self.embedder, [self.name])
        current, converted = signature(self.embedder, probe), 0
        while entries := await stale_entries(database, self._stored_name, current, BATCH):
            await set_vectors(database, current, entries, await embed(self.embedder, [text for *_, text in entries]))
            converted += len(entries)
        return converted

    def _index(self, runtime: Runtime, scope: str, owner: str = "", origins: Sequence[str] = ()) -> Index:
        service = runtime.service(MemoryService)
        table = service.table_class(service.database, self._stored_name, scope, owner, origins)
        return Index(self.name, table, self.embedder, self._keyword_weight)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


def _table_class_for(url: str) -> type[Table]:
    scheme = url.partition("://")[0].lower()
    if scheme in ("postgresql", "postgres"):
        from covey.agents.memory._postgres import PostgresTable

        return PostgresTable
    if scheme in ("sqlite", "memory"):
        from covey.agents.memory._sqlite import SQLiteTable

        return SQLiteTable
    raise DefinitionError(f'Memory needs a memory://, sqlite:// or postgresql:// store, and this one is "{scheme}://".')
