"""The base class of language models, and its request, reply and error types."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from covey.agents.core._messages import Media, ToolCall
from covey.agents.core._source import Source
from covey.agents.core._transcript import Transcript, text_size
from covey.agents.core._usage import Usage
from covey.agents.models._cache import ResponseCache
from covey.agents.models._limits import RateLimit
from covey.agents.models._price import Billing, Price, unpriced
from covey.runtime._errors import CoveyError


@dataclass(frozen=True, slots=True)
class Schema:
    """A tool, or a structured output, as a model sees it. `name` is one that every provider accepts."""

    name: str
    description: str
    parameters: dict[str, Any]
    """The JSON schema of the tool's arguments, or of the output."""
    size: int = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "size", len(self.name) + text_size(self.description) + len(json.dumps(self.parameters))
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class HostedSearch(Schema):
    """Web search that the provider runs within a call, as one of its tools. `WebSearch` describes the fields."""

    max_uses: int
    result_tokens: int
    allowed_domains: tuple[str, ...] = ()
    fee: int | None = None
    """Picodollars for each search, if the user has said."""


@dataclass(slots=True)
class Request:
    """What a `Model` is asked in one call."""

    messages: Transcript
    """The conversation. The instructions, if any, are the first message."""
    tools: Sequence[Schema] = ()
    """The tools that the model may call."""
    max_tokens: int = 1024
    """The cap on the reply, including its reasoning."""
    output: Schema | None = None
    """The schema that the answer must follow, if the agent has a typed output."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The agent's fields for the provider."""

    @property
    def search(self) -> HostedSearch | None:
        """The `WebSearch` among `tools`, with its `max_uses`, `result_tokens` and `allowed_domains`, or None."""
        for tool in self.tools:
            if type(tool) is HostedSearch:
                return tool
        return None


@dataclass(slots=True)
class Reply:
    """A whole answer. `usage` is None if the provider reported none, and `truncated` says that `max_tokens` cut it.

    `reasoning` is what the model thought before it answered, where the provider lets that be read. `sources` are what
    its web searches found, and `untrusted` says that it read results even if they name none. A `paused` reply is to be
    continued by another call.
    """

    text: str = ""
    calls: Sequence[ToolCall] = ()
    """The tools that the model asks to run."""
    usage: Usage | None = None
    truncated: bool = False
    opaque: dict[str, Any] | None = None
    """Plain data that comes back on the reply's `Message`, under a key that names the provider."""
    reasoning: str = ""
    sources: Sequence[Source] = ()
    untrusted: bool = False
    paused: bool = False


class ModelError(CoveyError):
    """A call to a model failed. It reaches the caller only after any retries and fallback models have failed too.

    It is charged the `usage` that the provider reported. Without one it is charged its whole reservation, unless
    `billed` is false, which means it was never sent or the provider refused it. A `retryable` one is tried again,
    after `retry_after` seconds if the provider named a time.
    """

    retryable: bool
    billed: bool
    retry_after: float | None
    usage: Usage | None = None

    def __init__(
        self, message: str, *, retryable: bool = False, billed: bool = True, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.retryable, self.billed, self.retry_after = retryable, billed, retry_after


class Model(ABC):
    """The base class of language models. A subclass implements `complete`, which makes a single attempt.

    Budgets and recording happen around it, and so do up to `retries` more attempts after a retryable error. `price`
    lets a budget in dollars cover it. `rate_limit` and `cache` apply to all its calls.
    """

    name: str
    provider: str = ""
    """Who serves it, as traces and price lists name them."""
    min_tokens: int = 1
    """The lowest `max_tokens` with which a call is made."""
    default_max_tokens = 2048
    """The `max_tokens` of a call whose agent gives none."""
    repeatable_counts = False
    """Whether a prefix always counts as the same number of tokens, so that a reported count can serve in a bound."""

    def __init__(
        self,
        name: str,
        *,
        price: Price | None = None,
        retries: int = 3,
        rate_limit: RateLimit | None = None,
        cache: ResponseCache | None = None,
    ) -> None:
        self.name, self.retries, self.rate_limit, self.cache = name, retries, rate_limit, cache
        self._price = price

    @property
    def price(self) -> Price | None:
        """What its tokens cost, or None if that is not known."""
        return self._price

    @cached_property
    def _learned(self) -> dict[type, Any]:
        """State that outlives a run, such as the model's circuit breaker, keyed by its class."""
        return {}

    def _billing(self, settings: Mapping[str, Any]) -> Billing:
        """How a call with an agent's `settings` is paid for."""
        return _unpriced(self.name) if self.price is None else Billing(self.price, {})

    def _why_no_search(self) -> str:
        """Why the model cannot take a request with `search`. It is empty if it can."""
        return "only Anthropic's Messages API and OpenAI's Responses API have that. Use a model of theirs"

    @property
    def cache_name(self) -> str:
        """The model's part of a response cache key. Models that would give the same answers have the same one."""
        return self.name

    def check(self) -> None:  # noqa: B027
        """Raise `DefinitionError` if a key or a library is missing. Called as each run starts, so keep it cheap."""

    def input_bound(self, request: Request) -> int:
        """A count of input tokens that the provider's bill cannot exceed."""
        bound = 32 + request.messages.size + (request.output.size if request.output else 0)
        for tool in request.tools:
            bound += 16 + tool.size
        for item in request.messages.media:
            bound += self.media_bound(item)
        return bound

    def media_bound(self, media: Media) -> int:
        """The most tokens that `media` can count as. Raises `ModelError` if the model cannot take it."""
        raise ModelError(f'Model "{self.name}" cannot take {media.media_type}.', billed=False)

    @abstractmethod
    async def complete(self, request: Request, on_text: Callable[[str], None] | None = None) -> Reply:
        """Make one attempt, and raise `ModelError` if it fails. With `on_text`, pass it the text as it arrives."""

    async def close(self) -> None:  # noqa: B027
        """Close connections made on the running event loop. The model may be used again afterwards."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


@lru_cache(maxsize=1024)
def _unpriced(name: str) -> Billing:
    return Billing(None, {"usd": unpriced(name)})
