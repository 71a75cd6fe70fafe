"""What hosted web search has in common at all providers: its worst case, and its results as sources."""

from collections.abc import Iterable

from covey.agents.core._messages import Message
from covey.agents.core._source import Source
from covey.agents.models._model import HostedSearch

PREAMBLE = 5000
"""Tokens allowed for the provider's own instructions on searching. Recorded calls have up to about 4,500."""
GAP = "\n\n"
"""Stands between what a model writes before a search and after it."""
ENCRYPTED = "encrypted_results"
"""The field of a reply's opaque data that has the size of the search results in it."""


def passes_of(search: HostedSearch) -> int:
    """How often the provider runs the model: at the start, after each search, and after refusing one too many."""
    return search.max_uses + 2


def tokens_read(search: HostedSearch, input_bound: int) -> int:
    """The most input that a call is billed, apart from its own output. Each pass reads all the results so far."""
    passes = passes_of(search)
    results = sum(min(done, search.max_uses) for done in range(passes))
    return passes * (input_bound + PREAMBLE) + results * search.result_tokens


def overcounted(messages: Iterable[Message], provider: str) -> int:
    """What to take off a bound of one token a byte, for the results of earlier searches.

    Another provider's are not sent. Its own count as a token for two bytes, where recorded calls have one for three.
    """
    return sum(
        kept.get(ENCRYPTED, 0) // (2 if owner == provider else 1)
        for message in messages
        for owner, kept in (message.opaque or {}).items()
        if isinstance(kept, dict)
    )


def unknown_fee(name: str) -> str:
    return (
        f'The budget limits usd, but the fee for a web search by model "{name}" is not known. '
        "Give it as WebSearch(cost=...), in dollars for each search."
    )


def as_sources(found: Iterable[tuple[str | None, str | None, str | None]]) -> tuple[Source, ...]:
    """Sources from the URL, title and text of each mention of a page. One with no text stands only if none has any."""
    titles: dict[str, str] = {}
    texts: dict[str, dict[str, None]] = {}
    for url, title, text in found:
        if url and url.strip():
            titles[url] = titles.get(url) or title or ""
            texts.setdefault(url, {}).update({text: None} if text else {})
    return tuple(Source(url, text, title=title) for url, title in titles.items() for text in texts[url] or [""])
