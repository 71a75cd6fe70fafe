"""Large bytes, such as images, stored once under their digest for as long as any run or record holds them."""

from collections.abc import Callable, Collection, Mapping
from functools import cache

from covey.runtime.stores._database import Session, batches, insert_rows, placeholders


class MissingBlob(ValueError):
    """It is lost, or its last holder has let go of it since that was read."""


def hold_blobs(session: Session, holder: bytes, blobs: Mapping[bytes, bytes]) -> None:
    if not blobs:
        return
    session.lock(digests := list(blobs))
    for some in batches(digests):
        rows = session.rows(f"SELECT digest FROM covey_blobs WHERE digest IN ({placeholders(len(some))})", *some)
        for digest in set(some).difference(bytes(stored) for (stored,) in rows):
            session.execute("INSERT INTO covey_blobs VALUES (?, ?)", digest, blobs[digest])
    insert_rows(session, "covey_blob_holders", [(holder, digest) for digest in digests], "ON CONFLICT DO NOTHING")


def release_blobs(session: Session, holder: bytes, digests: Collection[bytes] | None = None) -> None:
    """Let go of these, or of all that `holder` has, and delete those that nobody else holds."""
    if digests is None:
        rows = session.rows("SELECT digest FROM covey_blob_holders WHERE holder = ?", holder)
        digests = [digest for (digest,) in rows]
    if digests:
        session.lock(list(digests))
        held = [(holder, digest) for digest in digests]
        session.execute_many("DELETE FROM covey_blob_holders WHERE holder = ? AND digest = ?", held)
        unheld = "digest = ? AND NOT EXISTS (SELECT 1 FROM covey_blob_holders WHERE digest = ?)"
        session.execute_many(f"DELETE FROM covey_blobs WHERE {unheld}", [(digest, digest) for digest in digests])


def blob_reader(session: Session) -> Callable[[bytes], bytes]:
    """A function from a digest to its bytes, which reads each only once. It raises `MissingBlob` if they are gone."""

    @cache
    def read(digest: bytes) -> bytes:
        if not (rows := session.rows("SELECT data FROM covey_blobs WHERE digest = ?", digest)):
            raise MissingBlob(f"the media {digest.hex()} is missing")
        return bytes(rows[0][0])

    return read
