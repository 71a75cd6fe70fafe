"""A team as one model of OpenAI's Chat Completions protocol."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack
from dataclasses import asdict
from time import time
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from covey.agents.core._errors import RunInterrupted
from covey.agents.core._events import Checkpoint, ChildStarted, Replied, RunEnded, ToolStarted
from covey.agents.core._messages import Media, Message
from covey.agents.core._values import to_text
from covey.agents.runs._result import is_cut_short, usage_in
from covey.agents.runs._run import Run
from covey.runtime._errors import CoveyError
from covey.runtime._events import Event
from covey.server._access import Caller, caller_of
from covey.server._draft import Draft, writes_text
from covey.server._http import Refused, read_body, read_media, refusal_for, reply
from covey.server._service import Service, run_id_for
from covey.server._streams import frame, send_events, while_connected
from covey.server._views import error_view

STARTS_AGAIN = "[That reply was cut off, and starts again.]"
_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+);base64,(.*)", re.DOTALL)
_STATUSES = {"budget_exceeded": 429, "blocked": 400, "cancelled": 409, "run_failed": 500}
NOT_TO_BE_REPEATED = 424
"""Some clients repeat a request after a 409, a 429 or a 5xx, whatever its headers say."""


class Image(BaseModel):
    url: str


class Part(BaseModel):
    type: Literal["text", "image_url"]
    text: str = ""
    image_url: Image | None = None


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Part] | None = None

    @property
    def is_about_a_tool(self) -> bool:
        """Whether it is only a call, or a result, from the turn of another model in the same chat."""
        return self.role == "tool" or (self.role == "assistant" and not self.content)

    def message(self, caller: Caller) -> Message:
        parts = [Part(type="text", text=self.content)] if isinstance(self.content, str) else self.content or []
        text = "\n".join(part.text for part in parts if part.type == "text")
        if self.role == "assistant":
            return Message("assistant", text)
        if self.role != "user" and caller.trusted:
            return Message("system", text)
        return Message("user", text, media=tuple(_media(part.image_url.url) for part in parts if part.image_url))


class StreamOptions(BaseModel):
    include_usage: bool = False


class CompletionBody(BaseModel):
    """Fields that it lacks are ignored: the team's own models, settings and output type decide."""

    messages: Annotated[list[ChatMessage], Field(min_length=1, max_length=10_000)]
    stream: bool | None = False
    stream_options: StreamOptions | None = None
    n: Literal[1] | None = 1
    tool_choice: Any = None
    """A client's own tools are never called, so a request that insists on one cannot be met."""


class CompletionRoutes:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._model = {"id": service.team.name, "object": "model", "created": int(time()), "owned_by": "covey"}

    def routes(self) -> list[BaseRoute]:
        return [
            Route("/chat/completions", self.complete, methods=["POST"]),
            Route("/models", self.models),
            Route("/models/{name:path}", self.model),
        ]

    async def models(self, request: Request) -> Response:
        return reply({"object": "list", "data": [self._model]})

    async def model(self, request: Request) -> Response:
        if request.path_params["name"] != self._model["id"]:
            raise Refused(404, "unknown_model", f'The only model here is "{self._model["id"]}".')
        return reply(self._model)

    async def complete(self, request: Request) -> ASGIApp:
        service, caller = self._service, caller_of(request)
        chat = await read_body(request, CompletionBody, service.limits.body_bytes)
        if chat.tool_choice not in (None, "auto", "none"):
            raise Refused(400, "invalid_request", 'The team calls only its own tools. Leave "tool_choice" out.')
        if chat.messages[-1].role != "user":
            raise Refused(400, "invalid_request", 'The last message is the task, so its role must be "user".')
        *history, task = (said.message(caller) for said in chat.messages if not said.is_about_a_tool)
        key = request.headers.get("idempotency-key")

        async def respond(scope: Scope, receive: Receive, send: Send) -> None:
            async with AsyncExitStack() as stack:
                stack.enter_context(service.following(caller))
                if key:  # The client can come back for it, so it outlives the request.
                    run = await service.start(caller, task, history=history, run_id=run_id_for(caller, "chat", key))
                else:
                    run = await stack.enter_async_context(service.stream(caller, task, history=history))
                completion = Completion(service, run, caller, is_repeatable=bool(key))
                if chat.stream:
                    with_usage = bool(chat.stream_options and chat.stream_options.include_usage)
                    await send_events(receive, send, completion.chunks(with_usage), completion.headers)
                    return
                try:
                    response = await while_connected(receive, completion.whole())
                except asyncio.CancelledError:  # The server is stopping, and would answer 500 by itself.
                    await completion.cut_off(RunInterrupted("The server is stopping."))(scope, receive, send)
                    raise
                if response:
                    await response(scope, receive, send)

        return respond


class Completion:
    """One run, as one reply."""

    def __init__(self, service: Service, run: Run[Any], caller: Caller, *, is_repeatable: bool) -> None:
        """A request `is_repeatable` if sending it again joins the same run."""
        self._team, self._run, self._caller, self._is_repeatable = service.team, run, caller, is_repeatable
        self._events: list[Event] = []
        self._head = {"id": f"chatcmpl-{run.id}", "created": int(time()), "model": service.team.name}
        # Clients repeat a failed request by themselves, and a second run would call the same tools again.
        self.headers = {"Covey-Run-Id": run.id, "X-Should-Retry": "false"}

    async def whole(self) -> Response:
        try:
            async for _ in self._follow():
                pass
        except CoveyError as failure:
            return self.cut_off(failure)
        ended = self._ended
        if error := error_view(ended, self._caller):
            is_safe = self._is_repeatable or error["code"] == "blocked" or not _may_have_acted(self._events)
            return reply({"error": error}, _STATUSES[error["code"]] if is_safe else NOT_TO_BE_REPEATED, self.headers)
        message = {"role": "assistant", "content": _content(ended)}
        choice = {"index": 0, "message": message, "finish_reason": self._finish_reason}
        body = {"choices": [choice], "usage": _usage(self._events), "covey": _about(ended)}
        return reply(self._head | {"object": "chat.completion"} | body, headers=self.headers)

    def cut_off(self, error: Exception) -> Response:
        """The reply when the run cannot be followed to its end. Another node may yet go on with it."""
        refusal = refusal_for(error)
        if self._is_repeatable:
            return reply(refusal.body, refusal.status, {"Covey-Run-Id": self._run.id, **refusal.headers})
        return reply(refusal.body, NOT_TO_BE_REPEATED, self.headers)

    async def chunks(self, with_usage: bool) -> AsyncGenerator[str, None]:
        yield self._chunk({"role": "assistant", "content": ""})
        writer, is_text = Writer(), writes_text(self._team)
        async for event in self._follow():
            if is_text and (text := writer.follow(event)):
                yield self._chunk({"content": text})
        ended = self._ended
        if error := error_view(ended, self._caller):
            yield frame({"error": error})
            return
        if text := writer.finish(_content(ended)):
            yield self._chunk({"content": text})
        yield self._chunk({}, self._finish_reason, covey=_about(ended))
        if with_usage:
            yield self._chunk({}, choices=[], usage=_usage(self._events))
        yield "data: [DONE]\n\n"

    async def _follow(self) -> AsyncIterator[Event]:
        """The events up to the first end: a quick answer may have the run go on past it."""
        async for event in self._run:
            self._events.append(event)
            if isinstance(event, RunEnded):
                return
            yield event

    @property
    def _ended(self) -> RunEnded:
        ended = self._events[-1]
        assert isinstance(ended, RunEnded)
        return ended

    @property
    def _finish_reason(self) -> str:
        ended = self._ended
        cut = ended.status == "completed" and is_cut_short(ended.output, ended.agent, self._events)
        return "length" if cut else "stop"

    def _chunk(self, delta: dict[str, str], finish_reason: str | None = None, **more: Any) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return frame(self._head | {"object": "chat.completion.chunk", "choices": [choice]} | more)


class Writer:
    """Joins the replies of a run into one text that only grows, with an empty line between them."""

    def __init__(self) -> None:
        self._draft = Draft()

    def follow(self, event: Event) -> str:
        has_written = self._draft.path is not None
        if not self._draft.follow(event):
            return ""
        if not self._draft.pieces:
            return f"\n\n{STARTS_AGAIN}"
        return ("\n\n" if has_written and len(self._draft.pieces) == 1 else "") + self._draft.pieces[-1]

    def finish(self, answer: str) -> str:
        """The answer, unless it is the reply that was written last."""
        if answer in ("", self._draft.text):
            return ""
        return answer if self._draft.path is None else f"\n\n{answer}"


def _may_have_acted(events: list[Event]) -> bool:
    """Whether a tool has begun, or a function of the user's own has done anything that the journal knows of."""
    return any(isinstance(event, ToolStarted | Replied | Checkpoint | ChildStarted) for event in events)


def _content(ended: RunEnded) -> str:
    if ended.status != "waiting":
        return to_text(ended.output)
    if not ended.pending:
        return "The work is not finished yet, and goes on later."
    return "\n\n".join(q.prompt if q.kind == "input" else f"Waiting for a person. {q.prompt}" for q in ended.pending)


def _about(ended: RunEnded) -> dict[str, Any]:
    return {"run_id": ended.run_id, "status": ended.status, "pending": [asdict(each) for each in ended.pending]}


def _usage(events: list[Event]) -> dict[str, int]:
    usage = usage_in(events)
    return {"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens, "total_tokens": usage.tokens}


def _media(url: str) -> Media:
    if (match := _DATA_URL.fullmatch(url)) is None:
        raise Refused(400, "invalid_request", "Send an image as a base64 data: URL. This server fetches nothing.")
    return read_media(match[2], match[1])
