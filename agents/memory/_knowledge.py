"""A folder of documents that agents can search and cite."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from covey.agents.core._budget import Budget
from covey.agents.core._errors import ToolError
from covey.agents.engine._context import Context
from covey.agents.memory._collection import KEYWORD_WEIGHT, Collection
from covey.agents.memory._entities import entity_key
from covey.agents.memory._entry import Entry
from covey.agents.memory._extractor import Extractor
from covey.agents.memory._graph import linked
from covey.agents.memory._index import Index
from covey.agents.memory._retriever import retriever
from covey.agents.memory._source import Source, Trust, check_trust
from covey.agents.memory._sync import Progress, Sync, SyncReport, progress_bar
from covey.agents.models._embedder import Embedder
from covey.agents.models._model import Model
from covey.agents.tools._tool import Tool
from covey.runtime._errors import DefinitionError
from covey.runtime._runtime import Runtime

MAX_HOPS = 3
_LINKED = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class Passage(Source):
    """A piece of the document `origin`. If it was found through a shared entity, `via` is that entity."""

    page: int | None = None
    via: str = ""


@dataclass(frozen=True, slots=True)
class Relation:
    subject: str
    predicate: str
    object: str
    source: Passage


class KnowledgeBase(Collection):
    """Passages of the documents in a folder, joined into a graph by the entities that they name.

    Each scope has its own documents unless it is `shared`. Rules find the entities, with the help of `model` if given.
    """

    _kind = "knowledge"

    def __init__(
        self,
        name: str,
        *,
        embedder: str | Embedder,
        description: str = "",
        trust: Trust = "trusted",
        shared: bool = False,
        model: str | Model | None = None,
        passage_size: int = 1000,
        keyword_weight: float = KEYWORD_WEIGHT,
    ) -> None:
        super().__init__(name, embedder, keyword_weight)
        check_trust(trust)
        if not 100 <= passage_size <= 5000:
            raise DefinitionError(f'"{name}" has passage_size={passage_size}. Give from 100 to 5000 characters.')
        self._description, self._trust, self._shared = description, trust, shared
        self._model, self._passage_size = model, passage_size

    async def sync(
        self,
        runtime: Runtime,
        folder: str | PathLike[str],
        *,
        scope: str = "",
        progress: bool | Progress = True,
        encoding: str | None = None,
        budget: Budget | None = None,
    ) -> SyncReport:
        """Make the knowledge base match the folder: read new and changed files, and drop deleted ones.

        `progress` is a bar, or a function of (files done, files in all, current name). `encoding` is for files that
        are not Unicode. `budget` limits the model's work in all.
        """
        try:
            encoding = encoding and codecs.lookup(encoding).name
        except LookupError:
            raise DefinitionError(f'There is no encoding "{encoding}". Give one such as "cp1251".') from None
        async with Extractor(self._model, runtime, scope, budget) as extractor:
            sync = Sync(self._documents(runtime, scope), self._passage_size, encoding, extractor)
            with progress_bar(self.name, shown=progress is True) as bar:
                return await sync.run(Path(folder), progress if callable(progress) else bar)

    async def search(
        self, runtime: Runtime, query: str, *, scope: str = "", limit: int = 4, hops: int = 1
    ) -> list[Passage]:
        """The `limit` best passages, and for each hop up to three more that share an entity with the best so far."""
        if not 0 <= hops <= MAX_HOPS:
            raise ValueError(f"hops is from 0 to {MAX_HOPS}, not {hops}.")
        index = self._documents(runtime, scope)
        hits, vector = await index.search(query, limit)
        more = await linked(index.table, hits[:limit], vector, _LINKED, hops) if vector else []
        return [*map(self._passage, hits[:limit]), *(self._passage(hit, via) for hit, via in more)]

    async def relations(self, runtime: Runtime, entity: str, *, scope: str = "", limit: int = 100) -> list[Relation]:
        """What the first `limit` passages that name an entity state about it."""
        key = entity_key(entity)
        return [
            Relation(triple["subject"], triple["predicate"], triple["object"], self._passage(entry))
            for entry in await self._documents(runtime, scope).table.mentioning(key, limit)
            for triple in entry.metadata["relations"]
            if key in (entity_key(triple["subject"]), entity_key(triple["object"]))
        ]

    async def clear(self, runtime: Runtime, *, scope: str = "") -> int:
        """Delete every passage, and say how many there were."""
        return await self._documents(runtime, scope).table.clear()

    @cached_property
    def tool(self) -> Tool:
        """The tool `search_NAME`, with which an agent searches the documents. Its results can be cited."""

        async def search(ctx: Context[Any], query: str) -> Sequence[Source]:
            passages = await self.search(ctx.runtime, query, scope=ctx.scope)
            if not passages and not await self._documents(ctx.runtime, ctx.scope).table.count():
                raise ToolError(f'"{self.name}" has no documents in scope "{ctx.scope}". It has to be synced first.')
            return passages

        search.__doc__ = f"Search the documents by keywords and meaning. {self._description}".strip()
        return retriever(search, name=f"search_{self.name}", untrusted=self._trust == "untrusted")

    def _documents(self, runtime: Runtime, scope: str) -> Index:
        return self._index(runtime, "", "shared") if self._shared else self._index(runtime, scope)

    def _passage(self, entry: Entry, via: str = "") -> Passage:
        document, page = entry.metadata["document"], entry.metadata["page"]
        title = f"{document}, page {page}" if page else ""
        return Passage(entry.id, entry.text, self._trust, document, title, page=page, via=via)
