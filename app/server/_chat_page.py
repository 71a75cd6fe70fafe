"""The routes under /v1/page, which serve the chat page alone and may change in any release.

They add nothing to what a caller may see. The page gets the rest from the routes that any client has.
"""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from covey.agents.runs._open_questions import unanswered
from covey.runtime._errors import UnknownQuestion
from covey.server._access import caller_of
from covey.server._http import reply
from covey.server._markdown import parse_markdown
from covey.server._page_text import question_view
from covey.server._run_paths import run_id_of
from covey.server._service import Service, key_of
from covey.server.inspector._questions import REMARK, question_views


class ChatPageRoutes:
    def __init__(self, service: Service) -> None:
        self._service = service

    def routes(self) -> list[BaseRoute]:
        return [
            Route("/page/about", self.about),
            Route("/page/markdown", parse_markdown, methods=["POST"]),
            Route("/page/runs/{id}/questions", self.questions),
            Route("/page/runs/{id}/questions/{question}/outcome", self.outcome),
        ]

    async def about(self, request: Request) -> Response:
        return reply({"team": self._service.team.name, "can_approve": caller_of(request).can_approve})

    async def questions(self, request: Request) -> Response:
        """A run's `pending`, with each argument as exact text."""
        manager, run = self._service.manager, await self._service.find(caller_of(request), run_id_of(request))
        pending = await unanswered(manager.store, await manager.snapshot(key_of(run)))
        return reply([question_view(question) for question in pending])

    async def outcome(self, request: Request) -> Response:
        """What came of a question, or null while it is open. Only a trusted caller learns who answered, and how."""
        caller, manager, id = caller_of(request), self._service.manager, request.path_params["question"]
        key = key_of(await self._service.find(caller, run_id_of(request)))
        letters = {name: letter for name, letter in await manager.store.inbox.letters(key) if name != REMARK + id}
        found = question_views((await manager.snapshot(key)).events, letters, [id])
        if not found:
            raise UnknownQuestion(f'Run "{key.id}" has no question "{id}".')
        if (outcome := found[0]["outcome"]) is None:
            return reply(None)
        if outcome["by"] is not None and not caller.trusted:
            return reply({"text": "Answered", "by": "", "arguments": []})
        return reply({field: outcome[field] for field in ("text", "by", "arguments")})
