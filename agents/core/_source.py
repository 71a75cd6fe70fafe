"""Retrieved text that an answer can cite."""

import re
from dataclasses import dataclass
from typing import Literal, get_args
from urllib.parse import urlsplit

from covey.runtime._errors import DefinitionError, did_you_mean

Trust = Literal["trusted", "untrusted"]

# The second levels under which countries register names, as in "example.co.uk".
_PUBLIC = ("ac", "co", "com", "edu", "go", "gov", "ne", "net", "or", "org")


@dataclass(frozen=True, slots=True)
class Source:
    """A text, under the id that cites it.

    `origin` is its publisher, and sources with the same origin are not independent. By default it is the site of an
    id that is a URL, or else the id up to any "#".
    """

    id: str
    text: str
    trust: Trust = "untrusted"
    """"untrusted" if outsiders can write the text."""
    origin: str = ""
    title: str = ""

    def __post_init__(self) -> None:
        check_trust(self.trust)
        if not isinstance(self.id, str) or not self.id.strip() or not isinstance(self.text, str):
            raise ValueError(f"A source needs an id and a text, both strings, and got {self.id!r:.60} as its id.")
        object.__setattr__(self, "id", citable(self.id))
        object.__setattr__(self, "origin", self.origin or _origin_of(self.id))


def check_trust(trust: str) -> None:
    if trust not in (labels := get_args(Trust)):
        raise DefinitionError(f'trust is "trusted" or "untrusted", not {trust!r}.{did_you_mean(str(trust), labels)}')


def citable(id: str) -> str:
    """The id, with the characters that would end a citation percent-encoded."""
    return re.sub(r'[\[\]"\u201c\u201d\x00-\x1f]', lambda match: f"%{ord(match[0]):02X}", id.strip())


def _origin_of(id: str) -> str:
    try:
        host = urlsplit(id).hostname
    except ValueError:
        host = None
    if not host:
        return id.rpartition("#")[0] or id
    labels = host.rstrip(".").split(".")
    under_country = len(labels) > 2 and len(labels[-1]) == 2 and labels[-2] in _PUBLIC
    return ".".join(labels[-3 if under_country else -2 :])
