"""Media as providers take it, and the most tokens that it can count as."""

import base64
import io
from email.message import Message as MimeHeaders

from covey.agents.core._decoding import text_for_model
from covey.agents.core._messages import Media
from covey.agents.core._transcript import text_size
from covey.agents.models._model import ModelError
from covey.runtime._errors import MissingExtra

IMAGES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
SOUNDS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/wave": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
PDF = "application/pdf"

_TEXT_ENDINGS = ("json", "xml", "yaml", "/toml", "/javascript", "/x-sh", "/sql")
_SOUND_TOKENS_A_SECOND = 50  # OpenAI counts 10 and Gemini 32.
_LEAST_BYTES_A_SECOND = 1000  # MP3's lowest bit rate
_SCANNED_PAGE = 3000  # for text that a provider reads from a page's picture
_MOST_REMEMBERED = 1000

_measured: dict[tuple[int, int], tuple[int, int]] = {}


def kind(media: Media) -> str:
    """The MIME type without its parameters."""
    return media.media_type.partition(";")[0].strip().lower()


def is_pdf(media: Media) -> bool:
    return kind(media) == PDF


def is_text(media: Media) -> bool:
    return kind(media).startswith("text/") or kind(media).endswith(_TEXT_ENDINGS)


def as_text(media: Media) -> str:
    headers = MimeHeaders()
    headers["Content-Type"] = media.media_type
    return f"File {media.name or kind(media)}:\n{text_for_model(media.data, headers.get_content_charset())}"


def as_base64(media: Media) -> str:
    return base64.b64encode(media.data).decode()


def as_url(media: Media) -> str:
    return f"data:{kind(media)};base64,{as_base64(media)}"


def sound_bound(media: Media) -> int:
    data, rate = media.data, _LEAST_BYTES_A_SECOND
    if data[:4] == b"RIFF" and data[8:16] == b"WAVEfmt " and data[20:22] == b"\x01\x00":
        channels, samples = int.from_bytes(data[22:24], "little"), int.from_bytes(data[24:28], "little")
        rate = max(1, channels * samples * int.from_bytes(data[34:36], "little") // 8)
    return (len(data) // rate + 1) * _SOUND_TOKENS_A_SECOND


def measure_pdf(media: Media, who: str, extra: str) -> tuple[int, int]:
    """The number of pages, and the most tokens in their text. `who` and `extra` are for error messages."""
    key = hash(media.data), len(media.data)  # Not the data itself, which would keep whole files in memory.
    if found := _measured.get(key):
        return found
    try:
        from pypdf import PdfReader
    except ImportError:
        raise MissingExtra("Sending a PDF", extra) from None
    try:
        sizes = [text_size(page.extract_text()) for page in PdfReader(io.BytesIO(media.data)).pages]
    except Exception as error:  # A damaged file can make the parser raise anything.
        message = f"{who} was given a PDF that cannot be read: {media.name or 'no name'} ({error})."
        raise ModelError(message, billed=False) from None
    if len(_measured) >= _MOST_REMEMBERED:
        _measured.clear()
    return _measured.setdefault(key, (len(sizes), sum(max(size, _SCANNED_PAGE) for size in sizes)))
