"""The A2A routes, which exist only with the `a2a` extra."""

import asyncio
from importlib.util import find_spec
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp

from covey.server._access import Gate
from covey.server._service import Service

if TYPE_CHECKING:
    from covey.server.a2a._endpoint import Endpoint


class A2ARoutes:
    """The SDK is slow to import, so that waits for the first request that needs it, and is done in a thread."""

    def __init__(self, service: Service, gate: Gate, *, has_token: bool) -> None:
        self._service, self._gate, self._has_token = service, gate, has_token
        self._is_installed = bool(find_spec("a2a") and find_spec("sse_starlette"))
        self._endpoint: Endpoint | None = None

    def public_routes(self) -> list[BaseRoute]:
        """A client reads the card to learn which credentials it needs, so the card itself needs none."""
        return [Route("/.well-known/agent-card.json", self.card)] if self._is_installed else []

    def routes(self) -> list[BaseRoute]:
        """Some clients add a slash to the card's URL, and follow no redirect."""
        return [Route(path, self.call, methods=["POST"]) for path in ("/a2a", "/a2a/")] if self._is_installed else []

    async def card(self, request: Request) -> Response:
        self._gate.check_source(request)
        return await (await self._loaded()).card(request)

    async def call(self, request: Request) -> ASGIApp:
        return await (await self._loaded()).call(request)

    async def _loaded(self) -> "Endpoint":
        def load() -> "Endpoint":
            from covey.server.a2a._endpoint import Endpoint

            return Endpoint(self._service, self._has_token)

        self._endpoint = self._endpoint or await asyncio.to_thread(load)
        return self._endpoint
