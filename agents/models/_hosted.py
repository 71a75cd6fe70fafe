"""What all models behind an HTTP API have in common."""

import json
from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Protocol, Unpack

from covey.agents.core._messages import Media
from covey.agents.core._transcript import Transcript, text_size
from covey.agents.core._usage import Usage
from covey.agents.models import _media
from covey.agents.models._cache import ResponseCache
from covey.agents.models._endpoint import Endpoint, EndpointOptions, Json, MalformedResponse
from covey.agents.models._failures import MediaRefused, ReasoningRefused, error_in_reply
from covey.agents.models._limits import RateLimit
from covey.agents.models._listener import Listener, listener_of
from covey.agents.models._model import Model, ModelError, Reply, Request
from covey.agents.models._price import Billing, Price, unpriced
from covey.agents.models._price_list import listed_price
from covey.agents.models._quirks import PRO_MODE, Quirks, quirks_for
from covey.agents.models._search import overcounted
from covey.runtime._errors import DefinitionError, MissingExtra, did_you_mean

# Each of these would spend tokens that were not reserved, or break the reading of the reply.
_RESERVED = frozenset(
    "model messages input system instructions prompt tools functions stream n best_of models max_tokens n_predict "  # noqa: SIM905
    "max_completion_tokens max_output_tokens previous_response_id conversation background prediction audio "
    "modalities web_search_options mcp_servers plugins fallbacks compaction context_management thread container "
    "extra_body extra_headers".split()
)
_PRICED = ("service_tier", "speed", "inference_geo")
_MEDIA_FRAMING = 64


class Options(EndpointOptions, total=False):
    """The keyword arguments of every hosted model. The manual's page on models describes them."""

    settings: Mapping[str, Any] | None
    hidden_tokens: int
    extra_tokens: int | None
    price: Price | None
    retries: int
    rate_limit: RateLimit | None
    cache: ResponseCache | None


class Stream(Protocol):
    """Puts a stream's events together into the response that the provider would have sent whole."""

    begun: bool
    """False while the model is known to have written nothing."""

    def feed(self, event: Json) -> str:
        """Take the next event, and return the text that it adds."""

    def whole(self) -> Json | None:
        """None if the stream ended early."""


class HostedModel(Model):
    """A subclass turns a request into an HTTP body, and the response or its stream into a reply."""

    _endpoint_type: ClassVar[type[Endpoint]]
    _path: ClassVar[str]
    _takes_sound: ClassVar[bool] = False

    def __init__(self, name: str, **options: Unpack[Options]) -> None:
        who = f'Model "{name}"'
        for unknown in options.keys() - Options.__optional_keys__:
            raise DefinitionError(
                f'{who} has no option "{unknown}". Fields of the provider\'s request go in settings={{...}}.'
                + did_you_mean(unknown, Options.__optional_keys__)
            )
        super().__init__(
            name,
            price=options.get("price"),
            retries=options.get("retries", 3),
            rate_limit=options.get("rate_limit"),
            cache=options.get("cache"),
        )
        address: Json = {key: value for key, value in options.items() if key in EndpointOptions.__optional_keys__}
        self._endpoint = self._endpoint_type(who, **address)
        self._settings = dict(options.get("settings") or {})
        if problem := self._settings_problem(self._settings):
            raise DefinitionError(problem)
        self._hidden_tokens = max(0, options.get("hidden_tokens", 96))
        self._extra_tokens = extra = options.get("extra_tokens")
        if extra is not None and (not isinstance(extra, int) or extra < 0):
            raise DefinitionError(f"{who} has extra_tokens={extra!r}. Give a whole number, 0 or more.")
        self._listed: dict[tuple[str, bool], Price | None] = {}

    def check(self) -> None:
        self._endpoint.check()
        _ = self.price  # The price list loads now, and not on the run's clock.
        self.repeatable_counts = self._quirks.repeatable_counts

    @property
    def _quirks(self) -> Quirks:
        return quirks_for(self._endpoint.quirks_host or self._endpoint.access.host, self.name, self._path)

    @cached_property
    def default_max_tokens(self) -> int:  # type: ignore[override]
        return self._quirks.default_max_tokens

    @property
    def _learned(self) -> dict[type, Any]:
        """Shared by models with the same address, key and name, because they fail together."""
        return _learned_about((self._endpoint.access.identity, self._path, self.name))

    @property
    def cache_name(self) -> str:
        return repr((self._provider, self.name, sorted(self._settings.items())))

    @property
    def _provider(self) -> str:
        """The key of this provider's opaque data. Behind a router, each maker ("maker/model") is a provider."""
        maker = self.name.rpartition("/")[0]
        return f"{self._endpoint.access.address}{self._path} {maker}".rstrip()

    @property
    def price(self) -> Price | None:
        return self._price_with(self._settings)

    def _price_with(self, settings: Mapping[str, Any]) -> Price | None:
        if self._price is not None:
            return self._price
        if self._settings.get("inference_geo") not in (None, "global") or ":online" in self.name:
            return None  # Each has a surcharge that the price list lacks.
        address, long_cache = key = self._endpoint.access.address, self._caches_long(settings)
        if key not in self._listed:
            try:
                self._listed[key] = listed_price(
                    self.name, provider=self.provider, url=address, settings=self._settings, long_cache=long_cache
                )
            except ImportError:
                raise MissingExtra(f'Looking up the price of "{self.name}"', self._endpoint.library) from None
        return self._listed[key]

    def _caches_long(self, settings: Mapping[str, Any]) -> bool:
        """Whether the prompt is cached for longer than usual, at a higher rate."""
        return _nested(settings, "prompt_cache_options", "ttl") not in (None, "30m")

    def _billing(self, settings: Mapping[str, Any]) -> Billing:
        price = self._price_with(settings) if "prompt_cache_options" in settings else self.price
        settings, quirks, unbounded = {**self._settings, **settings}, self._quirks, {}
        if self._extra_tokens is None and (reason := quirks.unbounded or _unbounded_by(settings)):
            for quantity in ("tokens", "usd"):
                unbounded[quantity] = (
                    f'The budget limits {quantity}, but a call of model "{self.name}" has no upper bound: {reason}. '
                    "To use it all the same, pass a model object with extra_tokens=N. Each call then reserves N more "
                    "tokens, and one that uses more than that can pass the limit."
                )
        if price is None:
            tiers = ", ".join(f'{key}="{settings[key]}"' for key in _PRICED if settings.get(key))
            unbounded["usd"] = unpriced(self.name, tiers and f" with {tiers}")
        elif self._price is None and quirks.price_varies:
            unbounded["usd"] = (
                unpriced(self.name, ", since its router may choose a dearer host than the listed one")
                + ' Hold the router to it with settings={"provider": {"max_price": {...}}}.'
            )
        return Billing(price, unbounded, self._extra_tokens or 0)

    def input_bound(self, request: Request) -> int:
        bound = super().input_bound(request) + self._hidden_tokens
        if request.tools:
            bound += self._quirks.tool_preamble
            if request.search:  # Its input is reserved several times over, so a loose bound would cost more.
                bound -= overcounted(request.messages, self._provider)
        if request.output:  # Its strict form names each property again, and a preamble comes with it.
            bound += request.output.size + self._quirks.tool_preamble // 2
        if self._settings or request.settings:  # Some, such as a response format, are put in the prompt.
            written = ascii(self._settings) + ascii(request.settings)
            bound += len(written) + (self._quirks.tool_preamble // 2 if "json_schema" in written else 0)
        return bound

    def media_bound(self, media: Media) -> int:
        kind, framing = _media.kind(media), _MEDIA_FRAMING + text_size(media.name)
        if kind in _media.IMAGES:
            return framing + self._quirks.image_tokens
        if kind in _media.SOUNDS and self._takes_sound:
            return framing + _media.sound_bound(media)
        if _media.is_text(media):
            return framing + text_size(_media.as_text(media))
        if kind == _media.PDF:
            pages, text = _media.measure_pdf(media, self._endpoint.who, self._endpoint.library)
            return framing + pages * self._quirks.image_tokens + text  # Each page also counts as a picture.
        raise self._unsupported_media(media)

    def _unsupported_media(self, media: Media) -> ModelError:
        sounds = "WAV and MP3 sound, " if self._takes_sound else ""
        error = MediaRefused(
            f"{self._endpoint.who} cannot take {media.media_type}. "
            f"It takes PNG, JPEG, GIF and WebP images, {sounds}PDFs and text files.",
            billed=False,
        )
        error.media_type = media.media_type
        return error

    async def complete(self, request: Request, on_text: Callable[[str], None] | None = None) -> Reply:
        settings = self._settings_for(request)
        try:
            return await self._send(request, settings, on_text)
        except ReasoningRefused as error:
            if error.billed or not any(message.opaque for message in request.messages):
                raise
        # Providers also tie reasoning to things that Covey cannot see, such as the account. It is never required.
        plain = Transcript(replace(message, opaque=None) for message in request.messages)
        return await self._send(replace(request, messages=plain), settings, on_text)

    async def _send(self, request: Request, settings: Json, on_text: Callable[[str], None] | None) -> Reply:
        who = self._endpoint.who
        body = self._body(request, settings)
        try:
            if on_text or request.max_tokens > self._quirks.longest_unstreamed:
                return await self._post_streaming(body, on_text)
            return self._read(await self._endpoint.post(self._path, body), body)
        except MalformedResponse as error:
            failure = ModelError(f"{who} sent a reply that cannot be read ({error}). Check base_url.", retryable=True)
        except ModelError as error:
            failure = error
        raise self._endpoint.without_key(failure)

    async def _post_streaming(self, body: Json, on_text: Callable[[str], None] | None) -> Reply:
        stream = self._stream(body, listener_of(on_text))

        def on_event(event: Json) -> None:
            try:
                if event.get("error") or event.get("type") == "error":
                    failure = error_in_reply(self._endpoint.who, event.get("error") or event, begun=stream.begun)
                    failure.usage = self._usage(event)
                    raise failure
                text = stream.feed(event)
            except (LookupError, TypeError, AttributeError, ValueError) as error:
                raise MalformedResponse(repr(error)) from None
            if text and on_text:
                on_text(text)

        response = await self._endpoint.post(self._path, body | {"stream": True}, on_event)
        if response is not None:  # The server does not stream.
            reply = self._read(response, body)
            if on_text and reply.text:
                on_text(reply.text)
            return reply
        if (whole := stream.whole()) is None:
            raise ModelError(f"{self._endpoint.who} stopped half way through its reply.", retryable=True)
        return self._read(whole, body)

    def _read(self, response: Any, body: Json) -> Reply:
        usage = None
        try:
            usage = self._usage(response)
            if response.get("error"):
                raise error_in_reply(self._endpoint.who, response["error"], begun=response.get("output") != [])
            reply = self._reply(response, body)
        except ModelError as error:
            error.usage = usage
            raise
        except (LookupError, TypeError, AttributeError, ValueError, ArithmeticError) as error:
            raise MalformedResponse(repr(error)) from None
        reply.usage = usage
        return reply

    def _settings_for(self, request: Request) -> Json:
        settings = dict(self._settings)
        if request.settings:
            if problem := self._settings_problem(request.settings):
                raise ModelError(problem, billed=False)
            settings.update(request.settings)
        if not request.tools:  # Providers refuse these on their own.
            settings.pop("tool_choice", None)
            settings.pop("parallel_tool_calls", None)
        return settings

    def _settings_problem(self, settings: Mapping[str, Any]) -> str:
        who = self._endpoint.who
        for key, value in settings.items():
            if key.startswith("extra_") and key in _RESERVED:
                return f'{who} has no setting "{key}". Put a request\'s fields directly in settings, or use headers=.'
            if key in _RESERVED:
                fix = " Use Agent(max_tokens=...)." if key.startswith("max_") else ""
                return f'{who} cannot have the setting "{key}", since a budget could not cover what it changes.{fix}'
            if key in _PRICED and value != self._settings.get(key):
                return f'The setting "{key}" changes the price of {who}, so give it to the model and not to the agent.'
        try:
            json.dumps(dict(settings), allow_nan=False)
        except (TypeError, ValueError) as error:
            return f"The settings of {who} must be JSON: {error}."
        return ""

    def _filtered_error(self, reason: str) -> ModelError:
        return ModelError(f"{self._endpoint.who} gave no whole answer. The provider stopped it with: {reason}.")

    async def close(self) -> None:
        await self._endpoint.close()

    @abstractmethod
    def _body(self, request: Request, settings: Json) -> Json: ...

    @abstractmethod
    def _stream(self, body: Json, listener: Listener) -> Stream:
        """A reader that tells `listener` of reasoning and calls. It may add to `body` what streaming needs."""

    @abstractmethod
    def _reply(self, response: Json, body: Json) -> Reply:
        """The answer to `body`, without its usage."""

    @abstractmethod
    def _usage(self, response: Json) -> Usage | None: ...


def _nested(settings: Mapping[str, Any], group: str, field: str) -> Any:
    return values.get(field) if isinstance(values := settings.get(group), Mapping) else None


def _unbounded_by(settings: Mapping[str, Any]) -> str:
    if _nested(settings, "reasoning", "mode") not in (None, "standard"):
        return PRO_MODE
    return "a preset can add a prompt and tools that Covey does not see" if settings.get("preset") else ""


@lru_cache(maxsize=10_000)
def _learned_about(identity: Hashable) -> dict[type, Any]:
    return {}
