"""The server, the inspector and traces meet runs from the queue."""

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from covey import Runs, Runtime
from covey.otel import instrument
from covey.server import Inspector, Server
from support.mail import recorder
from support.serving import served, support


async def test_a_queued_run_is_shown_followed_and_cancelled_over_http():
    async with Runtime() as runtime, served(Server(support, runtime)) as client:
        soon, late = [await support.enqueue("Hi.", runtime=runtime, delay=seconds) for seconds in (0.05, 999)]
        assert (await client.get(f"/v1/runs/{late.id}")).json()["status"] == "queued"
        assert '"completed"' in (await client.get(f"/v1/runs/{soon.id}/events")).text
        assert (await client.post(f"/v1/runs/{late.id}/cancel", json={})).json()["status"] == "cancelled"


async def test_the_wait_in_the_queue_is_no_interruption_in_the_inspector_a_trace_or_a_fork():
    provider, exporter, desk = TracerProvider(), InMemorySpanExporter(), recorder()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    async with Runtime() as runtime, served(Inspector(runtime)) as client:

        async def shown(id):
            run = (await client.get("/api/run", params={"id": id})).raise_for_status().json()
            return run["status"], [pause["why"] for pause in run["pauses"]]

        instrument(runtime, tracer_provider=provider)
        run = await desk.enqueue("hi", runtime=runtime)
        assert await shown(run.id) == ("queued", [])
        await runtime.host(desk)
        await run.wait()
        assert await shown(run.id) == ("completed", ["queued"])
        spans = [
            (span.name.split()[0], span.status.is_ok, "covey.resumed" in span.attributes)
            for span in exporter.get_finished_spans()
        ]
        assert spans == [("chat", True, False), ("invoke_agent", True, False)]

        await Runs(runtime).fork(run.id, at=3, new_id="fork")
        assert (await desk.resume("fork", runtime=runtime)).output == "hi"
        assert await shown("fork") == ("completed", ["queued", "waiting"])
