"""The inspector's routes. Those under /api serve its own page, and may change in any release."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import asdict
from time import time
from typing import Annotated, Any

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from covey._reading import newest, workspace_of
from covey.agents.runs._manager import RunManager, check_not_set_aside
from covey.agents.runs._run import Run
from covey.agents.runs._runs import RunInfo, Runs, current_info, run_info
from covey.agents.runs._signals import CANCEL
from covey.agents.runs._whole_updates import WholeUpdates
from covey.runtime._errors import DamagedJournal, NewerJournal, RunConflict
from covey.runtime._run_record import RunKey, RunRecord
from covey.runtime._runtime import Runtime
from covey.server._access import Gate
from covey.server._answers import FEEDBACK, AnswerBody, give_answer
from covey.server._filters import RunFilter, read_filter
from covey.server._http import Query, Refused, download, read_body, read_query, reply
from covey.server._markdown import parse_markdown
from covey.server._pages import page_routes
from covey.server._service import Limits
from covey.server._site import Site
from covey.server.inspector._backlogs import BacklogRoutes
from covey.server.inspector._detail import describe
from covey.server.inspector._questions import REMARK, Inbox, open_view, question_views
from covey.server.inspector._search import Scan
from covey.server.inspector._spending import Spending
from covey.server.inspector._statistics import role_figures, run_figures
from covey.server.inspector._steps import messages_in

PAGE = 50
SEARCHED = 10_000
"""How many runs one request for a text looks through."""
NAMED = 1_000
"""The teams and scopes of this many runs are offered in the filters."""


class Search(RunFilter):
    scope: str | None = None
    team: str | None = None
    version: Annotated[str, Field(max_length=200)] | None = None
    text: str = ""


class Page(Query):
    after: Annotated[float, Field(allow_inf_nan=False)] = 0.0


class Window(Query):
    scope: str | None = None
    team: str | None = None
    window: Annotated[int, Field(ge=1, le=100_000)] = 10_000


class OneRun(Query):
    scope: str = ""
    id: str
    by: Annotated[str, Field(max_length=200)] = "inspector"
    seq: Annotated[int, Field(ge=0, lt=2**63)] = 0
    letters: int = 0
    abandoned: bool = False

    @property
    def key(self) -> RunKey:
        return RunKey(self.scope, self.id)


class OneQuestion(OneRun):
    question: str


class OneFile(OneRun):
    path: str


class OneMedia(OneRun):
    """The media at `index` of the event's message number `message`."""

    seq: Annotated[int, Field(ge=1, lt=2**63)]
    message: Annotated[int, Field(ge=0)] = 0
    index: Annotated[int, Field(ge=0)] = 0


class NotedAnswer(AnswerBody):
    """`note` is for other operators, and goes with an answer that has no text of its own."""

    note: Annotated[str, Field(max_length=10_000)] = ""


class Inspector(Site):
    """An ASGI app that shows every run in a runtime's store, of every scope, and takes answers to their questions.

    It is for operators. It is opened and mounted as a `Server` is, and `token`, `hosts` and `origins` are the same.
    """

    def __init__(
        self, runtime: Runtime, *, token: str | None = None, hosts: Sequence[str] = (), origins: Sequence[str] = ()
    ) -> None:
        api = [
            Route("/runs", self._runs),
            Route("/run", self._run),
            Route("/events", self._events),
            Route("/file", self._file),
            Route("/media", self._media),
            Route("/names", self._names),
            Route("/inbox", self._inbox),
            Route("/question", self._question),
            Route("/waiting", self._waiting),
            Route("/statistics", self._statistics),
            Route("/roles", self._roles),
            Route("/answer", self._answer, methods=["POST"]),
            Route("/cancel", self._cancel, methods=["POST"]),
            Route("/retry", self._retry, methods=["POST"]),
            Route("/delete", self._delete, methods=["POST"]),
            Route("/page/markdown", parse_markdown, methods=["POST"]),
            *BacklogRoutes(runtime).routes(),
        ]
        gate = Gate(token, None, hosts, origins)
        super().__init__(runtime, gate, public=page_routes("inspector"), prefix="/api", gated=api)

    @property
    def _manager(self) -> RunManager:
        return self.runtime.service(RunManager)

    async def _runs(self, request: Request) -> Response:
        query, found = read_filter(request, Search), []
        scan = await Scan.of(Runs(self.runtime), **query.model_dump())
        async for run in scan.among(most := SEARCHED if scan.is_search else PAGE):
            found.append(run)
            if len(found) == PAGE:
                break
        if query.text.strip() and not found and not query.before:
            found = await self._with_id(query)
        runs = [asdict(await self.runtime.service(Spending).up_to_date(run)) for run in found]
        older = scan.last.created if scan.last and (len(found) == PAGE or scan.seen == most) else None
        return reply({"runs": runs, "seen": scan.seen, "parts": scan.parts, "next": older})

    async def _names(self, request: Request) -> Response:
        read_query(request, Query)
        runs = [run async for run in newest(Runs(self.runtime), NAMED, scope=None)]
        return reply({name: sorted({getattr(run, name) for run in runs} - {""}) for name in ("team", "scope")})

    async def _with_id(self, query: Search) -> list[RunInfo]:
        """A whole id finds its run however old it is."""
        if (record := await self.runtime.store.index.get(RunKey(query.scope or "", query.text.strip()))) is None:
            return []
        run, exact = await current_info(self._manager, record), ("status", "team", "version", "conversation")
        is_alike = all(getattr(query, name) in (None, getattr(run, name)) for name in exact)
        is_in_time = query.since is None or run.created >= query.since
        return [run] if is_alike and is_in_time and query.labels.items() <= run.labels.items() else []

    async def _run(self, request: Request) -> Response:
        """All about a run, or null if it is as the page last saw it."""
        query, store = read_query(request, OneRun), self.runtime.store
        record, letters = await self._manager.record(query.key), dict(await store.inbox.letters(query.key))
        try:
            return await self._readable_run(query, record, letters)
        except (DamagedJournal, NewerJournal) as error:
            return reply(asdict(run_info(record)) | {"error": str(error), "is_unreadable": True})

    async def _readable_run(self, query: OneRun, record: RunRecord, letters: dict[str, Any]) -> Response:
        store, abandoned = self.runtime.store, self._manager.is_abandoned(record)
        check_not_set_aside(record)
        same = query.seq and (query.letters, query.abandoned) == (len(letters), abandoned)
        if same and not await store.journal.read(query.key, query.seq):
            return reply(None)
        snapshot = await self._manager.snapshot(query.key)
        feedback = [letter for key, letter in letters.items() if key.startswith((FEEDBACK, REMARK))]
        sizes = (await workspace_of(self._manager, snapshot)).listing("").sizes
        seen = {"seq": len(snapshot.events), "letters": len(letters), "abandoned": abandoned}
        about: dict[str, Any] = {
            "scope": record.scope,
            "labels": snapshot.started.labels,
            "feedback": feedback,
            "files": [{"path": path, "size": size} for path, size in sizes.items()],
            "seen": seen,
        }
        about["is_cancelling"] = CANCEL in letters and not (snapshot.ended and snapshot.ended.error)
        about |= {"status": "queued"} if record.status == "queued" and not snapshot.ended else {}
        return reply(
            await describe(snapshot, self.runtime) | about | {"questions": question_views(snapshot.events, letters)}
        )

    async def _events(self, request: Request) -> Response:
        events = (await self._manager.snapshot(read_query(request, OneRun).key)).events
        return reply([event.to_dict() for event in map(WholeUpdates().of, events)])

    async def _file(self, request: Request) -> Response:
        query = read_query(request, OneFile)
        workspace = await workspace_of(self._manager, await self._manager.snapshot(query.key))
        if query.path not in workspace.listing("").sizes:
            raise Refused(404, "unknown_file", "The run has no such file.")
        return download(workspace.read(query.path).data or b"")

    async def _media(self, request: Request) -> Response:
        query = read_query(request, OneMedia)
        events = await self.runtime.store.journal.read(query.key, query.seq - 1)
        try:
            return download(messages_in(events[0])[query.message].media[query.index].data)
        except IndexError:
            raise Refused(404, "unknown_file", "The run has no such attachment.") from None

    async def _inbox(self, request: Request) -> Response:
        found = await self.runtime.service(Inbox).oldest(PAGE + 1, read_query(request, Page).after)
        entries = [{"run": asdict(run), "question": open_view(asked)} for run, asked in found[:PAGE]]
        return reply({"entries": entries, "next": found[PAGE - 1][1].time if len(found) > PAGE else None})

    async def _waiting(self, request: Request) -> Response:
        read_query(request, Query)
        return reply(len(await self.runtime.service(Inbox).oldest(100)))

    async def _question(self, request: Request) -> Response:
        query = read_query(request, OneQuestion)
        return reply(await self._views_of(query.key, query.question))

    async def _views_of(self, run: RunKey, question: str) -> list[dict[str, Any]]:
        """A list of one, or of none if the run has no such question."""
        events = (await self._manager.snapshot(run)).events
        return question_views(events, dict(await self.runtime.store.inbox.letters(run)), [question])

    async def _statistics(self, request: Request) -> Response:
        return reply(await run_figures(await self._window(request)))

    async def _roles(self, request: Request) -> Response:
        return reply(await role_figures(self.runtime, await self._window(request)))

    async def _window(self, request: Request) -> AsyncIterator[RunInfo]:
        query = read_query(request, Window)
        return (await Scan.of(Runs(self.runtime), scope=query.scope, team=query.team)).among(query.window)

    async def _answer(self, request: Request) -> Response:
        """Says how the question was settled, and whether that was by this answer."""
        query, body = read_query(request, OneRun), await read_body(request, NotedAnswer, Limits().body_bytes)
        was_open = not any(view["outcome"] for view in await self._views_of(query.key, body.question_id))
        try:
            await give_answer(Run(self._manager, query.key), body.question_id, body.answer, query.by)
        except RunConflict:
            if not any(view["outcome"] for view in await self._views_of(query.key, body.question_id)):
                raise
            was_open = False
        [view] = await self._views_of(query.key, body.question_id)
        is_taken = was_open and view["outcome"]["by"] == query.by  # An answer like the first one is no conflict.
        if is_taken and body.note.strip():
            remark = {"score": None, "comment": body.note, "by": query.by, "time": time()}
            await self.runtime.store.inbox.post(query.key, REMARK + body.question_id, remark)
            [view] = await self._views_of(query.key, body.question_id)
        return reply({"outcome": view["outcome"], "is_taken": is_taken})

    async def _cancel(self, request: Request) -> Response:
        query = read_query(request, OneRun)
        await Run(self._manager, query.key).cancel(by=query.by)
        return reply({})

    async def _retry(self, request: Request) -> Response:
        try:
            await Run(self._manager, read_query(request, OneRun).key).retry()
        except (DamagedJournal, NewerJournal) as error:
            raise Refused(409, "unreadable_run", f"It still cannot be read. {error}") from None
        return reply({})

    async def _delete(self, request: Request) -> Response:
        query = read_query(request, OneRun)
        await Runs(self.runtime).delete(query.id, scope=query.scope)
        return reply({})
