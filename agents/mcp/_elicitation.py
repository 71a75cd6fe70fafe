"""A tool call during which the server may ask a person questions.

From protocol 2026-07-28 on, the server ends the request with its questions and a state, and the client sends another
with the replies and that state. Before, the server asks while the request is open. A run cannot wait with a request
open, so that request is cancelled. Such a call, like one whose state has expired, can only start again.
"""

from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

import anyio
from mcp import Client, MCPError, UrlElicitationRequiredError, types

from covey.agents.calls._approval import call_text
from covey.agents.core._errors import ToolError
from covey.agents.core._questions import Answer, Done, Reject
from covey.agents.engine._call import Call
from covey.agents.engine._context import Context
from covey.agents.mcp._connection import Connection, Unanswered
from covey.agents.mcp._content import read_result
from covey.agents.mcp._form import Form, as_data, checked
from covey.agents.mcp._link import Link
from covey.agents.mcp._listing import read_pages
from covey.agents.tools._tool import Tool
from covey.runtime._events import Decided

MOST_ROUNDS, MOST_QUESTIONS, LONGEST_STATE = 30, 20, 1_000_000
_POLL_SECONDS = 0.25

Answered = tuple[dict[str, Any], types.ElicitResult]


@dataclass
class _Pause:
    """Where a call stopped for a person. It is recorded, so that a resumed run does not send the request again."""

    questions: dict[str, dict[str, Any]] = field(default_factory=dict)
    replies: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The replies to the server's other questions, which the person had given before the call started again."""
    state: str | None = None
    is_lost: bool = False
    """Whether the server cannot go on from here."""
    is_refused: bool = False
    """Whether the server refused the request, and wants it again once the person has been to some pages."""


class ElicitingCall:
    """One execution of the tool's function. After a wait it runs again, and follows its records to where it was."""

    def __init__(self, ctx: Context[Any], link: Link, tool: Tool, name: str, arguments: dict[str, Any]) -> None:
        self._ctx, self._link, self._tool, self._name, self._arguments = ctx, link, tool, name, arguments
        self._answered: list[Answered] = []
        self._unsent: list[Answered] = []
        """The answers that the call has not asked for since it started again."""
        self._replies: dict[str, types.ElicitResult] = {}
        self._state: str | None = None

    async def run(self) -> object:
        ctx, has_declined = self._ctx, False
        for number in range(MOST_ROUNDS):
            key = f"{ctx._calls.key}/elicitation/{number}"
            if (recorded := ctx._turn.recorded(key, Decided)) is None:
                ctx._can_wait_safely = False
                outcome = await self._link.request(self._advance, repeatable=self._tool.idempotent)
                if isinstance(outcome, types.CallToolResult):
                    return read_result(outcome)
                recorded = ctx._turn.settle(key, vars(outcome))
            ctx._can_wait_safely = True
            pause = _Pause(**recorded.value)
            answers = {
                name: await self._ask(question, f"elicitation {number}.{at}")
                for at, (name, question) in enumerate(pause.questions.items())
            }
            self._answered += zip(pause.questions.values(), answers.values(), strict=True)
            has_declined = any(each.action == "decline" for each in answers.values()) if answers else has_declined
            if has_declined and (pause.is_lost or pause.is_refused):
                raise ToolError(f"A person declined the server's question, so the call ended.{self._doubt}")
            self._go_on_from(pause, answers)
            if pause.is_lost and not self._tool.idempotent and (done := await self._ask_to_start_again(number)):
                return done.result
        raise ToolError(f"The server asked for more {MOST_ROUNDS} times, so the call was given up.{self._doubt}")

    def _go_on_from(self, pause: _Pause, answers: dict[str, types.ElicitResult]) -> None:
        """Set up the next request."""
        self._state = pause.state
        self._replies = {name: types.ElicitResult.model_validate(each) for name, each in pause.replies.items()}
        if pause.is_lost:
            self._unsent = list(self._answered)
        elif not pause.is_refused:
            self._replies, self._unsent = self._replies | answers, []

    @property
    def _doubt(self) -> str:
        return "" if self._tool.idempotent else " It may have had some effect."

    async def _advance(self, connection: Connection) -> types.CallToolResult | _Pause:
        """Send requests until there is a result, or a person is needed. After a lost connection it goes on in place."""
        for _ in range(MOST_ROUNDS):
            try:
                result = await connection.request(self._send, partial(_take, list(self._unsent)))
            except Unanswered as stop:
                return _Pause({"": checked(stop.question)}, is_lost=True)
            except MCPError as error:
                if self._state is not None and error.data == {"reason": "invalid_request_state"}:
                    return _Pause(is_lost=True)
                if error.code != types.URL_ELICITATION_REQUIRED:
                    raise
                pages = _limited(UrlElicitationRequiredError.from_error(error.error).elicitations)
                return self._pause({str(at): checked(page) for at, page in enumerate(pages)}, is_refused=True)
            if isinstance(result, types.CallToolResult):
                return result
            if questions := self._take_in(result):
                return self._pause(questions)
            if not self._replies:
                await anyio.sleep(_POLL_SECONDS)
        raise ToolError(f"The server gave no result in {MOST_ROUNDS} requests.{self._doubt}")

    def _pause(self, questions: dict[str, dict[str, Any]], is_refused: bool = False) -> _Pause:
        replies = {name: reply.model_dump(mode="json", exclude_none=True) for name, reply in self._replies.items()}
        return _Pause(questions, replies, self._state, is_refused=is_refused)

    def _take_in(self, result: types.InputRequiredResult) -> dict[str, dict[str, Any]]:
        """Keep the state and the replies that are known already, and return the other questions."""
        if len(result.request_state or "") > LONGEST_STATE:
            raise ToolError(f"The server's state for the call is over {LONGEST_STATE:,} characters.{self._doubt}")
        questions, self._replies, self._state = {}, {}, result.request_state
        for name, request in _limited(list((result.input_requests or {}).items())):
            if not isinstance(request, types.ElicitRequest):
                raise ToolError(f"The server needs {request.method}, which is not supported.{self._doubt}")
            if reply := _take(self._unsent, request.params):
                self._replies[name] = reply
            else:
                questions[name] = checked(request.params)
        return questions

    async def _send(self, client: Client) -> types.CallToolResult | types.InputRequiredResult:
        """`Client.call_tool` would wait for the replies itself, and keep the state out of reach."""

        async def send() -> types.CallToolResult | types.InputRequiredResult:
            return await client.session.call_tool(
                self._name,
                self._arguments,
                input_responses={**self._replies} or None,
                request_state=self._state,
                allow_input_required=True,
            )

        try:
            return await send()
        except MCPError as error:
            if error.code != types.HEADER_MISMATCH:
                raise
        # The tool wants arguments repeated in headers, which a connection learns from the listing.
        await read_pages(client, "tools", self._link.label, self._link.connect_timeout)
        return await send()

    async def _ask(self, question: dict[str, Any], key: str) -> types.ElicitResult:
        form, cause, tries = Form(question), "", count()
        asker = f'The tool "{self._tool.name}" of MCP server "{self._link.label}" asks: '
        while True:
            text = await self._ctx.ask(cause + asker + form.prompt(), key=f"{key}.{next(tries)}")
            try:
                return form.read(text)
            except ValueError as error:
                cause = f"That answer does not fit: {error}.\n"

    async def _ask_to_start_again(self, number: int) -> Done | None:
        """Return None if a person says that the call may be made again."""
        ctx, tool = self._ctx, self._tool
        prompt = (
            f'MCP server "{self._link.label}" did not keep the call {call_text(tool, self._arguments)} while it '
            "waited for an answer. A retry makes the call again from its start, with the answers given so far, "
            "so anything that the tool did before it asked is done twice."
        )

        async def ask(call: Call) -> Answer:
            return await ctx._turn.ask(call.key, "interrupted", prompt, tool=tool.name, arguments=self._arguments)

        answer = await ctx._calls.make("ask", ask, key=f"elicitation {number} again")
        if isinstance(answer, Reject):
            raise ToolError(f"The call was interrupted, and a person chose not to repeat it. {answer.reason}".strip())
        return answer if isinstance(answer, Done) else None


def _take(answers: list[Answered], question: types.ElicitRequestParams) -> types.ElicitResult | None:
    """Remove and return the first reply to exactly this question."""
    at = next((at for at, (asked, _) in enumerate(answers) if asked == as_data(question)), None)
    return None if at is None else answers.pop(at)[1]


def _limited(questions: list[Any]) -> list[Any]:
    if len(questions) > MOST_QUESTIONS:
        raise ToolError(f"The server asked {len(questions)} questions at once, and the most is {MOST_QUESTIONS}.")
    return questions
