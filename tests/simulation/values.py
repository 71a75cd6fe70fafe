"""The data that flows through a generated program.

A value is text: a digest of everything that it was made from, and then each choice that it depends on, such as
`3fa9c2d1<12=0><15=late>`. A choice is whatever may rightly differ between runs, as the winner of a race may.
"""

import re
from hashlib import blake2b

_CHOICE = re.compile(r"<(\d+)=(\w+)>")


def mix(*inputs: object) -> str:
    """A value that changes if any of `inputs` does, and that carries all their choices."""
    text = "|".join(map(str, inputs))
    return digest(text) + "".join(f"<{site}={choice}>" for site, choice in dict.fromkeys(_CHOICE.findall(text)))


def chosen(value: str, site: int, choice: object) -> str:
    return mix(value, f"<{site}={choice}>")


def choices_in(value: object) -> list[tuple[int, str]]:
    return [(int(site), choice) for site, choice in _CHOICE.findall(str(value))]


def digest(value: object) -> str:
    return blake2b(str(value).encode(), digest_size=4).hexdigest()
