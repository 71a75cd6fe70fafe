"""Speech models on this machine. Each is loaded once in a process, and works in one thread of its own."""

import asyncio
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from covey.agents.models._local_files import LoadCache, check_source, locate
from covey.agents.models._model import ModelError
from covey.agents.speech._audio import Audio
from covey.agents.speech._models import Speaker, Transcriber
from covey.runtime._errors import DefinitionError, MissingExtra

if TYPE_CHECKING:
    from covey.agents.speech._whisper import Whisper

_VOICES = "rhasspy/piper-voices"
_VOICE_NAME = re.compile(r"(([a-z]{2,3})_[A-Z]{2})-(\w+)-(\w+)")
_WHISPERS: "LoadCache[tuple[Whisper, ThreadPoolExecutor]]" = LoadCache()
_PIPERS: LoadCache[tuple[Any, ThreadPoolExecutor]] = LoadCache()


class LocalTranscriber(Transcriber):
    """Whisper in ONNX form, named by hub id or folder. Without a `language`, such as "en", it detects one."""

    def __init__(self, name: str = "Xenova/whisper-tiny", *, language: str | None = None) -> None:
        super().__init__(name, usd_per_minute=0)
        self._language = language

    async def load(self) -> None:
        whisper, _ = await _WHISPERS.get(self.name, self._open)
        whisper.check_language(self._language)

    async def transcribe(self, audio: Audio) -> str:
        whisper, thread = await _WHISPERS.get(self.name, self._open)
        abandoned = threading.Event()
        try:
            return await asyncio.wrap_future(thread.submit(whisper.transcribe, audio, self._language, abandoned))
        finally:
            abandoned.set()

    def _open(self) -> "tuple[Whisper, ThreadPoolExecutor]":
        if not all(map(find_spec, ["onnxruntime", "tokenizers", "numpy", "huggingface_hub"])):
            raise MissingExtra(f'The local transcriber "{self.name}"', "voice")
        from covey.agents.speech._whisper import FILES, Whisper

        check_source(self.name, [])
        return Whisper(self.name, locate(self.name, FILES, [], None)), ThreadPoolExecutor(1, "covey-whisper")


class LocalSpeaker(Speaker):
    """A Piper voice: a name from rhasspy/piper-voices, or an .onnx file beside its .onnx.json. Piper is GPL."""

    def __init__(self, name: str = "en_US-ljspeech-medium") -> None:
        super().__init__(name, usd_per_million_characters=0)

    async def load(self) -> None:
        await _PIPERS.get(self.name, self._open)

    async def speak(self, text: str) -> Audio:
        """The sound of `text` read aloud, at the voice's own sample rate."""
        voice, thread = await _PIPERS.get(self.name, self._open)
        # Piper reads what is between double brackets as phonemes, and its C library stops at a NUL.
        plain = re.sub(r"[\[\]\x00\ud800-\udfff]", " ", text)

        def synthesize() -> bytes:
            return b"".join(chunk.audio_int16_bytes for chunk in voice.synthesize(plain))

        return Audio(await asyncio.wrap_future(thread.submit(synthesize)), voice.config.sample_rate)

    def _open(self) -> tuple[Any, ThreadPoolExecutor]:
        if not all(map(find_spec, ["piper", "huggingface_hub"])):
            raise MissingExtra(f'The local speaker "{self.name}"', "piper")
        from piper import PiperVoice

        if not (named := _VOICE_NAME.fullmatch(self.name)) and not Path(self.name).expanduser().is_file():
            raise DefinitionError(
                f'The local speaker "{self.name}" is neither a file nor a voice such as "en_US-ljspeech-medium".'
            )
        try:
            if named:
                file = f"{named[2]}/{named[1]}/{named[3]}/{named[4]}/{self.name}.onnx"
                voice = PiperVoice.load(_fetched(file), _fetched(f"{file}.json"))
            else:
                voice = PiperVoice.load(Path(self.name).expanduser())
        except Exception as error:  # the hub's, Piper's and ONNX Runtime's errors share no base class
            raise ModelError(f'Could not load the voice "{self.name}": {error}', billed=False) from error
        return voice, ThreadPoolExecutor(1, "covey-piper")


def _fetched(file: str) -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(_VOICES, file)
    return cached if isinstance(cached, str) else hf_hub_download(_VOICES, file)
