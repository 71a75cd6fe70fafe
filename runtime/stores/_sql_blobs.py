"""Large bytes, such as images, stored once under their digest for as long as any run or record holds them."""

from collections.abc import Callable, Mapping
from functools import cache

from covey.runtime.stores._database import Session


def hold_blobs(session: Session, holder: bytes, blobs: Mapping[bytes, bytes]) -> None:
    if blobs:
        session.lock(list(blobs))
    for digest, data in blobs.items():
        if not session.rows("SELECT 1 FROM covey_blobs WHERE digest = ?", digest):
            session.execute("INSERT INTO covey_blobs VALUES (?, ?)", digest, data)
        session.execute("INSERT INTO covey_blob_holders VALUES (?, ?) ON CONFLICT DO NOTHING", holder, digest)


def release_blobs(session: Session, holder: bytes) -> None:
    """Delete those that nobody else holds."""
    digests = [digest for (digest,) in session.rows("SELECT digest FROM covey_blob_holders WHERE holder = ?", holder)]
    if digests:
        session.lock(digests)
        session.execute("DELETE FROM covey_blob_holders WHERE holder = ?", holder)
        unheld = "digest = ? AND NOT EXISTS (SELECT 1 FROM covey_blob_holders WHERE digest = ?)"
        session.execute_many(f"DELETE FROM covey_blobs WHERE {unheld}", [(digest, digest) for digest in digests])


def blob_reader(session: Session) -> Callable[[bytes], bytes]:
    """A function from a digest to its bytes, which reads each only once. It raises `ValueError` if they are gone."""

    @cache
    def read(digest: bytes) -> bytes:
        if not (rows := session.rows("SELECT data FROM covey_blobs WHERE digest = ?", digest)):
            raise ValueError(f"the media {digest.hex()} is missing")
        return bytes(rows[0][0])

    return read
