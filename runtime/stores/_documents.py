"""The part of `records.change` that does not depend on where documents are kept."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from covey.runtime._names import check_length
from covey.runtime._packing import blob_reference, pack, unpack

T = TypeVar("T")


def edit_documents(
    space: str,
    keys: Sequence[str],
    stored: Mapping[str, bytes],
    edit: Callable[[dict[str, Any], float], T],
    now: float,
    blobs: dict[str, dict[bytes, bytes]] | None = None,
) -> tuple[T, dict[str, bytes | None]]:
    """Run `edit` on copies. Return its result, and the new form of each document that it changed (None to delete).

    With `blobs`, those of each document are kept apart and put there. It gets the key of one that had any, too.
    """

    def keep_apart(key: str, digest: bytes) -> Any:
        assert blobs is not None
        blobs.setdefault(key, {})
        return blob_reference(digest)

    documents = {key: unpack(stored[key], partial(keep_apart, key)) if key in stored else None for key in keys}
    result = edit(documents, now)
    if others := documents.keys() - keys:
        raise ValueError(f"An edit may change only the keys that it was given, and it added {sorted(others)}.")
    changes: dict[str, bytes | None] = {}
    for key in keys:
        document, new = documents.get(key), None if blobs is None else dict[bytes, bytes]()
        data = None if document is None else pack(document, new)
        if blobs is not None and new:
            blobs[key] = new
        if data != stored.get(key):
            check_length("A record's space and key", space + key)
            changes[key] = data
    return result, changes
