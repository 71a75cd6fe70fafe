"""Updating a knowledge base's stored passages to match a folder."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import time
from typing import TypeAlias

from anyio.to_thread import run_sync

from covey.agents.core._decoding import Unreadable
from covey.agents.core._usage import Usage
from covey.agents.memory._chunks import Chunk, chunks
from covey.agents.memory._entities import entity_key
from covey.agents.memory._entry import Entry, storable
from covey.agents.memory._extractor import Extractor
from covey.agents.memory._folder import list_folder, read_bytes
from covey.agents.memory._index import Index
from covey.agents.memory._readers import READERS
from covey.agents.memory._source import citable

Progress: TypeAlias = Callable[[int, int, str], None]

_READER_VERSION = 2
"""Increase this when parsing or chunking changes, so that the next sync reads every file again."""


@dataclass(slots=True)
class SyncReport:
    """What a sync did with each file. `failed` gives a reason for each of its files, which keep their old passages.

    `usage` is the model's, and `model_misses` counts the passages for which it gave nothing usable.
    """

    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    model_misses: int = 0

    def __str__(self) -> str:
        kinds = ("added", "changed", "removed", "unchanged", "ignored", "failed")
        counts = ", ".join(f"{len(getattr(self, kind))} {kind}" for kind in kinds)
        return "\n".join([counts, *(f"{name}: {why}" for name, why in self.failed.items())])


@dataclass(frozen=True, slots=True)
class Sync:
    index: Index
    size: int
    encoding: str | None
    extractor: Extractor

    async def run(self, folder: Path, progress: Progress) -> SyncReport:
        listing = await run_sync(list_folder, folder)
        stored = await self.index.table.documents()
        report = SyncReport(ignored=listing.ignored, failed=dict(listing.unreadable))
        report.removed = sorted(filter(listing.is_deleted, stored))
        await self.index.table.delete_documents(report.removed)
        for done, (name, path) in enumerate(listing.files.items()):
            progress(done, len(listing.files), name)
            try:
                fingerprint, pieces = await run_sync(self._read, path, stored.get(name))
                if pieces is None:
                    report.unchanged.append(name)
                else:
                    await self._store(name, fingerprint, pieces)
                    (report.changed if name in stored else report.added).append(name)
            except Unreadable as error:
                report.failed[name] = str(error)
        progress(len(listing.files), len(listing.files), "")
        return replace(report, usage=self.extractor.usage, model_misses=self.extractor.misses)

    def _read(self, path: Path, known: str | None) -> tuple[str, list[Chunk] | None]:
        # Compare contents, not modification times: a checkout changes only the time, and a quick edit may keep it.
        data = read_bytes(path)
        settings = f"{_READER_VERSION} {self.size} {self.encoding} {self.extractor.name}"
        fingerprint = f"{hashlib.sha256(data).hexdigest()} {settings}"
        if fingerprint == known:
            return fingerprint, None
        sections = READERS[path.suffix.lower()](data, self.encoding)
        return fingerprint, [Chunk(storable(text), page) for text, page in chunks(sections, self.size)]

    async def _store(self, name: str, fingerprint: str, pieces: Sequence[Chunk]) -> None:
        graphs = await self.extractor.extract([piece.text for piece in pieces])
        entries = [
            Entry(text, f"{citable(name)}#{number}", {"document": name, "page": page, **graph.model_dump()}, time())
            for number, ((text, page), graph) in enumerate(zip(pieces, graphs, strict=True), 1)
        ]
        passages = [
            replace(item, entities={key for entity in graph.entities if (key := entity_key(entity))})
            for item, graph in zip(await self.index.embed(entries), graphs, strict=True)
        ]
        await self.index.table.put_document(name, fingerprint, passages)


@contextmanager
def progress_bar(title: str, *, shown: bool) -> Iterator[Progress]:
    """Drawn on standard error, and only if that is a terminal."""
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True)
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("{task.fields[file]}", markup=False),
    )
    with bars.Progress(
        *columns, console=console, redirect_stdout=False, disable=not (shown and console.is_terminal)
    ) as bar:
        task = bar.add_task(title, total=None, file="")
        yield lambda done, total, name: bar.update(task, completed=done, total=total, file=ascii(name)[1:-1][-40:])
