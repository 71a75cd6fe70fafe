"""A run's id in a route's path. It may hold a slash, as the ids that `map` and triggers make do."""

from urllib.parse import quote, unquote

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

_BEFORE_AN_ID = (["runs"], ["page", "runs"])


def run_id_of(connection: HTTPConnection) -> str:
    id: str = connection.path_params["id"]
    return unquote(id)


def keep_run_id_encoded(app: ASGIApp) -> ASGIApp:
    """Middleware for a `Mount`. Routes are matched against the decoded path, in which `%2F` would end the id."""

    async def encoded(scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"].removeprefix(scope["root_path"])
        segments = _segments(path, scope.get("raw_path") or b"")
        for before in _BEFORE_AN_ID:
            if segments[: (at := len(before))] == before and len(segments) > at:
                segments[at] = quote(segments[at], safe="")
                scope = {**scope, "path": "/".join([scope["path"].removesuffix(path), *segments])}
        await app(scope, receive, send)

    return encoded


def _segments(path: str, raw_path: bytes) -> list[str]:
    """The decoded segments of `path`, divided as the client sent them. `raw_path` has any prefix before them.

    ASGI makes `raw_path` optional, and an outer app may have rewritten `path` alone. Then every slash divides.
    """
    sent = [unquote(segment) for segment in raw_path.split(b"/")]
    start, length = len(sent), 0
    while start and length < len(path):
        start -= 1
        length += 1 + len(sent[start])
    return sent[start:] if "/".join(["", *sent[start:]]) == path else path.split("/")[1:]
