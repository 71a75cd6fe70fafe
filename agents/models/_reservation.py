"""What a model call reserves in a budget before it is sent, and what it is charged afterwards."""

import math
import warnings
from contextlib import suppress
from dataclasses import dataclass

from covey.agents.core._usage import Usage
from covey.agents.models._model import Model, Request
from covey.agents.models._price import Billing
from covey.agents.models._search import passes_of, tokens_read, unknown_fee
from covey.runtime._events import Amounts
from covey.runtime._log import get_logger
from covey.runtime.runs._accounts import CONCURRENCY, Claim

_DETAILS = ("cached_tokens", "cache_write_tokens", "reasoning_tokens", "estimated")
_ROUNDING = 1.001
"""Providers round the dollars that they report."""


@dataclass(slots=True)
class _Margin:
    """Added to a model's reservations: twice the largest amount by which a bill has exceeded each bound."""

    input_tokens: int = 0
    output_tokens: int = 0
    percent: int = 0
    searches: int = 0


class _SearchMargin(_Margin):
    """That of calls with web search. It is kept apart, so that one long page does not make every other call dearer."""


class Reservation:
    """The most that one attempt can cost, given that its input is at most `input_bound` tokens.

    With a `request` that has web search, that includes the fees, and all that the provider reads between searches.
    """

    __slots__ = ("_billing", "_each", "_fee", "_fixed", "_input_bound", "_margin", "_model", "_search", "_unknown")

    def __init__(self, model: Model, billing: Billing, input_bound: int, request: Request | None = None) -> None:
        search = self._search = request.search if request and request.tools else None
        kind = _SearchMargin if search else _Margin
        margin = self._margin = model._learned.get(kind) or model._learned.setdefault(kind, kind())
        self._model, self._billing, self._unknown, self._fee = model, billing, billing.unbounded, 0
        self._input_bound = tokens_read(search, input_bound) if search else input_bound
        read, extra = self._input_bound + margin.input_tokens, billing.extra_tokens + margin.output_tokens
        self._fixed = {"model_calls": 1, CONCURRENCY: 1, "tokens": read + extra, "input_tokens": read, "estimated": 1}
        self._each = {"tokens": 1}
        rereads = written = 0
        if search and request:  # What the model writes before a search, it reads again after that and each later one.
            rereads, written = passes_of(search) - 1, request.max_tokens
            self._each = {"tokens": 1 + rereads, "input_tokens": rereads}
        if billing.price is not None:
            per_input, per_output = billing.price.worst(read + extra + rereads * written)
            per_input += per_input * margin.percent // 100
            per_output += per_output * margin.percent // 100
            self._fixed["usd"] = per_input * read + max(per_input, per_output) * extra
            self._each["usd"] = per_output + per_input * rereads
            if search:
                fee = billing.price._search_fee() if search.fee is None else search.fee
                if fee is None:
                    self._unknown = {"usd": unknown_fee(model.name), **billing.unbounded}
                self._fee = fee or 0
                self._fixed["usd"] += self._fee * (search.max_uses + margin.searches)

    def claim(self, max_tokens: int, usual: int | None = None) -> Claim:
        """What to reserve. `max_tokens` may drop to `usual` to keep the call within half of a budget or rate limit."""
        if usual is None or usual >= max_tokens:
            usual = None
        elif self._model.rate_limit and (per_minute := self._model.rate_limit.tokens_per_minute):
            room = int(per_minute // 2) - self._fixed["tokens"]
            max_tokens = min(max_tokens, max(usual, room // self._each["tokens"]))
        least = min(self._model.min_tokens, max_tokens)
        return Claim(self._fixed, self._each, max_tokens, least, False, self._unknown, usual)

    def settle(self, usage: Usage, max_tokens: int) -> Amounts:
        """The cost of a call that was sent `max_tokens`. If that passes a bound, later calls reserve more."""
        cost = {"model_calls": 1, "tokens": usage.tokens, "input_tokens": usage.input_tokens}
        if usage.cached_tokens or usage.cache_write_tokens or usage.reasoning_tokens or usage.estimated:
            for detail in _DETAILS:
                if amount := getattr(usage, detail):
                    cost[detail] = int(amount)
        percent_over = 0
        if (price := self._billing.price) is not None:
            cost["usd"] = price.cost(usage)
            per_input, per_output = price.worst(usage.input_tokens)
            expected = per_input * usage.input_tokens + per_output * usage.output_tokens
            if expected and cost["usd"] > expected * _ROUNDING:
                percent_over = math.ceil(100 * (cost["usd"] - expected) / expected)
        input_over, output_over = usage.input_tokens - self._input_bound, usage.output_tokens - max_tokens
        searches_over = 0
        if self._search:
            input_over -= self._each["input_tokens"] * max_tokens
            searches_over = usage.searches - self._search.max_uses
            cost["searches"] = usage.searches
            if price is not None:
                cost["usd"] += self._fee * usage.searches
        if input_over > 0 or output_over > 0 or percent_over or searches_over > 0:
            extra = self._billing.extra_tokens  # These cover excess output first, then excess input.
            input_over -= max(0, extra - max(0, output_over))
            self._widen(input_over, output_over - extra, percent_over, searches_over)
        return cost

    def _widen(self, input_over: int, output_over: int, percent_over: int, searches_over: int) -> None:
        margin, passed = self._margin, []
        for field, over, words in (
            ("input_tokens", input_over, f"{input_over:,} input tokens over its bound"),
            ("output_tokens", output_over, f"{output_over:,} output tokens over max_tokens"),
            ("percent", percent_over, f"{percent_over}% over its price"),
            ("searches", searches_over, f"{searches_over} searches over max_uses"),
        ):
            if over > getattr(margin, field):
                setattr(margin, field, 2 * over)
                passed.append(words)
        if passed:
            name, excess = self._model.name, " and ".join(passed)
            fix = "WebSearch a higher result_tokens=, or the model" if self._search else "the model hidden_tokens=,"
            get_logger("models").warning("billed more than was reserved", model=name, excess=excess)
            with suppress(RuntimeWarning):  # Where warnings are errors, the reply is still paid for and must be kept.
                warnings.warn(
                    f'Model "{name}" was billed {excess}. This process reserves more for it from now on. To reserve '
                    f"enough from the first call, give {fix} extra_tokens= or price=.",
                    RuntimeWarning,
                    stacklevel=1,
                )
