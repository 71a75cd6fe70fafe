"""What the server and the inspector share: an ASGI app with a runtime and a gate."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Self

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import HTTPConnection
from starlette.routing import BaseRoute, Mount
from starlette.types import ASGIApp, Receive, Scope, Send

from covey.runtime._errors import CoveyError
from covey.runtime._runtime import Runtime
from covey.server._access import Gate
from covey.server._http import ERROR_HANDLERS, Refused
from covey.server._run_paths import keep_run_id_encoded


class Site:
    """`async with` makes it ready, and opens its runtime unless that is open. So does an ASGI server's lifespan."""

    def __init__(
        self, runtime: Runtime, gate: Gate, *, public: Sequence[BaseRoute], prefix: str, gated: Sequence[BaseRoute]
    ) -> None:
        self.runtime, self._gate = runtime, gate
        self._opened: AsyncExitStack | None = None
        cors = Middleware(
            CORSMiddleware,
            allow_origins=gate.origins,
            allow_methods=("GET", "POST", "DELETE"),
            allow_headers=("*",),
            allow_credentials=True,
            expose_headers=("Covey-Run-Id", "Retry-After"),
        )
        before_gated = [Middleware(self._behind_gate), Middleware(keep_run_id_encoded)]
        self._app = Starlette(
            routes=[Mount(prefix, routes=gated, middleware=before_gated), *public],
            middleware=[cors] if gate.origins else [],
            exception_handlers=ERROR_HANDLERS,
            lifespan=self._lifespan,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle an ASGI connection."""
        await self._app(scope, receive, send)

    async def __aenter__(self) -> Self:
        """Get ready for requests. A runtime that is not open yet is opened, and is closed when the block ends."""
        if self._opened:
            raise CoveyError(f"This {type(self).__name__} is open already.")
        async with AsyncExitStack() as stack:
            if not _is_open(self.runtime):
                await stack.enter_async_context(self.runtime)
            await self._prepare()
            self._opened = stack.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        opened, self._opened = self._opened, None
        if opened:
            await opened.aclose()

    async def _prepare(self) -> None:
        """What is left to do once the runtime is open."""

    @asynccontextmanager
    async def _lifespan(self, app: Starlette) -> AsyncIterator[None]:
        async with self:
            yield

    def _check_ready(self) -> None:
        if not self._opened:
            fix = "Where it is mounted, enter it with `async with` in the outer app's lifespan."
            raise Refused(503, "unavailable", f"The {type(self).__name__} is not open. {fix}")

    def _behind_gate(self, app: ASGIApp) -> ASGIApp:
        async def gated(scope: Scope, receive: Receive, send: Send) -> None:
            self._check_ready()
            scope["covey.caller"] = await self._gate.admit(HTTPConnection(scope))
            await app(scope, receive, send)

        return gated


def _is_open(runtime: Runtime) -> bool:
    try:
        return bool(runtime.address)
    except CoveyError:
        return False
