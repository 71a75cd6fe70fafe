"""The SDK's JSON-RPC layer, within the server's limits."""

from contextlib import AsyncExitStack, nullcontext
from urllib.parse import quote

from a2a.server.context import ServerCallContext
from a2a.server.request_handlers import build_error_response
from a2a.server.routes import ServerCallContextBuilder, create_agent_card_routes, create_jsonrpc_routes
from a2a.utils.constants import A2A_JSON_MEDIA_TYPE, AGENT_CARD_WELL_KNOWN_PATH
from a2a.utils.errors import ContentTypeNotSupportedError
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from covey.server._access import caller_of
from covey.server._http import read_bytes, reply
from covey.server._service import Service
from covey.server._streams import while_connected
from covey.server.a2a._call import Call
from covey.server.a2a._card import card_of
from covey.server.a2a._handler import Handler

_JSON = ("application/json", A2A_JSON_MEDIA_TYPE)


class Endpoint:
    def __init__(self, service: Service, has_token: bool) -> None:
        self._service, self._has_token = service, has_token
        (route,) = create_jsonrpc_routes(Handler(service), "/", _Contexts())
        self._dispatch = route.endpoint

    async def card(self, request: Request) -> Response:
        card = card_of(self._service.team, f"{_url_above(request, AGENT_CARD_WELL_KNOWN_PATH)}/v1/a2a", self._has_token)
        (route,) = create_agent_card_routes(card, cache_control="max-age=60")
        response: Response = await route.endpoint(request)
        return response

    async def call(self, request: Request) -> ASGIApp:
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() not in _JSON:
            return reply(build_error_response(None, ContentTypeNotSupportedError("Send the body as application/json.")))
        body, observer = await read_bytes(request, self._service.limits.body_bytes), self._service.manager.observer

        async def respond(scope: Scope, receive: Receive, send: Send) -> None:
            async with AsyncExitStack() as held:
                call = Call(caller_of(request), _url_above(request, "/a2a"), held)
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


def _url_above(request: Request, ending: str) -> str:
    """The request's URL without the end of its path, which is right under any name and any prefix."""
    path = request.scope["path"].removesuffix("/").removesuffix(ending)
    return f"{request.url.scheme}://{request.url.netloc}{quote(path)}"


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
