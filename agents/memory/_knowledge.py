"""A folder of documents that agents can search and cite."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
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
from covey.agents.memory._model_runs import ModelRuns
from covey.agents.memory._overview import IN_FULL, MAX_COMMUNITIES, describe, search_summaries
from covey.agents.memory._retriever import WithBackground, retriever
from covey.agents.memory._source import Source, Trust, check_trust
from covey.agents.memory._summariser import Summariser
from covey.agents.memory._sync import Progress, Sync, SyncReport, progress_bar
from covey.agents.models._embedder import Embedder
from covey.agents.models._model import Model
from covey.agents.tools._tool import Tool
from covey.runtime._errors import DefinitionError, MissingExtra
from covey.runtime._runtime import Runtime

MAX_HOPS = 3
_LINKED = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class Passage(Source):
    """A piece of the document `origin`. If it was found through a shared entity, `via` is that entity."""

    page: int | None = None
    """The number of its page or slide, from 1, if the document has those."""
    via: str = ""


@dataclass(frozen=True, slots=True)
class Relation:
    """What a passage states about two entities, as in "Halcyon", "calls", "Osprey". `source` is that passage."""

    subject: str
    predicate: str
    object: str
    source: Passage


@dataclass(frozen=True, slots=True)
class Community:
    """A subject in a knowledge base: a group of passages that name the same entities. `overview` finds them."""

    summary: str
    """A model's summary of the group. Cite the `passages`, and not this."""
    entities: tuple[str, ...]
    """The ten entities that the group names most."""
    share: float
    """The group's fraction of all the knowledge base's passages."""
    passages: tuple[Passage, ...]
    """The two passages of the group that are closest to the query."""


class KnowledgeBase(Collection):
    """A folder of documents that agents can search and cite. Fill it with `sync`, and give an agent its `tool`.

    Documents are cut into passages of about `passage_size` characters, and joined into a graph by the entities that
    they name. Rules find the entities, with the help of `model` if given. With a `summary_model`, a sync also
    summarises the graph's communities, for `overview` and `overview_tool`.

    `name` identifies it in the runtime's database, where each scope has its own documents unless it is `shared`. A
    search blends similarity by `embedder` with keyword matches, which count for `keyword_weight`, from 0 to 1.
    `description` tells a model what the documents are about, and `trust` is that of their passages as sources.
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
        summary_model: str | Model | None = None,
        passage_size: int = 1000,
        keyword_weight: float = KEYWORD_WEIGHT,
    ) -> None:
        super().__init__(name, embedder, keyword_weight)
        check_trust(trust)
        if not 100 <= passage_size <= 5000:
            raise DefinitionError(f'"{name}" has passage_size={passage_size}. Give from 100 to 5000 characters.')
        if summary_model and not find_spec("networkx"):
            raise MissingExtra("A knowledge base with a summary_model", "memory")
        self._description, self._trust, self._shared = description, trust, shared
        self._model, self._summary_model, self._passage_size = model, summary_model, passage_size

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
        are not Unicode. `budget` limits the models' work in all. If it runs out among the files, `BudgetExceeded` is
        raised, and if among the summaries, the report has `summaries_left`.
        """
        try:
            encoding = encoding and codecs.lookup(encoding).name
        except LookupError:
            raise DefinitionError(f'There is no encoding "{encoding}". Give one such as "cp1251".') from None
        documents = self._documents(runtime, scope)
        async with ModelRuns(runtime, scope, budget if self._model or self._summary_model else None) as runs:
            sync = Sync(documents, self._passage_size, encoding, Extractor(self._model, runs))
            with progress_bar(self.name, shown=progress is True) as bar:
                report = await sync.run(Path(folder), progress if callable(progress) else bar)
            if self._summary_model:
                made, left = await Summariser(self._summary_model, documents, runs).refresh()
                report = replace(report, summaries_made=made, summaries_left=left)
            return replace(report, usage=runs.usage, model_misses=runs.misses)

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

    async def overview(self, runtime: Runtime, query: str, *, scope: str = "", limit: int = 10) -> list[Community]:
        """The communities whose summaries best answer a question about the whole collection, best first."""
        self._check_summarised()
        if not 1 <= limit <= MAX_COMMUNITIES:
            raise ValueError(f"An overview's limit is from 1 to {MAX_COMMUNITIES}, not {limit}.")
        return [
            Community(
                match.summary.text,
                tuple(match.summary.metadata["entities"]),
                match.share,
                tuple(map(self._passage, match.passages)),
            )
            for match in await search_summaries(self._documents(runtime, scope), query, limit)
        ]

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
        """Delete every passage and summary, and say how many passages there were."""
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

    @cached_property
    def overview_tool(self) -> Tool:
        """The tool `overview_of_NAME`, for questions about the whole collection. Only its passages can be cited."""
        self._check_summarised()

        async def overview(ctx: Context[Any], query: str) -> WithBackground:
            if not query.strip():
                raise ToolError("The query is blank. Give the question that the overview should answer.")
            matches = await search_summaries(self._documents(ctx.runtime, ctx.scope), query, MAX_COMMUNITIES)
            if not matches:
                raise ToolError(f'"{self.name}" has no summaries in scope "{ctx.scope}". It has to be synced first.')
            passages = [self._passage(entry) for match in matches[:IN_FULL] for entry in match.passages]
            return WithBackground(describe(matches), passages)

        purpose = "Survey all the documents, for a question about their themes or about them as a whole."
        overview.__doc__ = f"{purpose} {self._description}".strip()
        return retriever(overview, name=f"overview_of_{self.name}", untrusted=self._trust == "untrusted")

    def _check_summarised(self) -> None:
        if not self._summary_model:
            raise DefinitionError(f'"{self.name}" makes no summaries. Give it a summary_model, and sync it.')

    def _documents(self, runtime: Runtime, scope: str) -> Index:
        return self._index(runtime, "", "shared") if self._shared else self._index(runtime, scope)

    def _passage(self, entry: Entry, via: str = "") -> Passage:
        document, page = entry.metadata["document"], entry.metadata["page"]
        title = f"{document}, page {page}" if page else ""
        return Passage(entry.id, entry.text, self._trust, document, title, page=page, via=via)
