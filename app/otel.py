"""Traces and metrics for OpenTelemetry."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, Self

from covey.agents.runs._manager import RunManager
from covey.runtime._errors import MissingExtra

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

    from covey.agents.runs._manager import Observer
    from covey.runtime._runtime import Runtime

__all__ = ["Instrumentation", "instrument"]


def instrument(
    runtime: Runtime | None = None,
    *,
    content: bool | None = None,
    tracer_provider: TracerProvider | None = None,
    meter_provider: MeterProvider | None = None,
) -> Instrumentation:
    """Trace the runs that this process drives from now on, or only those of an open `runtime`.

    It uses the providers given, or else the global ones. If the program has set up neither, it exports by OTLP over
    HTTP as the standard `OTEL_*` variables say. With `content`, spans have tasks, replies, arguments and errors' text.
    """
    try:
        from covey.agents.tracing._otel import OpenTelemetry
        from covey.agents.tracing._providers import choose_providers
    except ImportError as error:
        if not (error.name or "").startswith("opentelemetry"):
            raise
        raise MissingExtra("Tracing", "otel") from None
    if content is None:
        content = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "").lower() in _CAPTURE
    holder = runtime.service(RunManager) if runtime else RunManager
    traces, metrics, own = choose_providers(tracer_provider, meter_provider)
    return Instrumentation(holder, OpenTelemetry(traces, metrics, content), own)


_CAPTURE = ("true", "span_only", "span_and_event")


class Instrumentation:
    """What `instrument` returns, to turn tracing off with. Unsent spans go out at exit even if it is left open."""

    def __init__(self, holder: RunManager | type[RunManager], observer: Observer, providers: list[Any]) -> None:
        self._holder, self._observer, self._providers = holder, observer, providers
        holder.observer = observer

    def close(self) -> None:
        """Trace no more runs. If the exporters are Covey's own, wait until they have sent what they hold."""
        if self._holder.observer is self._observer:
            self._holder.observer = None
        while self._providers:
            self._providers.pop().shutdown()

    def __enter__(self) -> Self:
        """Trace until the block ends, and then `close`."""
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
