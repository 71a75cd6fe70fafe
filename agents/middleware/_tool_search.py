"""Letting a model look for the tools that it needs, among more than it could be shown."""

import asyncio
import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

from covey.agents.calls._middleware import Middleware
from covey.agents.engine._context import Context
from covey.agents.middleware._ranking import KeywordIndex, similarities
from covey.agents.models._embedder import Embedder
from covey.agents.models._resolve import resolve_embedder
from covey.agents.tools._tool import Tool, Toolset, as_tool, tool
from covey.runtime._errors import DefinitionError

MOST_TOOLS, MOST_OFFERED = 10_000, 50
_NAME = "search_tools"
_LONGEST_QUERY, _LONGEST_TEXT, _LONGEST_SUMMARY = 2000, 4000, 200
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[_.]")


class ToolSearch(Toolset):
    """Offers one tool, `search_tools(query)`. The best `limit` matches are offered too, from the next model call on.

    `tools` holds functions and toolsets, such as MCP servers. They are matched by keywords and, with an `embedder`,
    by meaning as well.
    """

    def __init__(
        self, tools: Sequence[Callable[..., Any] | Toolset], embedder: str | Embedder | None = None, limit: int = 5
    ) -> None:
        if isinstance(tools, str) or not isinstance(tools, Sequence):
            raise DefinitionError(f"ToolSearch takes a list of tools. Write ToolSearch([{tools!r:.80}]).")
        if type(limit) is not int or not 1 <= limit <= MOST_OFFERED:
            raise DefinitionError(f"ToolSearch has limit={limit!r}. Give a whole number from 1 to {MOST_OFFERED}.")
        if layer := next((each for each in tools if isinstance(each, Middleware | ToolSearch)), None):
            raise DefinitionError(f"{type(layer).__name__} does not work inside ToolSearch. Give it to the agent.")
        self._toolsets = [each for each in tools if isinstance(each, Toolset)]
        self._own = _by_name([as_tool(each) for each in tools if not isinstance(each, Toolset)])
        self._embedder, self._limit = None if embedder is None else resolve_embedder(embedder), limit
        self._vectors: dict[str, array[float]] = {}
        self._locks = WeakValueDictionary[asyncio.AbstractEventLoop, asyncio.Lock]()
        self._search_tool = tool(self._search, name=_NAME, idempotent=True)
        if self._embedder:
            self._embedder.check()

    async def tools_for(self, ctx: Context[Any]) -> Sequence[Tool]:
        """What was found is read from the conversation, so it is the same on any node and in its later runs."""
        results = (each.text for each in ctx.messages if each.role == "tool" and each.name == _NAME)
        names = [line.partition(":")[0] for result in results for line in result.splitlines()]
        known = await self._catalogue(ctx) if names else {}
        latest = set([name for name in dict.fromkeys(reversed(names)) if name in known][:MOST_OFFERED])
        # They stay in the order in which they were first found, so that a prompt cache goes on matching.
        return [self._search_tool, *(known[name] for name in dict.fromkeys(names) if name in latest)]

    async def _search(self, ctx: Context[Any], query: str) -> str:
        """Find more tools. Search before you say that you cannot do something. You can then call what is found.

        Args:
            query: What the tool should do, in a few words or a sentence.
        """
        tools = list((await self._catalogue(ctx)).values())
        scores = await self._scores(tools, query[:_LONGEST_QUERY]) if tools and query.strip() else []
        best = sorted((at for at, score in enumerate(scores) if score > 0), key=lambda at: -scores[at])[: self._limit]
        if not best:
            return "No tool matches. Try other words."
        lines = [f"{tools[at].schema.name}: {_summary(tools[at])}" for at in best]
        return "\n".join(["You can now call these tools.", *lines])

    async def _catalogue(self, ctx: Context[Any]) -> dict[str, Tool]:
        served = [as_tool(each) for toolset in self._toolsets for each in await toolset.tools_for(ctx)]
        return _by_name([*self._own.values(), *served]) if served else self._own

    async def _scores(self, tools: list[Tool], query: str) -> list[float]:
        by_words = await asyncio.to_thread(lambda: _index(tuple(map(_whole_text, tools))).scores(_spaced(query)))
        if self._embedder is None:
            return by_words
        vectors = await self._embedded(self._embedder, tuple(map(_heading, tools)))
        [asked] = await self._embedder.embed([query])
        by_meaning = await asyncio.to_thread(similarities, vectors, asked)
        return [one + other for one, other in zip(by_words, by_meaning, strict=True)]

    async def _embedded(self, embedder: Embedder, texts: tuple[str, ...]) -> "list[array[float]]":
        """Each text is embedded once in a process, even if many runs search at the same moment."""
        async with self._locks.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            known = self._vectors if len(self._vectors) <= 2 * MOST_TOOLS else {}
            if new := [text for text in dict.fromkeys(texts) if text not in known]:
                vectors = await embedder.embed(new)
                known = self._vectors = known | {
                    text: array("f", each) for text, each in zip(new, vectors, strict=True)
                }
        return [known[text] for text in texts]

    def __repr__(self) -> str:
        return "ToolSearch(...)"


def _by_name(tools: Sequence[Tool]) -> dict[str, Tool]:
    if len(tools) > MOST_TOOLS:
        raise DefinitionError(f"ToolSearch has {len(tools):,} tools, and takes at most {MOST_TOOLS:,}.")
    named: dict[str, Tool] = {}
    for each in tools:
        if each.name == _NAME or named.setdefault(each.schema.name, each) is not each:
            raise DefinitionError(
                f'ToolSearch has two tools named "{each.name}". Rename one with tool(function, name="..."), '
                'or give an MCPServer prefix="...".'
            )
    return named


@lru_cache(maxsize=16)
def _index(texts: tuple[str, ...]) -> KeywordIndex:
    return KeywordIndex(texts)


def _summary(found: Tool) -> str:
    return " ".join(found.schema.description.split())[:_LONGEST_SUMMARY]


def _heading(found: Tool) -> str:
    return f"{_spaced(found.name)}: {found.schema.description}"[:_LONGEST_TEXT]


def _whole_text(found: Tool) -> str:
    return _spaced(" ".join([found.name, found.schema.description, *_described(found.schema.parameters)]))[
        :_LONGEST_TEXT
    ]


def _described(schema: Any) -> Iterator[str]:
    """The names, descriptions and allowed values of a schema's properties."""
    if isinstance(schema, dict):
        yield str(schema.get("description", ""))
        yield from map(str, schema.get("enum", ()))
        yield from _described(schema.get("items"))
        for name, inner in schema.get("properties", {}).items():
            yield name
            yield from _described(inner)


def _spaced(text: str) -> str:
    """`text` with spaces between the words of names such as `getUser` and `get_user`."""
    return _HUMP.sub(" ", text)
