"""A server's pair of speech models, and charging their calls to budgets."""

from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count
from typing import Any, TypeVar

from covey.agents.core._budget import Budget, accounts_of
from covey.agents.models._breaker import with_retries
from covey.agents.speech._audio import Audio
from covey.agents.speech._local import LocalSpeaker, LocalTranscriber
from covey.agents.speech._models import Speaker, Transcriber, charge_for
from covey.agents.speech._openai import OpenAISpeaker, OpenAITranscriber
from covey.runtime._errors import DefinitionError
from covey.runtime._runtime import Runtime
from covey.runtime.runs._accounts import Claim
from covey.runtime.runs._ledger import Ledger
from covey.runtime.runs._shared import SharedBudgets

T = TypeVar("T")

_LONGEST_WAIT = 5.0
"""The longest wait before a retry, in seconds. It is short because a person is listening."""


class Voice:
    """How a server listens and speaks. Each model is an object, "local:NAME" or "openai:NAME".

    Sound above `threshold`, a share of full scale, counts as speech, and `pause` seconds without any end a turn.
    """

    def __init__(
        self,
        transcriber: Transcriber | str = "local:Xenova/whisper-tiny",
        speaker: Speaker | str = "local:en_US-ljspeech-medium",
        *,
        pause: float = 0.7,
        threshold: float = 0.015,
    ) -> None:
        if not (0 < pause <= 10 and 0 < threshold < 1):
            raise DefinitionError("A Voice's pause is above 0 and up to 10 seconds, and its threshold between 0 and 1.")
        self.pause, self.threshold = pause, threshold
        self.transcriber: Transcriber = _resolved(transcriber, Transcriber, LocalTranscriber, OpenAITranscriber)
        self.speaker: Speaker = _resolved(speaker, Speaker, LocalSpeaker, OpenAISpeaker)

    async def load(self) -> None:
        """Get both models ready now, not on first use. Raises if a key, a library or a model's files are missing."""
        await self.transcriber.load()
        await self.speaker.load()


class BudgetedVoice:
    """A voice whose calls are reserved in the named budgets that `budget` draws on, before they are made.

    They come before and after a run, so no run pays their `Charge`, and its own limits and usage leave them out.
    """

    def __init__(self, voice: Voice, runtime: Runtime, budget: Budget | None) -> None:
        self._voice, self._keys = voice, count()
        self._accounts = accounts_of(budget, "speech")[1:] if budget else ()
        self._ledger = Ledger(runtime.service(SharedBudgets))

    async def transcribe(self, audio: Audio) -> str:
        model = self._voice.transcriber
        return await self._retrying(model, audio, partial(model.transcribe, audio))

    async def speak(self, text: str) -> Audio:
        model = self._voice.speaker
        return await self._retrying(model, text, partial(model.speak, text))

    async def _retrying(self, model: Transcriber | Speaker, given: Any, call: Callable[[], Awaitable[T]]) -> T:
        attempt = partial(self._paying, model, given, call) if self._accounts and model.cost(given) != 0 else call
        return await with_retries(attempt, model.retries, _LONGEST_WAIT)

    async def _paying(self, model: Transcriber | Speaker, given: Any, call: Callable[[], Awaitable[T]]) -> T:
        key, charge = str(next(self._keys)), charge_for(model, given)
        await self._ledger.reserve(key, self._accounts, Claim(charge.spent) if charge else _unpriced(model), model.name)
        try:
            return await (charge.metering(call) if charge else call())
        finally:
            self._ledger.settle(key, charge.spent if charge else {})
            await self._ledger.flush()


def _unpriced(model: Transcriber | Speaker) -> Claim:
    """A claim that any limit in dollars refuses."""
    option = "usd_per_minute" if isinstance(model, Transcriber) else "usd_per_million_characters"
    refusal = f'The budget limits usd, but "{model.name}" has no price. Give it {option}=....'
    return Claim({}, unknown={"usd": refusal})


def _resolved(spec: object, kind: type, local: Callable[[str], Any], hosted: Callable[[str], Any]) -> Any:
    if isinstance(spec, kind):
        return spec
    provider, _, name = spec.partition(":") if isinstance(spec, str) else ("", "", "")
    if provider not in ("local", "openai") or not name:
        raise DefinitionError(f'Expected a {kind.__name__}, "local:NAME" or "openai:NAME", and got {spec!r:.80}.')
    return (local if provider == "local" else hosted)(name)
