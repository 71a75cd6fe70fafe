"""A chat model on this machine, with mistralrs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

from covey.agents.core._transcript import MESSAGE_FRAMING, text_size
from covey.agents.core._usage import Usage
from covey.agents.models._cache import ResponseCache
from covey.agents.models._limits import RateLimit
from covey.agents.models._local_engine import Engine
from covey.agents.models._local_files import LoadCache, OnProgress, check_source, locate
from covey.agents.models._local_prompt import PlainPrompt, Prompt, TaggedPrompt, prompt_for
from covey.agents.models._local_quantised import TYPES, kept_weights
from covey.agents.models._model import Model, ModelError, Reply, Request
from covey.agents.models._price import Price
from covey.runtime._errors import DefinitionError

_ENGINES: LoadCache[Engine] = LoadCache(lambda engine: engine.alive)
_NEEDED = ("config.json", "tokenizer.json", "tokenizer_config.json", "*.safetensors")
_OPTIONAL = ("generation_config.json", "model.safetensors.index.json", "chat_template.*")
_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "frequency_penalty", "presence_penalty", "repetition_penalty")
_PREAMBLE_TOKENS = 320  # chat templates add a system message of their own
_TOOL_PREAMBLE_TOKENS = 192
_THINKING_TOKENS = 8192


class LocalModel(Model):
    """An instruction-tuned model in safetensors form, named by hub id or folder. It needs no key and is free.

    Tool calls and structured outputs are decoded under their schemas, so they are well formed even when wrong.
    With `bits`, 4 or 8, the weights are quantised on first use and kept for later ones. A model that can reason before
    it answers does so only with `thinking`.
    """

    provider = "local"

    def __init__(
        self,
        name: str,
        *,
        bits: Literal[4, 8] | None = None,
        thinking: bool = False,
        price: Price | None = None,
        retries: int = 1,
        rate_limit: RateLimit | None = None,
        cache: ResponseCache | None = None,
    ) -> None:
        price = price or Price(input=0, output=0)
        super().__init__(name, price=price, retries=retries, rate_limit=rate_limit, cache=cache)
        if bits is not None and (type(bits) is not int or bits not in TYPES):
            raise DefinitionError(f'Model "{name}" has bits={bits!r}. Give 4 or 8, or None to keep every bit.')
        self._bits, self._thinking, self._checked = bits, bool(thinking), False
        if thinking:
            self.default_max_tokens = _THINKING_TOKENS

    @property
    def cache_name(self) -> str:
        return repr((self.name, self._bits, self._thinking)) if self._bits or self._thinking else self.name

    def check(self) -> None:
        if not self._checked:
            check_source(self.name, ["mistralrs"])
            self._checked = True

    async def load(self, on_progress: OnProgress | None = None) -> None:
        """Download and load now, not on first use. `on_progress(done, total)` counts bytes, from another thread."""
        await self._engine(on_progress)

    def input_bound(self, request: Request) -> int:
        for item in request.messages.media:
            self.media_bound(item)
        # Which format the model has is not known until it is loaded.
        return _PREAMBLE_TOKENS + max(_size(prompt(request)) for prompt in (PlainPrompt, TaggedPrompt))

    async def complete(self, request: Request, on_text: Callable[[str], None] | None = None) -> Reply:
        sampling, engine = self._sampling(request), await self._engine()
        if self._thinking and not engine.format.can_think:
            raise ModelError(f'Model "{self.name}" has no <think> token, so leave thinking off.', billed=False)
        prompt, written, shown = prompt_for(request, engine.format), "", 0

        def collect(piece: str) -> None:
            nonlocal written, shown
            written += piece.lstrip() if self._thinking and not written else piece  # a blank line follows </think>
            if on_text and (text := prompt.visible_text(written)[shown:]):
                shown += len(text)
                on_text(text)

        arguments = prompt.request_arguments(engine.format, self._thinking)
        end = await engine.generate(arguments | {"max_tokens": request.max_tokens, **sampling}, collect)
        reply = prompt.read(written)
        if on_text and reply.text[shown:]:
            on_text(reply.text[shown:])
        usage = Usage(input_tokens=end["read"], output_tokens=end["wrote"])
        return replace(reply, usage=usage, truncated=end["end"] == "length", reasoning=end["reasoning"].strip())

    def _sampling(self, request: Request) -> dict[str, Any]:
        sampling = {"temperature": 0}  # Greedy decoding suits small models best.
        sampling |= {name: request.settings[name] for name in _SAMPLING if name in request.settings}
        if wrong := [name for name, value in sampling.items() if not isinstance(value, int | float)]:
            raise ModelError(f'The setting "{wrong[0]}" of model "{self.name}" must be a number.', billed=False)
        return sampling

    async def _engine(self, on_progress: OnProgress | None = None) -> Engine:
        self.check()
        return await _ENGINES.get(f"{self.name}:{self._bits}", lambda: self._load(on_progress))

    def _load(self, on_progress: OnProgress | None) -> Engine:
        folder = locate(self.name, _NEEDED, _OPTIONAL, on_progress).absolute()
        if self._bits is None:
            return Engine(self.name, str(folder))
        if kept := kept_weights(self.name, folder, self._bits):
            try:
                return Engine(self.name, str(kept))
            except ModelError as error:
                raise ModelError(
                    f"{error}\nIf {kept} is damaged, delete it, and it is made again.", billed=False
                ) from None
        return Engine(self.name, str(folder), "--quantise", TYPES[self._bits])


def _size(prompt: Prompt) -> int:
    """The most tokens that the messages and tools of `prompt` can count as."""
    texts = [*(turn.text for turn in prompt.turns), *(call for turn in prompt.turns for call in turn.calls)]
    texts += prompt.tool_schemas
    # Control tokens start with a bracket, and escaping one adds three bytes.
    sizes = [MESSAGE_FRAMING + text_size(text) + 3 * (text.count("<") + text.count("[")) for text in texts]
    return sum(sizes) + (_TOOL_PREAMBLE_TOKENS if prompt.tool_schemas else 0)
