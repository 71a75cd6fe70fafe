"""Hosted web search at the loopback provider: what it sends, what it bills, and which histories it refuses."""

from dataclasses import dataclass, field
from typing import Any

from covey import Usage

Json = dict[str, Any]

PREAMBLE = 4500
_BYTES_PER_TOKEN = 3


@dataclass
class Page:
    """What one search finds. It counts as `tokens`, and the provider shows `passage` of it."""

    url: str = "https://example.com/tides"
    passage: str = "High tide is at ten past six."
    title: str = "Tides"
    tokens: int = 100


@dataclass
class Searching:
    """`answer`, after one search for each of `finds`, which is a page or the code of an error.

    Searches past the request's cap are refused. At Anthropic, a reply that `ends_open` has begun one more search, whose
    result opens the next reply. It is paused unless `answer` calls a tool.
    """

    answer: Any = None
    finds: list[Page | str] = field(default_factory=lambda: [Page()])
    intro: str = ""
    ends_open: bool = False


@dataclass
class Searched:
    parts: list[Json] = field(default_factory=list)
    citations: list[Json] = field(default_factory=list)
    results: list[int] = field(default_factory=list)
    """The tokens that each attempt added, which are none if it failed."""

    def usage(self, once: Usage) -> Usage:
        """The bill, if `once` is that of a reply with no search. The model reads everything again after each."""
        read = once.input_tokens + PREAMBLE
        for done in range(1, len(self.results) + 1):
            read += once.input_tokens + PREAMBLE + once.output_tokens + sum(self.results[:done])
        return Usage(read, once.output_tokens, searches=sum(map(bool, self.results)))


def search_tool(body: Json) -> Json | None:
    return next((tool for tool in body.get("tools", ()) if tool.get("type", "").startswith("web_search")), None)


def searched(protocol: str, body: Json, script: Searching, serial: int) -> Searched:
    """A model that was not offered the tool does not search."""
    if (tool := search_tool(body)) is None:
        return Searched()
    if protocol == "anthropic":
        return _at_anthropic(script, tool.get("max_uses") or 1000, open_searches(body["messages"]), serial)
    return _at_openai(script, body.get("max_tool_calls") or 1000, body.get("include", ()), serial)


def _at_anthropic(script: Searching, cap: int, left_open: list[str], serial: int) -> Searched:
    done = Searched([{"type": "text", "text": script.intro}] if script.intro else [])
    for place, found in enumerate(script.finds[: cap + 1]):
        use = {"type": "server_tool_use", "id": f"srvtoolu_{serial}_{place}", "name": "web_search"}
        use_id = left_open[place] if place < len(left_open) else use["id"]
        if use_id == use["id"]:
            done.parts.append(use | {"input": {"query": "tides"}})
        if place == cap or isinstance(found, str):
            code = "max_uses_exceeded" if place == cap else found
            content: Any = {"type": "web_search_tool_result_error", "error_code": code}
            done.results.append(0)
        else:
            page = {"url": found.url, "title": found.title}
            encrypted = "E" * _BYTES_PER_TOKEN * found.tokens
            content = [{"type": "web_search_result", "encrypted_content": encrypted, **page}]
            cited = {"type": "web_search_result_location", "cited_text": found.passage, "encrypted_index": "I", **page}
            done.citations += [cited] if found.passage else []
            done.results.append(found.tokens)
        done.parts.append({"type": "web_search_tool_result", "tool_use_id": use_id, "content": content})
    if script.ends_open:
        use = {"type": "server_tool_use", "id": f"srvtoolu_{serial}_open", "name": "web_search"}
        done.parts.append(use | {"input": {"query": "more"}})
    return done


def _at_openai(script: Searching, cap: int, include: list[str], serial: int) -> Searched:
    intro = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": script.intro}]}
    done = Searched([intro] if script.intro else [])
    for place, found in enumerate(script.finds[:cap]):
        item = {"type": "web_search_call", "id": f"ws_{serial}_{place}", "action": {"type": "search", "query": "tides"}}
        done.parts.append(item | {"status": "failed" if isinstance(found, str) else "completed"})
        done.results.append(0 if isinstance(found, str) else found.tokens)
        if isinstance(found, Page):
            page = {"url": found.url, "title": found.title}
            if "web_search_call.action.sources" in include:
                item["action"]["sources"] = [{"type": "url", "url": found.url}]
            if "web_search_call.results" in include:
                done.parts[-1]["results"] = [{"type": "text_result", "snippet": found.passage or None, **page}]
            done.citations.append({"type": "url_citation", "start_index": 0, "end_index": 1000, **page})
    return done


def earlier_results(body: Json) -> int:
    """The tokens of the search results in a history."""
    blocks = [block for message in body.get("messages", ()) for block in _blocks(message)]
    results = [block["content"] for block in blocks if block["type"] == "web_search_tool_result"]
    pages = [page for content in results if isinstance(content, list) for page in content]
    return sum(len(page["encrypted_content"]) for page in pages) // _BYTES_PER_TOKEN


def open_searches(messages: list[Json]) -> list[str]:
    """The searches that have no result yet. Raises `ValueError` for a history that Anthropic would refuse."""
    waiting: list[str] = []
    for message in messages:
        blocks = _blocks(message)
        carried = list(waiting)
        if message["role"] == "user":
            if waiting and any(block["type"] != "tool_result" for block in blocks):
                raise ValueError("a server_tool_use was found without a corresponding web_search_tool_result block")
            continue
        for block in blocks:
            if block["type"] == "server_tool_use":
                waiting.append(block["id"])
            elif block["type"] == "web_search_tool_result":
                if block["tool_use_id"] not in waiting:
                    raise ValueError("each web_search_tool_result must have a corresponding server_tool_use before it")
                waiting.remove(block["tool_use_id"])
        if set(carried) & set(waiting):
            raise ValueError("a server_tool_use was found without a corresponding web_search_tool_result block")
    return waiting


def _blocks(message: Json) -> list[Json]:
    return message["content"] if isinstance(message.get("content"), list) else []
