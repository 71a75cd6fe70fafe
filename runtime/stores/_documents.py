"""The part of `records.change` that does not depend on where documents are kept."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from covey.runtime._names import check_length
from covey.runtime._packing import blob_reference, digests_in, pack, unpack

T = TypeVar("T")


class BlobChange(NamedTuple):
    """The blobs that one document has gained, by their digests, and the digests of those that it has lost."""

    added: dict[bytes, bytes]
    dropped: set[bytes]


def edit_documents(
    space: str,
    keys: Sequence[str],
    stored: Mapping[str, bytes],
    edit: Callable[[dict[str, Any], float], T],
    now: float,
) -> tuple[T, dict[str, bytes | None], dict[str, BlobChange]]:
    """Run `edit` on copies. Return its result, and the new form of each document that it changed (None to delete).

    Blobs are kept apart from that form. The third value says which of them each document has gained and lost.
    """
    held: dict[str, set[bytes]] = {}

    def keep_apart(key: str, digest: bytes) -> Any:
        held.setdefault(key, set()).add(digest)
        return blob_reference(digest)

    documents = {key: unpack(stored[key], partial(keep_apart, key)) if key in stored else None for key in keys}
    result = edit(documents, now)
    if others := documents.keys() - keys:
        raise ValueError(f"An edit may change only the keys that it was given, and it added {sorted(others)}.")
    changes: dict[str, bytes | None] = {}
    blobs: dict[str, BlobChange] = {}
    for key in keys:
        given: dict[bytes, bytes] = {}
        data = None if (document := documents.get(key)) is None else pack(document, given)
        if data != stored.get(key):
            check_length("A record's space and key", space + key)
            changes[key] = data
            if (before := held.get(key, set())) or given:
                added = {digest: blob for digest, blob in given.items() if digest not in before}
                blobs[key] = BlobChange(added, before.difference(digests_in(data) if data else ()))
    return result, changes, blobs
