"""What holds for each of the three protocols, one call at a time, through the real SDKs."""

import asyncio
import io
import json
import random
import socket
import traceback
import wave
from email.utils import formatdate
from pathlib import Path
from time import time
from typing import Any

import anthropic
import openai
import pypdf
import pytest
from pydantic import BaseModel, Field

from covey import (
    AnthropicModel,
    DefinitionError,
    Media,
    Message,
    Model,
    ModelError,
    OpenAIModel,
    Reply,
    Request,
    ToolCall,
    Usage,
)
from covey.agents.core._transcript import Transcript
from covey.agents.models._azure import AzureOpenAIModel
from covey.agents.models._model import Schema
from covey.agents.models._resolve import resolve_embedder, resolve_model
from support.providers import KEY, PROTOCOLS, Cut, Failure, Provider, Raw, Thinking

HELLO = Message("user", "Hello")
LOOKUP = Schema("lookup", "Find an order.", {"type": "object", "properties": {"order": {"type": "integer"}}})
IMAGE = Media(b"\x89PNG not looked at", "image/png", "chart.png")

each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
whole_and_streamed = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


async def ask(model: Model, *messages: Message, stream: bool = False, **fields: Any) -> Reply:
    pieces: list[str] = []
    reply = await model.complete(Request(Transcript(messages or [HELLO]), **fields), pieces.append if stream else None)
    assert "".join(pieces) == (reply.text if stream else "")
    return reply


async def failure_of(model: Model, *messages: Message, **fields: Any) -> ModelError:
    with pytest.raises(ModelError) as caught:
        await ask(model, *messages, **fields)
    return caught.value


def arguments(call: ToolCall) -> Any:
    return json.loads(call.arguments) if isinstance(call.arguments, str) else call.arguments


def exchange(reply: Reply) -> list[Message]:
    calls = tuple(ToolCall(call.name, arguments(call), call.id, call.opaque) for call in reply.calls)
    results = [Message("tool", "found", call.name, call_id=call.id) for call in calls]
    return [HELLO, Message("assistant", reply.text, calls=calls, opaque=reply.opaque), *results]


def pdf(pages: int) -> Media:
    writer, file = pypdf.PdfWriter(), io.BytesIO()
    for _ in range(pages):
        writer.add_blank_page(100, 100)
    writer.write(file)
    return Media(file.getvalue(), "application/pdf", "report.pdf")


@each_protocol
@whole_and_streamed
async def test_text_calls_and_usage_arrive_whole(server: Provider, protocol: str, stream: bool) -> None:
    usage = Usage(100, 30, cached_tokens=40, cache_write_tokens=10, reasoning_tokens=7)
    calls = [ToolCall("lookup", {"order": 1}, "a"), ToolCall("lookup", {"order": 2}, "b")]
    server.play([Reply("Looking ☃ up", calls, usage)])
    reply = await ask(server.model(protocol), stream=stream, tools=[LOOKUP], max_tokens=77)
    assert (reply.text, reply.usage, reply.truncated) == ("Looking ☃ up", usage, False)
    assert [ToolCall(call.name, arguments(call), call.id) for call in reply.calls] == calls
    assert (server.requests[0].max_tokens, server.requests[0].tools) == (77, ["lookup"])


@each_protocol
@whole_and_streamed
async def test_arguments_that_were_cut_off_never_look_whole(server: Provider, protocol: str, stream: bool) -> None:
    server.play([Reply(calls=[ToolCall("pay", '{"amount": 10')], truncated=True)])
    reply = await ask(server.model(protocol), stream=stream)
    assert reply.truncated
    assert reply.calls[0].arguments == '{"amount": 10'


@each_protocol
@whole_and_streamed
@pytest.mark.parametrize("cleanly", [False, True])
async def test_half_a_reply_is_a_billed_failure(server: Provider, protocol: str, stream: bool, cleanly: bool) -> None:
    server.play([Cut(cleanly=cleanly)])
    error = await failure_of(server.model(protocol), stream=stream)
    assert error.retryable and error.billed


@each_protocol
@pytest.mark.parametrize(
    ("failure", "retryable", "billed", "cause"),
    [
        (Failure(429), True, False, "rate limit"),
        (Failure(500), True, False, "failed at the provider"),
        (Failure(529, code="overloaded_error"), True, False, "overloaded"),
        (Failure(504), True, True, "504"),
        (Failure(401), False, False, "refused access"),
        (Failure(404), False, False, "not found"),
        (Failure(429, "You exceeded your current quota", "insufficient_quota"), False, False, "no credit"),
        (Failure(400, "Your credit balance is too low"), False, False, "no credit"),
        (Failure(400, "Too long.", "context_length_exceeded"), False, False, "context window"),
        (Failure(400, "prompt is too long: 300000 tokens"), False, False, "context window"),
    ],
)
async def test_a_failure_names_its_cause_and_the_sdk_does_not_retry(
    server: Provider, protocol: str, failure: Failure, retryable: bool, billed: bool, cause: str
) -> None:
    server.play([failure])
    error = await failure_of(server.model(protocol))
    assert (error.retryable, error.billed, len(server.requests)) == (retryable, billed, 1)
    assert cause in str(error)


async def test_retry_after_is_read_as_seconds_or_as_a_date(server: Provider) -> None:
    server.play([Failure(429, retry_after=wait) for wait in (1.5, formatdate(time() + 1000, usegmt=True), "nan", "?")])
    waits = [(await failure_of(server.model())).retry_after for _ in range(4)]
    assert waits == [1.5, pytest.approx(1000, abs=120), None, None]


@each_protocol
async def test_a_server_that_is_down_bills_nothing(protocol: str) -> None:
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        down = Provider()
        down.origin = f"http://user:hunter2@127.0.0.1:{reserved.getsockname()[1]}"
        error = await failure_of(down.model(protocol))
    assert error.retryable and not error.billed
    assert "could not be reached" in str(error) and "hunter2" not in str(error)


@each_protocol
async def test_a_call_that_times_out_is_billed(server: Provider, protocol: str) -> None:
    server.play(lambda _: asyncio.Event().wait())
    model = server.model(protocol, timeout=0.5)
    error = await failure_of(model)
    assert error.retryable and error.billed


@each_protocol
@pytest.mark.parametrize(
    "payload",
    [
        b"<html>Sign in</html>",
        {},
        b"[]",
        {"error": {"message": "Busy"}},
        [{"type": "error", "error": {"message": "Busy"}}],
    ],
)
async def test_nonsense_under_status_200_is_a_failure(server: Provider, protocol: str, payload: Any) -> None:
    server.play([Raw(payload)])
    error = await failure_of(server.model(protocol), stream=isinstance(payload, list))
    assert error.retryable and error.billed


@each_protocol
@whole_and_streamed
async def test_reasoning_goes_back_to_its_provider_alone(server: Provider, protocol: str, stream: bool) -> None:
    server.play([Thinking(Reply("One moment.", [ToolCall("lookup", {"order": 1})]))])
    history = exchange(await ask(server.model(protocol), stream=stream, tools=[LOOKUP]))
    await ask(server.model(protocol), *history, tools=[LOOKUP])
    marks = ("signature", 'encrypted_content": ')
    assert any(mark in json.dumps(server.requests[-1].body) for mark in marks)
    with Provider() as elsewhere:
        for other in PROTOCOLS:
            await ask(elsewhere.model(other), *history, tools=[LOOKUP])
            assert not any(mark in json.dumps(elsewhere.requests[-1].body) for mark in marks)


def random_history(rng: random.Random) -> list[Message]:
    ids = ["", "call_0", "call_0", "functions.lookup:0", "x" * 90, "é"]

    def message() -> Message:
        role = rng.choice(["system", "user", "user", "assistant", "assistant", "tool", "tool"])
        calls = [
            ToolCall(rng.choice(["lookup", "a.b", ""]), rng.choice([{}, {"a": "é"}, '{"a": 1']), rng.choice(ids))
            for _ in range(rng.randrange(3) if role == "assistant" else 0)
        ]
        text, name = rng.choice(["", " \n", "words", "half \ud83d"]), rng.choice(["", "Team (EU)"])
        media = (IMAGE,) if rng.random() < 0.15 else ()
        return Message(role, text, name, tuple(calls), rng.choice(ids), rng.random() < 0.3, media)  # type: ignore[arg-type]

    return [message() for _ in range(rng.randrange(1, 9))]


@pytest.mark.parametrize(
    ("protocol", "name", "options"),
    [("chat", "", {}), ("chat", "llama", {}), ("responses", "", {}), ("anthropic", "", {"thinking": 2000})],
)
async def test_any_history_is_accepted_and_billed_within_the_bound(protocol: str, name: str, options: Any) -> None:
    rng = random.Random(7)
    with Provider(bill_most=True) as server:
        model = server.model(protocol, name, **options)
        for _ in range(200):
            request = Request(Transcript(random_history(rng)), rng.choice([(), [LOOKUP]]), max_tokens=2000)
            usage = (await model.complete(request)).usage
            assert usage and usage.input_tokens <= model.input_bound(request)


@each_protocol
async def test_the_model_can_tell_who_spoke(server: Provider, protocol: str) -> None:
    await ask(server.model(protocol), Message("user", "Ship it", "Team (EU)"), Message("user", "Wait", "Critic"))
    sent = json.dumps(server.requests[0].body)
    assert "Team (EU): Ship it" in sent and "Critic: Wait" in sent


@each_protocol
async def test_media_in_a_result_reaches_the_model(server: Provider, protocol: str) -> None:
    calls = (ToolCall("draw", id="a"), ToolCall("draw", id="b"))
    media = (IMAGE, pdf(1), Media(b"a,b\n1,2", "text/csv; charset=utf-8", "data.csv"))
    results = Message("tool", "Drawn", call_id="a", media=media), Message("tool", "Nothing", call_id="b")
    await ask(server.model(protocol), HELLO, Message("assistant", calls=calls), *results)
    sent = json.dumps(server.requests[0].body)
    assert "iVBORyBub3QgbG9va2VkIGF0" in sent and "JVBER" in sent and "a,b\\n1,2" in sent


@each_protocol
async def test_a_text_attachment_is_read_in_the_charset_that_it_names(server: Provider, protocol: str) -> None:
    named = Media("5 €".encode("iso-8859-15"), 'text/plain; Charset="ISO-8859-15"', "a")
    misnamed = Media("Die Größe der Straße".encode("cp1252"), "text/plain; charset=utf-8", "b")
    misspelt = Media(misnamed.data, "text/plain; charset=windos-1252", "c")
    unicode = Media("Maß".encode(), misspelt.media_type, "d")
    binary = Media(bytes(range(256)), misnamed.media_type, "e")
    await ask(server.model(protocol), Message("user", media=(named, misnamed, misspelt, unicode, binary)))
    sent = json.dumps(server.requests[0].body, ensure_ascii=False)
    assert "File a:\\n5 €" in sent and "File d:\\nMaß" in sent and "File e:\\n[256 bytes of binary data]" in sent
    assert "charset=utf-8, in which it cannot be read ('utf-8' codec can't decode byte 0xf6" in sent
    assert "charset=windos-1252, in which it cannot be read (unknown encoding" in sent
    assert sent.count("]\\nDie Gr\ufffd\ufffde der Stra\ufffde") == 2


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("Chart.PNG", "image/png"),
        ("a b.jpg", "image/jpeg"),
        ("r.pdf", "application/pdf"),
        ("photo.WEBP", "image/webp"),
        ("notes.md", "text/markdown"),
        ("rows.csv.gz", "application/octet-stream"),
        ("data", "application/octet-stream"),
    ],
)
def test_a_file_becomes_media_of_the_type_that_its_name_tells(tmp_path: Path, name: str, kind: str) -> None:
    (file := tmp_path / name).write_bytes(b"\x00\xff\r\n")
    assert Media.from_path(file) == Media.from_path(str(file)) == Media(b"\x00\xff\r\n", kind, name)


@each_protocol
def test_media_is_reserved_or_refused(server: Provider, protocol: str) -> None:
    model = server.model(protocol)
    assert model.media_bound(pdf(10)) > 10 * model.media_bound(IMAGE) > 16_000
    for media, problem in (Media(b"", "video/mp4"), "cannot take video/mp4"), (Media(b"?", "application/pdf"), "read"):
        with pytest.raises(ModelError, match=problem) as caught:
            model.media_bound(media)
        assert not caught.value.billed


async def test_sound_is_reserved_by_its_length_where_it_is_taken(server: Provider) -> None:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
        writer.writeframes(bytes(2 * 8000 * 60))
    minute = Media(file.getvalue(), "audio/x-wav")
    assert 32 * 60 < server.model().media_bound(minute) < 100 * 60
    await ask(server.model(), Message("user", media=(minute,)))
    assert server.requests[0].messages[0]["content"][0]["input_audio"]["format"] == "wav"
    with pytest.raises(ModelError, match="cannot take audio"):
        server.model("anthropic").media_bound(minute)


class Line(BaseModel):
    item: str
    count: int = Field(1, ge=1)


class Order(BaseModel):
    first: Line = Field(description="The main line")
    note: str | None = None


class Tally(BaseModel):
    counts: dict[str, int]


@each_protocol
async def test_an_output_schema_is_sent_in_a_form_that_the_provider_enforces(server: Provider, protocol: str) -> None:
    reply = await ask(server.model(protocol), output=Schema("Order", "", Order.model_json_schema()))
    assert Order.model_validate_json(reply.text).first.item == "ok"
    assert server.requests[0].schema["additionalProperties"] is False  # type: ignore[index]


@each_protocol
async def test_a_free_form_object_is_not_closed_to_nothing(server: Provider, protocol: str) -> None:
    await ask(server.model(protocol), output=Schema("Tally", "", Tally.model_json_schema()))
    assert '"additionalProperties": {"type": "integer"}' in json.dumps(server.requests[0].body).replace("\\", "")


@each_protocol
async def test_settings_are_merged_but_cannot_outspend_the_reservation(server: Provider, protocol: str) -> None:
    model = server.model(protocol, settings={"temperature": 1, "top_p": 0.5, "tool_choice": "auto"})
    await ask(model, settings={"temperature": 0})
    assert (server.requests[0].body["temperature"], server.requests[0].body["top_p"]) == (0, 0.5)
    for settings in ({"n": 5}, {"max_tokens": 10**6}, {"service_tier": "priority"}, {"user": object()}):
        assert not (await failure_of(model, settings=settings)).billed
    for field in ("fallbacks", "context_management", "plugins", "thread", "inference_geo"):
        assert field in str(await failure_of(model, settings={field: "any"}))
    with pytest.raises(DefinitionError, match="settings="):
        server.model(protocol, temperature=0)


@pytest.mark.parametrize("prefix", ["openai", "openai-responses", "anthropic"])
async def test_the_key_is_read_as_each_run_starts_and_never_shown(
    server: Provider, prefix: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    variable = f"{prefix.partition('-')[0].upper()}_API_KEY"
    for name in (*server.env, "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    model = resolve_model(f"{prefix}:some-model")
    with pytest.raises(DefinitionError, match=variable):
        model.check()
    wrong = "sk-wrong-" + "9" * 10
    for name, value in (server.env | {variable: wrong}).items():
        monkeypatch.setenv(name, value)
    model.check()
    error = await failure_of(model)
    assert variable in str(error) and error.__context__ is None
    assert wrong not in "".join(traceback.format_exception(error)) + repr(model) + repr(vars(model))
    monkeypatch.setenv(variable, KEY + "\n")
    model.check()
    assert (await ask(model)).text == "All done."


@pytest.mark.parametrize(
    ("version", "path"),
    [
        (None, "/openai/v1/chat/completions"),
        ("2024-10-21", "/openai/deployments/eu/chat/completions?api-version=2024-10-21"),
    ],
)
async def test_azure_has_both_of_its_apis(
    server: Provider, version: str | None, path: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.delenv("OPENAI_API_VERSION", raising=False)
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", server.origin)
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", KEY)
    await ask(AzureOpenAIModel("eu", api_version=version))
    assert server.requests[0].path == path and "max_completion_tokens" in server.requests[0].body


async def test_a_client_of_ones_own_is_used_with_its_retries_off(server: Provider) -> None:
    async with (
        openai.AsyncOpenAI(base_url=server.url, api_key=KEY) as first,
        anthropic.AsyncAnthropic(base_url=server.origin, api_key=KEY) as second,
    ):
        for model in (OpenAIModel("m", client=first), AnthropicModel("m", client=second)):
            server.play([Failure(500), "Fine"])
            await failure_of(model)
            assert (await ask(model, stream=True)).text == "Fine"


def test_one_model_serves_many_event_loops_and_reuses_connections_in_each(server: Provider) -> None:
    model = server.model()

    async def three_calls() -> None:
        for _ in range(3):
            await ask(model)

    asyncio.run(three_calls())
    asyncio.run(three_calls())
    assert (len(server.requests), server.connections) == (6, 2)


async def test_closing_a_model_leaves_calls_in_flight_alone(server: Provider) -> None:
    server.delay = 0.05
    model = server.model()
    async with asyncio.TaskGroup() as group:
        call = group.create_task(ask(model))
        await asyncio.sleep(0)
        await model.close()
    await model.close()
    assert call.result().text == (await ask(model)).text


@pytest.mark.parametrize(
    ("spec", "advice"), [("gpt-5", "openai:NAME"), ("opnai:gpt-5", 'Did you mean "openai"'), ("anthropic:", "no name")]
)
def test_a_wrong_model_string_gets_advice(spec: str, advice: str) -> None:
    with pytest.raises(DefinitionError, match=advice):
        resolve_model(spec)


async def test_embeddings_come_in_order_at_length_one(server: Provider, monkeypatch: pytest.MonkeyPatch) -> None:
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    server.play([Failure(429, retry_after=0)])
    embedder = resolve_embedder("openai:text-embedding-3-small")
    vectors = await embedder.embed(["", *(f"text number {n}" for n in range(2500))])
    assert len(vectors) == 2501 and sum(value**2 for value in vectors[1]) == pytest.approx(1)
    assert [vectors[-1]] == await embedder.embed(["text number 2499"])
    server.play([Raw({"data": []})])
    with pytest.raises(ModelError, match="one vector for each text"):
        await embedder.embed(["lost"])
