"""Embeddings from OpenAI, or any server that speaks its protocol."""

import base64
import math
import struct
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import Unpack

from covey.agents.core._transcript import text_size
from covey.agents.core._usage import Usage
from covey.agents.models._breaker import with_retries
from covey.agents.models._charge import Charge, payer
from covey.agents.models._embedder import Embedder, charge_for
from covey.agents.models._endpoint import EndpointOptions, Json, MalformedResponse, OpenAIEndpoint
from covey.agents.models._model import ModelError
from covey.agents.models._price import Price
from covey.agents.models._price_list import listed_price
from covey.runtime._errors import DefinitionError, MissingExtra

# OpenAI takes 2,048 texts and 300,000 tokens in a request, and Gemini 100 texts.
_BATCH_TEXTS, _BATCH_BYTES = 100, 250_000
_LONGEST_WAIT = 60


class OpenAIEmbedder(Embedder):
    """Embeddings from OpenAI, or with `base_url` from any server that speaks its protocol.

    It takes the same address and key arguments as `OpenAIModel`. `dimensions` asks for shorter vectors. A request that
    fails for a passing reason is made again up to `retries` times.
    """

    _charges_each_request = True
    _price: Price | None = None

    def __init__(
        self,
        name: str,
        *,
        dimensions: int | None = None,
        retries: int = 3,
        price: Price | None = None,
        **address: Unpack[EndpointOptions],
    ) -> None:
        if not isinstance(price, Price | None):
            raise DefinitionError(
                f'Embedder "{name}" has price={price!r:.80}. '
                "Give Price(input=..., output=0), in dollars per million tokens."
            )
        # Stored vectors are labelled with the name, and those of two sizes cannot be compared.
        self.name = name if dimensions is None else f"{name}@{dimensions}"
        self._body: Json = {"model": name, "encoding_format": "base64"}
        if dimensions is not None:
            self._body["dimensions"] = dimensions
        self._retries = retries
        if price is not None:
            self._price = price
        self._endpoint = OpenAIEndpoint(f'Embedder "{name}"', **address)

    @property
    def price(self) -> Price | None:
        """The price that was given, or else the published one. None if there is neither."""
        return self._price or _listed(self._body["model"], self._endpoint.access.address)

    @price.setter
    def price(self, price: Price | None) -> None:
        self._price = price

    def check(self) -> None:
        self._endpoint.check()

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        """One vector for each text. Many texts are sent in several requests, each charged by itself."""
        self.check()
        vectors = []
        for batch in _batches(texts):
            vectors += await with_retries(partial(self._attempt, batch), self._retries, _LONGEST_WAIT)
        return vectors

    async def _attempt(self, batch: list[str]) -> list[list[float]]:
        if (who := payer.get()) and (charge := charge_for(self, batch)):
            return await who.pay(charge, partial(self._request, batch, charge))
        return await self._request(batch, None)

    async def _request(self, batch: list[str], charge: Charge | None) -> list[list[float]]:
        try:
            response = await self._endpoint.post("/embeddings", self._body | {"input": batch})
            if charge and (usage := _reported(response)):
                charge.report(usage)
            items = sorted(response["data"], key=lambda item: item.get("index") or 0)
            return [_unit(item["embedding"]) for item, _ in zip(items, batch, strict=True)]
        except (MalformedResponse, LookupError, TypeError, ValueError, AttributeError, struct.error) as error:
            raise ModelError(f"{self._endpoint.who} did not send one vector for each text ({error}).") from None

    def __repr__(self) -> str:
        return f"OpenAIEmbedder({self.name!r})"


@lru_cache(maxsize=256)
def _listed(model: str, address: str) -> Price | None:
    try:
        return listed_price(model, provider="openai", url=address, settings={})
    except ImportError:
        raise MissingExtra(f'Looking up the price of "{model}"', "openai") from None


def _reported(response: Json) -> Usage | None:
    """Some servers leave the count out, or always send 0."""
    usage = response.get("usage")
    tokens = (usage.get("prompt_tokens") or usage.get("total_tokens")) if isinstance(usage, dict) else None
    return Usage(input_tokens=tokens) if type(tokens) is int and tokens > 0 else None


def _batches(texts: Sequence[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    size = 0
    for text in texts:
        if batch and (len(batch) == _BATCH_TEXTS or size + text_size(text) > _BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(text or " ")  # Empty text is refused.
        size += text_size(text)
    if batch:
        yield batch


def _unit(embedding: str | Sequence[float]) -> list[float]:
    if isinstance(embedding, str):
        data = base64.b64decode(embedding)
        embedding = struct.unpack(f"<{len(data) // 4}f", data)
    length = math.hypot(*embedding) or 1.0
    return [value / length for value in embedding]
