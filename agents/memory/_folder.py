"""Listing and reading the documents in a folder."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from covey.agents.core._decoding import Unreadable, decode
from covey.agents.memory._css import sheet_addresses
from covey.agents.memory._entry import storable
from covey.agents.memory._readers import SUFFIXES
from covey.runtime._errors import DefinitionError

MAX_FILE = 100_000_000
MAX_SHEETS = 10_000_000
"""The most bytes of style sheets that are read for one page."""


@dataclass(slots=True)
class Listing:
    """A folder's contents, each named by its relative path with forward slashes."""

    root: Path
    files: dict[str, Path] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)
    """The subfolders that could not be listed, each with the reason."""

    def is_deleted(self, name: str) -> bool:
        """True if the document is gone. One in an unreadable subfolder may still exist."""
        return name not in self.files and not any(name.startswith(f"{folder}/") for folder in self.unreadable)


def list_folder(folder: Path) -> Listing:
    """Hidden files are left out, and so are links that lead outside."""
    listing = Listing(root := folder.expanduser().resolve())

    def name_of(path: Path) -> str:
        return storable(path.relative_to(root).as_posix())

    def failed(error: OSError) -> None:
        if Path(error.filename) == root:
            raise DefinitionError(f'Cannot read the folder "{folder}": {error.strerror}. Nothing was changed.')
        listing.unreadable[name_of(Path(error.filename))] = f"{error.strerror}."

    for parent, folders, files in os.walk(root, onerror=failed):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        listing.ignored += [name_of(path) for name in folders if (path := Path(parent, name)).is_symlink()]
        for path in (Path(parent, name) for name in sorted(files) if not name.startswith((".", "~$"))):
            if path.suffix.lower() in SUFFIXES and path.is_file() and path.resolve().is_relative_to(root):
                listing.files[name_of(path)] = path
            else:
                listing.ignored.append(name_of(path))
    return listing


def read_bytes(path: Path) -> bytes:
    try:
        if (size := path.stat().st_size) > MAX_FILE:
            raise Unreadable(f"It has {size:,} bytes, and the limit is {MAX_FILE:,}. Split it.")
        return path.read_bytes()
    except OSError as error:
        raise Unreadable(f"{error.strerror}.") from error


def read_sheets(html: str, page: Path, root: Path) -> dict[str, str]:
    """The style sheets that the page links to, by their addresses, as far as they are readable files under `root`."""
    sheets, room = dict[str, str](), MAX_SHEETS
    for address in sheet_addresses(html):
        with suppress(OSError, ValueError, RuntimeError):  # a bad address, a loop of links, or an unreadable file
            url = urlsplit(address.strip().replace("\\", "/"))
            if url.scheme or url.netloc:
                continue
            path = ((root if url.path.startswith("/") else page.parent) / unquote(url.path).lstrip("/")).resolve()
            if path.is_relative_to(root) and path.is_file() and (size := path.stat().st_size) <= room:
                room -= size
                sheets[address] = decode(path.read_bytes()).text
    return sheets
