"""Requests to an MCP server with one set of credentials, and the bounded pool that keeps those sets apart."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

import anyio
import httpx2
from mcp import MCPError
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.shared.exceptions import SessionNotFoundError

from covey.agents.mcp._connection import Connection, is_lost, reason_for, was_not_received
from covey.agents.mcp._errors import MCPUnavailable
from covey.agents.mcp._target import Target
from covey.agents.tools._tool import Tool
from covey.runtime._errors import DefinitionError

T = TypeVar("T")

MOST_LINKS = 100
RETRY_DELAYS = (0.0, 0.25, 1.0, 2.0)


class Pool:
    """The links that were used last. While it is open, each keeps its connection between requests."""

    def __init__(self, target: Target, connect_timeout: float, elicits: bool) -> None:
        self.target, self.connect_timeout, self.elicits = target, connect_timeout, elicits
        self._links = OrderedDict[Hashable, Link]()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._users = 0
        self._kept: set[Connection] = set()

    @property
    def is_open_here(self) -> bool:
        return self._loop is asyncio.get_running_loop()

    def open(self) -> None:
        if self._loop and not self.is_open_here:
            raise DefinitionError(
                f"MCPServer({self.target.label!r}) is open on another event loop. Make an MCPServer for each loop."
            )
        self._loop = asyncio.get_running_loop()
        self._users += 1

    async def close(self) -> None:
        self._users -= 1
        if not self._users:
            kept, self._kept, self._loop = self._kept, set(), None
            for link in self._links.values():
                link.forget_connection()
            for connection in kept:
                connection.abandon()
            for connection in kept:
                await connection.close()

    def link(self, key: Hashable, auth: httpx2.Auth | None, whose: str) -> "Link":
        """The link for the credentials that `key` identifies. `whose` names their owner in errors."""
        known = self._links.pop(key, None)
        link = self._links[key] = known or Link(self, auth, whose)
        if len(self._links) > MOST_LINKS:
            oldest = self._links.popitem(last=False)[1]
            oldest.is_in_pool = False
            if self._loop:
                self._loop.call_soon_threadsafe(oldest.close_if_unused)
        return link

    def keep(self, connection: Connection) -> None:
        """Have `close` end this connection, or wait for its end."""
        self._kept = {each for each in self._kept if not each.is_closed} | {connection}


class Link:
    """One set of credentials, with its connection and the tools that the server lists for it."""

    def __init__(self, pool: Pool, auth: httpx2.Auth | None, whose: str) -> None:
        self._pool, self._auth, self._whose = pool, auth, whose
        self.label, self.connect_timeout = pool.target.label, pool.connect_timeout
        self.tools: Sequence[Tool] | None = None
        self.fresh_until = 0.0
        self.is_in_pool = True
        self._requests = 0
        self.forget_connection()

    @property
    def has_connected(self) -> bool:
        return self._shared is not None

    def forget_connection(self) -> None:
        self._shared: Connection | None = None
        self._lock = anyio.Lock()

    def close_if_unused(self) -> None:
        if self._shared and not (self.is_in_pool or self._requests):
            self._shared.abandon()

    async def request(
        self, send: Callable[[Connection], Awaitable[T]], *, repeatable: bool, delays: Sequence[float] = RETRY_DELAYS
    ) -> T:
        """Send a request. After a lost connection, retry only if it is `repeatable` or never reached the server."""
        waits = iter(delays)
        while True:
            try:
                async with self._connection() as connection:
                    return await send(connection)
            except Exception as error:
                if isinstance(reason := reason_for(error), OAuthError):
                    raise self._unauthorised(reason) from None
                if not is_lost(error):
                    raise
                cause = None if self._auth else error  # The errors of an `Auth` may quote a token.
                if not (repeatable or was_not_received(error)):
                    raise MCPUnavailable(
                        f'The connection to MCP server "{self.label}" was lost during the call, '
                        "which may or may not have taken effect."
                    ) from cause
                if (delay := next(waits, None)) is None:
                    is_safe = not self._auth or isinstance(reason, MCPError | OSError)
                    why = (str(reason) if is_safe else "") or type(reason).__name__
                    raise MCPUnavailable(f'MCP server "{self.label}" cannot be reached: {why}') from cause
            await anyio.sleep(delay)

    def _unauthorised(self, error: OAuthError) -> MCPUnavailable:
        fix = f"Check the credentials in `{'auth' if self._auth else 'headers'}`"
        if self._auth and isinstance(error, AuthorizationRequiredError):
            fix += ", or have the user sign in"
        return MCPUnavailable(f'MCP server "{self.label}" gave no access{self._whose}. {error}. {fix}.')

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[Connection]:
        is_shared = self._pool.is_open_here
        self._requests += is_shared
        try:
            connection = await self._shared_connection() if is_shared else await self._connect(None)
            is_own = connection is not self._shared
            try:
                yield connection
            except SessionNotFoundError:
                connection.abandon()
                raise
            finally:
                if is_own:
                    await connection.close()
        finally:
            if is_shared:
                self._requests -= 1
                self.close_if_unused()

    async def _shared_connection(self) -> Connection:
        async with (lock := self._lock):
            if self._shared and self._shared.alive:
                return self._shared
            if self._shared:
                self._forget_tools()
                await self._shared.close()
            connection = await self._connect(self._forget_tools)
            if self._pool.is_open_here and lock is self._lock:  # It may have been closed meanwhile.
                self._shared = connection
                self._pool.keep(connection)
            return connection

    async def _connect(self, on_tools_changed: Callable[[], None] | None) -> Connection:
        transport = self._pool.target.transport
        transport = partial(transport, auth=self._auth) if self._auth else transport
        connection = Connection(transport, on_tools_changed, self._pool.elicits)
        await connection.open(self.connect_timeout)
        return connection

    def _forget_tools(self) -> None:
        self.fresh_until = 0.0
