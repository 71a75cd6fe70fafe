"""A model that says what a test tells it to."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from inspect import isawaitable

from pydantic import BaseModel

from covey.agents.core._messages import Media, ToolCall
from covey.agents.core._usage import Usage
from covey.agents.models._cache import ResponseCache
from covey.agents.models._limits import RateLimit
from covey.agents.models._listener import listener_of
from covey.agents.models._model import Model, ModelError, Reply, Request
from covey.agents.models._price import Price

Scripted = str | Reply | ToolCall | BaseModel | Exception


class ScriptedModel(Model):
    """Answers with `respond(request)`, sync or async, or with the next item of a list.

    An answer is text, a `Reply`, a `ToolCall`, a pydantic model (sent as JSON) or an exception to raise. Where it has
    no usage, one is made up at four bytes a token, within what was reserved. If the request has a `search`, a `Reply`
    can have the `sources` that were found, and counts as one search unless its usage says otherwise.

    An answer is never cut to the request's `max_tokens`, which a tight budget lowers. To test that, read it in
    `respond` and return a `Reply` that is `truncated`.
    """

    def __init__(
        self,
        respond: Callable[[Request], Scripted | Awaitable[Scripted]] | Iterable[Scripted],
        *,
        name: str = "scripted",
        price: Price | None = None,
        retries: int = 0,
        rate_limit: RateLimit | None = None,
        cache: ResponseCache | None = None,
    ) -> None:
        super().__init__(name, price=price, retries=retries, rate_limit=rate_limit, cache=cache)
        self._respond = respond if callable(respond) else self._in_order(respond)

    def _in_order(self, script: Iterable[Scripted]) -> Callable[[Request], Scripted]:
        answers = iter([script] if isinstance(script, Scripted) else script)
        ended = f'The script of model "{self.name}" has no reply left. Add one, or pass a function.'
        return lambda _: ModelError(ended, billed=False) if (answer := next(answers, None)) is None else answer

    def _why_no_search(self) -> str:
        return ""

    def media_bound(self, media: Media) -> int:
        return 1000

    async def complete(self, request: Request, on_text: Callable[[str], None] | None = None) -> Reply:
        answer = self._respond(request)
        if not isinstance(answer, str | Reply) and isawaitable(answer):
            answer = await answer
        reply = self._as_reply(answer)
        if reply is answer:
            reply = replace(reply)  # A script may return one object many times.
        if reply.usage is None:
            written = min(request.max_tokens, 1 + len(reply.text) // 4 + 8 * len(reply.calls))
            reply.usage = Usage(1 + request.messages.size // 4, written, searches=1 if reply.sources else 0)
        if on_text and reply.reasoning and "think>" not in reply.text:
            listener_of(on_text).reasoning(reply.reasoning)
        if on_text and reply.text:
            step = len(reply.text) // 3 + 1
            for start in range(0, len(reply.text), step):
                on_text(reply.text[start : start + step])
        return reply

    def _as_reply(self, answer: object) -> Reply:
        match answer:
            case str():
                return Reply(answer)
            case Reply():
                return answer
            case ToolCall():
                return Reply(calls=(answer,))
            case BaseModel():
                return Reply(answer.model_dump_json(by_alias=True))
            case Exception():
                raise answer
        raise TypeError(
            f'The script of model "{self.name}" returned {type(answer).__name__}. '
            "Return text, a Reply, a ToolCall or a pydantic model."
        )
