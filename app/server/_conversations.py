"""The routes under /v1/conversations."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Annotated, Any

from pydantic import AwareDatetime, Field
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from covey.agents.core._events import Interjected, QuestionAnswered, QuestionAsked, RunEnded, RunStarted
from covey.agents.core._values import to_text
from covey.agents.runs._conversation import ForeignConversation
from covey.agents.runs._runs import Runs
from covey.runtime._errors import DamagedJournal, NewerJournal, UnknownRun
from covey.runtime._events import Event
from covey.runtime._run_record import RunKey
from covey.server._access import caller_of
from covey.server._draft import Draft
from covey.server._http import Query, Refused, read_query, reply
from covey.server._service import Service, check_may_delete


class Page(Query):
    before: AwareDatetime | None = None
    runs: Annotated[int, Field(ge=1, le=200)] = 50


class ConversationRoutes:
    def __init__(self, service: Service) -> None:
        self._service = service

    def routes(self) -> list[BaseRoute]:
        return [
            Route("/conversations/{id:path}/messages", self.messages),
            Route("/conversations/{id:path}", self.delete, methods=["DELETE"]),
        ]

    async def messages(self, request: Request) -> Response:
        """They come from the runs. The conversation's own history also has drafts and what tools returned."""
        service, caller, page = self._service, caller_of(request), read_query(request, Page)
        id, state = await self._find(request)
        runs = await service.runs(caller, conversation=id, before=page.before, limit=page.runs + 1)
        shown, messages = runs[: page.runs], list[dict[str, Any]]()
        for run in reversed(shown):
            with suppress(UnknownRun, DamagedJournal, NewerJournal):  # It is gone, or its own route says what is wrong.
                snapshot = await service.manager.snapshot(RunKey(run.scope, run.id))
                # A conversation that was deleted may have had the same id, and has left its runs.
                if snapshot.joined.origin == state.get("origin", "") if snapshot.joined else run.id in state["queue"]:
                    messages += _exchange(snapshot.events)
        return reply({"messages": messages, "before": shown[-1].created if len(runs) > page.runs else None})

    async def delete(self, request: Request) -> Response:
        caller, (id, _) = caller_of(request), await self._find(request)
        check_may_delete(caller)
        await Runs(self._service.runtime).delete_conversation(id, scope=caller.scope)
        return Response(status_code=204)

    async def _find(self, request: Request) -> tuple[str, dict[str, Any]]:
        """Its id and its state. One that is another caller's is refused as if it did not exist."""
        id = request.path_params["id"]
        with suppress(ForeignConversation):
            state = await (await self._service.conversation(caller_of(request), id)).state()
            if state["runs"] or state["queue"]:
                return id, state
        raise Refused(404, "unknown_conversation", "There is no conversation with this id.")


def _exchange(events: Sequence[Event]) -> Iterator[dict[str, Any]]:
    """What the user and the team said to each other in one run."""

    def message(event: Event, role: str, text: str) -> dict[str, Any]:
        agent = event.agent if role == "assistant" else None
        return {"role": role, "text": text, "agent": agent, "run_id": event.run_id, "time": event.time}

    asked, draft, author = set(), Draft(), events[0]
    for event in events:
        if draft.follow(event):
            author = event
        match event:
            case RunStarted():
                yield message(event, "user", event.task.text)
            case Interjected() if event.count:  # With none, it is an agent's message to its background task.
                if draft.text:  # The reply that the user came in on is not the run's output.
                    yield message(author, "assistant", draft.text)
                draft = Draft()
                yield from (message(event, "user", each.text) for each in event.messages)
            case QuestionAsked() if event.question.kind == "input":
                asked.add(event.question.id)
                yield message(event, "assistant", event.question.prompt)
            case QuestionAnswered() if event.question_id in asked:
                yield message(event, "user", event.answer["text"])
            case RunEnded(status="completed"):
                yield message(event, "assistant", to_text(event.output))
