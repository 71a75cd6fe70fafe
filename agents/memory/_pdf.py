"""Reading PDF files with pypdf: the text of each page, and what was typed into its form."""

from __future__ import annotations

import io
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from covey.agents.core._decoding import Unreadable, decode
from covey.agents.memory._document import Document, Paragraph, Section, one_line, paragraphs_of, superscript
from covey.runtime._errors import MissingExtra

if TYPE_CHECKING:
    from pypdf import PageObject

_MOST_LINES = 1000
"""How many drawn lines and pieces of text of one page are compared. A map has far more."""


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
        self.has_images = _has_image(page.get_inherited("/Resources"), set())
        self._annotations: list[Any] = [each.get_object() for each in page.annotations or ()]
        page.extract_text(visitor_text=self._on_text, visitor_operand_before=self._on_operator)
        self.paragraphs = [*paragraphs_of("".join(self._parts)), *map(Paragraph, dict.fromkeys(self._typed()))]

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
        return bool(self._runs) and len(upright) > 2

    def _on_text(self, text: str, page: Sequence[float], line: Sequence[float], font: object, size: float) -> None:
        if text.strip():
            scale = math.hypot(line[2], line[3]) * math.hypot(page[2], page[3])
            run = _Run(text, *_placed(line[4], line[5], page), abs(size) * scale)
            last = self._runs[-1] if self._runs else run
            if run.size < 0.9 * last.size and 0.2 * last.size < run.y - last.y < 0.7 * last.size:
                text = superscript(text)
            self._runs.append(run)
        self._parts.append(text)

    def _on_operator(self, operator: bytes, operands: Sequence[Any], page: Sequence[float], line: object) -> None:
        if operator == b"INLINE IMAGE":
            self.has_images = True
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
            elif annotation.get("/Subtype") == "/Widget" and (value := annotation.get_inherited("/V")):
                kind, name = annotation.get_inherited("/FT"), annotation.get_inherited("/TU")
                if kind != "/Sig":
                    yield one_line(f"{name or annotation.get_inherited('/T', '')}: {_shown(value, annotation)}")


def _has_image(resources: Any, seen: set[int]) -> bool:
    """pypdf's own list of a page's images decodes some of them, and needs Pillow for that."""
    objects = resources.get_object().get("/XObject") if resources else None
    for each in (each.get_object() for each in (objects.get_object().values() if objects else ())):
        if isinstance(each, dict) and id(each) not in seen:
            seen.add(id(each))
            if each.get("/Subtype") == "/Image" or _has_image(each.get("/Resources"), seen):
                return True
    return False


def _shown(value: Any, field: Any) -> str:
    """A field's value as the form shows it. A list stores a code for each of its choices."""
    if isinstance(value, list):
        return ", ".join(_shown(each, field) for each in value)
    if hasattr(value, "get_data"):
        return decode(value.get_data()).text
    labels = {option[0]: option[1] for option in field.get_inherited("/Opt", ()) if isinstance(option, list)}
    return str(value).removeprefix("/") if field.get_inherited("/FT") == "/Btn" else str(labels.get(value, value))


def _placed(x: float, y: float, matrix: Sequence[float]) -> tuple[float, float]:
    return x * matrix[0] + y * matrix[2] + matrix[4], x * matrix[1] + y * matrix[3] + matrix[5]


_WARNINGS: dict[str, Callable[[_Page], bool]] = {
    "Pages with no text, which may be scans that need OCR": _Page.is_scan,
    "Images were not read, on pages": lambda page: page.has_images and not page.is_scan(),
    "Words that seem struck out were read with the rest, on pages": _Page.has_strike,
    "Tables lose their columns where a cell is empty or merged, on pages": _Page.has_table,
}
