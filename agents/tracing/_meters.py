"""Metrics, from the same spans as traces but whether or not those are sampled."""

from threading import Lock
from weakref import WeakKeyDictionary

from opentelemetry.metrics import CallbackOptions, Histogram, Meter, MeterProvider, Observation

from covey.agents.core._events import ModelFinished, ModelStarted
from covey.agents.core._usage import usage_of
from covey.agents.runs._manager import Observer, RunManager
from covey.agents.tracing._conventions import dimensions
from covey.agents.tracing._timeline import Span

_SECONDS = [0.01 * 2**power for power in range(14)]
_SHORT = [0.0005 * 2**power for power in range(17)]
_TOKENS = [4.0**power for power in range(14)]
_USAGE_FIELDS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read.input_tokens": "cached_tokens",
    "cache_write.input_tokens": "cache_write_tokens",
    "reasoning.output_tokens": "reasoning_tokens",
}
"""The end of each token counter's name, and the field of `Usage` that it counts."""


class Meters:
    def __init__(self, meter: Meter) -> None:
        def histogram(name: str, unit: str, about: str, bounds: list[float] = _SECONDS) -> Histogram:
            return meter.create_histogram(name, unit, about, explicit_bucket_boundaries_advisory=bounds)

        first_text = "Wait for a streamed reply's first text"
        self._models = histogram("gen_ai.client.inference.duration", "s", "Length of a model call")
        self._first_text = histogram("gen_ai.client.inference.time_to_first_chunk", "s", first_text)
        self._tokens = {
            field: meter.create_counter(f"gen_ai.client.inference.usage.{name}", "{token}", "Tokens of model calls")
            for name, field in _USAGE_FIELDS.items()
        }
        self._tools = histogram("gen_ai.execute_tool.duration", "s", "Length of a tool call")
        self._runs = histogram("covey.run.duration", "s", "From a run's start or resume to its next end")
        self._cost = meter.create_counter("covey.cost", "{USD}", "What model calls were charged")
        self.takeovers = meter.create_counter("covey.run.takeovers", "{run}", "Runs taken from an owner that was lost")
        self._store_waits = histogram("covey.store.wait", "s", "Wait for a read or a write of the store", _SHORT)
        self._nodes: WeakKeyDictionary[RunManager, Observer | None] = WeakKeyDictionary()
        self._nodes_lock = Lock()
        meter.create_observable_gauge("covey.queue.depth", [self._depths], "{item}", "What waits, by `covey.queue`")
        # The conventions have replaced these, but dashboards are built on them.
        self._former_calls = histogram("gen_ai.client.operation.duration", "s", "Length of model and tool calls")
        self._former_first_text = histogram("gen_ai.client.operation.time_to_first_chunk", "s", first_text)
        self._former_tokens = histogram("gen_ai.client.token.usage", "{token}", "Tokens of a model call", _TOKENS)

    def watch(self, manager: RunManager) -> None:
        with self._nodes_lock:
            self._nodes[manager] = manager.observer
        manager.store.link.on_wait = self._store_waits.record

    def _depths(self, options: CallbackOptions) -> list[Observation]:
        """The totals of this process's nodes. It is called on the exporter's thread, so it only reads."""
        with self._nodes_lock:
            nodes = [node for node, observer in self._nodes.items() if node.observer is observer and not node.closing]
        depths = {
            "due_runs": sum(node.due_runs for node in nodes),
            "queued_runs": sum(node.queued_runs for node in nodes),
            "conversations": sum(len(node.in_line) for node in nodes),
            "budgets": sum(len(queue) for node in nodes for queue in list(node.budgets.queues.values())),
            "store": sum(node.store.link.queued for node in nodes),
        }
        return [Observation(depth, {"covey.queue": name}) for name, depth in depths.items() if nodes]

    def record(self, span: Span, team: str) -> None:
        seconds = max(0.0, span.last.time - span.start)
        if span.kind == "run":
            self._runs.record(seconds, {"covey.team": team, "covey.status": span.status})
        elif span.kind == "tool":
            known = dimensions(span)
            self._former_calls.record(seconds, known)
            self._tools.record(seconds, {name: known[name] for name in known.keys() - {"gen_ai.operation.name"}})
            if usd := usage_of(span.spent).usd:
                self._cost.add(float(usd), known | {"covey.team": team})
        elif span.kind == "model" and isinstance(span.first, ModelStarted):  # a cached reply was no call
            self._record_model_call(span, team, seconds)

    def _record_model_call(self, span: Span, team: str, seconds: float) -> None:
        known, usage = dimensions(span), usage_of(span.spent)
        for duration in (self._models, self._former_calls):
            duration.record(seconds, known)
        if span.deltas:
            for wait in (self._first_text, self._former_first_text):
                wait.record(max(0.0, span.deltas[0].time - span.start), known)
        if isinstance(span.last, ModelFinished) and not usage.estimated:
            for field, counter in self._tokens.items():
                if count := getattr(usage, field):
                    counter.add(count, known | {"gen_ai.token.modality": "unknown"})
            self._former_tokens.record(usage.input_tokens, known | {"gen_ai.token.type": "input"})
            self._former_tokens.record(usage.output_tokens, known | {"gen_ai.token.type": "output"})
        if usage.usd:
            self._cost.add(float(usage.usd), known | {"covey.team": team})


_MADE: WeakKeyDictionary[MeterProvider, Meters] = WeakKeyDictionary()


def meters_of(provider: MeterProvider) -> Meters:
    """A provider has one set, because it ignores the callback of a second gauge with the same name."""
    if provider not in _MADE:
        _MADE[provider] = Meters(provider.get_meter("covey"))
    return _MADE[provider]
