"""The base classes of speech models."""

import math
from abc import ABC, abstractmethod
from decimal import Decimal
from typing import Any

from covey.agents.models._charge import Charge, charge_calls_of
from covey.agents.models._price import Dollars, amount_of
from covey.agents.speech._audio import Audio
from covey.runtime._errors import DefinitionError
from covey.runtime.runs._accounts import PICO


class SpeechModel:
    """A transcriber or a speaker. Its price may be unknown. A `Voice` repeats a transient failure `retries` times.

    If it has a price, each call within a run is reserved and charged at its `cost`.
    """

    _price: Decimal | None = None

    def __init__(self, name: str, price: Dollars | None, retries: int) -> None:
        self.name, self.retries = name, retries
        self._price = None if price is None else amount_of(price)
        if self._price is None and price is not None:
            raise DefinitionError(f'The price of "{name}" is a number of dollars from 0 up, not {price!r}.')

    async def load(self) -> None:
        """Get ready now, not on first use. Raises if a key, a library or the model's files are missing."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


class Transcriber(SpeechModel, ABC):
    """The base class of models that turn speech into text. A subclass implements `transcribe`.

    With `usd_per_minute`, its calls are charged to budgets. A `Voice` repeats a transient failure `retries` times.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        charge_calls_of(cls, "transcribe", charge_for)

    def __init__(self, name: str, *, usd_per_minute: Dollars | None = None, retries: int = 0) -> None:
        super().__init__(name, usd_per_minute, retries)

    @abstractmethod
    async def transcribe(self, audio: Audio) -> str:
        """The words that were spoken, or an empty string."""

    def cost(self, audio: Audio) -> Decimal | None:
        """The cost in dollars, with the length rounded up to a second. None if there is no price."""
        return None if self._price is None else self._price * math.ceil(audio.seconds) / 60


class Speaker(SpeechModel, ABC):
    """The base class of models that turn text into speech. A subclass implements `speak`.

    With `usd_per_million_characters`, its calls are charged to budgets. A `Voice` repeats a transient failure `retries`
    times.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        charge_calls_of(cls, "speak", charge_for)

    def __init__(self, name: str, *, usd_per_million_characters: Dollars | None = None, retries: int = 0) -> None:
        super().__init__(name, usd_per_million_characters, retries)

    @abstractmethod
    async def speak(self, text: str) -> Audio:
        """The sound of `text` read aloud."""

    def cost(self, text: str) -> Decimal | None:
        """The cost in dollars, or None if there is no price."""
        return None if self._price is None else self._price * len(text) / 1_000_000


def charge_for(model: Transcriber | Speaker, given: Any) -> Charge | None:
    """The charge for the sound or the text that `model` is `given`. None if that is free, or has no known price."""
    return Charge(model.name, math.ceil(usd * PICO)) if (usd := model.cost(given)) else None
