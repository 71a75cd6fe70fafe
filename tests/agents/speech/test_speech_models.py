"""Local speech models for real, and hosted ones against a server on loopback."""

from email import message_from_bytes, policy
from pathlib import Path
from typing import Any

import pytest
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from covey import DefinitionError, ModelError
from covey.speech import Audio, LocalSpeaker, LocalTranscriber, OpenAISpeaker, OpenAITranscriber, Voice
from support.embeddings import needs_onnx
from support.serving import served
from support.speech import local_models, silence, tone

KEY = "a-key-for-this-test"
SOUND = Audio(tone(0.2), 24_000)


@pytest.mark.timeout(900)  # the first run downloads the models
async def test_speech_longer_than_whispers_window_keeps_its_start_and_its_end() -> None:
    ears, mouth = await local_models()
    start, end = await mouth.speak("The garden is full of flowers."), await mouth.speak("Please close the window.")
    text = await ears.transcribe(Audio(start.data + silence(29, start.rate) + end.data, start.rate))
    # The voice is sampled anew each time, and now and then one word is misheard.
    for words in ("garden", "full", "flowers"), ("please", "close", "window"):
        assert sum(word in text.lower() for word in words) >= 2, text


@pytest.mark.timeout(900)  # the first run downloads the models
async def test_no_sound_is_no_words() -> None:
    ears, mouth = await local_models()
    assert [await ears.transcribe(Audio(data, 8000)) for data in (b"", silence(1))] == ["", ""]
    assert (await mouth.speak("")).seconds == 0
    with pytest.raises(DefinitionError, match='no language "english"'):
        await LocalTranscriber(language="english").load()


@needs_onnx
async def test_a_wrong_name_says_what_is_expected(tmp_path: Path) -> None:
    with pytest.raises(DefinitionError, match="local:NAME"):
        Voice("whisper")
    with pytest.raises(DefinitionError, match="en_US-ljspeech-medium"):
        await LocalSpeaker("some voice").load()
    with pytest.raises(ModelError, match="has no onnx/encoder_model"):
        await LocalTranscriber(str(tmp_path)).load()
    with pytest.raises(DefinitionError, match="number of dollars"):
        OpenAITranscriber("whisper-1", usd_per_minute="cheap")


def provider(seen: list[Any], reply: Response | None = None) -> Starlette:
    async def transcribe(request: Request) -> Response:
        head = f"Content-Type: {request.headers['content-type']}\r\n\r\n".encode()
        form: Any = message_from_bytes(head + await request.body(), policy=policy.HTTP)
        parts = {
            p.get_param("name", header="content-disposition"): p.get_payload(decode=True) for p in form.iter_parts()
        }
        seen.append((request.headers["authorization"], parts))
        return reply or JSONResponse({"text": " Hello there. "})

    async def speak(request: Request) -> Response:
        seen.append((request.headers["authorization"], await request.json()))
        wav = SOUND.to_wav()
        # A server that streams cannot know the lengths in the header.
        return reply or Response(wav[:4] + b"\xff" * 4 + wav[8:40] + b"\xff" * 4 + wav[44:], media_type="audio/wav")

    routes = {"/v1/audio/transcriptions": transcribe, "/v1/audio/speech": speak}
    return Starlette(routes=[Route(path, handler, methods=["POST"]) for path, handler in routes.items()])


async def test_hosted_models_speak_openais_protocol(monkeypatch: pytest.MonkeyPatch) -> None:
    seen: list[Any] = []
    async with served(provider(seen)) as client:
        monkeypatch.setenv("OPENAI_BASE_URL", str(client.base_url.join("/v1")))
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        await (voice := Voice("openai:whisper-1", "openai:tts-1")).load()
        assert await voice.transcriber.transcribe(SOUND) == "Hello there."
        assert await voice.speaker.speak("Hi") == SOUND
    assert seen == [
        (f"Bearer {KEY}", {"model": b"whisper-1", "response_format": b"json", "file": SOUND.to_wav()}),
        (f"Bearer {KEY}", {"model": "tts-1", "voice": "alloy", "response_format": "wav", "input": "Hi"}),
    ]


@pytest.mark.parametrize(
    ("status", "body", "complaint", "billed"),
    [(401, f"Bad key {KEY}", "refused access", False), (200, "<html>", "did not answer with JSON|no sound", True)],
)
async def test_a_hosted_failure_names_its_cause_and_not_the_key(
    status: int, body: str, complaint: str, billed: bool
) -> None:
    async with served(provider([], Response(body, status))) as client:
        address: Any = {"base_url": str(client.base_url.join("/v1")), "api_key": KEY}
        for call in (OpenAITranscriber("t", **address).transcribe(SOUND), OpenAISpeaker("s", **address).speak("Hi")):
            with pytest.raises(ModelError, match=complaint) as failed:
                await call
            assert KEY not in str(failed.value) and failed.value.billed == billed
