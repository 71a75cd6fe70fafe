"""Reading HTML and Markdown. turbohtml parses a page as a browser does, and lays out its text and tables."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import takewhile
from typing import TYPE_CHECKING

from covey.agents.memory._css import NO_TEXT, apply_css
from covey.agents.memory._document import (
    Document,
    Paragraph,
    Section,
    check_table_size,
    one_line,
    superscript,
    table_of,
)

if TYPE_CHECKING:
    import turbohtml
    from markdown_it.token import Token

_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_PICTURES = "img, svg, canvas, video, audio, iframe, frame, object, embed"
_OWN_MARKS = "ol[type]:not([type='1']), ol[reversed]"
_HEADER_ROW = "thead > tr, tr:has(> th):not(:has(> td:not(:empty)))"
_FRONT_MATTER = re.compile(r"\A\s*--- *\n(\w[^\n]*:.*?)\n--- *$", re.DOTALL | re.MULTILINE)


def read_markdown(text: str) -> Document:
    from markdown_it import MarkdownIt

    # With HTML off, List<String> stays in the text, and so does <del>.
    parser = MarkdownIt("js-default", {"html": False})
    if re.search(r"(?m)^ {0,3}\[\^", text):
        parser.disable("reference")  # or a short footnote would be taken for the address of a link, and dropped
    # Fenced, or CommonMark would take front matter for a heading.
    text = _FRONT_MATTER.sub(r"~~~\n\1\n~~~", text)
    tokens, lines = parser.parse(text), text.split("\n")
    for token in tokens:
        _keep_stars_within_words(token.children or [])
    document = read_html(parser.renderer.render(tokens, parser.options, {}))
    cut, width = list[int](), 0
    for token in tokens:
        if token.map and token.type in ("thead_open", "tr_open"):
            cells = len(re.split(r"(?<!\\)\|", lines[token.map[0]].strip(" \t>|")))
            if token.type == "thead_open":
                width = len(lines[token.map[0] + 1].strip(" \t>|").split("|"))
            elif cells > width:
                cut.append(token.map[0] + 1)
    document.warn(r"Cells beyond a table's last column were left out. Write a | in a cell as \|, on lines", cut)
    return document


def _keep_stars_within_words(tokens: list[Token]) -> None:
    """CommonMark takes the stars in 2*3*4 for emphasis, which as plain text would be 234."""
    opened = list[int]()
    for at, token in enumerate(tokens):
        if token.type in ("em_open", "strong_open"):
            opened.append(at)
        elif token.type in ("em_close", "strong_close") and (start := opened.pop()):
            around = tokens[start - 1].content[-1:] + tokens[start + 1].content[:1]
            if re.fullmatch(r"\w\w", around, re.ASCII):
                for mark in tokens[start], token:
                    mark.type, mark.content = "text", mark.markup


def read_html(html: str, sheets: Mapping[str, str] | None = None) -> Document:
    """`sheets` has the text of the style sheets that the page links to, by their addresses."""
    import turbohtml

    page, document = turbohtml.parse(html), Document([Section()])
    apply_css(page, sheets or {}, document)
    page.remove(NO_TEXT)
    document.warn_count("Images and embedded objects were not read", len(page.select(_PICTURES)))
    document.warn_count("Equations were not read", len(page.select("math:not([alttext])")))
    document.warn_count("Lists were numbered 1, 2, 3 in place of their own marks", len(page.select(_OWN_MARKS)))
    _spell_out(page)
    _add_sections(page, _extract_tables(page), document.sections)
    return document


def _spell_out(page: turbohtml.Document) -> None:
    """Put into the text what a browser shows by other means."""
    from turbohtml import Text

    for item in page.select("ul > li"):
        if not item.select_one("*") and not item.text.strip():
            item.extract()
    for block in page.select("li > :is(p, div):first-child"):
        block.unwrap()  # or the item's number would stand on a line of its own
    for element in reversed(page.select("sup, sub, img, svg, input, select, button, textarea, math")):
        match element.tag:
            case "sup":
                text = superscript(element.text)
            case "sub":
                before = element.previous_sibling
                text = f"_{element.text}" if before and before.text[-1:].isdigit() else element.text
            case "math":
                text = f" {element.attr('alttext') or '[equation]'} "
            case "img" | "svg":
                text = f" {element.attr('alt') or ''} "
            case "select":
                options = element.select("[selected]") or element.select("option")
                text = f" {' / '.join(option.text for option in options)} "
            case "input" if element.matches("[type=checkbox i], [type=radio i]"):
                text = " [x] " if element.checked else " [ ] "
            case _:
                text = f" {element.text or element.attr('value') or ''} "
        element.replace_with(Text(text))


def _extract_tables(page: turbohtml.Document) -> list[list[Paragraph]]:
    """The rows of each table of data, whose place its index takes. Tables for layout become blocks."""
    from turbohtml import Element, Text

    tables: list[list[Paragraph]] = []
    size = 0
    for table in page.select("table"):
        rows = table.select(":scope > * > tr")
        cells = table.select(":scope > * > tr > :is(td, th)")
        holds_page = table.select_one(", ".join(_HEADINGS)) and all(cell.tag == "td" for cell in cells)
        if table.closest("body") is None:
            continue  # it is part of a cell of a table that was taken out
        if holds_page or len(cells) <= len(rows) or table.matches("[role=presentation]"):
            table.replace_with(
                *(Element("div", None, list(part.children)) for part in (*table.select(":scope > caption"), *cells))
            )
            continue
        for cell in cells:
            if cell.select_one("*"):
                for inner in reversed(cell.select("table")):
                    inner.replace_with(Text(f" ({'; '.join(', '.join(row) for row in inner.rows())}) "))
                cell.set_text(cell.to_text())
        size += sum((len(cell.text) + 25) * _area(cell, len(rows)) for cell in cells)
        check_table_size(size)
        captions = [Paragraph(one_line(caption.text)) for caption in table.select(":scope > caption")]
        header_rows = list(takewhile(lambda row: row.matches(_HEADER_ROW), rows))
        table.replace_with(Element("div", {"data-covey-table": ""}, [Text(str(len(tables)))]))
        tables.append(captions + table_of(table.rows(), len(header_rows)))
    return tables


def _area(cell: turbohtml.Element, rows: int) -> int:
    """The most places that a cell can cover. A rowspan of 0 reaches the last row."""
    across, down = (re.match(r"\s*\+?0*(\d{1,9})", cell.attr(name) or "") for name in ("colspan", "rowspan"))
    return min(int(across[1]) if across else 1, 1000) * min((int(down[1]) or rows) if down else 1, rows)


def _add_sections(page: turbohtml.Document, tables: list[list[Paragraph]], sections: list[Section]) -> None:
    from turbohtml import PlainText

    labels = {tag: [tag] for tag in (*_HEADINGS, "pre")} | {"#data-covey-table": ["table"]}
    text, spans = page.to_annotated_text(labels, PlainText(bullet="- "))
    if title := one_line(page.select("head")[0].text):
        sections[-1].paragraphs.append(Paragraph(title))
    headings, position = dict[str, str](), 0
    for start, end, label in [*sorted(spans, key=lambda span: (span[0], -span[1])), (len(text), len(text), "end")]:
        if start < position:
            continue
        between, part, position = text[position:start], text[start:end], end
        sections[-1].paragraphs += [Paragraph(_spaced(line)) for line in between.split("\n") if line.strip()]
        if label == "table":
            sections[-1].paragraphs += tables[int(part.split()[-1])]
        elif label == "pre" and part.strip():
            sections[-1].paragraphs.append(Paragraph((between[len(between.rstrip(" ")) :] + part).strip("\n")))
        elif part.strip():
            headings = {tag: title for tag, title in headings.items() if tag < label} | {label: one_line(part)}
            sections.append(Section(tuple(headings.values())))


def _spaced(line: str) -> str:
    """With plain, single spaces. The indentation stays, since it shows how lists are nested."""
    return " " * (len(line) - len(line.lstrip(" "))) + one_line(line)
