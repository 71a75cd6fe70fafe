"""Splitting a document's sections into chunks that are small enough to embed and to quote."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from covey.agents.memory._document import Paragraph, Section

_MAX_HEADINGS = 200
# Where to cut a long paragraph, best first.
_BREAKS = [re.compile(pattern) for pattern in (r"[.!?]\s|[\u3002\n]", r"\s")]


class Chunk(NamedTuple):
    text: str
    page: int | None


def chunks(sections: Sequence[Section], size: int) -> Iterator[Chunk]:
    """Chunks of at most `size` characters of text. Each also starts with a line that lists its headings.

    A chunk that starts inside a table repeats the table's header, if there is room.
    """
    for section, following in zip(sections, [*sections[1:], Section()], strict=True):
        trail, paragraphs = " > ".join(section.headings), section.paragraphs
        if len(trail) > _MAX_HEADINGS:
            trail, paragraphs = "", [Paragraph(section.headings[-1]), *paragraphs]
        for body in _packed(paragraphs, size):
            yield Chunk(f"{trail}\n{body}" if trail else body, section.page)
        if trail and not paragraphs and following.headings[:-1] != section.headings:
            yield Chunk(trail, section.page)


def _packed(paragraphs: Sequence[Paragraph], size: int) -> Iterator[str]:
    body = ""
    for text, header in paragraphs:
        for piece in _cut(text, size):
            if body and len(body) + 1 + len(piece) > size:
                yield body
                body = header if len(header) + 1 + len(piece) <= size else ""
            body = f"{body}\n{piece}" if body else piece
    if body:
        yield body


def _cut(paragraph: str, size: int) -> Iterator[str]:
    start = 0
    while len(paragraph) - start > size:
        breaks = ([m.end() for m in kind.finditer(paragraph, start + size // 3, start + size)] for kind in _BREAKS)
        end = next((ends[-1] for ends in breaks if ends), start + size)
        if piece := paragraph[start:end].rstrip():
            yield piece
        start = end
    if rest := paragraph[start:].rstrip():
        yield rest
