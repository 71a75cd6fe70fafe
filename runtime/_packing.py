"""Plain data to bytes and back, for stores and the wire."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from typing import Any

import msgpack

_BIG_INTEGER, _BLOB = 1, 2
_KEPT_BUFFER = 1 << 20
LARGE = 16_384
"""Bytes from which media is worth keeping apart."""


@dataclass(frozen=True, slots=True)
class Blob:
    """Bytes that may be stored or sent apart from the value around them. They are read back as plain bytes."""

    data: bytes

    @property
    def digest(self) -> bytes:
        return sha256(self.data).digest()


def apart_if_large(value: Any, least: int = LARGE) -> Any:
    return Blob(value) if type(value) is bytes and len(value) >= least else value


class Packer(threading.local):
    """Encodes None, booleans, numbers, text, bytes, lists and dicts, and whatever `simplify` turns into those.

    Each thread keeps its buffer, because making one costs twice as much as packing a small message.
    """

    def __init__(self, simplify: Callable[[Any], Any]) -> None:
        self._simplify_other = simplify
        self._packer = msgpack.Packer(default=self._simplify)
        self._blobs: dict[bytes, bytes] | None = None

    def pack(self, value: Any, blobs: dict[bytes, bytes] | None = None) -> bytes:
        """With `blobs`, each `Blob` is added to that under its digest, and only the digest is packed."""
        packed: bytes
        self._blobs = blobs
        try:
            packed = self._packer.pack(value)
        except UnicodeEncodeError:  # Models and tools do produce lone surrogates, but allowing for them slows all text.
            packed = msgpack.packb(value, default=self._simplify, unicode_errors="surrogatepass")
        finally:
            self._blobs = None
        if len(packed) > _KEPT_BUFFER:
            self._packer = msgpack.Packer(default=self._simplify)
        return packed

    def _simplify(self, value: Any) -> Any:
        if type(value) is not Blob:
            return self._simplify_other(value)
        if self._blobs is None:
            return value.data
        self._blobs[digest := value.digest] = value.data
        return blob_reference(digest)


def blob_reference(digest: bytes) -> Any:
    """What stands for a `Blob` that is kept apart. It can be packed again as it is."""
    return msgpack.ExtType(_BLOB, digest)


def big_integer(value: object) -> Any:
    """Encode an integer too large for MessagePack. Anything else is a TypeError."""
    if isinstance(value, int):
        return msgpack.ExtType(_BIG_INTEGER, value.to_bytes(value.bit_length() // 8 + 1, signed=True))
    raise TypeError(f"{type(value).__name__} is not plain data")


pack = Packer(big_integer).pack


def unpack(data: bytes, read_blob: Callable[[bytes], Any] | None = None) -> Any:
    """`read_blob` gives the bytes that were kept apart under a digest."""
    other = partial(_unpack_other, read_blob=read_blob) if read_blob else _unpack_other
    return msgpack.unpackb(data, ext_hook=other, unicode_errors="surrogatepass", strict_map_key=False)


def digests_in(data: bytes) -> list[bytes]:
    """Those of the blobs that were kept apart from packed `data`."""
    digests: list[bytes] = []
    unpack(data, digests.append)
    return digests


def _unpack_other(code: int, data: bytes, read_blob: Callable[[bytes], Any] | None = None) -> Any:
    if code == _BLOB and read_blob:
        return read_blob(data)
    if code != _BIG_INTEGER:
        raise ValueError(f"unknown extension type {code}")
    return int.from_bytes(data, signed=True)
