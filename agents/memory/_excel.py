"""Reading Excel workbooks with openpyxl: a table for each sheet, with values as their formats mean them."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from html import escape, unescape
from typing import TYPE_CHECKING, Any

from covey.agents.core._decoding import Unreadable
from covey.agents.memory._archive import count_pictures, packed, unpacked
from covey.agents.memory._document import Document, Section, check_table_size, superscript, table_of
from covey.agents.memory._number_formats import formatted, with_english_general, written_time
from covey.runtime._errors import MissingExtra

if TYPE_CHECKING:
    from openpyxl.worksheet.worksheet import Worksheet

MAX_CELLS = 1_000_000

_CELL = re.compile(rb"<(?:\w+:)?c[\s>]")
_FORMAT = re.compile(r'(?<=formatCode=")[^"]{1,255}(?=")')
_RANGE = re.compile(rb"""<(?:\w+:)?(?:mergeCell|hyperlink)\s[^<>]*?\bref\s*=\s*["']([^"'<>]*)""")


def read_workbook(data: bytes) -> Document:
    try:
        from openpyxl import load_workbook
    except ImportError as error:
        raise MissingExtra("Reading Excel", "documents") from error
    parts, document = unpacked(data), Document()
    _check_size(parts)
    _translate_formats(parts)
    charts = sum(name.startswith("xl/charts/chart") for name in parts)
    data = packed(parts | {name: b"<wsDr/>" for name in parts if re.fullmatch(r"xl/drawings/[^/]*\.xml", name)})
    # A workbook is loaded with either the formulas or their last results. The first shows where the cells are.
    formulas = load_workbook(io.BytesIO(data), read_only=True, keep_links=False)
    results = load_workbook(io.BytesIO(data), data_only=True, rich_text=True, keep_links=False)
    hidden, uncalculated = list[str](), list[str]()
    for sheet in results.worksheets:
        if sheet.sheet_state != "visible":
            hidden.append(sheet.title)
            continue
        texts = {}
        for source in _filled(formulas[sheet.title]):
            cell = sheet.cell(source.row, source.column)
            if source.data_type == "f" and cell.value is None and cell.data_type == "n":
                uncalculated.append(f"{sheet.title}!{cell.coordinate}")
            if (text := _shown(cell)) is None:
                hidden.append(f"{sheet.title}!{cell.coordinate}")
            texts[source.row, source.column] = text or ""
        document.sections.append(Section((sheet.title,), table_of(_visible_rows(sheet, texts, hidden))))
    document.warn("Hidden sheets, rows, columns and cells were left out", hidden)
    document.warn("Formulas have no result until a spreadsheet program saves the file", uncalculated)
    document.warn_count("Images and charts were not read", count_pictures(parts) + charts)
    document.warn_count("Text boxes were not read", sum(part.count(b"<xdr:txBody") for part in parts.values()))
    document.warn_count("Comments were left out", sum(part.count(b"<comment ") for part in parts.values()))
    return document


def _translate_formats(parts: dict[str, bytes]) -> None:
    """openpyxl decides from the formats which cells are dates while it loads the workbook."""
    if styles := parts.get("xl/styles.xml", b"").decode(errors="surrogateescape"):
        styles = _FORMAT.sub(lambda found: escape(with_english_general(unescape(found[0]))), styles)
        parts["xl/styles.xml"] = styles.encode(errors="surrogateescape")


def _check_size(parts: dict[str, bytes]) -> None:
    """openpyxl makes an object for each cell of a merged or linked range, so those count too."""
    from openpyxl.worksheet.cell_range import CellRange

    count = 0
    for part in parts.values():
        sizes = (CellRange(found.decode()).size for found in _RANGE.findall(part))
        count += len(_CELL.findall(part)) + sum(size["rows"] * size["columns"] for size in sizes)
    _check_count(count)


def _check_count(cells: int) -> None:
    if cells > MAX_CELLS:
        raise Unreadable(f"It has {cells:,} cells, and the limit is {MAX_CELLS:,}. Split it.")


def _filled(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # some programs record them wrongly
    spanned = 0
    for row in sheet.iter_rows():
        if (spanned := spanned + len(row) + 1) > 20 * MAX_CELLS:
            raise Unreadable(f'The cells of "{sheet.title}" are spread too widely. Delete the empty rows and columns.')
        yield from (cell for cell in row if cell.value is not None)


def _visible_rows(sheet: Worksheet, texts: dict[tuple[int, int], str], hidden: list[str]) -> list[list[str]]:
    """The rows and columns that have text, with one empty row for each gap between rows. Adds to `hidden`.

    Each cell of a merged range has the range's text.
    """
    rows, columns = {row for row, _ in texts}, {column for _, column in texts}
    _check_count(len(rows) * len(columns) // 5)
    for merged in sheet.merged_cells.ranges:
        texts |= dict.fromkeys(merged.cells, texts.get((merged.min_row, merged.min_col), ""))
    check_table_size(sum(map(len, texts.values())))
    hidden_rows = {row for row in rows if sheet.row_dimensions[row].hidden}
    spans = [range(each.min or 0, (each.max or 0) + 1) for each in sheet.column_dimensions.values() if each.hidden]
    hidden_columns = {column for column in columns if any(column in span for span in spans)}
    hidden += [f"{sheet.title} column {column}" for column in sorted(hidden_columns)]
    hidden += [f"{sheet.title} row {row}" for row in sorted(hidden_rows)]
    shown = sorted(columns - hidden_columns)
    gaps = {row + 1 for row in rows} - rows
    return [[texts.get((row, column), "") for column in shown] for row in sorted((rows - hidden_rows) | gaps)]


def _shown(cell: Any) -> str | None:
    """The cell's text, or None if its number format hides it."""
    value = cell.value
    if cell.number_format == ";;;":  # the format that shows nothing, not even text
        return None
    if isinstance(value, list):
        return "".join(_run(run, cell.font) for run in value)
    if value is None or cell.font.strike:
        return ""
    match value:
        case str():
            return value
        case bool():
            return str(value).upper()
        case int() | float():
            return formatted(value, cell.number_format) or None
    return written_time(value)


def _run(run: Any, font: Any) -> str:
    """A piece of a cell whose text has several fonts."""
    font = getattr(run, "font", font)
    return "" if font.strike else superscript(str(run)) if font.vertAlign == "superscript" else str(run)
