"""Reading PDF files with pypdf: the text of each page, and what was typed into its form."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from covey.agents.core._decoding import Unreadable, decode
from covey.agents.memory._document import Document, Paragraph, Section, one_line, paragraphs_of, superscript
from covey.runtime._errors import MissingExtra

if TYPE_CHECKING:
    from pypdf import PageObject

_MOST_LINES = 1000
"""How many drawn lines and pieces of text of one page are compared. A map has far more."""
_LONG_CELL, _MOST_COLUMNS = 30, 100
_CELL = re.compile(r"\S+(?: {1,2}\S+)*")
_LIST_MARK = re.compile(r"\s*(?:[^\w\s]|\(?\w{1,2}[.)])\s+")
_SYMBOL = re.compile(r"(?![\uf0a7\uf0b7])[\ue000-\uf8ff]")
"""A character for private use, whose meaning only its font knows. The two that are Word's bullets do no harm."""


def read_pdf(data: bytes) -> Document:
    try:
        import pypdf
    except ImportError as error:
        raise Unreadable(str(MissingExtra("Reading a PDF", "memory"))) from error
    try:
        reader = pypdf.PdfReader(io.BytesIO(data))
        pages = {number: _Page(page) for number, page in enumerate(reader.pages, 1)}
    except pypdf.errors.FileNotDecryptedError as error:
        raise Unreadable("It needs a password. Save a copy without one.") from error
    if not any(page.paragraphs for page in pages.values()):
        raise Unreadable("It has no text, so it may be a scan. Run it through OCR first.")
    document = Document([Section(paragraphs=page.paragraphs, page=number) for number, page in pages.items()])
    for what, applies in _WARNINGS.items():
        document.warn(what, [number for number, page in pages.items() if applies(page)])
    document.warn("Attachments were not read", list(reader.attachments))
    return document


class _Run(NamedTuple):
    """A piece of text, where it starts, and the size of its letters."""

    text: str
    x: float
    y: float
    size: float


class _Page:
    """A page's text, and what is drawn on it that changes the meaning of the text."""

    def __init__(self, page: PageObject) -> None:
        self._runs: list[_Run] = []
        self._parts: list[str] = []
        self._lines: list[tuple[float, float, float, float]] = []
        self._pen = (0.0, 0.0)
        # How far text is lifted off its line, for each saved graphics state. pypdf's positions leave that out.
        self._rises, self._shown_rise = [0.0], 0.0
        self.has_guessed_encoding = False
        self.has_images = _has_image(page.get_inherited("/Resources"), set())
        self._annotations: list[Any] = [each.get_object() for each in page.annotations or ()]
        page.extract_text(visitor_text=self._on_text, visitor_operand_before=self._on_operator)
        self._page = page
        text, self.symbols = _SYMBOL.subn("[symbol]", "".join(self._parts))
        self.paragraphs = [*paragraphs_of(text), *map(Paragraph, dict.fromkeys(self._typed()))]

    def is_scan(self) -> bool:
        return not self.paragraphs and (self.has_images or bool(self._lines))

    def has_strike(self) -> bool:
        """True if a level line crosses the middle of some text. pypdf does not say which words lie under it."""
        level = [(min(x1, x2), max(x1, x2), y1) for x1, y1, x2, y2 in self._lines if abs(y1 - y2) < 0.1 < abs(x1 - x2)]
        return any(each.get("/Subtype") == "/StrikeOut" for each in self._annotations if each) or any(
            0.15 * run.size < y - run.y < 0.45 * run.size and run.x - 2 < left < run.x + len(run.text) * run.size / 2
            for left, _, y in level[:_MOST_LINES]
            for run in self._runs[:_MOST_LINES]
        )

    def has_table(self) -> bool:
        upright = {round(x1) for x1, y1, x2, y2 in self._lines if abs(x1 - x2) < 0.1 and abs(y1 - y2) > 5}
        return bool(self._runs) and (len(upright) > 2 or self._has_short_row())

    def _has_short_row(self) -> bool:
        """True if text stands in columns, as in a table with no lines, and a row has fewer cells than those by it."""
        layout = self._page.extract_text(extraction_mode="layout", layout_mode_space_vertically=False)
        rows = [_cells(line) for line in layout.split("\n") if line.strip()]
        # A line with one cell is a heading or a sentence, unless it stands between two rows.
        return any(
            (len(row) > 1 and (_lacks_a_cell(row, above) or _lacks_a_cell(row, below)))
            or (_lacks_a_cell(row, above) and _lacks_a_cell(row, below))
            for above, row, below in zip([[], *rows], rows, [*rows[1:], []], strict=False)
        )

    def _on_text(self, text: str, page: Sequence[float], line: Sequence[float], font: object, size: float) -> None:
        if text.strip():
            scale = math.hypot(line[2], line[3]) * math.hypot(page[2], page[3])
            rise = self._shown_rise
            run = _Run(text, *_placed(line[4] + rise * line[2], line[5] + rise * line[3], page), abs(size) * scale)
            last = self._runs[-1] if self._runs else run
            if run.size < 0.9 * last.size and 0.2 * last.size < run.y - last.y < 0.7 * last.size:
                text = superscript(text)
            self._runs.append(run)
        self._parts.append(text)

    def _on_operator(self, operator: bytes, operands: Sequence[Any], page: Sequence[float], line: object) -> None:
        if operator == b"INLINE IMAGE":
            self.has_images = True
        elif operator == b"Ts" and operands:
            self._rises[-1] = float(operands[0])
        elif operator == b"q":
            self._rises.append(self._rises[-1])
        elif operator == b"Q" and len(self._rises) > 1:
            self._rises.pop()
        elif operator in (b"Tj", b"TJ", b"'", b'"'):
            self._shown_rise = self._rises[-1]
        elif operator in (b"m", b"l") and len(operands) == 2:
            start, self._pen = self._pen, _placed(operands[0], operands[1], page)
            if operator == b"l":
                self._lines.append((*start, *self._pen))
        elif operator == b"re" and len(operands) == 4:  # Word draws a line as a thin rectangle
            x, y, width, height = operands
            (x1, y1), (x2, y2) = _placed(x, y, page), _placed(x + width, y + height, page)
            self._lines.append((x1, y1, x2, y1) if abs(y2 - y1) < 2 else (x1, y1, x1, y2))

    def _typed(self) -> Iterator[str]:
        """The form's fields that have a value, and text that was typed over the page."""
        for annotation in filter(None, self._annotations):
            if annotation.get("/Subtype") == "/FreeText" and "/Contents" in annotation:
                yield one_line(str(annotation["/Contents"]))
            elif annotation.get("/Subtype") == "/Widget" and annotation.get_inherited("/FT") != "/Sig":
                value, name = annotation.get_inherited("/V"), annotation.get_inherited("/TU")
                if value or hasattr(value, "get_data"):  # A stream is a dict, which is empty unless it has a filter.
                    yield one_line(f"{name or annotation.get_inherited('/T', '')}: {self._shown(value, annotation)}")

    def _shown(self, value: Any, field: Any) -> str:
        """A field's value as the form shows it. A list stores a code for each of its choices."""
        if isinstance(value, list):
            return ", ".join(self._shown(each, field) for each in value)
        if hasattr(value, "get_data"):
            text, doubt = decode(value.get_data())
            self.has_guessed_encoding |= bool(doubt)
            return text
        labels = {option[0]: option[1] for option in field.get_inherited("/Opt", ()) if isinstance(option, list)}
        return str(value).removeprefix("/") if field.get_inherited("/FT") == "/Btn" else str(labels.get(value, value))


def _cells(line: str) -> list[range]:
    """Where a line's pieces stand between wide gaps. The mark of a list's item is not one."""
    mark = _LIST_MARK.match(line)
    return [range(*cell.span()) for cell in _CELL.finditer(line, mark.end() if mark else 0)]


def _lacks_a_cell(row: list[range], full: list[range]) -> bool:
    """True if `row` keeps to the columns of `full` and leaves one out. Columns of prose have too few short cells."""
    if not len(row) < len(full) <= _MOST_COLUMNS or sum(len(cell) <= _LONG_CELL for cell in full) < 2:
        return False
    under = [[other for other in full if cell.start < other.stop + 2 and other.start < cell.stop + 2] for cell in row]
    return bool(row) and all(len(others) <= 1 for others in under) and any(under)


def _has_image(resources: Any, seen: set[int]) -> bool:
    """pypdf's own list of a page's images decodes some of them, and needs Pillow for that."""
    objects = resources.get_object().get("/XObject") if resources else None
    for each in (each.get_object() for each in (objects.get_object().values() if objects else ())):
        if isinstance(each, dict) and id(each) not in seen:
            seen.add(id(each))
            if each.get("/Subtype") == "/Image" or _has_image(each.get("/Resources"), seen):
                return True
    return False


def _placed(x: float, y: float, matrix: Sequence[float]) -> tuple[float, float]:
    return x * matrix[0] + y * matrix[2] + matrix[4], x * matrix[1] + y * matrix[3] + matrix[5]


_WARNINGS: dict[str, Callable[[_Page], bool]] = {
    "Pages with no text, which may be scans that need OCR": _Page.is_scan,
    "Images were not read, on pages": lambda page: page.has_images and not page.is_scan(),
    "Signs in a symbol font were not read, on pages": lambda page: page.symbols > 0,
    "The encoding of a form's value is a guess, on pages": lambda page: page.has_guessed_encoding,
    "Words that seem struck out were read with the rest, on pages": _Page.has_strike,
    "Tables lose their columns where a cell is empty or merged, on pages": _Page.has_table,
}
