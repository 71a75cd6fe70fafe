"""Opening the zip archive that a Word, Excel or PowerPoint file is, within limits."""

import io
import re
import zipfile

from covey.agents.core._decoding import Unreadable

MAX_UNPACKED, MAX_PARTS = 100_000_000, 10_000

_PICTURE = re.compile(rb"""/relationships/(?:image|video|audio|oleObject|package|aFChunk)["']""")
_OF_CONTENT = r"^(?!.*(?:theme|slideMasters|slideLayouts|charts)/).*\.rels$"


def unpacked(data: bytes) -> dict[str, bytes]:
    """The archive's parts by name. Those that hold no text, such as pictures and macros, are left empty."""
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise Unreadable("It needs a password, or is in the format of Office 97. Save a new copy without a password.")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if len(parts := archive.infolist()) > MAX_PARTS:
            raise Unreadable(f"It has {len(parts):,} parts, and the limit is {MAX_PARTS:,}. Split it.")
        wanted = [part for part in parts if part.filename.lower().endswith((".xml", ".rels"))]
        if (size := sum(part.file_size for part in wanted)) > MAX_UNPACKED:
            raise Unreadable(f"It unpacks to {size:,} bytes, and the limit is {MAX_UNPACKED:,}. Split it.")
        contents = dict.fromkeys(archive.namelist(), b"")
        for part in wanted:
            if part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise Unreadable("It is compressed in a way that Office does not use. Save a new copy.")
            with archive.open(part) as stream:
                contents[part.filename] = stream.read(part.file_size)  # no more, even if the size is a lie
    return contents


def packed(parts: dict[str, bytes]) -> bytes:
    """An archive for a converter, with nothing in it that was not measured."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def count_pictures(parts: dict[str, bytes]) -> int:
    """The number of images, videos and embedded objects, whether they are in the archive or only linked."""
    return sum(len(_PICTURE.findall(part)) for name, part in parts.items() if re.search(_OF_CONTENT, name))
