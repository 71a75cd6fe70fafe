"""The reader for each kind of file."""

from collections.abc import Callable, Mapping

from covey.agents.core._decoding import Unreadable, decode, normalised
from covey.agents.memory._csv import read_csv
from covey.agents.memory._document import Document, Section, paragraphs_of
from covey.agents.memory._excel import read_workbook
from covey.agents.memory._markup import read_html, read_markdown
from covey.agents.memory._office import read_slides, read_word
from covey.agents.memory._pdf import read_pdf
from covey.runtime._errors import MissingExtra


def read_text(text: str) -> Document:
    return Document([Section(paragraphs=paragraphs_of(text))])


HTML_SUFFIXES = (".html", ".htm", ".xhtml")
_OF_TEXT: dict[str, Callable[[str], Document]] = {
    **dict.fromkeys([".txt", ".text", ".rst"], read_text),
    **dict.fromkeys([".md", ".markdown"], read_markdown),
    **dict.fromkeys([".csv", ".tsv"], read_csv),
}
_OF_BYTES: dict[str, Callable[[bytes], Document]] = {
    ".pdf": read_pdf,
    **dict.fromkeys([".docx", ".docm"], read_word),
    **dict.fromkeys([".xlsx", ".xlsm"], read_workbook),
    **dict.fromkeys([".pptx", ".pptm"], read_slides),
}
SUFFIXES = {*HTML_SUFFIXES, *_OF_TEXT, *_OF_BYTES}


def read_document(data: bytes, suffix: str, encoding: str | None, sheets: Mapping[str, str]) -> Document:
    """`sheets` has a web page's style sheets. Raises `Unreadable`, or `MissingExtra`."""
    try:
        if suffix in _OF_BYTES:
            document = _OF_BYTES[suffix](data)
        else:
            text, doubt = decode(data, encoding, markup=suffix in HTML_SUFFIXES)
            text = normalised(text)
            document = read_html(text, sheets) if suffix in HTML_SUFFIXES else _OF_TEXT[suffix](text)
            if doubt:
                document.warnings.append(f"{doubt} Or pass encoding=.")
    except (Unreadable, MissingExtra):
        raise
    except Exception as error:  # converters raise errors of any type for a damaged file
        raise Unreadable(f"It is not a readable {suffix[1:].upper()} file: {error!s:.200}") from error
    if not any(section.headings or section.paragraphs for section in document.sections):
        document.warnings.append("It has no text.")
    return document
