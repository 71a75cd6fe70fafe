"""Reading CSV files. CleverCSV finds the delimiter."""

import csv
import io
import re
from collections import Counter

from covey.agents.core._decoding import Unreadable
from covey.agents.memory._document import Document, Section, table_of
from covey.runtime._errors import MissingExtra

_SAMPLE_LINES = 200
_AMOUNT = re.compile(r"[^\w,;|\t]*\d[\d. \u00a0\u202f]*(?:,\d+)*(?:\.\d+)?(?:[^\d,;|\t.][^\d,;|\t]*)?")


def read_csv(text: str) -> Document:
    try:
        from clevercsv import Detector
    except ImportError as error:
        raise MissingExtra("Reading CSV", "documents") from error
    if declared := re.match(r'"?sep=(.)"?\n', text):  # Excel's way to name the delimiter
        delimiter, text = declared[1], text[declared.end() - 1 :]
    elif _is_column_of_amounts(text):
        delimiter = ";"
    else:
        sample = "\n".join(text.split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES])[:100_000]
        dialect = Detector().detect(sample, delimiters=[",", ";", "\t", "|"])
        delimiter = (dialect and dialect.delimiter) or ","
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = dict[int, list[str]]()
    try:
        for row in reader:
            rows[reader.line_num] = row
    except csv.Error as error:
        line = max(rows, default=0) + 1
        raise Unreadable(
            f'Line {line} has a quoted cell that is not closed, or a " that is not doubled ({error}).'
        ) from error
    document = Document([Section(paragraphs=table_of(rows.values()))])
    widths = {line: len(row) for line, row in rows.items() if any(row)}
    usual = max(counts := Counter(widths.values()), key=counts.__getitem__, default=0)
    uneven = [line for line, width in widths.items() if width not in (1, usual)]  # one cell is a title
    document.warn(f"Most rows have {usual} cell{'s' * (usual != 1)}, so columns may be shifted on lines", uneven)
    return document


def _is_column_of_amounts(text: str) -> bool:
    """A file with one column has no delimiter to find, so the comma in 1,50 would be taken for it."""
    header, *lines = text.strip().split("\n")
    with_commas = [line for line in lines if "," in line]
    if not with_commas or "," in header or re.search(r"[;|\t]", text):
        return False
    return all(map(_AMOUNT.fullmatch, with_commas))
