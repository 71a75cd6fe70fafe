"""Web search in OpenAI's Responses API."""

from collections.abc import Iterator

from covey.agents.core._source import Source
from covey.agents.models._endpoint import Json
from covey.agents.models._model import HostedSearch
from covey.agents.models._reports import count
from covey.agents.models._search import as_sources

SEARCH_CALL = "web_search_call"
_INCLUDED = ("web_search_call.action.sources", "web_search_call.results")


def add_search(body: Json, search: HostedSearch) -> None:
    filters = {"filters": {"allowed_domains": list(search.allowed_domains)}} if search.allowed_domains else {}
    body["tools"].append({"type": "web_search", **filters})
    body["max_tool_calls"] = min(search.max_uses, body.get("max_tool_calls") or search.max_uses)
    body["include"] = list(dict.fromkeys([*(body.get("include") or ()), *_INCLUDED]))


def searches_in(response: Json) -> int:
    """The number that is billed. Where that is not reported, each use of the tool counts, opening a page too."""
    if (report := (response.get("tool_usage") or {}).get("web_search")) is not None:
        return count(report, "num_requests")
    return sum(item["type"] == SEARCH_CALL for item in response.get("output") or ())


def sources_in(output: list[Json]) -> tuple[Source, ...]:
    return as_sources(mention for item in output for mention in _mentions(item))


def _mentions(item: Json) -> Iterator[tuple[str | None, str | None, str | None]]:
    """Only a result's snippet is the page's own text. What an annotation marks was written by the model."""
    if item["type"] == SEARCH_CALL:
        action = item.get("action") or {}
        for page in (*(item.get("results") or ()), *(action.get("sources") or ())):
            yield page.get("url"), page.get("title"), page.get("snippet")
        if item.get("status") == "completed":
            yield action.get("url"), None, None
    elif item["type"] == "message":
        for part in item["content"]:
            for note in part.get("annotations") or ():
                if note.get("type") == "url_citation":
                    yield note.get("url"), note.get("title"), None
