"""Parsing text, Markdown, HTML and PDF files into sections of plain text."""

import io
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from html.parser import HTMLParser

from covey.agents.core._decoding import Unreadable, decode, normalised
from covey.runtime._errors import MissingExtra

_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_UNSEEN = ("script", "style", "template", "svg", "nav")
_BLOCKS = frozenset(
    """address article aside blockquote body br caption dd details div dl dt figcaption figure footer form header hr
    li main ol option p pre section summary table title tr ul""".split()  # noqa: SIM905
)


@dataclass(slots=True)
class Section:
    """Paragraphs under the same headings, or on the same page."""

    headings: tuple[str, ...] = ()
    paragraphs: list[str] = field(default_factory=list)
    page: int | None = None


def read_text(data: bytes, encoding: str | None) -> list[Section]:
    return [Section(paragraphs=_paragraphs(normalised(decode(data, encoding).text)))]


def read_markdown(data: bytes, encoding: str | None) -> list[Section]:
    from markdown_it import MarkdownIt

    # Fenced, or CommonMark would take front matter for a heading.
    text = re.sub(
        r"\A\s*--- *\n(\w[^\n]*:.*?)\n--- *$",
        r"~~~\n\1\n~~~",
        normalised(decode(data, encoding).text),
        flags=re.S | re.M,
    )
    # With HTML off, List<String> stays in the text.
    return _SectionParser().read(MarkdownIt("js-default", {"html": False}).render(text))


def read_html(data: bytes, encoding: str | None) -> list[Section]:
    return _SectionParser().read(normalised(decode(data, encoding, markup=True).text))


def read_pdf(data: bytes, encoding: str | None) -> list[Section]:
    try:
        import pypdf
    except ImportError as error:
        raise MissingExtra("Reading a PDF", "memory") from error
    try:
        pages = [page.extract_text() for page in pypdf.PdfReader(io.BytesIO(data)).pages]
    except pypdf.errors.FileNotDecryptedError as error:
        raise Unreadable("It needs a password. Save a copy without one.") from error
    except Exception as error:  # pypdf raises errors of any type for a damaged file
        raise Unreadable(f"It is not a readable PDF: {error}") from error
    if not any(page.strip() for page in pages):
        raise Unreadable("It has no text, so it may be a scan. Run it through OCR first.")
    return [Section(paragraphs=_paragraphs(text), page=number) for number, text in enumerate(pages, 1)]


READERS: dict[str, Callable[[bytes, str | None], list[Section]]] = {
    **dict.fromkeys([".txt", ".text", ".rst"], read_text),
    **dict.fromkeys([".md", ".markdown"], read_markdown),
    **dict.fromkeys([".html", ".htm", ".xhtml"], read_html),
    ".pdf": read_pdf,
}


def _paragraphs(text: str) -> list[str]:
    return [" ".join(words) for paragraph in re.split(r"\n\s*\n", text) if (words := paragraph.split())]


class _SectionParser(HTMLParser):
    """The text of a page, split at its headings."""

    def __init__(self) -> None:
        super().__init__()
        self._sections = [Section()]
        self._headings: dict[str, str] = {}
        self._heading: str | None = None
        self._text: list[str] = []
        self._unseen: list[str] = []
        self._lists: list[int | None] = []
        self._bullet = ""
        self._preformatted = False

    def read(self, html: str) -> list[Section]:
        try:
            self.feed(html)
            self.close()
        except AssertionError as error:  # how HTMLParser reports a malformed declaration
            raise Unreadable(f"Its HTML is malformed: {error}") from error
        self._flush()
        return self._sections

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in _UNSEEN:
            self._unseen.append(tag)
        if self._unseen:
            return
        self._boundary(tag)
        if tag in _HEADINGS:
            self._heading = tag
        elif tag == "pre":
            self._preformatted = True
        elif tag in ("td", "th") and "".join(self._text).strip():
            self._text.append(" | ")
        elif tag == "img":
            self._text.append(f" {dict(attrs).get('alt') or ''} ")
        elif tag in ("ol", "ul"):
            start = dict(attrs).get("start") or ""
            self._lists.append(None if tag == "ul" else int(start) if re.fullmatch(r"\d{1,9}", start) else 1)
        elif tag == "li" and self._lists and (number := self._lists[-1]) is not None:
            self._bullet, self._lists[-1] = f"{number}. ", number + 1

    def handle_endtag(self, tag: str) -> None:
        if self._unseen:
            if tag in self._unseen:
                del self._unseen[self._unseen.index(tag) :]
            return
        self._boundary(tag)
        if tag in _HEADINGS:
            self._heading = None
        elif tag == "pre":
            self._preformatted = False
        elif tag in ("ol", "ul") and self._lists:
            self._lists.pop()

    def handle_data(self, data: str) -> None:
        if not self._unseen:
            self._text.append(data)

    def _boundary(self, tag: str) -> None:
        if tag == "br" and (self._heading or self._preformatted):
            self._text.append("\n")
        elif tag in _BLOCKS or tag in _HEADINGS:
            self._flush()

    def _flush(self) -> None:
        text = "".join(self._text)
        text = re.sub(r"(?m)(?<![ \t])[ \t]+$", "", text).strip("\n") if self._preformatted else " ".join(text.split())
        self._text.clear()
        if not text:
            return
        if level := self._heading:
            self._headings = {tag: title for tag, title in self._headings.items() if tag < level} | {level: text}
            self._sections.append(Section(tuple(self._headings.values())))
        else:
            self._sections[-1].paragraphs.append(self._bullet + text)
        self._heading, self._bullet = None, ""
