"""Where a publication comes from. This travels beside the message, on the wire and in the store."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from covey.runtime._packing import pack, unpack
from covey.runtime.actors._envelope import handling


@dataclass(frozen=True, slots=True)
class Origin:
    """A run that a message starts inherits from this. `sender` is the address of the agent that published it.

    `budget` and `hops` are those of the chain of runs that it belongs to, if it belongs to one.
    """

    scope: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    sender: str = ""
    budget: dict[str, Any] | None = None
    hops: int | None = None

    def encode(self) -> bytes:
        return pack((self.scope, dict(self.labels), self.sender, self.budget, self.hops))

    @classmethod
    def decode(cls, data: bytes) -> "Origin":
        return cls(*unpack(data)) if data else cls()

    @classmethod
    def of_current_message(cls) -> "Origin":
        """That of the message whose handler is running."""
        return cls.decode(envelope.origin if (envelope := handling.get()) else b"")
