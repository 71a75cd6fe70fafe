"""What a chat cost, in the shape that classic programs read."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from covey.agents.core._usage import Usage

_meters: ContextVar[tuple["Meter", ...]] = ContextVar("covey.classic.meters", default=())


class Meter:
    def __init__(self) -> None:
        self.calls: defaultdict[str, list[Usage]] = defaultdict(list)

    def report(self) -> dict[str, dict[str, Any]]:
        """A reply from the cache costs nothing, so the two halves are the same."""
        return {"usage_including_cached_inference": self.totals(), "usage_excluding_cached_inference": self.totals()}

    def totals(self) -> dict[str, Any]:
        by_model = {
            model: {
                "cost": float(sum(call.usd for call in calls)),
                "prompt_tokens": sum(call.input_tokens for call in calls),
                "completion_tokens": sum(call.output_tokens for call in calls),
                "total_tokens": sum(call.tokens for call in calls),
            }
            for model, calls in self.calls.items()
        }
        return {"total_cost": sum(entry["cost"] for entry in by_model.values()), **by_model}

    def __str__(self) -> str:
        totals = self.totals()
        lines = [f"${totals.pop('total_cost'):.5f} in all"]
        for model, used in totals.items():
            lines.append(
                f"* {model}: ${used['cost']:.5f} for {used['prompt_tokens']} prompt tokens "
                f"and {used['completion_tokens']} completion tokens"
            )
        return "\n".join(lines)


@contextmanager
def metered() -> Iterator[Meter]:
    token = _meters.set((*_meters.get(), meter := Meter()))
    try:
        yield meter
    finally:
        _meters.reset(token)


def charge(model: str, usage: Usage, own: Meter) -> None:
    """Add a call to its client's `own` meter, to the chat in progress, and to the chats around that."""
    for meter in (own, *_meters.get()):
        meter.calls[model].append(usage)


def gather_usage_summary(agents: Iterable[Any]) -> dict[str, dict[str, Any]]:
    """What the agents' models have used since each agent was made or reset, in the shape of a chat's `cost`."""
    total = Meter()
    for client in filter(None, (getattr(agent, "_client", None) for agent in agents)):
        for model, calls in client._meter.calls.items():
            total.calls[model] += calls
    return total.report()
