"""The AG-UI route. A thread is a conversation, and a request either starts a run in it or follows one on."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import asdict
from typing import Any, cast

from ag_ui import core as ui
from starlette.requests import Request
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from covey._json import waits_view
from covey.agents.core._events import RunEnded
from covey.agents.core._questions import Answer, Question
from covey.agents.runs._conversation import Conversation
from covey.agents.runs._conversation_queue import clear_head
from covey.agents.runs._open_questions import unanswered
from covey.agents.runs._result import usage_in
from covey.agents.runs._run import Run
from covey.runtime._errors import CoveyError, UnknownRun
from covey.runtime._events import Event
from covey.runtime._names import LONGEST_ID
from covey.runtime._run_record import RunKey
from covey.server._access import Caller, caller_of
from covey.server._http import Refused, read_body, refusal_for
from covey.server._service import Service, check_may_answer, key_of, may_answer, run_id_for
from covey.server._streams import frame, send_events
from covey.server._views import error_view
from covey.server.ag_ui._input import history_in, task_in, unsent, written_last
from covey.server.ag_ui._interrupts import InterruptId, answer_in, unknown_interrupt
from covey.server.ag_ui._messages import Events
from covey.server.ag_ui._state import context_in
from covey.server.ag_ui._translator import Translator

MOST_MESSAGES = 10_000


class AGUIRoutes:
    def __init__(self, service: Service) -> None:
        self._service = service

    def routes(self) -> list[BaseRoute]:
        return [Route("/ag-ui", self.run, methods=["POST"])]

    async def run(self, request: Request) -> ASGIApp:
        service, caller = self._service, caller_of(request)
        body = await read_body(request, ui.RunAgentInput, service.limits.body_bytes)
        if not 0 < len(body.thread_id) <= LONGEST_ID:
            raise Refused(400, "invalid_request", f"A threadId has 1 to {LONGEST_ID} characters.")
        if len(body.messages) > MOST_MESSAGES:
            raise Refused(400, "invalid_request", f"A request may have {MOST_MESSAGES:,} messages.")
        exchange = _Exchange(service, caller, body, await service.conversation(caller, body.thread_id))

        async def respond(scope: Scope, receive: Receive, send: Send) -> None:
            with service.following(caller):
                async with exchange.new_run() as run:
                    await send_events(receive, send, exchange.frames(run), {"Covey-Run-Id": run.id} if run else {})

        return respond


class _Exchange:
    """One request and its stream, which the protocol calls a run."""

    def __init__(self, service: Service, caller: Caller, body: ui.RunAgentInput, conversation: Conversation) -> None:
        self._service, self._caller, self._body, self._conversation = service, caller, body, conversation
        self._has_task = not body.resume and bool(written_last(body))
        self._ids: dict[str, Any] = {"thread_id": body.thread_id, "run_id": body.run_id}

    @asynccontextmanager
    async def new_run(self) -> AsyncIterator[Run[Any] | None]:
        """The run that the user's message starts. There is none if the thread has an interrupt to settle first."""
        service, caller, body, conversation = self._service, self._caller, self._body, self._conversation
        run_id = run_id_for(caller, "ag-ui", body.thread_id, body.run_id)
        if self._has_task and await service.manager.store.index.get(RunKey(caller.scope, run_id)):
            yield await service.find(caller, run_id)  # The request has been sent before.
            return
        if not self._has_task or await self._is_interrupted():
            yield None
            return
        task, history = task_in(await unsent(body, service, caller)), await history_in(body, conversation, caller)
        context, changed = await context_in(body, conversation, service, caller)
        async with service.stream(
            caller,
            task,
            overrides=changed,
            run_id=run_id,
            conversation=body.thread_id,
            history=history,
            context=context,
        ) as run:
            yield run

    async def frames(self, started: Run[Any] | None) -> AsyncGenerator[str, None]:
        """The protocol has a fault with an interrupt reported in the stream, and not by a status."""
        yield _frame(ui.RunStartedEvent(**self._ids, protocol_version=ui.PROTOCOL_VERSION))
        try:
            run, after = (started, 0) if started else await self._earlier_run()
            async with aclosing(self._events(run, after)) as events:
                async for event in events:
                    yield _frame(event)
        except (Refused, CoveyError) as error:
            refusal = refusal_for(error)
            yield _frame(ui.RunErrorEvent(message=str(refusal), code=refusal.code))

    async def _earlier_run(self) -> tuple[Run[Any], int]:
        """The run to follow for a request that starts none, and the `seq` up to which the client knows it."""
        if self._body.resume:
            return await self._resume(self._body.resume)
        if self._has_task:
            fix = "Resume it, or send a request with no new message to be given it again."
            raise Refused(409, "interrupt_pending", f"This thread has an interrupt. {fix}")
        if run := await self._active_run():
            return run, 0
        for latest in await self._service.runs(self._caller, conversation=self._body.thread_id, limit=1):
            return await self._service.find(self._caller, latest.id), 0
        raise Refused(400, "invalid_request", "This thread has no run to follow. End the messages with the user's.")

    async def _resume(self, entries: Sequence[ui.ResumeEntry]) -> tuple[Run[Any], int]:
        """Every entry is checked before any is given."""
        service, caller, first = self._service, self._caller, InterruptId.parse(entries[0].interrupt_id)
        run = await service.find(caller, first.run)
        snapshot = await service.manager.snapshot(key_of(run))
        stop = snapshot.events[first.seq - 1] if 0 < first.seq <= len(snapshot.events) else None
        if snapshot.started.conversation != self._body.thread_id or not isinstance(stop, RunEnded):
            raise unknown_interrupt(first)
        asked = {str(InterruptId(run.id, stop.seq, question.id)): question for question in stop.pending}
        open_ids = {question.id for question in await unanswered(service.manager.store, snapshot)}
        answers: dict[str, Answer | None] = {}
        for entry in entries:
            if (question := asked.get(entry.interrupt_id)) is None:
                raise unknown_interrupt(entry.interrupt_id)
            check_may_answer(caller, question)
            # Cancelling is also how a client gets past one that has expired, or that somebody else has settled.
            if entry.status == "resolved" or question.id in open_ids:
                answers[question.id] = answer_in(entry, question)
        for id, question in asked.items():
            if question.id in open_ids - answers.keys() and may_answer(caller, question):
                raise Refused(400, "invalid_answer", f'resume must have every open interrupt, and lacks "{id}".')
        if None in answers.values():
            await run.cancel(by=caller.name)
        else:
            for question_id, answer in answers.items():
                await service.answer(caller, run, question_id, cast("Answer", answer))
        return run, stop.seq

    async def _active_run(self) -> Run[Any] | None:
        if active := await clear_head(self._service.manager, self._conversation):
            with suppress(UnknownRun):  # Staff or another team may have the turn in this caller's conversation.
                return await self._service.find(self._caller, active.id)
        return None

    async def _is_interrupted(self) -> bool:
        return (run := await self._active_run()) is not None and bool(await self._questions(run))

    async def _questions(self, run: Run[Any]) -> list[Question]:
        """Those that a run has stopped for, and that this caller can still answer."""
        snapshot = await self._service.manager.snapshot(key_of(run))
        waiting = await unanswered(self._service.manager.store, snapshot) if snapshot.ended else []
        return [question for question in waiting if may_answer(self._caller, question)]

    async def _events(self, run: Run[Any], after: int) -> AsyncGenerator[ui.BaseEvent, None]:
        """Those that follow the `seq` `after`, until the run is over or needs an answer from this caller."""
        translator, told = Translator(self._caller, self._body.messages), list[Event]()
        async with aclosing(self._service.events(run)) as events:
            async for event in events:
                if event.seq <= after:
                    translator.skip(event)
                    continue
                told.append(event)
                for each in translator.translate(event):
                    yield each
                if not isinstance(event, RunEnded) or await self._service.has_news(run, event.seq):
                    continue
                questions = (
                    [each for each in await self._questions(run) if each in event.pending] if event.pending else []
                )
                if event.status == "waiting" and not questions:
                    pending = [asdict(question) for question in event.pending]
                    yield ui.CustomEvent(name="covey.waiting", value={"pending": pending, "waits": waits_view(event)})
                    continue
                for each in self._ending(translator, event, questions, told):
                    yield each
                return

    def _ending(self, translator: Translator, ended: RunEnded, questions: list[Question], told: list[Event]) -> Events:
        interrupts, used = translator.interrupts(ended, questions), usage_in(told)
        yield from translator.suspend(interrupts) if interrupts else translator.finish(ended)
        usage = [
            ui.TokenUsage(input_tokens=used.input_tokens, output_tokens=used.output_tokens, total_tokens=used.tokens)
        ]
        if interrupts:
            yield ui.RunFinishedEvent(
                **self._ids, usage=usage, outcome=ui.RunFinishedInterruptOutcome(interrupts=interrupts)
            )
        elif ended.status == "cancelled":
            yield ui.RunFinishedEvent(**self._ids, usage=usage, outcome=ui.RunFinishedCancelledOutcome())
        elif error := error_view(ended, self._caller):
            yield ui.RunErrorEvent(message=error["message"], code=error["code"], usage=usage)
        else:
            yield ui.RunFinishedEvent(
                **self._ids, usage=usage, outcome=ui.RunFinishedSuccessOutcome(), result=ended.output
            )


def _frame(event: ui.BaseEvent) -> str:
    """The package's own encoder raises on half of a surrogate pair, which a model's text can have."""
    return frame(event.model_dump(by_alias=True))
