"""JSON in and out, and the one form that every refusal takes."""

import asyncio
import math
from base64 import b64decode
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar
from urllib.parse import quote

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import Response

from covey._json import to_json
from covey.agents.core._errors import ConversationBusy, RunInterrupted
from covey.agents.core._messages import Media
from covey.runtime._errors import (
    DamagedJournal,
    DefinitionChanged,
    NewerJournal,
    RunConflict,
    StoreError,
    UnknownQuestion,
    UnknownRun,
)
from covey.runtime._log import get_logger

log = get_logger("server")

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

BODY_SECONDS = 60
_ALWAYS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
RETRY_SOON = {"Retry-After": "1"}


class Query(BaseModel):
    """The base of a query in which an unknown parameter is an error. The gate has read the `access_token`."""

    model_config = ConfigDict(extra="forbid")

    access_token: Annotated[str, Field(exclude=True)] = ""


class Refused(Exception):
    """A request is answered with this status. The message is for the caller to read."""

    def __init__(self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.headers = status, code, headers or {}

    @property
    def body(self) -> dict[str, Any]:
        return {"error": {"code": self.code, "message": str(self)}}


def reply(data: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(data), status, {**_ALWAYS, **(headers or {})}, "application/json")


def download(data: bytes, name: str | None = None) -> Response:
    """A model or a tool made it, so a browser must never take it for a page of this site."""
    disposition = "attachment" if name is None else f"attachment; filename*=UTF-8''{quote(name, safe='')}"
    return Response(
        data, headers={**_ALWAYS, "Content-Disposition": disposition}, media_type="application/octet-stream"
    )


async def read_body(request: Request, kind: type[M], most: int) -> M:
    try:
        return kind.model_validate_json(await read_bytes(request, most))
    except ValidationError as error:
        raise _invalid("body", error) from None


async def read_bytes(request: Request, most: int) -> bytes:
    too_large = Refused(413, "body_too_large", f"A request's body may have {most:,} bytes.")
    stated = request.headers.get("content-length", "")
    if stated.isdecimal() and int(stated) > most:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > most:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise Refused(408, "body_incomplete", f"The whole body did not arrive in {BODY_SECONDS} seconds.") from None
    return bytes(body.removeprefix(b"\xef\xbb\xbf"))


def read_query(connection: HTTPConnection, kind: type[M], **overrides: str | list[str] | None) -> M:
    given = {**connection.query_params, **{name: value for name, value in overrides.items() if value}}
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        raise _invalid("query", error) from None


def storable(value: T) -> T:
    """A validator for free-form JSON: a parser takes numbers that no journal can hold."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            storable(each)
    elif (isinstance(value, int) and abs(value) >= 2**63) or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError("a number must be finite and fit in 64 bits, so send this one as text")
    return value


def read_media(base64: str, media_type: str) -> Media:
    try:
        return Media(b64decode(base64, validate=True), media_type)
    except ValueError:
        raise Refused(400, "invalid_request", "An attachment's data is not valid base64.") from None


def _invalid(part: str, error: ValidationError) -> Refused:
    faults = []
    for fault in error.errors()[:5]:
        place, cause = ".".join(map(str, fault["loc"])) or part, fault["msg"].removeprefix("Value error, ")
        faults.append(f"{place:.100}: {cause.removesuffix('.'):.300}.")
    return Refused(400, "invalid_request", f"The {part} is not valid. {' '.join(faults)}")


def refusal_for(error: Exception) -> Refused:
    """What a caller is told of an error. The text of one that may describe the server goes only to the log."""
    match error:
        case Refused():
            return error
        case HTTPException():
            codes = {401: "unauthorized", 403: "forbidden", 404: "unknown_route", 405: "wrong_method"}
            return Refused(error.status_code, codes.get(error.status_code, "refused"), error.detail, error.headers)
        case UnknownRun():
            return Refused(404, "unknown_run", "There is no run with this id.")
        case UnknownQuestion():
            return Refused(404, "unknown_question", str(error))
        case ConversationBusy():
            return Refused(409, "conversation_busy", str(error))
        case RunConflict():
            return Refused(409, "conflict", str(error))
        case DefinitionChanged():
            log.warning("run not continued", error=str(error))
            return Refused(409, "team_changed", "The run goes on when a node hosts the team as it was at its start.")
        case DamagedJournal() | NewerJournal():  # Unlike a store that is away, it is no use trying again soon.
            log.warning("run not read", error=str(error))
            return Refused(409, "unreadable_run", "The run's journal cannot be read. The server's log has the cause.")
        case StoreError() | RunInterrupted():
            log.warning("request not served", error=str(error))
            return Refused(503, "unavailable", "The server cannot reach its store, or is closing.", RETRY_SOON)
    return Refused(500, "server_error", "The server failed. Its log has the cause.")


async def _refuse(connection: HTTPConnection, error: Exception) -> Response:
    refusal = refusal_for(error)
    return reply(refusal.body, refusal.status, refusal.headers)


_EXPECTED = (Refused, HTTPException, UnknownRun, UnknownQuestion, ConversationBusy, RunConflict, DefinitionChanged)
ERROR_HANDLERS: dict[Any, Any] = dict.fromkeys((*_EXPECTED, StoreError, RunInterrupted, Exception), _refuse)
"""Starlette raises again what only the handler of `Exception` took, so that the ASGI server logs it."""
