"""Text to vectors."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from covey.agents.core._transcript import text_size
from covey.agents.models._charge import Charge, charge_calls_of
from covey.agents.models._price import Price

_FRAMING = 8
"""Tokens that a vendor may add to each text, such as the marks of its start and its end."""


class Embedder(ABC):
    """Turns texts into vectors of length 1, so that a dot product is their cosine similarity.

    If it has a `price`, each call of `embed` within a run is reserved and charged as `input_bound` tokens of input.
    """

    name: str
    """The model's name. Stored vectors are labelled with it."""
    price: Price | None = None
    _charges_each_request: ClassVar[bool] = False
    """True if `embed` makes several requests, and has each of them charged by itself."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not cls._charges_each_request:
            charge_calls_of(cls, "embed", charge_for)

    def check(self) -> None:  # noqa: B027
        """Raise `DefinitionError` if a key or a library is missing."""

    def input_bound(self, texts: Sequence[str]) -> int:
        """The most tokens that the vendor can bill for `texts`. With its tokenizer, a subclass can be exact."""
        return sum(text_size(text) + _FRAMING for text in texts)

    @abstractmethod
    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        """One vector of length 1 for each text, in the same order."""


def charge_for(embedder: Embedder, texts: Sequence[str]) -> Charge | None:
    """None if the call is free, or has no known price."""
    if not isinstance(price := embedder.price, Price):  # A subclass may use the name for something of its own.
        return None
    bound = embedder.input_bound(texts)
    most = price.worst(bound)[0] * bound
    return Charge(getattr(embedder, "name", type(embedder).__name__), most, price) if most else None
