"""The files of the web pages. They hold no data, so they are outside the gate: a page must load to ask for a token."""

from functools import cache
from importlib.resources import files
from typing import Literal

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from covey.server._http import Refused

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def page_routes(page: Literal["inspector", "chat"]) -> list[BaseRoute]:
    """The page at `/`, and under `/assets` its own files and those that the pages share."""

    async def asset(request: Request) -> Response:
        folder, name = request.path_params.get("folder", page), request.path_params.get("name", "index.html")
        if folder not in (page, "shared") or (content := _assets(folder).get(name)) is None:
            raise Refused(404, "unknown_route", "Not Found")
        return Response(content, headers=_HEADERS, media_type=_TYPES[name.rpartition(".")[2]])

    return [Route("/", asset), Route("/assets/{folder}/{name}", asset)]


@cache
def _assets(folder: str) -> dict[str, bytes]:
    found = (files("covey.server") / "pages" / folder).iterdir()
    return {each.name: each.read_bytes() for each in found if each.name.rpartition(".")[2] in _TYPES}
