"""Tokens, money and calls that were spent."""

import math
from dataclasses import dataclass, field
from decimal import Decimal

from covey.runtime._errors import DefinitionError
from covey.runtime._events import Amounts
from covey.runtime.runs._accounts import PICO

MOST_DOLLARS = 1_000_000


def dollars(picodollars: int) -> Decimal:
    return Decimal(picodollars) / PICO


def picodollars(usd: Decimal | float | str, what: str) -> int:
    """A cost that a user has given in dollars, rounded up."""
    try:
        if 0 <= (amount := Decimal(str(usd))) <= MOST_DOLLARS:
            return math.ceil(amount * PICO)
    except ArithmeticError:
        pass
    raise DefinitionError(f"{what} is a number of dollars from 0 to {MOST_DOLLARS:,}, not {usd!r:.80}.")


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens, money and calls.

    `input_tokens` includes `cached_tokens` (read from a prompt cache) and `cache_write_tokens`. `output_tokens`
    includes `reasoning_tokens`. `estimated` says that some call reported nothing and was charged its reservation.
    `usd` leaves out models whose price is unknown. `searches` counts those that providers ran for `WebSearch`.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    usd: Decimal = Decimal(0)
    model_calls: int = 0
    tool_calls: int = 0
    estimated: bool = False
    by_agent: dict[str, "Usage"] = field(default_factory=dict, repr=False, compare=False)
    """In a run's usage, the part of each member, by its name."""
    by_model: dict[str, "Usage"] = field(default_factory=dict, repr=False, compare=False)
    """In a run's usage, the part of each model, by its name."""
    searches: int = 0

    @property
    def tokens(self) -> int:
        """Input and output tokens together."""
        return self.input_tokens + self.output_tokens


def usage_of(
    spent: Amounts, by_agent: dict[str, Usage] | None = None, by_model: dict[str, Usage] | None = None
) -> Usage:
    """A ledger's amounts as usage."""
    return Usage(
        input_tokens=spent.get("input_tokens", 0),
        output_tokens=spent.get("tokens", 0) - spent.get("input_tokens", 0),
        cached_tokens=spent.get("cached_tokens", 0),
        cache_write_tokens=spent.get("cache_write_tokens", 0),
        reasoning_tokens=spent.get("reasoning_tokens", 0),
        usd=dollars(spent.get("usd", 0)),
        model_calls=spent.get("model_calls", 0),
        tool_calls=spent.get("tool_calls", 0),
        estimated=bool(spent.get("estimated")),
        by_agent=by_agent or {},
        by_model=by_model or {},
        searches=spent.get("searches", 0),
    )
