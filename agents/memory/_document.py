"""What every reader makes of a file: sections of plain text, and warnings about what it left out."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from covey.agents.core._decoding import Unreadable

MAX_TABLE_TEXT = 100_000_000

_MOST_NAMED = 20
_MOST_HEADER_ROWS = 3
_ORDINAL_ENDINGS = ("st", "nd", "rd", "th", "e", "er", "re", "ème", "o", "a")


class Paragraph(NamedTuple):
    text: str
    header: str = ""
    """If it is a row of a table, the rows that name the columns."""


@dataclass(slots=True)
class Section:
    """Paragraphs under the same headings, or on the same page."""

    headings: tuple[str, ...] = ()
    paragraphs: list[Paragraph] = field(default_factory=list)
    page: int | None = None


@dataclass(slots=True)
class Document:
    sections: list[Section] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def warn(self, what: str, which: Sequence[object]) -> None:
        """Add a warning such as "Hidden slides were left out: 2, 5.", unless there are none."""
        if which:
            self.warnings.append(f"{what}: {some_of(which)}.")

    def warn_count(self, what: str, count: int) -> None:
        if count:
            self.warnings.append(f"{what} ({count:,}).")


def some_of(items: Sequence[object]) -> str:
    named = ", ".join(map(str, items[:_MOST_NAMED]))
    return f"{named} and {len(items) - _MOST_NAMED:,} more" if len(items) > _MOST_NAMED else named


def one_line(text: str) -> str:
    return " ".join(text.split())


def paragraphs_of(text: str) -> list[Paragraph]:
    return [Paragraph(line) for paragraph in re.split(r"\n\s*\n", text) if (line := one_line(paragraph))]


def check_table_size(characters: int) -> None:
    """A merged cell is repeated for each place that it covers, so a small file can stand for a huge table."""
    if characters > MAX_TABLE_TEXT:
        raise Unreadable(
            f"Its tables come to {characters:,} characters, and the limit is {MAX_TABLE_TEXT:,}. Split it."
        )


def table_of(rows: Iterable[Sequence[str]], header_rows: int = 0) -> list[Paragraph]:
    """A line for each row that is not empty. The first `header_rows` are those that the file marks as the header.

    An empty row after some data may begin another table, so the header ends there.
    """
    cleaned = [[one_line(cell).replace("|", r"\|") for cell in row] for row in rows]
    blocks = [list(block) for is_filled, block in groupby(cleaned, any) if is_filled]
    paragraphs, header = list[Paragraph](), ""
    wants_header, is_first_table = True, True
    for block in blocks:
        places = range(0)
        if wants_header and (places := _header_places(block, header_rows if block is blocks[0] else 0)):
            wants_header = False
            if not is_first_table and any(_has_number(block[place]) for place in places):
                places = range(places.stop, places.stop)  # it may be more data
        for place, cells in enumerate(block):
            paragraphs.append(Paragraph(line := f"| {' | '.join(cells)} |", header))
            if place in places:
                header = f"{header}\n{line}" if header else line
        # Where every other row is empty, that is only spacing.
        if not wants_header and len(block) > max(places.stop, 1):
            header, wants_header, is_first_table = "", True, False
    return paragraphs


def _header_places(rows: Sequence[Sequence[str]], marked: int) -> range:
    """The first row with several values, so not a title, and the rows next to it that belong to the header too."""
    first = next((place for place, cells in enumerate(rows) if len(set(cells) - {""}) > 1), None)
    if first is None:
        return range(0)
    end = max(first + 1, marked if marked < len(rows) else 0)
    while end < min(len(rows), first + _MOST_HEADER_ROWS) and _is_subheader(rows[end], rows[end - 1]):
        end += 1
    # One name over some of the columns is part of the header. A title starts in the first column.
    if first and not rows[first - 1][0] and _is_subheader(rows[first], rows[first - 1]):
        first -= 1
    return range(first, end)


def _is_subheader(cells: Sequence[str], above: Sequence[str]) -> bool:
    """True if the row divides the names above it, as Q1 and Q2 divide Sales, or gives their units.

    A name that spans columns is repeated in them or, in a CSV file, followed by empty cells.
    """
    if not cells[0] and all(above) and not _has_number(cells):
        return True
    groups: list[tuple[str, set[str]]] = []
    for name, cell in zip(above, cells, strict=False):
        if not groups or name not in ("", groups[-1][0]):
            groups.append((name, set()))
        if cell not in ("", groups[-1][0]):
            groups[-1][1].add(cell)
    divisions = [len(below) for name, below in groups if name and below]
    return bool(divisions) and min(divisions) > 1


def _has_number(cells: Sequence[str]) -> bool:
    return any(re.match(r"\W*\d", cell) for cell in cells)


def superscript(text: str) -> str:
    """Raised text, marked so that it cannot join the number or the word before it."""
    if (raised := text.strip()) in _ORDINAL_ENDINGS or not re.match(r"[-+\u2212]?\w", raised):
        return text
    return text.replace(raised, f"^{raised}" if re.fullmatch(r"[-+\u2212]?[\w,]+", raised) else f"^({raised})", 1)
