"""The routes under /v1/runs."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect

from covey._json import to_json
from covey.agents.runs._manager import check_not_set_aside
from covey.agents.runs._open_questions import unanswered
from covey.agents.runs._options import RunOptions
from covey.agents.runs._run import Run
from covey.agents.runs._runs import Runs, run_info
from covey.agents.runs._signals import NOTE
from covey.runtime._errors import CoveyError
from covey.runtime._labels import FROM_CONVERSATION, checked_labels
from covey.runtime._names import LONGEST_ID
from covey.server._access import Caller, caller_of
from covey.server._answers import AnswerBody, Feedback, SayBody, SignalBody, read_feedback
from covey.server._filters import RunFilter, read_filter
from covey.server._http import Refused, read_body, read_query, refusal_for, reply, storable
from covey.server._run_paths import run_id_of
from covey.server._service import Service, check_may_delete, key_of
from covey.server._streams import frame, send_events, while_connected
from covey.server._views import event_view, run_view, set_aside_view

Data = Annotated[dict[str, Any], AfterValidator(storable)]
Labels = Annotated[dict[str, str], AfterValidator(checked_labels)]
MOST_SAID = 1000
_LISTED = ("id", "team", "version", "status", "created", "updated", "conversation", "task", "seconds", "usd", "tokens")


class StartBody(BaseModel):
    model_config = ConfigDict(extra="forbid")

    task: Annotated[str, Field(min_length=1)] | Data
    run_id: Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.:@-]*$", max_length=200)] | None = None
    conversation: Annotated[str, Field(min_length=1, max_length=LONGEST_ID)] | None = None
    if_busy: Literal["queue", "reject", "cancel"] = "queue"
    context: Data | None = None
    labels: Labels | None = None
    wait: bool = False
    stream: bool = False

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.wait and self.stream:
            raise ValueError('give "wait" or "stream", not both')
        return self

    @property
    def options(self) -> RunOptions:
        return RunOptions(
            run_id=self.run_id,
            conversation=self.conversation,
            if_busy=self.if_busy,
            context=self.context,
            labels=self.labels,
        )


class Listing(RunFilter):
    version: Annotated[str, Field(max_length=200)] | None = None
    limit: Annotated[int, Field(ge=1, le=1000)] = 100


class Cursor(BaseModel):
    after: Annotated[int, Field(ge=0, lt=2**63)] = 0


class RunRoutes:
    def __init__(self, service: Service) -> None:
        self._service, self._most = service, service.limits.body_bytes

    def routes(self) -> list[BaseRoute]:
        return [
            Route("/runs", self.start, methods=["POST"]),
            Route("/runs", self.listing),
            Route("/runs/{id}", self.show),
            Route("/runs/{id}", self.delete, methods=["DELETE"]),
            Route("/runs/{id}/events", self.events),
            WebSocketRoute("/runs/{id}/events", self.socket),
            Route("/runs/{id}/answers", self.answer, methods=["POST"]),
            Route("/runs/{id}/signals", self.signal, methods=["POST"]),
            Route("/runs/{id}/say", self.say, methods=["POST"]),
            Route("/runs/{id}/resume", self.resume, methods=["POST"]),
            Route("/runs/{id}/cancel", self.cancel, methods=["POST"]),
            Route("/runs/{id}/feedback", self.give_feedback, methods=["POST"]),
            Route("/runs/{id}/feedback", self.feedback),
        ]

    async def start(self, request: Request) -> ASGIApp:
        service, caller, body = self._service, caller_of(request), await read_body(request, StartBody, self._most)
        if FROM_CONVERSATION in (body.labels or ()):
            raise Refused(400, "invalid_request", f'The label "{FROM_CONVERSATION}" is Covey\'s own.')
        if body.context is not None and not caller.trusted:
            raise Refused(403, "forbidden", "Only a trusted caller may send a context.")

        async def stream(scope: Scope, receive: Receive, send: Send) -> None:
            with service.following(caller):
                async with service.stream(caller, body.task, **body.options) as run:
                    await send_events(receive, send, _frames(run, 0, caller), {"Covey-Run-Id": run.id})

        if body.stream:
            return stream
        if not body.wait:
            return await self._reply(await service.start(caller, body.task, **body.options), caller, 202)
        with service.following(caller):
            run = await service.start(caller, body.task, **body.options)
            await while_connected(request.receive, run.wait())
        return await self._reply(run, caller)

    async def listing(self, request: Request) -> Response:
        runs = await self._service.runs(caller_of(request), **read_filter(request, Listing).model_dump())
        return reply({"runs": [{field: getattr(run, field) for field in (*_LISTED, "labels")} for run in runs]})

    async def show(self, request: Request) -> Response:
        return await self._reply(await self._find(request), caller_of(request))

    async def events(self, request: Request) -> ASGIApp:
        caller, run = caller_of(request), await self._find_to_follow(request)
        after = read_query(request, Cursor, after=request.headers.get("last-event-id")).after
        if after and await self._service.is_over(run, after):
            return Response(status_code=204)  # the only way to tell an EventSource not to come back

        async def stream(scope: Scope, receive: Receive, send: Send) -> None:
            with self._service.following(caller):
                await send_events(receive, send, _frames(run, after, caller), {})

        return stream

    async def socket(self, socket: WebSocket) -> None:
        caller, run, after = caller_of(socket), await self._find_to_follow(socket), read_query(socket, Cursor).after

        async def follow() -> None:
            try:
                async for event in self._service.events(run, after):
                    if view := event_view(event, caller):
                        await socket.send_text(to_json(view))
            except CoveyError as error:
                await socket.close(1013, refusal_for(error).code)
            else:
                await socket.close()

        with self._service.following(caller), suppress(WebSocketDisconnect):
            await socket.accept()
            await while_connected(socket.receive, follow())

    async def answer(self, request: Request) -> Response:
        caller, run = caller_of(request), await self._find(request)
        body = await read_body(request, AnswerBody, self._most)
        await self._service.answer(caller, run, body.question_id, body.answer)
        return await self._reply(run, caller, 202)

    async def signal(self, request: Request) -> Response:
        caller, run = caller_of(request), await self._find(request)
        if not caller.can_signal:
            raise Refused(403, "forbidden", "A signal needs a caller with can_signal.")
        await (await read_body(request, SignalBody, self._most)).send(run, caller.name)
        return await self._reply(run, caller, 202)

    async def say(self, request: Request) -> Response:
        run, body = await self._find(request), await read_body(request, SayBody, self._most)
        letters = await self._service.runtime.store.inbox.letters(key_of(run))
        if sum(key.startswith(NOTE) for key, _ in letters) >= MOST_SAID:
            raise Refused(409, "too_many_messages", f"A run takes {MOST_SAID:,} messages. Start another.")
        await run.say(body.text)
        return await self._reply(run, caller_of(request), 202)

    async def resume(self, request: Request) -> Response:
        caller, run = caller_of(request), await self._find(request)
        await self._service.resume(caller, run)
        return await self._reply(run, caller, 202)

    async def delete(self, request: Request) -> Response:
        run = await self._find(request)
        check_may_delete(caller_of(request))
        await Runs(self._service.runtime).delete(run.id, scope=run.scope)
        return Response(status_code=204)

    async def cancel(self, request: Request) -> Response:
        caller, run = caller_of(request), await self._find(request)
        await run.cancel(by=caller.name)
        return await self._reply(run, caller)

    async def give_feedback(self, request: Request) -> Response:
        run, body = await self._find(request), await read_body(request, Feedback, self._most)
        return reply(await body.keep(self._service.runtime.store, key_of(run), caller_of(request).name), 201)

    async def feedback(self, request: Request) -> Response:
        """A customer is not shown what staff have said of their run."""
        caller, run = caller_of(request), await self._find(request)
        feedback = await read_feedback(self._service.runtime.store, key_of(run))
        is_customer = caller.labels and not caller.trusted
        return reply({"feedback": [each for each in feedback if not is_customer or each["by"] == caller.name]})

    async def _find(self, connection: HTTPConnection) -> Run[Any]:
        return await self._service.find(caller_of(connection), run_id_of(connection))

    async def _find_to_follow(self, connection: HTTPConnection) -> Run[Any]:
        """A run that was set aside is refused before its stream opens, so that a browser does not keep coming back."""
        run = await self._find(connection)
        check_not_set_aside(await self._service.manager.record(key_of(run)))
        return run

    async def _reply(self, run: Run[Any], caller: Caller, status: int = 200) -> Response:
        manager, key = self._service.manager, key_of(run)
        if (info := run_info(await manager.record(key))).set_aside:
            return reply(set_aside_view(info, caller), status)
        snapshot = await manager.snapshot(key)
        is_owned = bool(snapshot.ended and snapshot.ended.waits) and (await manager.record(key)).status == "running"
        pending = await unanswered(manager.store, snapshot)
        return reply(run_view(info, snapshot, pending, caller, is_owned=is_owned), status)


async def _frames(run: Run[Any], after: int, caller: Caller) -> AsyncGenerator[str, None]:
    yield "retry: 1000\n\n"
    async for event in run.events(after):
        if view := event_view(event, caller):
            yield frame(view, id=event.seq)
