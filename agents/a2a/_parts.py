"""The parts of an A2A message, to and from Covey's text and media."""

import json
from collections.abc import Sequence
from typing import Any

from a2a.types import Part
from google.protobuf.json_format import MessageToDict

from covey.agents.core._messages import Media


def text_part(text: str) -> Part:
    """Protobuf refuses half of a surrogate pair, which a model can write."""
    return Part(text=text.encode(errors="replace").decode())


def parts_of(text: str, media: Sequence[Media] = ()) -> list[Part]:
    files = [Part(raw=each.data, media_type=each.media_type, filename=each.name) for each in media]
    return [text_part(text), *files] if text or not files else files


def text_of(part: Part) -> str:
    """Data becomes JSON, and a link stays a link: nothing fetches it. A file's bytes are for `media_in`."""
    if part.HasField("data"):  # Protobuf keeps no order of keys, and the same data must give the same text.
        return json.dumps(as_data(part.data), ensure_ascii=False, sort_keys=True)
    return part.text or part.url


def media_in(parts: Sequence[Part]) -> tuple[Media, ...]:
    files = (part for part in parts if part.HasField("raw"))
    return tuple(Media(part.raw, part.media_type or "application/octet-stream", part.filename) for part in files)


def as_data(message: Any) -> Any:
    """A protobuf message as plain data. It holds every number as a float, so 2 would come out as 2.0."""
    return json.loads(json.dumps(MessageToDict(message)), parse_float=_number)


def _number(text: str) -> int | float:
    return int(number) if (number := float(text)).is_integer() and abs(number) <= 2**53 else number
