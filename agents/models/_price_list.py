"""Providers' published prices, from the table that ships with genai-prices."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from covey.agents.core._usage import Usage
from covey.agents.models._price import Price
from covey.runtime.runs._accounts import PICO

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

# A call is reserved before it is priced, so the reservation covers every tariff that starts within this time.
_LONGEST_CALL = timedelta(hours=2)
_INPUT_RATES = ("input_mtok", "cache_read_mtok", "cache_write_mtok", "input_audio_mtok", "input_image_mtok")
_OUTPUT_RATES = ("output_mtok", "output_reasoning_mtok")
_STANDARD_TIERS = frozenset({"auto", "default", "standard", "standard_only", "on_demand", "None"})
_DISCOUNT_TIERS = frozenset({"flex", "batch"})
_LONG_CACHE_FACTOR = 2
"""Times the input rate, for OpenAI's 12-hour cache. The table has no column for it."""


@dataclass(frozen=True, slots=True)
class DetailedUsage(Usage):
    """A usage with whatever else its provider said that bears on the price."""

    audio_tokens: int = 0
    """Part of `input_tokens`."""
    short_cache_tokens: int = 0
    """The part of `cache_write_tokens` that is known to be kept for the standard time."""
    service_tier: str = ""
    """The tier that served the call, which need not be the one asked for."""
    billed: Decimal | None = None
    """The provider's own figure, in dollars."""


class ListedPrice(Price):
    """A published price, which may depend on the hour, the size of the request and the service tier."""

    def __init__(self, model: "ModelInfo", context: Mapping[str, str], *, long_cache: bool) -> None:
        self._model, self._context, self._long_cache = model, dict(context), long_cache
        self._hour = datetime.min.replace(tzinfo=UTC)
        self._upcoming: list[ModelPrice] = []

    def cost(self, usage: Usage) -> int:
        details = usage if isinstance(usage, DetailedUsage) else DetailedUsage()
        if details.billed is not None:
            return math.ceil(details.billed * PICO)
        context, tier = self._context, details.service_tier
        if tier and _is_listed(self._model, "service_tier", tier):
            context = context | {"service_tier": tier}
        tariff, size = self._model.get_prices(datetime.now(UTC), context), usage.input_tokens

        def rate(*names: str) -> Decimal:
            return next((found for name in names if (found := _rate(tariff, name, size)) is not None), Decimal(0))

        uncached = max(0, size - usage.cached_tokens - usage.cache_write_tokens)
        audio = min(details.audio_tokens, uncached)
        kept_long = max(0, usage.cache_write_tokens - details.short_cache_tokens) if self._long_cache else 0
        reasoning = min(usage.reasoning_tokens, usage.output_tokens)
        millionths = (
            (uncached - audio) * rate("input_mtok")
            + audio * rate("input_audio_mtok", "input_mtok")
            + usage.cached_tokens * rate("cache_read_mtok", "input_mtok")
            + (usage.cache_write_tokens - kept_long) * rate("cache_write_mtok", "input_mtok")
            + kept_long * (rate("cache_write_1h_mtok") or _LONG_CACHE_FACTOR * rate("input_mtok"))
            + (usage.output_tokens - reasoning) * rate("output_mtok")
            + reasoning * rate("output_reasoning_mtok", "output_mtok")
            + 1000 * rate("requests_kcount")
        )
        return _pico(millionths)

    def worst(self, input_bound: int) -> tuple[int, int]:
        tariffs = self._tariffs()

        def dearest(*names: str) -> Decimal:
            return max(_ceiling(tariff, name, input_bound) for tariff in tariffs for name in names)

        fee = 1000 * dearest("requests_kcount") / max(1, input_bound)
        per_input = dearest(*_INPUT_RATES)
        if self._long_cache:
            per_input = max(per_input, dearest("cache_write_1h_mtok") or _LONG_CACHE_FACTOR * dearest("input_mtok"))
        return _pico(per_input + fee), _pico(dearest(*_OUTPUT_RATES))

    def _search_fee(self) -> int | None:
        fees = [fee for tariff in self._tariffs() if (fee := _rate(tariff, "web_searches_kcount", 0)) is not None]
        return _pico(1000 * max(fees)) if fees else None

    def _tariffs(self) -> "list[ModelPrice]":
        """Every tariff in force between the start of this hour and the latest end of a call made in it."""
        hour = datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
        if hour != self._hour:
            step, found = timedelta(minutes=5), []
            for count in range((timedelta(hours=1) + _LONGEST_CALL) // step + 1):
                for context in (self._context, None):  # A provider may serve a call at its standard tier instead.
                    if (tariff := self._model.get_prices(hour + count * step, context)) not in found:
                        found.append(tariff)
            self._upcoming, self._hour = found, hour
        return self._upcoming

    def __repr__(self) -> str:
        return f"ListedPrice({self._model.id!r})"


def listed_price(
    name: str, *, provider: str, url: str, settings: Mapping[str, Any], long_cache: bool = False
) -> Price | None:
    """The price at whoever serves `url`, or None if the table lacks the model or the tier that `settings` ask for.

    An unknown address is taken for a proxy in front of `provider`.
    """
    from genai_prices.data_snapshot import get_snapshot

    snapshot = get_snapshot()
    try:
        seller = snapshot.find_provider(None, None, url)
    except LookupError:
        seller = snapshot.find_provider(None, provider, None)
    try:
        _, model = snapshot.find_provider_model(name, seller, None, None)
    except LookupError:
        return None
    context = {key: str(settings[key]) for key in ("service_tier", "speed") if key in settings}
    if not all(tier in _DISCOUNT_TIERS or _is_listed(model, key, tier) for key, tier in context.items()):
        return None
    return ListedPrice(model, context, long_cache=long_cache)


def _is_listed(model: "ModelInfo", setting: str, tier: str) -> bool:
    return tier in _STANDARD_TIERS or any(variant.when.get(setting) == tier for variant in model.price_variants or ())


def _rate(tariff: "ModelPrice", name: str, size: int) -> Decimal | None:
    """The rate for a request of exactly `size` tokens: the last tier that it passes applies to all of them."""
    rate = vars(tariff).get(name)
    if rate is None or isinstance(rate, Decimal):
        return rate
    return Decimal(next((tier.price for tier in reversed(rate.tiers) if size > tier.start), rate.base))


def _ceiling(tariff: "ModelPrice", name: str, bound: int) -> Decimal:
    """The highest rate for any request of up to `bound` tokens."""
    rate = vars(tariff).get(name) or Decimal(0)
    if isinstance(rate, Decimal):
        return rate
    return Decimal(max([rate.base, *(tier.price for tier in rate.tiers if bound > tier.start)]))


def _pico(millionths: Decimal) -> int:
    return math.ceil(millionths * (PICO // 10**6))
