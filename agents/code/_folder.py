"""The work folder, seen from the host.

Whatever is in it may have been put there by the code: a link to the host's files, a pipe that blocks its reader, or
a tree without end. So nothing here follows a link, opens anything but a regular file, or walks without a limit.
"""

import os
import stat
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

MAX_ENTRIES = 20_000
MAX_DEPTH = 16
MAX_READ = 16 << 20

Snapshot = dict[str, tuple[int, int, int]]


def snapshot(work_dir: Path) -> Snapshot:
    """The inode, size and change time of each regular file, by its path. The walk is breadth first."""
    found: Snapshot = {}
    folders: deque[tuple[str, ...]] = deque([()])
    seen = 0
    while folders:
        parts = folders.popleft()
        # Skip a folder that the code has locked or removed.
        with suppress(OSError), _folder(work_dir, parts) as folder, os.scandir(folder) as entries:
            for entry in entries:
                if (seen := seen + 1) > MAX_ENTRIES:
                    return found
                if entry.is_file(follow_symlinks=False):
                    info = entry.stat(follow_symlinks=False)
                    found["/".join((*parts, entry.name))] = (info.st_ino, info.st_size, info.st_ctime_ns)
                elif entry.is_dir(follow_symlinks=False) and len(parts) < MAX_DEPTH:
                    folders.append((*parts, entry.name))
    return found


def changed_since(before: Snapshot, work_dir: Path) -> tuple[str, ...]:
    names = (name for name, version in snapshot(work_dir).items() if before.get(name) != version)
    # A name that is not UTF-8 could be neither stored nor sent to a model.
    return tuple(sorted(os.fsencode(name).decode(errors="replace") for name in names))


def read_file(work_dir: str | os.PathLike[str], name: str, *, limit: int = MAX_READ) -> bytes:
    """Read a file that code made. Raises `OSError` for a link, a pipe, a path that leads out, or over `limit` bytes."""
    *parents, last = _parts(name)
    with _folder(Path(work_dir), tuple(parents)) as folder:
        descriptor = os.open(last, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(f'"{name}" is not a regular file.')
        with open(descriptor, "rb", closefd=False) as file:
            data = file.read(limit + 1)
    finally:
        os.close(descriptor)
    if len(data) > limit:
        raise OSError(f'"{name}" is larger than {limit:,} bytes, which is the limit.')
    return data


def is_file(work_dir: Path, name: str) -> bool:
    *parents, last = _parts(name)
    with suppress(OSError), _folder(work_dir, tuple(parents)) as folder:
        return stat.S_ISREG(os.stat(last, dir_fd=folder, follow_symlinks=False).st_mode)
    return False


def write_file(work_dir: str | os.PathLike[str], name: str, data: bytes) -> None:
    """Put a file in the work folder. It replaces whatever has its name, and is never written through a link."""
    *parents, last = _parts(name)
    with _folder(Path(work_dir), tuple(parents), create=True) as folder:
        with suppress(FileNotFoundError):
            os.unlink(last, dir_fd=folder)
        with os.fdopen(os.open(last, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder), "wb") as file:
            file.write(data)


def _parts(name: str) -> tuple[str, ...]:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in name:
        raise PermissionError(f'"{name}" is not a path inside the work folder.')
    return path.parts


@contextmanager
def _folder(root: Path, parts: tuple[str, ...], *, create: bool = False) -> Iterator[int]:
    """Descend by descriptors, so that code which is still running cannot swap a checked folder for a link."""
    descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for part in parts:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=descriptor)
            parent = descriptor
            descriptor = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            os.close(parent)
        yield descriptor
    finally:
        os.close(descriptor)
