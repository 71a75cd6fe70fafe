"""Speech from OpenAI, or any server that speaks its protocol."""

from collections.abc import Mapping
from typing import Any, Unpack

from covey.agents.models._endpoint import EndpointOptions, Json, MalformedResponse, OpenAIEndpoint
from covey.agents.models._model import ModelError
from covey.agents.models._price import Dollars
from covey.agents.speech._audio import Audio
from covey.agents.speech._models import Speaker, Transcriber
from covey.runtime._errors import DefinitionError

_DEFAULTS: EndpointOptions = {"timeout": 60.0}
"""The SDK's ten minutes are too long for a person who is waiting for a reply."""


class OpenAITranscriber(Transcriber):
    """Speech to text at OpenAI, or at any server that speaks its protocol.

    It takes the same address and key arguments as `OpenAIModel`. `language` is a code such as "en".
    """

    def __init__(
        self,
        name: str,
        *,
        language: str | None = None,
        usd_per_minute: Dollars | None = None,
        retries: int = 2,
        **address: Unpack[EndpointOptions],
    ) -> None:
        super().__init__(name, usd_per_minute=usd_per_minute, retries=retries)
        self._endpoint = _UploadEndpoint(f'Transcriber "{name}"', **(_DEFAULTS | address))
        self._fields = {"model": name, "response_format": "json"} | ({"language": language} if language else {})

    async def load(self) -> None:
        self._endpoint.check()

    async def transcribe(self, audio: Audio) -> str:
        try:
            response = await self._endpoint.post("/audio/transcriptions", {**self._fields, "file": audio.to_wav()})
            text = response["text"]
        except (MalformedResponse, LookupError, TypeError):
            text = None
        if not isinstance(text, str):
            raise ModelError(f'{self._endpoint.who} did not answer with JSON that has a "text".')
        return text.strip()


class OpenAISpeaker(Speaker):
    """Text to speech in the named `voice`, at OpenAI or at any server that speaks its protocol.

    It takes the same address and key arguments as `OpenAIModel`. `settings` are further fields of the request.
    """

    def __init__(
        self,
        name: str,
        *,
        voice: str = "alloy",
        settings: Mapping[str, Any] | None = None,
        usd_per_million_characters: Dollars | None = None,
        retries: int = 2,
        **address: Unpack[EndpointOptions],
    ) -> None:
        super().__init__(name, usd_per_million_characters=usd_per_million_characters, retries=retries)
        self._endpoint = _DownloadEndpoint(f'Speaker "{name}"', **(_DEFAULTS | address))
        # WAV and not bare samples, since a WAV file states its sample rate.
        self._body = {**(settings or {}), "model": name, "voice": voice, "response_format": "wav"}

    async def load(self) -> None:
        self._endpoint.check()

    async def speak(self, text: str) -> Audio:
        """The sound of `text` read aloud, from one request."""
        sound = await self._endpoint.post("/audio/speech", self._body | {"input": text})
        try:
            return Audio.from_wav(sound)
        except DefinitionError as error:
            raise ModelError(f"{self._endpoint.who} sent no sound that can be used. {error}") from None


class _UploadEndpoint(OpenAIEndpoint):
    async def _send(self, client: Any, path: str, body: Json, *, stream: bool) -> Any:
        import httpx2

        fields = dict(body)
        files = [("file", ("speech.wav", fields.pop("file"), "audio/wav"))]
        headers = {**self._options.get("headers", {}), "Content-Type": "multipart/form-data"}
        options = self._options | {"headers": headers}
        return await client.post(path, body=fields, files=files, cast_to=httpx2.Response, options=options)


class _DownloadEndpoint(OpenAIEndpoint):
    def _decode(self, content: bytes) -> Any:
        return content
