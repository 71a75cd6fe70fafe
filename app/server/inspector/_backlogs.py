"""The inspector's routes for queued runs, durable groups and dead letters."""

from dataclasses import asdict
from typing import Annotated, Any

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from covey._reading import largest_first
from covey.runtime._errors import DefinitionError
from covey.runtime._runtime import Runtime
from covey.runtime.durable._backlogs import Backlogs, StoredDeadLetter
from covey.server._http import Query, Refused, read_query, reply
from covey.server._page_text import argument_views, shown

MOST_ROWS, LETTERS = 200, 50

Number = Annotated[int, Field(ge=0, lt=2**62)]


class Letters(Query):
    group: str | None = None
    after: Number = 0


class OneLetter(Query):
    id: Number


class BacklogRoutes:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def routes(self) -> list[BaseRoute]:
        return [
            Route("/backlogs", self.show),
            Route("/resend", self.resend, methods=["POST"]),
            Route("/discard", self.discard, methods=["POST"]),
        ]

    async def show(self, request: Request) -> Response:
        """The largest backlogs, and a page of dead letters."""
        query, backlogs = read_query(request, Letters), Backlogs(self._runtime)
        try:
            letters = await backlogs.dead_letters(query.group, after=query.after, limit=LETTERS + 1)
        except DefinitionError as error:
            raise Refused(400, "invalid_request", str(error)) from None
        runs, groups = await largest_first(backlogs)
        return reply(
            {
                "runs": {"rows": [asdict(each) for each in runs[:MOST_ROWS]], "total": len(runs)},
                "groups": {"rows": [asdict(each) for each in groups[:MOST_ROWS]], "total": len(groups)},
                "letters": [_letter_view(letter) for letter in letters[:LETTERS]],
                "next": str(letters[LETTERS - 1].id) if len(letters) > LETTERS else None,
            }
        )

    async def resend(self, request: Request) -> Response:
        return reply(await Backlogs(self._runtime).resend(read_query(request, OneLetter).id))

    async def discard(self, request: Request) -> Response:
        return reply(await Backlogs(self._runtime).discard(read_query(request, OneLetter).id))


def _letter_view(letter: StoredDeadLetter) -> dict[str, Any]:
    fields = letter.message if isinstance(letter.message, dict) else {"message": letter.message}
    return asdict(letter) | {"id": str(letter.id), "message": argument_views(fields), "error": shown(letter.error)}
