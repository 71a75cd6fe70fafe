"""The spans and metrics of runs, as the OpenTelemetry SDK exports them."""

import asyncio
import json
from collections.abc import Iterator
from typing import Any

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.semconv._incubating.attributes.gen_ai_attributes import GenAiProviderNameValues
from opentelemetry.semconv._incubating.metrics import gen_ai_metrics

from covey import Agent, Approve, Budget, Captain, Parallel, Reply, Request, Runs, Runtime, Swarm, Usage, tool
from covey.captain import Observer
from covey.otel import instrument
from covey.testing import ScriptedModel, ToolCall
from support.every_team import TASK, TEAMS, Cast
from support.memories import PaidEmbedder
from support.providers import Failure, Provider
from support.serving import Held, support

# The GenAI conventions moved to a repository of their own, and the Python package stopped following them.
NEWER_THAN_THE_PACKAGE = ("gen_ai.client.inference.", "gen_ai.execute_tool.duration", "gen_ai.token.modality")


class Seen:
    def __init__(self, **options: Any) -> None:
        self._exporter, self._reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.traces = TracerProvider(shutdown_on_exit=False, **options)
        self.traces.add_span_processor(SimpleSpanProcessor(self._exporter))
        meters = MeterProvider([self._reader], shutdown_on_exit=False)
        self.providers: Any = {"tracer_provider": self.traces, "meter_provider": meters}

    @property
    def spans(self) -> list[Any]:
        return sorted(self._exporter.get_finished_spans(), key=lambda span: (span.start_time, -(span.end_time or 0)))

    @property
    def metrics(self) -> dict[str, Any]:
        data: Any = self._reader.get_metrics_data()
        return {each.name: each.data.data_points for each in data.resource_metrics[0].scope_metrics[0].metrics}

    def named(self, name: str) -> list[Any]:
        return [span for span in self.spans if span.name == name]

    def tree(self, parent: Any = None) -> list[str]:
        """Indented names, each with its status unless that is "completed"."""
        lines = []
        for span in self.spans:
            if (span.parent and span.parent.span_id) == (parent and parent.context.span_id):
                status = span.attributes.get("covey.status", "completed")
                lines.append(span.name if status == "completed" else f"{span.name} ({status})")
                lines += [f"  {line}" for line in self.tree(span)]
        return lines


@pytest.fixture
def seen(caplog: pytest.LogCaptureFixture) -> Iterator[Seen]:
    with instrument(**(seen := Seen()).providers, content=False):
        yield seen
    assert not [each for each in caplog.get_records("call") if "tracing" in each.name or "opentelemetry" in each.name]


def calling(name: str, **arguments: Any) -> ScriptedModel:
    return ScriptedModel(lambda request: "done" if request.messages[-1].role == "tool" else ToolCall(name, arguments))


async def refund(runtime: Runtime) -> Any:
    waiting = await support.run("a refund, card 4242", runtime=runtime)
    return await support.resume(waiting.id, runtime=runtime, answers={waiting.pending[0].id: Approve()}, by="ana")


async def test_embeddings_count_in_the_cost_of_the_span_that_made_them_even_if_they_fail(seen: Seen) -> None:
    class Broken(PaidEmbedder):
        async def embed(self, texts: Any) -> Any:
            raise ConnectionError

    async def search() -> None:
        await PaidEmbedder().embed(["tea"])
        await Broken().embed(["tea"])

    await Agent("a", model=calling("search"), tools=[search]).run("go")
    assert [span.attributes["covey.usd"] for span in seen.named("invoke_agent a")] == [0.02]


async def test_a_handoff_and_a_wait_make_one_trace(seen: Seen, store_url: str) -> None:
    async with Runtime(store=store_url) as runtime:
        result = await refund(runtime)
    assert seen.tree() == [
        "invoke_workflow support (waiting)",
        "  invoke_agent triage",
        "    chat scripted",
        "  invoke_agent billing (waiting)",
        "    chat scripted",
        "  invoke_workflow support",
        "    invoke_agent billing",
        "      execute_tool refund",
        "      chat scripted",
    ]
    assert len({span.context.trace_id for span in seen.spans}) == 1
    assert [event.name for span in seen.spans for event in span.events] == [
        *("covey.handoff", "covey.question", "covey.answer")
    ]
    assert sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in seen.spans) == result.usage.input_tokens
    stretches = seen.named("invoke_workflow support")
    assert sum(span.attributes["covey.usd"] for span in stretches) == pytest.approx(float(result.usage.usd))
    assert sum(point.sum for point in seen.metrics["gen_ai.client.token.usage"]) == result.usage.tokens
    assert sum(point.value for point in seen.metrics["covey.cost"]) == pytest.approx(float(result.usage.usd))


@pytest.mark.parametrize("content", [False, True])
async def test_content_is_there_only_on_request_and_names_follow_the_conventions(content: bool) -> None:
    async with Runtime() as runtime:
        instrument(runtime, **(seen := Seen()).providers, content=content)
        await refund(runtime)
    exported = encode_spans(seen.spans).SerializeToString()
    assert [text in exported for text in (b"card 4242", b"A-1", b"Let me look", b"Refunded")] == [content] * 4
    names = {name for span in seen.spans for name in span.attributes} | seen.metrics.keys()
    known = {value for value in (vars(gen_ai_attributes) | vars(gen_ai_metrics)).values() if isinstance(value, str)}
    assert {name for name in names if not name.startswith(("covey.", *NEWER_THAN_THE_PACKAGE))} <= known


async def test_a_runtime_can_be_traced_alone() -> None:
    async with Runtime() as traced, Runtime() as other:
        with instrument(traced, **(seen := Seen()).providers):
            await support.run("hi", runtime=traced, run_id="traced")
            await support.run("hi", runtime=other)
        await support.run("hi", runtime=traced)
    assert {span.attributes["covey.run.id"] for span in seen.spans} == {"traced"}


async def test_a_run_is_a_child_of_its_caller_and_links_to_who_resumed_it(seen: Seen, sqlite_url: str) -> None:
    tracer = seen.traces.get_tracer("shop")
    async with Runtime(store=sqlite_url) as runtime:
        with tracer.start_as_current_span("request") as request:
            waiting = await support.run("a refund", runtime=runtime)
    async with Runtime(store=sqlite_url) as runtime:
        with tracer.start_as_current_span("click") as click:
            await support.resume(waiting.id, runtime=runtime, answers={waiting.pending[0].id: Approve()})
    first, second = seen.named("invoke_workflow support")
    assert first.parent.span_id == request.get_span_context().span_id
    assert second.context.trace_id == request.get_span_context().trace_id
    assert [link.context.span_id for link in second.links] == [click.get_span_context().span_id]


async def test_sampling_keeps_or_drops_a_whole_run_and_metrics_count_all() -> None:
    seen = Seen(sampler=ParentBasedTraceIdRatio(0.5))
    async with Runtime() as runtime:
        instrument(runtime, **seen.providers)
        for _ in range(40):
            await refund(runtime)
    kept = len({span.context.trace_id for span in seen.spans})
    assert 0 < kept < 40 and len(seen.spans) == len(seen.tree()) == 9 * kept
    assert sum(point.count for point in seen.metrics["covey.run.duration"]) == 80


async def test_each_attempt_at_a_model_call_is_a_span(seen: Seen) -> None:
    with Provider([Failure(500), "fine"]) as server:
        await Agent("a", model=server.model("chat")).run("go")
    root, failed, answered = seen.spans
    assert [span.status.is_ok for span in (root, failed, answered)] == [True, False, True]
    assert failed.status.description is None and failed.attributes["error.type"] == "failed"
    assert answered.attributes["gen_ai.provider.name"] == "openai"


@pytest.mark.parametrize(
    ("provider", "name"),
    [
        ("azure", GenAiProviderNameValues.AZURE_AI_OPENAI.value),
        ("xai", GenAiProviderNameValues.X_AI.value),
        ("mistral", GenAiProviderNameValues.MISTRAL_AI.value),
        ("anthropic", GenAiProviderNameValues.ANTHROPIC.value),
        ("in-house", "in-house"),
    ],
)
async def test_a_provider_has_the_name_that_the_conventions_give_it(seen: Seen, provider: str, name: str) -> None:
    model = ScriptedModel(["fine"])
    model.provider = provider
    await Agent("a", model=model).run("go")
    (point,) = seen.metrics["gen_ai.client.inference.duration"]
    assert seen.spans[-1].attributes["gen_ai.provider.name"] == point.attributes["gen_ai.provider.name"] == name


async def test_what_the_conventions_renamed_is_sent_under_both_names(seen: Seen) -> None:
    def look() -> None: ...

    usage = Usage(input_tokens=9, output_tokens=5, cached_tokens=3, cache_write_tokens=2, reasoning_tokens=1)
    model = ScriptedModel([Reply(calls=[ToolCall("look")], usage=usage), Reply("done", usage=usage)])
    await Agent("a", model=model, tools=[look]).run("go")
    call, metrics = seen.named("chat scripted")[0].attributes, seen.metrics
    assert call["gen_ai.usage.cache_write.input_tokens"] == call["gen_ai.usage.cache_creation.input_tokens"] == 2
    counted = {name.partition(".inference.usage.")[2]: metrics[name][0].value for name in metrics if ".usage." in name}
    assert counted == {
        "input_tokens": 18,
        "output_tokens": 10,
        "cache_read.input_tokens": 6,
        "cache_write.input_tokens": 4,
        "reasoning.output_tokens": 2,
    }
    timed = ("gen_ai.client.inference.duration", "gen_ai.execute_tool.duration", "gen_ai.client.operation.duration")
    assert [sum(point.count for point in metrics[name]) for name in timed] == [2, 1, 3]


async def test_an_agent_used_as_a_tool_is_inside_that_call(seen: Seen) -> None:
    def broken() -> str:
        """Fail."""
        raise ValueError("no")

    inner = Agent("final_response", model=calling("broken"), tools=[broken])
    await Agent("outer", model=calling("ask", task="x"), tools=[inner.as_tool("ask")]).run("go")
    assert seen.tree()[2:-1] == [
        "  execute_tool ask",
        "    invoke_agent final_response",
        "      chat scripted",
        "      execute_tool broken (failed)",
        "      chat scripted",
    ]


async def test_a_turn_ends_when_its_own_work_does(seen: Seen) -> None:
    held = Held()

    async def quick(request: Request) -> str:
        await held.called.wait()
        asyncio.get_running_loop().call_later(0.01, held.go.set)
        return "first"

    await Parallel([held.agent, Agent("quick", model=ScriptedModel(quick))]).run("go")
    (slow,), (fast,) = seen.named("invoke_agent held"), seen.named("invoke_agent quick")
    assert slow.parent == fast.parent and slow.start_time < fast.end_time < slow.end_time


async def test_a_long_run_sends_its_turns_as_it_goes_and_says_why_it_stopped(seen: Seen) -> None:
    sent = []

    def passing_to(name: str) -> ScriptedModel:
        def respond(request: Request) -> ToolCall:
            sent.append(len(seen.named("invoke_agent a")))
            return ToolCall(f"transfer_to_{name}")

        return ScriptedModel(respond)

    team = Swarm([Agent("a", model=passing_to("b"), handoffs=["b"]), Agent("b", model=passing_to("a"), handoffs=["a"])])
    await team.run("go", budget=Budget(model_calls=6))
    assert sent[-1] == 2
    assert seen.spans[0].attributes["error.type"] == "BudgetExceeded"
    assert [line for line in seen.tree()[1:] if "(" in line] == ["  invoke_agent a (exhausted)"]


@pytest.mark.parametrize("kind", TEAMS)
async def test_every_team_resumed_after_each_call_is_one_tree_with_every_token(seen: Seen, kind: str) -> None:
    team, calls = TEAMS[kind](cast := Cast()), 1
    async with Runtime() as runtime:
        result = await team.run(TASK, runtime=runtime, budget=Budget(model_calls=calls))
        while result.status == "exhausted":
            result = await team.resume(result.id, runtime=runtime, budget=Budget(model_calls=(calls := calls + 1)))
    assert result.status == "completed"
    assert len({span.context.span_id for span in seen.spans}) == len(seen.spans) == len(seen.tree())
    assert len([*seen.named("chat scripted"), *seen.named("chat cheap")]) == len(cast.calls)
    assert sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in seen.spans) == result.usage.input_tokens
    by_id = {span.context.span_id: span for span in seen.spans}
    for span in seen.spans[1:]:
        parent = by_id[span.parent.span_id]
        assert (
            "covey.resumed" in span.attributes
            or parent.start_time <= span.start_time <= span.end_time <= parent.end_time
        )


async def test_a_cancellation_is_no_error(seen: Seen) -> None:
    run = await (held := Held()).agent.start("go")
    await held.called.wait()
    await run.cancel()
    await run.wait()
    assert seen.tree() == ["invoke_agent held (cancelled)", "  chat scripted (cancelled)"]
    assert all(span.status.is_ok for span in seen.spans)


async def test_a_fork_is_a_whole_trace_of_its_own(seen: Seen) -> None:
    async with Runtime() as runtime:
        fork = await Runs(runtime).fork((await support.run("hi", runtime=runtime)).id, at=3)
        await support.resume(fork.id, runtime=runtime)
    assert len({span.context.trace_id for span in seen.spans}) == 2 and len(seen.tree()) == len(seen.spans)


async def test_content_of_any_size_or_form_can_be_exported() -> None:
    with instrument(**(seen := Seen()).providers, content=True):
        await Agent("a", model=calling("no such \ud83d", text="y" * 10**5)).run("\ud83d" + "x" * 10**5)
    exported = encode_spans(seen.spans)
    assert len(exported.resource_spans[0].scope_spans[0].spans) == 4 and exported.ByteSize() < 100_000
    assert json.loads(seen.spans[0].attributes["gen_ai.input.messages"])[0]["parts"][0]["content"].endswith("x[cut]")


async def test_a_captains_stages_are_spans(seen: Seen) -> None:
    @tool
    def search() -> str:
        """Search."""
        return "found"

    def specialist(request: Request) -> Any:
        return ToolCall("search") if request.tools and request.messages[-1].role != "tool" else "done"

    plan = {
        "roles": [
            {"name": "Finder", "reason": "To find.", "tools": ["search"]},
            {"name": "Writer", "reason": "To write."},
        ],
        "steps": [
            {"id": "find", "role": "Finder", "task": "Find."},
            {"id": "write", "role": "Writer", "task": "Write."},
        ],
    }
    model, observer = ScriptedModel([json.dumps(plan), "The answer."]), Observer(results=[lambda ctx, result: True])
    captain = Captain(model=model, specialist_model=ScriptedModel(specialist), tools=[search], observer=observer)
    result = await captain.run("Find and write.")
    stages = [span.attributes for span in seen.spans if span.parent == seen.spans[0].context]
    facts = [
        tuple(each.get(f"covey.{name}") for name in ("stage", "step", "role", "tools", "verdict")) for each in stages
    ]
    assert sorted(facts, key=str) == [
        ("final_response", None, None, None, None),
        ("observer_review", "find", "Finder", None, "pass"),
        ("observer_review", "plan", None, None, "pass"),
        ("observer_review", "write", "Writer", None, "pass"),
        ("plan_generation", None, None, None, None),
        ("role_generation", None, None, None, None),
        ("specialist_step", "find", "Finder", ("search",), None),
        ("specialist_step", "write", "Writer", None, None),
        ("task_intake", None, None, None, None),
    ]
    assert seen.named("role_generation")[0].attributes["covey.roles"] == ("Finder", "Writer")
    assert {each["covey.status"] for each in stages} == {"completed"}
    assert sum(each["covey.input_tokens"] + each["covey.output_tokens"] for each in stages) == result.usage.tokens


async def test_a_captains_failed_step_is_marked(seen: Seen) -> None:
    plan = {
        "roles": [{"name": "Finder", "reason": "To find."}],
        "steps": [{"id": "find", "role": "Finder", "task": "Find."}],
    }
    endless, budget = ScriptedModel(lambda _: ToolCall("nothing")), Budget(model_calls=1)
    await Captain(model=ScriptedModel([json.dumps(plan)]), specialist_model=endless, step_budget=budget, replans=0).run(
        "Go"
    )
    assert "  specialist_step (failed)" in seen.tree()
