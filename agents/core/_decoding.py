"""Turning the bytes of a file into text, and back."""

import codecs
import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

_CONTROLS = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\ufeff]")


class Unreadable(ValueError):
    """A file cannot be read. The message says why, and what to do."""


class Decoded(NamedTuple):
    text: str
    doubt: str
    """A sentence for the user if the text may be wrong, as when the encoding is a guess, and otherwise empty."""

    @property
    def notice(self) -> str:
        """The doubt as a line to put above the text that a model is shown, or else empty."""
        return self.doubt and f"[{self.doubt}]\n"


def decode(data: bytes, encoding: str | None = None, *, markup: bool = False) -> Decoded:
    """The text of `data`. `encoding` takes the place of a guess, for data that is not Unicode and declares none."""
    return _decode(data, encoding, markup)[0]


def with_text_changed(data: bytes, change: Callable[[str], str]) -> bytes:
    """`data` with what `change` makes of its text, in the encoding that it had. Raises `Unreadable` if it cannot be.

    Where the encoding is a guess, only ASCII and the file's own characters are certain to be written correctly.
    """
    (old, doubt), name = _decode(data, None, False)
    new = change(old).encode(errors="replace").decode()
    if doubt and (unsure := [each for each in set(new) - set(old) if not each.isascii()]):
        raise Unreadable(f'It is not Unicode and its encoding is a guess, so "{min(unsure)}" cannot be added to it.')
    if name in ("utf-16", "utf-32"):  # Under these names, Python would write the byte order of this machine.
        is_big_endian = data.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE))
        new, name = f"\ufeff{new}", f"{name}-be" if is_big_endian else f"{name}-le"
    try:
        return new.encode(name)
    except UnicodeEncodeError as error:
        raise Unreadable(f'It is encoded as {name}, which has no "{new[error.start]}".') from None


def _decode(data: bytes, encoding: str | None, markup: bool) -> tuple[Decoded, str]:
    """The text, and the encoding in which to write it again. For plain ASCII, that is UTF-8."""
    import chardet  # slow to import

    # With the code pages of DOS and the old Mac among the guesses, short Windows text is taken for them. Markup may
    # declare any encoding.
    eras = chardet.EncodingEra
    era = eras.ALL if markup else eras.MODERN_WEB | eras.LEGACY_ISO
    found = chardet.detect(data, encoding_era=era, max_bytes=len(data) + 1, prefer_superset=True, compat_names=False)
    # chardet names no encoding for text with many control characters, such as a log in colour.
    name = found["encoding"] or "utf-8"
    is_undeclared = found["mime_type"] == "text/plain" and not name.startswith("utf")
    guessed = is_undeclared and not data.isascii()
    try:
        text = data.decode(encoding if encoding and (guessed or not found["encoding"]) else name)
    except (ValueError, LookupError) as error:
        raise Unreadable(f"It is binary data, or its encoding is unknown ({error}). Save text as UTF-8.") from error
    if "\0" in text and (not found["encoding"] or text.count("\0") > 1 + len(text) // 1000):
        raise Unreadable("It holds binary data, not text. Save text as UTF-8.")
    doubt = f"It is not Unicode, and was read as {name}, which is a guess. Save it as UTF-8."
    return Decoded(
        text, doubt if guessed and not encoding else ""
    ), "utf-8" if is_undeclared and text.isascii() else name


def normalised(text: str) -> str:
    """The text with one kind of line ending, composed accents, and no control characters."""
    return unicodedata.normalize("NFC", "\n".join(_CONTROLS.sub("", text).replace("\r\r\n", "\n").splitlines()))


def decoded_or_none(data: bytes) -> Decoded | None:
    """None if `data` is binary."""
    try:
        return decode(data)
    except Unreadable:
        return None


def text_for_model(data: bytes, charset: str | None = None) -> str:
    """The text of `data`, below a notice if its encoding is a guess. For binary data, only a notice.

    `charset` is the encoding that its sender named. If the data cannot be read in it, a notice gives the cause, and no
    other encoding is guessed: the bytes that are not UTF-8 are marked in the text.
    """
    try:
        decoded = decode(data, charset)
    except Unreadable as error:
        if not charset or b"\0" in data:
            return binary_notice(data)
        cause = f"Its media type says charset={charset}, in which it cannot be read ({error.__cause__})."
        decoded = Decoded(data.decode(errors="replace"), f"{cause} Bytes that are not UTF-8 are shown as \ufffd.")
    return decoded.notice + decoded.text


def binary_notice(data: bytes) -> str:
    return f"[{len(data):,} bytes of binary data]"
