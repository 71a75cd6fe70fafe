"""The SDK's JSON-RPC layer, within the server's limits."""

from contextlib import AsyncExitStack, nullcontext
from urllib.parse import quote

from a2a.server.context import ServerCallContext
from a2a.server.routes import ServerCallContextBuilder, create_agent_card_routes, create_jsonrpc_routes
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from covey.server._access import caller_of
from covey.server._http import read_bytes
from covey.server._service import Service
from covey.server._streams import while_connected
from covey.server.a2a._call import Call
from covey.server.a2a._card import card_of
from covey.server.a2a._handler import Handler


class Endpoint:
    def __init__(self, service: Service, has_token: bool) -> None:
        self._service, self._has_token = service, has_token
        (route,) = create_jsonrpc_routes(Handler(service), "/", _Contexts())
        self._dispatch = route.endpoint

    async def card(self, request: Request) -> Response:
        """Its URL is made from the request's, so it is right under any name and any prefix."""
        prefix = quote(request.scope["path"].removesuffix(AGENT_CARD_WELL_KNOWN_PATH))
        card = card_of(
            self._service.team, f"{request.url.scheme}://{request.url.netloc}{prefix}/v1/a2a", self._has_token
        )
        (route,) = create_agent_card_routes(card, cache_control="max-age=60")
        response: Response = await route.endpoint(request)
        return response

    async def call(self, request: Request) -> ASGIApp:
        body, observer = await read_bytes(request, self._service.limits.body_bytes), self._service.manager.observer

        async def respond(scope: Scope, receive: Receive, send: Send) -> None:
            async with AsyncExitStack() as held:
                call = Call(caller_of(request), held)
                with observer.within(request.headers.get("traceparent", "")) if observer else nullcontext():
                    response = await while_connected(receive, self._dispatch(_ReadRequest(scope, body, call)))
                if response is None:
                    return
                response.headers.update({"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"})
                if call.refusal:
                    response.status_code = call.refusal.status
                    response.headers.update(call.refusal.headers)
                await response(scope, receive, send)

        return respond


class _ReadRequest(Request):
    """A request whose body has been read already. The SDK would read one of any size, for any length of time."""

    def __init__(self, scope: Scope, content: bytes, call: Call) -> None:
        super().__init__(scope)
        self.content, self.call = content, call

    async def body(self) -> bytes:
        return self.content


class _Contexts(ServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        assert isinstance(request, _ReadRequest)
        return ServerCallContext(state={"headers": dict(request.headers), "call": request.call})
