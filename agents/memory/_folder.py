"""Listing and reading the documents in a folder."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from covey.agents.core._decoding import Unreadable
from covey.agents.memory._entry import storable
from covey.agents.memory._readers import SUFFIXES
from covey.runtime._errors import DefinitionError

MAX_FILE = 100_000_000


@dataclass(slots=True)
class Listing:
    """A folder's contents, each named by its relative path with forward slashes."""

    files: dict[str, Path] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)
    """The subfolders that could not be listed, each with the reason."""

    def is_deleted(self, name: str) -> bool:
        """True if the document is gone. One in an unreadable subfolder may still exist."""
        return name not in self.files and not any(name.startswith(f"{folder}/") for folder in self.unreadable)


def list_folder(folder: Path) -> Listing:
    """Hidden files are left out, and so are links that lead outside."""
    root, listing = folder.expanduser().resolve(), Listing()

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
