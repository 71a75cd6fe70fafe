"""What a memory holds, and what a search of it finds."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from covey.runtime._errors import CoveyError

MAX_TEXT = 100_000
MAX_ID = 500

# PostgreSQL refuses NUL, and half a surrogate pair has no UTF-8 form.
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class UnknownEntry(CoveyError, LookupError):
    """The shelf has no entry with this id."""


class EmbedderChanged(CoveyError):
    """Stored vectors came from another embedder, so they cannot be compared with new ones."""


@dataclass(frozen=True, slots=True)
class Entry:
    """One text in a `Memory`. `metadata` is JSON data that is kept but not searched, and `updated` is a Unix time."""

    text: str
    id: str = ""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    updated: float = 0.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Hit(Entry):
    """An entry that a search found.

    `similarity` is the cosine of its vector and the query's. `score` also counts keywords, and only orders the hits
    of one search.
    """

    similarity: float
    score: float


def storable(text: str) -> str:
    """The text, with U+FFFD for each character that a database cannot hold."""
    return _UNSTORABLE.sub("\ufffd", text)
