"""Web search in Anthropic's Messages API.

A reply that has searched is stored with all its blocks, each text as a span of the message's. They go back as they came
while the tool is offered and the text is unchanged. Otherwise the reply goes back as plain text and calls.
"""

import html
import json
import re
from collections.abc import Iterator

from covey.agents.core._messages import Message, mark_of
from covey.agents.core._source import Source
from covey.agents.core._tool_arguments import is_whole
from covey.agents.models._endpoint import Json
from covey.agents.models._model import HostedSearch
from covey.agents.models._reports import count
from covey.agents.models._search import ENCRYPTED, as_sources
from covey.agents.models._thinking import THINKING
from covey.agents.models._turns import opaque_for

USE, RESULT = "server_tool_use", "web_search_tool_result"
SEARCHING = (USE, RESULT)
_CUT_WORD = re.compile(r"[A-Za-z0-9.,]{0,40}\.\.\.\Z")


def search_tool(search: HostedSearch) -> Json:
    domains = {"allowed_domains": list(search.allowed_domains)} if search.allowed_domains else {}
    return {"type": "web_search_20250305", "name": "web_search", "max_uses": search.max_uses, **domains}


def sources_in(blocks: list[Json]) -> tuple[Source, ...]:
    return as_sources(mention for block in blocks for mention in _mentions(block))


def _mentions(block: Json) -> Iterator[tuple[str | None, str | None, str | None]]:
    """A page's text is encrypted, apart from the passages that the reply cites. A long one is cut, even in a number."""
    for page in _pages(block):
        yield page.get("url"), page.get("title"), None
    for cited in block.get("citations") or ():
        if cited.get("type") == "web_search_result_location":
            passage = _CUT_WORD.sub("", html.unescape(cited.get("cited_text") or "")).strip()
            yield cited.get("url"), cited.get("title"), passage


def _pages(block: Json) -> list[Json]:
    """Those of a search's result. One that failed has an error in their place."""
    return block["content"] if block["type"] == RESULT and isinstance(block["content"], list) else []


def as_stored(blocks: list[Json], spans: list[tuple[int, int]], text: str) -> Json:
    """What to keep of a reply's `blocks`, whose texts are at `spans` of its `text`. Calls are not among it."""
    kept, places = [], iter(spans)
    for block in blocks:
        if block["type"] == "text":
            cited = {"citations": block["citations"]} if block.get("citations") else {}
            kept.append({"type": "text", "span": list(next(places)), **cited})
        elif block["type"] == USE and isinstance(block["input"], str):  # as it was streamed, perhaps only in part
            kept += [block | {"input": json.loads(block["input"])}] if is_whole(block["input"]) else []
        elif block["type"] in (*SEARCHING, *THINKING):
            kept.append(block)
    encrypted = sum(len(page.get("encrypted_content") or "") for block in blocks for page in _pages(block))
    return {"searched": kept, "mark": mark_of(Message("assistant", text)), ENCRYPTED: encrypted}


def stored_blocks(turn: Message, kept: Json) -> list[Json]:
    """The blocks of a reply that searched, apart from its calls. There are none if its text has been changed."""
    if "searched" not in kept or kept["mark"] != mark_of(turn):
        return []
    blocks = [dict(block) for block in kept["searched"]]  # A stored one must not get a cache mark.
    for block in blocks:
        if span := block.pop("span", None):
            block["text"] = turn.text[span[0] : span[1]]
    return [block for block in blocks if block["type"] != "text" or block["text"].strip()]


def can_continue(turn: Message, provider: str) -> bool:
    """Whether `turn` was paused at a search, so that the provider takes it as the start of its next reply."""
    kept = opaque_for(turn.opaque, provider)
    blocks = stored_blocks(turn, kept) if kept.get("paused") and not turn.calls else []
    return bool(blocks) and blocks[-1]["type"] in SEARCHING


def drop_loose_ends(messages: list[Json]) -> None:
    """Take out each search that lacks its result and each result that lacks its search, with the thinking beside them.

    A reply can end on a search, if it is paused or also calls a tool. The result then opens the next reply, unless a
    person, another model or a history window has come between. A search that is still open at the end stays, to be run.
    """
    paired: set[str | None] = {None}
    waiting: set[str] = set()
    for message in messages:
        if all(block["type"] == "tool_result" for block in message["content"]):
            continue
        carried, waiting = waiting, set()
        for block in message["content"]:
            if block["type"] == USE:
                waiting.add(block["id"])
            elif block["type"] == RESULT and block["tool_use_id"] in waiting | carried:
                paired.add(block["tool_use_id"])
    paired |= waiting
    for message in messages:
        blocks = [block for block in message["content"] if _search_id(block) in paired]
        if len(blocks) < len(message["content"]):
            blocks = [block for block in blocks if block["type"] not in THINKING]
            message["content"] = blocks or [{"type": "text", "text": "(empty)"}]


def _search_id(block: Json) -> str | None:
    return block.get("id" if block["type"] == USE else "tool_use_id") if block["type"] in SEARCHING else None


def searches_in(response: Json) -> int:
    """The number that is billed. Where a proxy leaves that out, each search that did not fail counts."""
    if (report := response["usage"].get("server_tool_use")) is not None:
        return count(report, "web_search_requests")
    return sum(block["type"] == RESULT and isinstance(block["content"], list) for block in response.get("content", ()))
