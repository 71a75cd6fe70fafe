"""Sound, in the one form that every speech model takes and gives."""

import io
import wave
from dataclasses import dataclass, field
from typing import Self

from covey.runtime._errors import DefinitionError

LOWEST_RATE, HIGHEST_RATE = 8_000, 48_000


@dataclass(frozen=True, slots=True)
class Audio:
    """One channel of signed 16-bit little-endian samples, `rate` of them a second."""

    data: bytes = field(repr=False)
    rate: int

    def __post_init__(self) -> None:
        if not LOWEST_RATE <= self.rate <= HIGHEST_RATE:
            raise DefinitionError(f"Audio has {LOWEST_RATE:,} to {HIGHEST_RATE:,} samples a second, not {self.rate:,}.")
        if len(self.data) % 2:
            raise DefinitionError(f"Audio has two bytes for each sample, so it cannot have {len(self.data):,}.")

    @property
    def seconds(self) -> float:
        """How long it lasts."""
        return len(self.data) / 2 / self.rate

    @classmethod
    def from_wav(cls, data: bytes) -> Self:
        """Read the bytes of a WAV file. Raises `DefinitionError` unless it has one channel of 16-bit samples."""
        try:
            with wave.open(io.BytesIO(data)) as file:
                channels, width, rate = file.getnchannels(), file.getsampwidth(), file.getframerate()
                samples = file.readframes(len(data))  # a WAV that was streamed does not state its true length
        except (wave.Error, EOFError, RuntimeError) as error:
            raise DefinitionError(f"The sound is not a WAV file of plain samples ({error}).") from None
        if (channels, width) != (1, 2):
            raise DefinitionError(
                f"The WAV file has {channels} channels of {8 * width} bits. Convert it to one channel of 16 bits."
            )
        return cls(samples[: len(samples) // 2 * 2], rate)

    def to_wav(self) -> bytes:
        """The bytes of a WAV file with this sound."""
        with wave.open(buffer := io.BytesIO(), "wb") as file:
            file.setparams((1, 2, self.rate, 0, "NONE", ""))
            file.writeframes(self.data)
        return buffer.getvalue()
