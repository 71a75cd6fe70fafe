"""Updating a knowledge base's stored passages to match a folder."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from time import time
from typing import TypeAlias

from anyio.to_thread import run_sync

from covey.agents.core._decoding import Unreadable, decode
from covey.agents.core._usage import Usage
from covey.agents.memory._chunks import Chunk, chunks
from covey.agents.memory._document import some_of
from covey.agents.memory._entities import entity_key
from covey.agents.memory._entry import Entry, storable
from covey.agents.memory._extractor import Extractor
from covey.agents.memory._folder import list_folder, read_bytes, read_sheets
from covey.agents.memory._index import Index
from covey.agents.memory._readers import HTML_SUFFIXES, SUFFIXES, read_document
from covey.agents.memory._source import citable
from covey.runtime._errors import MissingExtra

Progress: TypeAlias = Callable[[int, int, str], None]

_READER_VERSION = 4
"""Increase this when parsing or chunking changes, so that the next sync reads every file again."""
_SAVE_AS = {
    **dict.fromkeys([".doc", ".odt", ".rtf", ".pages"], ".docx"),
    **dict.fromkeys([".xls", ".xlsb", ".ods", ".numbers"], ".xlsx"),
    **dict.fromkeys([".ppt", ".odp"], ".pptx"),
}


@dataclass(slots=True)
class SyncReport:
    """What `KnowledgeBase.sync` did with each file, by its path in the folder. Print it for a summary."""

    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    """Files of a kind that is not read or needs a missing extra, and links that are not followed."""
    failed: dict[str, str] = field(default_factory=dict)
    """The reason for each file that could not be read. It keeps its old passages."""
    usage: Usage = field(default_factory=Usage)
    """What `model` and `summary_model` used."""
    model_misses: int = 0
    """How many passages and communities a model gave nothing usable for."""
    warnings: dict[str, str] = field(default_factory=dict)
    """What was left out of each file, or guessed. It is repeated for as long as the file stays the same."""
    summaries_made: int = 0
    """How many communities this sync summarised."""
    summaries_left: int = 0
    """How many communities the next sync has to summarise."""

    def __str__(self) -> str:
        kinds = ("added", "changed", "removed", "unchanged", "ignored", "failed")
        counts = ", ".join(f"{len(getattr(self, kind))} {kind}" for kind in kinds)
        if self.summaries_made or self.summaries_left:
            counts += f"; summaries: {self.summaries_made} made, {self.summaries_left} left"
        if self.model_misses:
            counts += f"; replies of the model that could not be used: {self.model_misses}"
        lines = [counts, *(f"{name}: {why}" for name, why in (self.failed | self.warnings).items())]
        by_kind = defaultdict[str, list[str]](list)
        for name in self.ignored:
            if name not in self.warnings:
                by_kind[PurePosixPath(name).suffix.lower()].append(name)
        return "\n".join([*lines, *(f"{some_of(names)}: {_why_ignored(kind)}" for kind, names in by_kind.items())])


def _why_ignored(suffix: str) -> str:
    if suffix in _SAVE_AS:
        return f"Ignored, as {suffix} files are not read. Save a copy as {_SAVE_AS[suffix]}."
    if suffix == ".css":
        return "Ignored, except as the style sheet of a page that links to it."
    if suffix and suffix not in SUFFIXES:
        return f"Ignored, as {suffix} files are not read."
    return "Ignored, as a link or a file of no known kind."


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
                fingerprint, pieces = await run_sync(self._read, path, listing.root, stored.get(name))
                if warnings := fingerprint.partition("\n")[2]:
                    report.warnings[name] = warnings
                if pieces is None:
                    report.unchanged.append(name)
                else:
                    await self._store(name, fingerprint, pieces)
                    (report.changed if name in stored else report.added).append(name)
            except Unreadable as error:
                report.failed[name] = str(error)
            except MissingExtra as error:
                report.ignored.append(name)
                report.warnings[name] = str(error)
        progress(len(listing.files), len(listing.files), "")
        return report

    def _read(self, path: Path, root: Path, known: str | None) -> tuple[str, list[Chunk] | None]:
        """The file's fingerprint, whose second line holds any warnings, and its chunks unless it is as `known`."""
        # Compare contents, not modification times: a checkout changes only the time, and a quick edit may keep it.
        data, suffix, sheets = read_bytes(path), path.suffix.lower(), dict[str, str]()
        digest = hashlib.sha256(data)
        if suffix in HTML_SUFFIXES:
            sheets = read_sheets(decode(data, self.encoding, markup=True).text, path, root)
            digest.update(ascii(sheets).encode())
        settings = f"{_READER_VERSION} {self.size} {self.encoding} {self.extractor.name}"
        fingerprint = f"{digest.hexdigest()} {settings}"
        if known and fingerprint == known.partition("\n")[0]:
            return known, None
        document = read_document(data, suffix, self.encoding, sheets)
        if document.warnings:
            fingerprint += "\n" + storable(" ".join(document.warnings))
        return fingerprint, [Chunk(storable(text), page) for text, page in chunks(document.sections, self.size)]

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
