"""One connection to an MCP server, which any task may use or close."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from contextvars import Context
from typing import Any, TypeVar

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.shared.message import SessionMessage
from mcp.types import (
    INVALID_REQUEST,
    ElicitRequestParams,
    ElicitResult,
    ErrorData,
    JSONRPCResponse,
    ToolListChangedNotification,
)
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from covey.agents.mcp._schema import mend_listing

_LONGEST_WAIT_TO_LISTEN = 60
T = TypeVar("T")
Transport = Callable[..., AbstractAsyncContextManager[Any]]
Answerer = Callable[[ElicitRequestParams], ElicitResult | None]


class Unanswered(Exception):
    """A request was cancelled, because the server asked something during it that only a person can answer."""

    def __init__(self, question: ElicitRequestParams) -> None:
        self.question = question


class Connection:
    """An SDK client that lives in a task of its own from `open` to `close`, so a server that dies cancels no caller.

    It needs that task because it holds cancel scopes, which must be left by the task that entered them.
    """

    def __init__(self, transport: Transport, on_tools_changed: Callable[[], None] | None, elicits: bool) -> None:
        self._transport, self._on_tools_changed, self._elicits = transport, on_tools_changed, elicits
        self._one_request = anyio.Lock()
        self._on_question: Callable[[ElicitRequestParams], Awaitable[ElicitResult | None]] | None = None
        self._ended = anyio.Event()
        self._connecting = anyio.CancelScope()
        self._failure: Exception | None = None

    @property
    def alive(self) -> bool:
        return not self._ended.is_set()

    @property
    def is_closed(self) -> bool:
        return self._task.done()

    async def open(self, timeout: float) -> None:
        """Raises `ConnectionError`, whose cause is the reason unless the time ran out."""
        ready = anyio.Event()
        # With the caller's context variables, it would keep the run that happened to open it in memory.
        self._task = asyncio.create_task(self._hold(ready), name="covey MCP connection", context=Context())
        try:
            with anyio.move_on_after(timeout):
                await ready.wait()
        finally:
            if not ready.is_set():
                self._connecting.cancel()
                await self.close()
        if not self.alive:
            await self.close()
            raise ConnectionError(f"no answer in {timeout:g} seconds") from self._failure

    async def request(self, send: Callable[[Client], Awaitable[T]], answer: Answerer | None = None) -> T:
        """Make a request during which the server may ask questions. Raises `Unanswered` if `answer` gives None.

        Before protocol 2026-07-28, a question comes while the request is open, and does not say which request it
        belongs to. Requests then go one at a time, so that no run gets another's question.
        """
        if not self._elicits or self.client.protocol_version in MODERN_PROTOCOL_VERSIONS:
            return await send(self.client)
        unanswered: list[ElicitRequestParams] = []
        scope, ended = anyio.CancelScope(), anyio.Event()

        async def on_question(question: ElicitRequestParams) -> ElicitResult | None:
            if answer is None:
                return None
            if (reply := answer(question)) is None:
                unanswered.append(question)
                scope.cancel()
                await ended.wait()  # A reply that came before the cancellation would let the tool go on.
            return reply

        async with self._one_request:
            if not self.alive:
                raise ConnectionError("the connection has closed")
            self._on_question = on_question
            try:
                with scope:
                    return await send(self.client)
            except asyncio.CancelledError:
                self.abandon()  # The server may still be at work on it, and ask during the next request.
                raise
            finally:
                self._on_question = None
                ended.set()
        raise Unanswered(unanswered[0])

    def abandon(self) -> None:
        """Begin to close, without waiting."""
        self._ended.set()

    async def close(self) -> None:
        self.abandon()
        with anyio.CancelScope(shield=True):
            await asyncio.shield(self._task)

    async def _hold(self, ready: anyio.Event) -> None:
        try:
            with self._connecting:
                # A result that strays from its declared schema is still the result of a call that was made.
                client = Client(
                    self._streams(),
                    message_handler=self._notice,
                    elicitation_callback=self._asked if self._elicits else None,
                    cache=None,
                    validate_tool_results=False,
                )
                async with client as self.client, anyio.create_task_group() as group:
                    if self._on_tools_changed:
                        group.start_soon(self._listen, self._on_tools_changed)
                    ready.set()
                    await self._ended.wait()
                    group.cancel_scope.cancel()
        except Exception as error:
            self._failure = error  # `open` reports it. Later, each request in flight fails by itself.
        finally:
            self._ended.set()
            ready.set()

    @asynccontextmanager
    async def _streams(self) -> AsyncIterator[Any]:
        """Relay what the server writes: to mend its tool list, and to learn of its death before a call is lost."""
        sender, receiver = anyio.create_memory_object_stream[Any]()

        async def relay() -> None:
            with sender, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for item in read:
                    match item:
                        case SessionMessage(message=JSONRPCResponse(result={"tools": list(tools)})):
                            mend_listing(tools)
                    await sender.send(item)
            self._ended.set()

        async with self._transport() as (read, write), anyio.create_task_group() as group:
            group.start_soon(relay)
            with receiver:
                yield receiver, write
            group.cancel_scope.cancel()

    async def _asked(self, context: object, params: ElicitRequestParams) -> ElicitResult | ErrorData:
        reply = await self._on_question(params) if self._on_question else None
        return reply or ErrorData(code=INVALID_REQUEST, message="A person can be asked only during a tool call.")

    async def _notice(self, message: object) -> None:
        if self._on_tools_changed and isinstance(message, ToolListChangedNotification):
            self._on_tools_changed()

    async def _listen(self, on_tools_changed: Callable[[], None]) -> None:
        """From protocol 2026-07-28 on, a server tells of changes only on a stream that the client asks for."""
        tools, wait = self.client.server_capabilities.tools, 1
        while tools and tools.list_changed:
            try:
                async with self.client.listen(tools_list_changed=True) as changes:
                    on_tools_changed()  # Changes from before the stream opened are not sent.
                    wait = 1 if changes.honored.tools_list_changed else _LONGEST_WAIT_TO_LISTEN
                    async for _ in changes:
                        on_tools_changed()
            except ListenNotSupportedError:
                return  # An older server sends them unasked, to `_notice`.
            except (MCPError, OAuthError, SubscriptionLost, OSError):
                wait = min(2 * wait, _LONGEST_WAIT_TO_LISTEN)  # It is restarting, or refuses for now.
            await anyio.sleep(wait)


def stdio_transport(command: list[str], env: dict[str, str], cwd: str | None) -> Transport:
    parameters = StdioServerParameters(command=command[0], args=command[1:], env=env, cwd=cwd)
    # A notebook replaces sys.stderr with something that a child process cannot inherit.
    return lambda: stdio_client(parameters, sys.__stderr__ or sys.stderr)


@asynccontextmanager
async def http_transport(url: str, headers: dict[str, str], auth: httpx2.Auth | None = None) -> AsyncIterator[Any]:
    # Each call has its tool's timeout, so reading has none of its own.
    timeout = httpx2.Timeout(30, read=None, pool=None)
    async with (
        _HTTPClient(headers=headers, auth=auth, timeout=timeout) as http,
        streamable_http_client(url, http_client=http, keep_open_on_network_error=True) as streams,
    ):
        yield streams


class _HTTPClient(httpx2.AsyncClient):
    """Raises a clear error for refused credentials. The SDK would report only that there was an error.

    A response hook would not do, since it also sees the refusals that an `Auth` goes on to put right.
    """

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        response = await super().send(request, **options)
        if response.status_code in (401, 403) and request.method == "POST":
            await response.aclose()
            raise AuthorizationRequiredError(f"It answered {response.status_code}")
        return response


def is_lost(error: Exception) -> bool:
    """Whether the connection failed, and not only this request."""
    return isinstance(error, ConnectionError | ConnectionClosedError | SessionNotFoundError)


def was_not_received(error: Exception) -> bool:
    """Whether the server cannot have acted on the request."""
    unsent = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
    return unsent or isinstance(error, ConnectionError | SessionNotFoundError)


def reason_for(error: BaseException) -> BaseException:
    """What went wrong, without the groups around it or the `ConnectionError` of `Connection.open`."""
    if type(error) is ConnectionError:
        error = error.__cause__ or error
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
