"""Reading Word and PowerPoint files with office-oxide.

Its own HTML has no footnote marks and shows hidden slides, so its tree is written as HTML here.
"""

import re
from collections.abc import Iterable
from html import escape
from itertools import groupby
from typing import Any, Literal

from covey.agents.memory._archive import count_pictures, packed, unpacked
from covey.agents.memory._charts import prepare_charts
from covey.agents.memory._document import Document
from covey.agents.memory._markup import read_html
from covey.agents.memory._word_styles import apply_styles
from covey.runtime._errors import MissingExtra

_EQUATION = re.compile(rb"<m:oMath[ >].*?(?:</m:oMath>|\Z)", re.DOTALL)
_SYMBOL = re.compile(rb"<w:sym\s[^<>]*/>")
_LATE_START = re.compile(rb"""<w:gridBefore w:val="([1-9]\d?)"/>(?:<w:(?!gridBefore)[^<>]*/>|\s)*</w:trPr>""")
_EMPTY_CELL = rb"""\g<0><w:tc><w:tcPr><w:gridSpan w:val="\1"/></w:tcPr><w:p/></w:tc>"""
_DELETED_ROW = re.compile(rb"<w:tr[ >](?>(?:(?!<w:t[rc][ >]).)*?<w:del )(?:(?!<w:tr[ >]).)*?</w:tr>", re.DOTALL)
_HIDDEN_SHAPE = re.compile(rb'''<p:cNvPr\s[^<>]*\bhidden="(?:1|true)"''')
_MARGINS = [f"{page}{side}" for page in ("first_page_", "", "even_page_") for side in ("header", "footer")]
_TAGS = {"superscript": "sup", "subscript": "sub"}


def read_word(data: bytes) -> Document:
    sections, document = _converted(data, "docx")
    writer = _HtmlWriter()
    margins = (writer.html(margin.get("content")) for each in sections for key in _MARGINS if (margin := each.get(key)))
    html = "".join(dict.fromkeys(margins)) + "".join(writer.html(section.get("elements")) for section in sections)
    page = read_html(html)
    document.sections, document.warnings = page.sections, document.warnings + page.warnings
    document.warn_count("Comments were left out", writer.comments)
    return document


def read_slides(data: bytes) -> Document:
    slides, document = _converted(data, "pptx")
    writer = _HtmlWriter()
    for number, slide in enumerate(slides, 1):
        if not slide.get("hidden"):
            notes = writer.html(slide.get("speaker_notes"))
            html = writer.html(slide.get("elements")) + (notes and f"<p>Speaker notes:{notes}")
            for section in read_html(html).sections:
                section.page = number
                document.sections.append(section)
    document.warn("Hidden slides were left out", [at for at, slide in enumerate(slides, 1) if slide.get("hidden")])
    document.warn_count("Comments were left out", writer.comments)
    return document


def _converted(data: bytes, kind: Literal["docx", "pptx"]) -> tuple[list[Any], Document]:
    """The converter's sections, and a document that has only warnings so far."""
    try:
        import office_oxide
    except ImportError as error:
        raise MissingExtra("Reading Word and PowerPoint", "documents") from error
    parts, document = unpacked(data), Document()
    document.warn_count("Images and embedded objects were not read", count_pictures(parts))
    # The converter would write the fraction 1/2 as 12, and a tick in the font Wingdings as a letter.
    equations = _replace(parts, _EQUATION, b"<m:oMath><m:r><m:t>[equation]</m:t></m:r></m:oMath>")
    document.warn_count("Equations were not read", equations)
    document.warn_count("Signs in a symbol font were not read", _replace(parts, _SYMBOL, b"<w:t>[symbol]</w:t>"))
    # It would also keep a row that is marked as deleted, and move a row that starts in a later column to the first.
    _replace(parts, _DELETED_ROW, b"")
    _replace(parts, _LATE_START, _EMPTY_CELL)
    apply_styles(parts, document)
    prepare_charts(parts, document)
    slides = (part for name, part in parts.items() if name.startswith("ppt/slides/"))
    document.warn_count("Hidden shapes were read with the rest", sum(len(_HIDDEN_SHAPE.findall(s)) for s in slides))
    with office_oxide.Document.from_bytes(packed(parts), kind) as converted:
        tree = converted.to_ir()
    document.warnings += [f"{warning!s:.200}" for warning in tree["metadata"].get("warnings", ())[:10]]
    return tree["sections"], document


def _replace(parts: dict[str, bytes], pattern: re.Pattern[bytes], replacement: bytes) -> int:
    """Replace in every part, and say how often."""
    total = 0
    for name, part in parts.items():
        parts[name], count = pattern.subn(replacement, part)
        total += count
    return total


class _HtmlWriter:
    def __init__(self) -> None:
        self.comments = 0
        self._notes: dict[tuple[str, int], int] = {}

    def html(self, nodes: Iterable[Any] | None) -> str:
        """The converter's tree leaves out a field that is empty."""
        # One superscript can be stored as several runs.
        runs = groupby(
            nodes or (), lambda node: _TAGS.get(node.get("vertical_align")) if node["type"] == "text" else None
        )
        return "".join(_tagged(tag, "".join(map(self._node, group))) for tag, group in runs)

    def _node(self, node: Any) -> str:
        match kind := node["type"]:
            case "text":
                return "" if node.get("strikethrough") else escape(node.get("text", ""))
            case "line_break":
                return "<br>"
            case "heading":
                return _tagged(f"h{min(max(node['level'], 1), 6)}", self.html(node.get("content")))
            case "code_block":
                return _tagged("pre", escape(node["content"]))
            case "image":
                return _tagged("p", escape(node.get("alt_text") or ""))
            case "table":
                return _tagged("table", "".join(map(self._row, node.get("rows", ()))))
            case "list":
                return self._list(node)
            case "footnote_ref" | "endnote_ref":
                return self._mark(kind.removesuffix("_ref"), node["note_id"])
            case "endnote" if (node.get("marker") or "").startswith("Comment"):
                self.comments += 1
                return ""
            case "footnote" | "endnote":
                # A note whose mark was deleted is not shown.
                if (kind, node["id"]) not in self._notes:
                    return ""
                text = self.html(node.get("content")).removeprefix("<div>")
                return f"<div>{self._mark(kind, node['id'])}: {text}"
        return _tagged("div", self.html(node.get("content"))) if node.get("content") else ""

    def _mark(self, kind: str, id: int) -> str:
        return f"[^{self._notes.setdefault((kind, id), len(self._notes) + 1)}]"

    def _row(self, row: Any) -> str:
        tag, cells = "th" if row.get("repeat_as_header") else "td", ""
        for cell in row.get("cells", ()):
            spans = f'rowspan="{cell["row_span"]:d}" colspan="{cell["col_span"]:d}"'
            cells += f"<{tag} {spans}>{self.html(cell.get('content'))}</{tag}>"
        return _tagged("tr", cells)

    def _list(self, node: Any, *, nested: bool = False) -> str:
        items = ""
        for item in node.get("items", ()):
            inner = self._list(item["nested"], nested=True) if item.get("nested") else ""
            items += _tagged("li", self.html(item.get("content")) + inner)
        if not node.get("ordered"):
            return _tagged("ul", items)
        # The converter does not say whether an inner list counts 1, 2 or 1.1, 1.2.
        marks = "1" if node.get("style") == "decimal" and not nested else "other"
        return f'<ol start="{node.get("start_number") or 1:d}" type="{marks}">{items}</ol>'


def _tagged(tag: str | None, html: str) -> str:
    return f"<{tag}>{html}</{tag}>" if tag else html
