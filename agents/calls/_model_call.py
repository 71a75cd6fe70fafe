"""A model call as a step: its worst case reserved, retried, and passed down a list of fallbacks."""

import asyncio
from collections.abc import Awaitable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import blake2b
from math import inf
from time import monotonic
from typing import Any

from covey.agents.calls._rate_limited import within_limit
from covey.agents.calls._reply_stream import ReplyStream
from covey.agents.core._events import ModelFinished, ModelStarted
from covey.agents.core._messages import Message
from covey.agents.core._tool_arguments import read_calls
from covey.agents.core._transcript import Transcript
from covey.agents.engine._turn import Turn
from covey.agents.models._breaker import ProbeUnderWay, backoff, breaker_for
from covey.agents.models._failures import MediaRefused, Throttled
from covey.agents.models._media import is_pdf
from covey.agents.models._media_notes import with_notes
from covey.agents.models._model import Model, ModelError, Reply, Request, Schema
from covey.agents.models._pool import ModelPool, ModelSpec
from covey.agents.models._reasoning import is_unfinished_thought, separated
from covey.agents.models._reservation import Reservation
from covey.runtime._errors import DefinitionError
from covey.runtime._events import Amounts
from covey.runtime.runs._accounts import spendable
from covey.runtime.runs._steps import Attempt, recorded, step

_LONGEST_WAIT = 120.0
"""A provider that asks for a longer wait than this, in seconds, is treated as down."""
_DRIFT = 64
"""Tokens by which a provider's own framing can grow between two calls, as when thinking comes back on."""


def checked_max_tokens(who: str, max_tokens: int | None) -> int | None:
    if max_tokens is not None and (type(max_tokens) is not int or max_tokens < 1):
        raise DefinitionError(f"{who} has max_tokens={max_tokens!r}. Give a whole number above 0.")
    return max_tokens


def call_id_prefix(turn: Turn, path: str) -> str:
    """How the ids begin that are made up for the calls of the reply at `path`."""
    return "call_" + blake2b(f"{turn.run.uid}{path}".encode(errors="replace"), digest_size=6).hexdigest()


@dataclass(slots=True)
class Counted:
    """The last request whose input a model counted, which bounds the next one more tightly than its bytes do."""

    model: Model | None = None
    request: Request | None = None
    overestimate: int = 0

    def bound(self, model: Model, request: Request) -> int:
        bound, earlier = model.input_bound(request), self.request
        if earlier is None or model is not self.model or not request.messages.extends(earlier.messages):
            return bound
        same = (request.tools, request.output, request.settings) == (earlier.tools, earlier.output, earlier.settings)
        return bound - self.overestimate if same else bound


async def call_model(
    turn: Turn,
    key: str,
    model: ModelSpec | None,
    messages: Transcript,
    *,
    tools: Sequence[Schema] = (),
    output: Schema | None = None,
    max_tokens: int | None = None,
    at_least: int = 0,
    settings: Mapping[str, Any] | None = None,
    for_user: bool = False,
    counted: Counted | None = None,
) -> ModelFinished:
    """One whole reply, as the step at `key` of `turn`. The reply is not added to the turn's transcript.

    Without `max_tokens`, each model has its own default, or `at_least` if that is more. A large default gives way to
    a tight budget or rate limit. If no model can take some media, they are tried again with a note in its place.
    """
    path, run = f"{turn.path}/{key}", turn.run
    if (done := recorded(run.steps, path, ModelFinished)) is not None:
        return done
    least_cap = max_tokens or max(Model.default_max_tokens, at_least)
    call = _Call(turn, path, for_user and turn.request.for_user, counted, least_cap)
    models = run.runtime.service(ModelPool).for_agent(turn.member.name, model, run.models)
    candidates: list[tuple[Model, Request | None]] = [(each, None) for each in models]
    errors: dict[Model, ModelError] = {}
    for number, (candidate, request) in enumerate(candidates, 1):  # which grows by those to try again
        if request is None:
            cap = max_tokens or max(candidate.default_max_tokens, at_least)
            request = Request(messages, tools, cap, output, settings or {})
        try:
            return await call.retrying(candidate, request, may_wait=number >= len(models))
        except ProbeUnderWay:
            candidates.append((candidate, request))
            continue
        except ModelError as error:
            errors[candidate] = last = error
        if request.messages.media:
            refused = last if isinstance(last, MediaRefused) else None
            if noted := await asyncio.to_thread(with_notes, candidate, request, refused=refused):
                candidates.append((candidate, noted))
    if len(errors) == 1:
        raise last
    reasons = " ".join(f"{each.name}: {error}" for each, error in errors.items())
    raise ModelError(f"Every model failed. {reasons}") from last


def worst_case(
    turn: Turn,
    model_spec: ModelSpec | None,
    messages: Transcript,
    tools: Sequence[Schema] = (),
    max_tokens: int | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    output: Schema | None = None,
) -> Amounts:
    """The most that any of the models would reserve for this call, if no limit lowered its `max_tokens`.

    `messages` begin with the instructions. There is no "usd" if the price is not known.
    """
    most: Amounts = {}
    for model in turn.run.runtime.service(ModelPool).for_agent(turn.member.name, model_spec, turn.run.models):
        request = Request(messages, tools, max_tokens or model.default_max_tokens, output, settings or {})
        with suppress(ModelError):  # It cannot take some media, and would be passed over.
            reservation = Reservation(model, model._billing(request.settings), model.input_bound(request), request)
            claim = reservation.claim(request.max_tokens)
            most |= {name: max(n, most.get(name, 0)) for name, n in spendable(claim.amounts(claim.most)).items()}
    return most


class _Call:
    """The attempts at one step. The model, request and reservation are those of the attempt in progress."""

    def __init__(self, turn: Turn, path: str, for_user: bool, counted: Counted | None, least_cap: int) -> None:
        self._turn, self._path, self._counted = turn, path, counted
        self._least_cap, self._began = least_cap, monotonic()
        self._stream = ReplyStream(turn, path, for_user) if turn.request.streaming else None

    async def retrying(self, model: Model, request: Request, *, may_wait: bool) -> ModelFinished:
        run, self._request = self._turn.run, request
        if request.tools and request.search and (reason := model._why_no_search()):
            raise ModelError(f'Model "{model.name}" cannot use WebSearch: {reason}.', billed=False)
        if model.cache and (reply := await model.cache.get(run.scope, model.cache_name, request)):
            reply = separated(reply)
            if self._stream:
                self._stream.begin()
                self._stream.finish(reply)
            run.steps.finish(finished := replace(self._finished(model, reply, {}), cached=True))
            return finished
        if request.messages.media and any(map(is_pdf, request.messages.media)):
            await asyncio.to_thread(model.input_bound, request)  # Measuring one is slow, and is then remembered.
        breaker, attempt = breaker_for(model), 0
        probe = await breaker.admit(model.name, may_wait=may_wait) if breaker.is_open else None
        try:
            while True:
                try:
                    finished = await self._attempt(model)
                except ModelError as error:
                    if not error.retryable:
                        raise
                    wait, is_throttled = backoff(attempt, error.retry_after), isinstance(error, Throttled)
                    # A probe that is throttled waits as it was told to, or the next one would be sent at once.
                    is_down = breaker.is_open and not (probe and is_throttled and may_wait)
                    if attempt >= model.retries or is_down or wait > _LONGEST_WAIT:
                        if not is_throttled:  # Or one busy minute would fail a whole batch at once.
                            breaker.failed(str(error), probe)
                        raise
                    if wait >= self._most_time_left():
                        raise
                    await asyncio.sleep(wait)
                    attempt += 1
                else:
                    breaker.succeeded()
                    return finished
        finally:
            if probe:
                breaker.end_probe(probe)

    def _most_time_left(self) -> float:
        limits = [account.limits["seconds"] / 1000 for account in self._turn.accounts if "seconds" in account.limits]
        return min(limits, default=inf) - (monotonic() - self._began)

    def _attempt(self, model: Model) -> Awaitable[ModelFinished]:
        turn, request = self._turn, self._request
        bound = self._counted.bound(model, request) if self._counted else model.input_bound(request)
        reservation = self._reservation = Reservation(model, model._billing(request.settings), bound, request)
        claim = reservation.claim(request.max_tokens, self._least_cap)
        intent = ModelStarted(agent=turn.member.name, path=self._path, model=model.name, provider=model.provider)
        self._model = model
        if model.rate_limit is None:
            return step(turn.run.steps, turn.accounts, intent, claim, self._complete, ModelFinished)
        return within_limit(turn, model.rate_limit, intent, claim, self._complete)

    async def _complete(self, attempt: Attempt) -> ModelFinished:
        model, request, grant = self._model, self._request, attempt.grant
        if grant.units != request.max_tokens:
            request = replace(request, max_tokens=grant.units)
        if stream := self._stream:
            stream.begin()
        try:
            written = await model.complete(request, stream)
        except ModelError as error:
            if error.usage is not None:
                attempt.cost = self._reservation.settle(error.usage, request.max_tokens)
            elif not error.billed:
                attempt.cost = {}
            raise
        reply = separated(written)
        if reply.sources or (reply.usage and reply.usage.searches):
            reply = replace(reply, untrusted=True)
        if reply.usage is not None:
            attempt.cost = self._reservation.settle(reply.usage, request.max_tokens)
            # After a search, the count is the sum of several readings.
            is_exact = reply.usage.input_tokens and not (reply.usage.estimated or reply.untrusted)
            if self._counted and model.repeatable_counts and is_exact:
                self._counted.model, self._counted.request = model, request
                self._counted.overestimate = model.input_bound(request) - reply.usage.input_tokens - _DRIFT
        if stream:
            stream.finish(reply)
        if reply.truncated and grant.shortage:
            if reply.text and self._counted:
                self._turn.say(Message("assistant", reply.text, self._turn.member.name, untrusted=reply.untrusted))
            raise grant.shortage.error(self._turn.member.name)
        if reply.truncated and not reply.text.strip() and not reply.calls:
            raise ModelError(
                f'Model "{model.name}" used all of max_tokens={request.max_tokens} before it began to answer, '
                "as one that reasons can. Raise max_tokens, or lower its reasoning effort."
            )
        if reply is not written and is_unfinished_thought(written):
            raise ModelError(f'Model "{model.name}" stopped in the middle of its reasoning.', retryable=True)
        if model.cache and not reply.truncated:
            await model.cache.put(self._turn.run.scope, model.cache_name, self._request, reply)
        return self._finished(model, reply, attempt.cost)

    def _finished(self, model: Model, reply: Reply, spent: Amounts) -> ModelFinished:
        agent, calls = self._turn.member.name, tuple(reply.calls)
        if calls:
            calls = read_calls(calls, truncated=reply.truncated, prefix=call_id_prefix(self._turn, self._path))
        message = Message("assistant", reply.text, agent, calls, opaque=reply.opaque, reasoning=reply.reasoning)
        if reply.untrusted:
            message = replace(message, sources=tuple(reply.sources), untrusted=True)
        return ModelFinished(
            agent=agent,
            path=self._path,
            model=model.name,
            message=message,
            truncated=reply.truncated,
            paused=reply.paused,
            spent=spent,
        )
