"""What every reader makes of a file: sections of plain text, and warnings about what it left out."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from covey.agents.core._decoding import Unreadable

MAX_TABLE_TEXT = 100_000_000

_MOST_NAMED = 20
_ORDINAL_ENDINGS = ("st", "nd", "rd", "th", "e", "er", "re", "ème", "o", "a")


class Paragraph(NamedTuple):
    text: str
    header: str = ""
    """If it is a row of a table, the row that names the columns."""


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


def table_of(rows: Iterable[Sequence[str]]) -> list[Paragraph]:
    """A line for each row that is not empty. The header is the first row with several values, so not a title.

    An empty row after some data may begin another table, so the header ends there. The next row with several values
    takes its place, unless it has a number and so may be more data.
    """
    paragraphs, header = list[Paragraph](), ""
    wants_header, is_first_table, follows_row, has_data = True, True, False, False
    for row in rows:
        if not any(cells := [one_line(cell).replace("|", r"\|") for cell in row]):
            if has_data:
                header, wants_header, is_first_table = "", True, False
            follows_row = has_data = False
            continue
        paragraphs.append(Paragraph(f"| {' | '.join(cells)} |", header))
        # Where every other row is empty, that is only spacing.
        follows_row, has_data = True, follows_row and not wants_header
        if wants_header and len(set(cells) - {""}) > 1:
            wants_header = False
            if is_first_table or not any(re.match(r"\W*\d", cell) for cell in cells):
                header = paragraphs[-1].text
    return paragraphs


def superscript(text: str) -> str:
    """Raised text, marked so that it cannot join the number or the word before it."""
    if (raised := text.strip()) in _ORDINAL_ENDINGS or not re.match(r"[-+\u2212]?\w", raised):
        return text
    return text.replace(raised, f"^{raised}" if re.fullmatch(r"[-+\u2212]?[\w,]+", raised) else f"^({raised})", 1)
