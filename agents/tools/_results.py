"""Turning a tool's return value into text and media for a model."""

import reprlib
from collections.abc import Iterator
from itertools import islice

from pydantic_core import PydanticSerializationError, from_json, to_json

from covey.agents.core._decoding import text_for_model
from covey.agents.core._messages import Media
from covey.agents.core._values import shown

MAX_CHARACTERS = 50_000


def render(value: object) -> tuple[str, tuple[Media, ...]]:
    """Its whole text, and the media in `value` or in its top-level list."""
    if type(value) is str:
        return value, ()
    if isinstance(value, Iterator):
        value = list(islice(value, MAX_CHARACTERS))  # enough to pass the limit, even if it never ends
    if isinstance(value, Media):
        value = [value]
    if isinstance(value, list | tuple) and (media := tuple(item for item in value if isinstance(item, Media))):
        return "\n".join(map(_text, value)), media
    return _text(value), ()


def _text(value: object) -> str:
    match value:
        case str():
            return str.__str__(value)  # for a member of a string enum, this gives its value
        case None:
            return "(no result)"
        case Media():
            return f"[{value.media_type}: {value.name}]" if value.name else f"[{value.media_type}]"
        case bytes() | bytearray() | memoryview():
            return text_for_model(bytes(value))
    try:
        encoded = to_json(value, fallback=shown, bytes_mode="base64", inf_nan_mode="strings")
    except (PydanticSerializationError, ValueError):
        return reprlib.repr(value)  # it contains itself, or text that is not Unicode
    return str(from_json(encoded)) if encoded.startswith(b'"') else encoded.decode()


def cut(text: str) -> str:
    """At most `MAX_CHARACTERS` and a notice, as valid Unicode."""
    if len(text) > MAX_CHARACTERS:
        text = f"{text[:MAX_CHARACTERS]}\n[Cut: these are the first {MAX_CHARACTERS:,} of {len(text):,} characters.]"
    return text if text.isascii() else text.encode(errors="replace").decode()
