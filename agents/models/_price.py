"""What tokens cost, in exact arithmetic."""

import math
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation

from covey.agents.core._usage import Usage
from covey.runtime._errors import DefinitionError
from covey.runtime.runs._accounts import PICO

Dollars = Decimal | str | float


class Price:
    """Dollars per million tokens. `cached_input` and `cache_write` cost the same as `input` unless given.

    A rate with more than six decimal places is rounded up.
    """

    def __init__(
        self,
        *,
        input: Dollars,
        output: Dollars,
        cached_input: Dollars | None = None,
        cache_write: Dollars | None = None,
    ) -> None:
        self._input = _per_token("input", input)
        self._output = _per_token("output", output)
        self._cached = self._input if cached_input is None else _per_token("cached_input", cached_input)
        self._write = self._input if cache_write is None else _per_token("cache_write", cache_write)
        self._worst = max(self._input, self._cached, self._write), self._output

    def cost(self, usage: Usage) -> int:
        """Picodollars for one call."""
        plain = max(0, usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens)
        return (
            plain * self._input
            + usage.cached_tokens * self._cached
            + usage.cache_write_tokens * self._write
            + usage.output_tokens * self._output
        )

    def worst(self, input_bound: int) -> tuple[int, int]:
        """The most picodollars per input token and per output token, for a request of at most `input_bound` tokens."""
        return self._worst

    def _search_fee(self) -> int | None:
        """Picodollars for one hosted web search, if that is known."""
        return None

    def __repr__(self) -> str:
        rates = {"input": self._input, "output": self._output, "cached_input": self._cached, "cache_write": self._write}
        return f"Price({', '.join(f'{name}={Decimal(rate) * 10**6 / PICO}' for name, rate in rates.items())})"


@dataclass(slots=True)
class Billing:
    """How a model's calls with certain settings are paid for."""

    price: Price | None
    unbounded: dict[str, str]
    """The quantities of a budget that no reservation can cover, each with the error for a run that limits it."""
    extra_tokens: int = 0
    """Reserved beyond the input's bound and `max_tokens`."""


def unpriced(name: str, cause: str = "") -> str:
    return (
        f'The budget limits usd, but the price of model "{name}" is not known{cause}. Pass a model object with '
        "price=Price(input=..., output=...), in dollars per million tokens."
    )


def amount_of(dollars: Dollars) -> Decimal | None:
    """`dollars` as a `Decimal`, or None unless it is a finite number, zero or more."""
    try:
        amount = Decimal(str(dollars))
    except InvalidOperation:
        return None
    return amount if amount.is_finite() and amount >= 0 else None


def _per_token(name: str, dollars: Dollars) -> int:
    if (amount := amount_of(dollars)) is None:
        raise DefinitionError(f"Price({name}={dollars!r}) must be dollars per million tokens, zero or more.")
    return math.ceil(amount * PICO / 10**6)
