"""A team behind an HTTP API."""

import asyncio
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from covey.agents.members._member import Member
from covey.agents.models._pool import ModelSpec
from covey.agents.speech._voice import Voice
from covey.runtime._errors import DefinitionError, MissingExtra, StoreError
from covey.runtime._run_record import RunKey
from covey.runtime._runtime import Runtime
from covey.server._access import Gate, Identify
from covey.server._chat_page import ChatPageRoutes
from covey.server._completions import CompletionRoutes
from covey.server._conversations import ConversationRoutes
from covey.server._files import FileRoutes
from covey.server._http import Refused, reply
from covey.server._pages import page_routes
from covey.server._runs import RunRoutes
from covey.server._service import Limits, Service
from covey.server._site import Site
from covey.server._voice import VoiceRoutes
from covey.server.a2a._routes import A2ARoutes

HEALTH_SECONDS = 2


class Server(Site):
    """An ASGI app that serves one agent or team, which it hosts on `runtime` with `deps` and `models`.

    It has an API for runs and conversations, an OpenAI-compatible route, and a chat page at its root. With their extras
    it also speaks AG-UI and A2A, and with a `voice` it can be spoken to. Run it under an ASGI server, or mount it in
    another app and enter it with `async with` in that app's lifespan.

    `token` is a bearer token that every caller must send. `identify` turns a request into a `Caller`, or into None to
    refuse it. With neither, the server answers only its own machine. `hosts` are the names that it answers as, besides
    localhost and IP addresses, and `origins` are the sites whose pages may call it. `limits` bounds its load.
    """

    def __init__(
        self,
        team: Member[Any],
        runtime: Runtime,
        *,
        token: str | None = None,
        identify: Identify | None = None,
        hosts: Sequence[str] = (),
        origins: Sequence[str] = (),
        limits: Limits | None = None,
        deps: Any = None,
        models: Mapping[str, ModelSpec] | None = None,
        voice: Voice | None = None,
    ) -> None:
        if not (isinstance(team, Member) and isinstance(runtime, Runtime)):
            raise DefinitionError(f"Server takes an agent or a team and a Runtime, not {team!r:.80}, {runtime!r:.80}.")
        self.team, self._deps, self._models, self._voice = team, deps, models, voice
        self._service = service = Service(team, runtime, limits or Limits())
        # Whatever is listed here is served under /v1, and only to callers that have passed the gate.
        groups = RunRoutes(service), FileRoutes(service), ConversationRoutes(service), CompletionRoutes(service)
        gated = [route for group in groups for route in group.routes()]
        gated += _ag_ui_routes(service)
        gated += ChatPageRoutes(service).routes()
        if voice is not None:
            gated += VoiceRoutes(service, voice).routes()
        gate = Gate(token, identify, hosts, origins)
        a2a = A2ARoutes(service, gate, has_token=token is not None)
        public = [Route("/health", self._health), *a2a.public_routes(), *page_routes("chat")]
        super().__init__(runtime, gate, public=public, prefix="/v1", gated=[*gated, *a2a.routes()])

    async def _prepare(self) -> None:
        if self._voice:
            await self._voice.load()
        hosted = self._service.manager.hosted.like(self.team)
        if not (hosted and hosted.member is self.team and self._deps is None and self._models is None):
            await self.runtime.host(self.team, deps=self._deps, models=self._models)

    async def _health(self, request: Request) -> Response:
        self._check_ready()
        try:
            async with asyncio.timeout(HEALTH_SECONDS):
                await self.runtime.store.index.get(RunKey("", ""))
        except TimeoutError:
            raise StoreError(f"The store did not answer a health check in {HEALTH_SECONDS} seconds.") from None
        return reply({"status": "ok"})


def _ag_ui_routes(service: Service) -> list[BaseRoute]:
    if find_spec("ag_ui"):
        from covey.server.ag_ui._routes import AGUIRoutes

        return AGUIRoutes(service).routes()

    async def missing(request: Request) -> Response:
        raise Refused(501, "missing_extra", str(MissingExtra("AG-UI", "ag-ui")))

    return [Route("/ag-ui", missing, methods=["POST"])]
