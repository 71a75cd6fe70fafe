"""Markdown as trees of elements, from which the web pages build their nodes. They never parse HTML."""

import asyncio
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, Self

from markdown_it import MarkdownIt
from markdown_it.token import Token
from pydantic import BaseModel, ConfigDict, Field, model_validator
from starlette.requests import Request
from starlette.responses import Response

from covey.agents.members._human import printable
from covey.server._http import read_body, reply
from covey.server._page_text import laid_out

MOST_TEXTS, MOST_CHARACTERS = 200, 50_000
"""What one request may have. pages/shared/markdown.js keeps to them."""
_MOST_BYTES = 8 * MOST_CHARACTERS
_DEEPEST = 40
"""A text that nests deeper is shown plain. The parser drops what is past its own limit, which is higher."""

Node = str | tuple[str, dict[str, Any], list["Node"]]
"""Text, or an element's tag, attributes and children."""


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        """Any other link stays as it was written. A relative one would lead into the server's own routes."""
        return bool(re.match(r"(?i)https?://|mailto:", url))


# A definition such as "[1]: https://example.com" is how models list sources, and must not vanish from the text.
_parser = _Parser("js-default", {"html": False}).disable("reference")
# A thread of its own, so that no caller can fill the pool that runs use.
_thread = ThreadPoolExecutor(1, "covey-markdown")


class Texts(BaseModel):
    model_config = ConfigDict(extra="forbid")

    texts: Annotated[list[str], Field(max_length=MOST_TEXTS)]

    @model_validator(mode="after")
    def _not_too_long(self) -> Self:
        if sum(map(len, self.texts)) > MOST_CHARACTERS:
            raise ValueError(f"the texts may have {MOST_CHARACTERS:,} characters together")
        return self


async def parse_markdown(request: Request) -> Response:
    """The route that gives the nodes of each text, or null for one that is to be shown plain."""
    body = await read_body(request, Texts, _MOST_BYTES)
    return reply(await asyncio.get_running_loop().run_in_executor(_thread, lambda: [*map(nodes_of, body.texts)]))


def nodes_of(text: str) -> list[Node] | None:
    if (code := laid_out(text)) is not None:
        return [("pre", {}, [printable(code)])]
    if _is_costly(text):
        return None
    levels: list[list[Node]] = [[]]
    for token in _tokens(text):
        if token.nesting < 0:
            levels.pop()
        elif token.nesting == 0:
            levels[-1].append(_leaf(token))
        elif len(levels) > _DEEPEST:
            return None
        else:
            levels[-1].append((token.tag, _attributes(token), children := list[Node]()))
            levels.append(children)
    return levels[0]


def _is_costly(text: str) -> bool:
    """Whether it would take far longer than its length suggests. A table's short rows are filled up with cells."""
    blocks = [block.splitlines() for block in text.split("\n\n") if "|" in block]
    cells = sum(len(lines) * max(line.count("|") for line in lines) for lines in blocks)
    return cells > 20 + len(text) // 2 or text.count("[") > 20 + len(text) // 10


def _tokens(text: str) -> Iterator[Token]:
    for block in _parser.parse(text):
        if not block.hidden:
            yield from (block.children or ()) if block.type == "inline" else (block,)


def _leaf(token: Token) -> Node:
    text = printable(token.content)
    match token.type:
        case "fence" | "code_block":
            return "pre", {}, [text.removesuffix("\n")]
        case "code_inline":
            return "code", {}, [text]
        case "softbreak" | "hardbreak" | "hr":
            return token.tag, {}, []
        case "image":  # Loading it would tell another site what the model chose to put into its address.
            return "a", _link(token.attrs["src"]), [f"[image: {text}]" if text else "[image]"]
    return text


def _attributes(token: Token) -> dict[str, Any]:
    if token.tag == "a":
        return _link(token.attrs["href"])
    if token.tag == "ol":
        return {"start": token.attrs.get("start", 1)}
    return {"class": "number"} if token.attrs.get("style") == "text-align:right" else {}


def _link(address: object) -> dict[str, Any]:
    return {"href": address or None, "title": address, "target": "_blank", "rel": "noopener noreferrer"}
