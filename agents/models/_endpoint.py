"""A provider's address and key, and plain JSON requests to it through its SDK."""

import hashlib
import json
import os
import ssl
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from importlib import import_module
from typing import Any, ClassVar, TypedDict
from urllib.parse import urlsplit

import anyio
from pydantic_core import from_json

from covey.agents.models._clients import close_if_idle, pool_for
from covey.agents.models._failures import http_error
from covey.agents.models._model import ModelError
from covey.runtime._errors import DefinitionError, MissingExtra

Json = dict[str, Any]

encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str).encode

DONE: Json = {"type": "[DONE]"}
"""The event that stands for the line with which a Chat Completions stream ends."""
_LARGEST_EVENT = 64 * 2**20
_sdk = cache(import_module)


class EndpointOptions(TypedDict, total=False):
    """The keyword arguments that say how to reach a provider."""

    base_url: str | None
    api_key: str | None
    api_key_env: str | None
    headers: Mapping[str, str] | None
    timeout: float | None
    client: object


@dataclass(frozen=True, slots=True)
class Access:
    """The URL and key in use, as read from the arguments and the environment when a run started."""

    url: str = field(repr=False)
    key: str = field(repr=False)
    address: str
    """The URL with no password or query, fit to be shown and stored."""
    host: str
    identity: Hashable = field(repr=False)


class Endpoint:
    """Posts through the SDK for its authentication, transport and errors, but not its typed requests and responses."""

    library: ClassVar[str]
    default_url: ClassVar[str]
    url_variable: ClassVar[str]
    key_variables: ClassVar[tuple[str, ...]]
    options: ClassVar[Json] = {"max_retries": 0}
    quirks_host: ClassVar[str] = ""
    """The host by which to look up the provider's quirks, if it is not the one in the address."""

    def __init__(
        self,
        who: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        api_key_env: str | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
        client: object = None,
    ) -> None:
        if client is not None and any(given is not None for given in (base_url, api_key, api_key_env)):
            raise DefinitionError(f"{who} has a client, so give its address and key to that client.")
        self.who, self._base_url, self._api_key = who, base_url, api_key
        self._client: Any = client
        self._key_variables = (api_key_env,) if api_key_env else self.key_variables
        self._needs_key = api_key_env is not None
        self._options = self.options | ({"headers": dict(headers)} if headers else {})
        if timeout is not None:
            self._options["timeout"] = timeout
        self._access: Access | None = None

    @property
    def access(self) -> Access:
        return self._access or self._read()

    def check(self) -> None:
        """Read the address and the key again."""
        try:
            _sdk(self.library)
        except ImportError:
            raise MissingExtra(self.who, self.library) from None
        access = self._read()
        if self._client is not None:
            if not hasattr(self._client, "__aenter__"):
                raise DefinitionError(f"{self.who} needs an async client, and got {type(self._client).__name__}.")
        # A server at an address of the user's own may need no key. A provider with no default address always does.
        elif not access.key and (self._needs_key or self.default_url in ("", access.url.rstrip("/"))):
            raise DefinitionError(f"{self.who} has no key. Set {self._key_variables[0]}, or pass api_key=.")
        elif not (access.key.isascii() and access.key.isprintable()):
            raise DefinitionError(f"The key of {self.who} has characters that no key has. Copy it again.")

    def _read(self) -> Access:
        if self._client is not None:
            url, key = str(self._client.base_url), str(getattr(self._client, "api_key", None) or "")
        else:
            url = self._base_url or os.environ.get(self.url_variable) or self.default_url
            key = (self._api_key or next(filter(None, map(os.environ.get, self._key_variables)), "")).strip()
        if self._access is None or self._access.url != url or self._access.key != key:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise DefinitionError(
                    f"{self.who} needs an address that starts with https:// or http://. "
                    f"Pass base_url=, or set {self.url_variable}."
                )
            address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
            secrets = hashlib.sha256(repr((url, key, self._options.get("headers"))).encode()).digest()
            self._access = Access(url, key, address, parts.hostname, (type(self).__name__, secrets, *self._variant()))
        return self._access

    def _variant(self) -> tuple[Hashable, ...]:
        """Other values that `_connect` depends on. Endpoints share clients only if these are equal too."""
        return ()

    def _connect(self, sdk: Any, access: Access, http_client: Any) -> Any:
        raise NotImplementedError

    async def post(self, path: str, body: Json, on_event: Callable[[Json], None] | None = None) -> Any:
        """The JSON of the response. If that is a stream, its events go to `on_event` and the result is None."""
        if self._access is None:
            self.check()
        access, sdk = self.access, _sdk(self.library)
        exchange = partial(self._exchange, access, path, body, on_event)
        if self._client is not None:
            return await exchange(self._client)
        pool = await pool_for(access.identity)
        return await pool.use(lambda: self._connect(sdk, access, sdk.DefaultAsyncHttpxClient(verify=_tls())), exchange)

    def _decode(self, content: bytes) -> Any:
        return _parse(content)

    async def _exchange(
        self, access: Access, path: str, body: Json, on_event: Callable[[Json], None] | None, client: Any
    ) -> Any:
        sdk, http = _sdk(self.library), _sdk("httpx2")
        try:
            response = await self._send(client, path, body, stream=on_event is not None)
            if on_event is None:
                return self._decode(response.content)
            try:
                if "text/event-stream" not in response.headers.get("content-type", ""):
                    return _parse(await response.aread())
                async for event in http.EventSource(response, _LARGEST_EVENT):
                    if event.data:
                        on_event(DONE if event.data == "[DONE]" else _parse(event.data))
                return None
            finally:
                with anyio.CancelScope(shield=True):
                    await response.aclose()
        except sdk.APIStatusError as error:
            key_name = "api_key" if self._api_key or self._client else self._key_variables[0]
            failure = http_error(self.who, error.status_code, error.body, error.response.headers, key_name)
        except (sdk.APIConnectionError, http.RequestError, ssl.SSLError) as error:
            failure = self._connection_error(
                access, (error.__cause__ if isinstance(error, sdk.APIError) else None) or error
            )
        # Raised outside `except`, since the SDK's error holds the request and so the key.
        raise self.without_key(failure)

    async def _send(self, client: Any, path: str, body: Json, *, stream: bool) -> Any:
        options = self._options_for(path)
        arguments = {"cast_to": _sdk("httpx2").Response, "options": options, "stream": stream}
        if stream and self.access.url.startswith("http:"):
            # llama.cpp hangs up after a stream without saying so, which would fail, and charge, the next call.
            arguments["options"] = options | {"headers": {"Connection": "close", **options.get("headers", {})}}
        try:
            return await client.post(path, body=body, **arguments)
        except UnicodeEncodeError:
            # Half of a surrogate pair, as from a file name or a cut emoji, has no UTF-8 form. Nothing was sent.
            mended = json.loads(json.dumps(body, ensure_ascii=False).encode(errors="replace"))
            return await client.post(path, body=mended, **arguments)

    def _options_for(self, path: str) -> Json:
        return self._options

    def _connection_error(self, access: Access, error: BaseException) -> ModelError:
        http = _sdk("httpx2")
        unsent = isinstance(error, http.ConnectError | http.ConnectTimeout | http.PoolTimeout | http.ProxyError)
        what = "could not be reached" if unsent else "stopped answering"
        detail = f"{type(error).__name__}: {error}".removesuffix(": ")
        return ModelError(f"{self.who} {what} at {access.address} ({detail}).", retryable=True, billed=not unsent)

    def without_key(self, error: ModelError) -> ModelError:
        """`error` with the API key hidden, since some servers quote the key that they refuse."""
        if len(key := self.access.key) >= 8:
            error.args = (str(error).replace(key, "[key]"),)
        return error

    async def close(self) -> None:
        if self._access is not None:
            await close_if_idle(self._access.identity)


class OpenAIEndpoint(Endpoint):
    library = "openai"
    default_url = "https://api.openai.com/v1"
    url_variable = "OPENAI_BASE_URL"
    key_variables: ClassVar[tuple[str, ...]] = ("OPENAI_API_KEY",)
    options: ClassVar[Json] = {"max_retries": 0, "security": {"bearer_auth": True}}

    def _connect(self, sdk: Any, access: Access, http_client: Any) -> Any:
        return sdk.AsyncOpenAI(base_url=access.url, api_key=access.key or "none", http_client=http_client)


class AnthropicEndpoint(Endpoint):
    library = "anthropic"
    default_url = "https://api.anthropic.com"
    url_variable = "ANTHROPIC_BASE_URL"
    key_variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")

    def _connect(self, sdk: Any, access: Access, http_client: Any) -> Any:
        is_token = access.key and access.key == os.environ.get("ANTHROPIC_AUTH_TOKEN", "").strip()
        credential = {"auth_token" if is_token else "api_key": access.key or "none"}
        return sdk.AsyncAnthropic(base_url=access.url, http_client=http_client, **credential)


class MalformedResponse(Exception):
    """A response is not what its protocol describes."""


def _parse(text: bytes | str) -> Any:
    try:
        return from_json(text)
    except ValueError:
        try:
            return json.loads(text)  # which also reads half of a surrogate pair
        except (ValueError, RecursionError):
            raise MalformedResponse(f"not JSON: {text[:80]!r}") from None


@cache
def _tls() -> Any:
    """One TLS context for all clients, since loading the trusted certificates is most of the cost of each."""
    return _sdk("httpx2").create_ssl_context()
