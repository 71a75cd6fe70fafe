"""The observer that hands runs to the OpenTelemetry SDK."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import copy
from hashlib import blake2b

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.metrics import MeterProvider
from opentelemetry.sdk.trace import Tracer
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import Link, NonRecordingSpan, SpanContext, SpanKind, StatusCode, TraceFlags, TracerProvider
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from covey.agents.core._events import RunEnded, RunResumed, RunStarted, ToolStarted
from covey.agents.runs._manager import RunManager
from covey.agents.tracing._conventions import ERRORS, attributes, failure, marks, title
from covey.agents.tracing._meters import meters_of
from covey.agents.tracing._timeline import Span, Timeline
from covey.runtime._errors import DefinitionError
from covey.runtime._events import Event
from covey.runtime._log import get_logger
from covey.runtime.runs._journal import Listener

log = get_logger("tracing")

_W3C = TraceContextTextMapPropagator()


class OpenTelemetry:
    def __init__(self, traces: TracerProvider, metrics: MeterProvider, content: bool) -> None:
        tracer = traces.get_tracer("covey")
        if not isinstance(tracer, Tracer | trace.NoOpTracer):
            raise DefinitionError(
                f"Covey sets its spans' ids, which a {type(traces).__name__} does not allow. "
                "Pass an opentelemetry.sdk.trace.TracerProvider as tracer_provider."
            )
        self._tracer = tracer if isinstance(tracer, Tracer) else None
        self._meters, self._content = meters_of(metrics), content

    def origin(self) -> str:
        headers: dict[str, str] = {}
        _W3C.inject(headers)
        return headers.get("traceparent", "")

    def traceparent_of(self, started: RunStarted, call: ToolStarted) -> str:
        headers: dict[str, str] = {}
        if self._tracer:
            _W3C.inject(headers, _RunTrace(self._tracer, started, self._content, resumed=False).inside(call))
        return headers.get("traceparent", "")

    @contextmanager
    def within(self, traceparent: str) -> Iterator[None]:
        given = trace.get_current_span(_W3C.extract({"traceparent": traceparent}, Context()))
        # The application's own instrumentation may have joined that trace already, and its span is then the nearer one.
        is_new = given.get_span_context().trace_id not in (0, trace.get_current_span().get_span_context().trace_id)
        with trace.use_span(given) if is_new else nullcontext():
            yield

    def watch(self, manager: RunManager) -> None:
        self._meters.watch(manager)

    def count_takeover(self, team: str) -> None:
        self._meters.takeovers.add(1, {"covey.team": team})

    def follow(self, past: Sequence[Event]) -> Listener:
        started, unread = past[0], list(past)
        assert isinstance(started, RunStarted)
        run = self._tracer and _RunTrace(self._tracer, started, self._content, resumed=len(past) > 1)

        def on_span(span: Span) -> None:
            self._meters.record(span, started.agent)
            if run:
                run.send(span)

        def on_past_span(span: Span) -> None:
            # Earlier owners sent these. A fork had no earlier owner, and its later spans need their root as a parent.
            ended = span.last
            if run and isinstance(ended, RunEnded) and ended.status == "waiting" and not ended.pending:
                run.send(span)

        timeline = Timeline(on_past_span)

        def listen(events: Sequence[Event]) -> None:
            try:
                for event in unread:
                    timeline.feed(event)
                unread.clear()
                timeline.on_span = on_span
                for event in events:
                    timeline.feed(event)
            except Exception:
                log.exception("tracing failed", run_id=started.run_id)

        return listen


class _RunTrace(IdGenerator):
    """Sends one run's spans. The SDK takes ids only from a tracer's generator, so this acts as one, on a copy."""

    def __init__(self, tracer: Tracer, started: RunStarted, content: bool, *, resumed: bool) -> None:
        self._started, self._content, self._tracer = started, content, copy(tracer)
        self._tracer.id_generator = self
        self._origin = _W3C.extract({"traceparent": started.traceparent}, Context())
        caller = trace.get_current_span(self._origin).get_span_context()
        self._trace_id = caller.trace_id or _derived_id(16, started.uid)
        self._span_id, self._first_id = 0, _derived_id(8, started.uid, "run", "", started.seq)
        sampling = tracer.sampler.should_sample(self._origin, self._trace_id, f"invoke_agent {started.agent}")
        sampled = sampling.decision is Decision.RECORD_AND_SAMPLE
        self._flags = TraceFlags(TraceFlags.SAMPLED if sampled else TraceFlags.DEFAULT)
        resumer = trace.get_current_span()
        self._links = [Link(resumer.get_span_context())] if resumed and resumer.is_recording() else []

    def generate_trace_id(self) -> int:
        return self._trace_id

    def generate_span_id(self) -> int:
        return self._span_id

    def send(self, span: Span) -> None:
        if not self._flags.sampled:
            return
        self._span_id, resumed = self._id_of(span), isinstance(span.first, RunResumed)
        sent = self._tracer.start_span(
            title(span),
            self._parent(span),
            SpanKind.CLIENT if span.kind == "model" else SpanKind.INTERNAL,
            attributes(span, self._started, self._content),
            self._links if resumed and isinstance(span.last, RunEnded) else (),
            _nanoseconds(span.start),
        )
        for name, known, time in marks(span, self._content):
            sent.add_event(name, known, _nanoseconds(time))
        if span.status in ERRORS:
            sent.set_status(StatusCode.ERROR, failure(span) if self._content else None)
        sent.end(_nanoseconds(max(span.start, span.last.time)))

    def _parent(self, span: Span) -> Context:
        if isinstance(span.first, RunStarted):
            return self._origin
        return self._below(self._id_of(span.parent) if span.parent else self._first_id)

    def inside(self, call: ToolStarted) -> Context:
        """A span is sent only when it is over, but its id is known from the event that opens it."""
        return self._below(_derived_id(8, self._started.uid, "tool", call.path, call.seq))

    def _below(self, span_id: int) -> Context:
        return trace.set_span_in_context(NonRecordingSpan(SpanContext(self._trace_id, span_id, False, self._flags)))

    def _id_of(self, span: Span) -> int:
        return _derived_id(8, self._started.uid, span.kind, str(span.path) if span.parent else "", span.first.seq)


def _derived_id(size: int, *parts: object) -> int:
    """Ids are hashes, so that every process that works on a run gives a span the same one."""
    return int.from_bytes(blake2b(repr(parts).encode(), digest_size=size).digest()) or 1


def _nanoseconds(time: float) -> int:
    return round(time * 1e6) * 1000
