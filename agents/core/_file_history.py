"""A run's workspace, which is the sum of its journal's changes to files."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from covey.agents.core._events import ConversationJoined
from covey.agents.core._file_names import STATE, folders_of, is_in, is_state
from covey.agents.core._stored_files import FileChanged, FileEdit, StoredFile, edit_between
from covey.runtime._events import Event

MOST_FILES, LARGEST_FILE, LARGEST_WORKSPACE = 10_000, 16 << 20, 256 << 20


@dataclass(slots=True)
class FilesView:
    """The workspace at a `version`: the `sizes` of the files in a folder, or the `data` of one file if it exists."""

    version: int
    sizes: dict[str, int] = field(default_factory=dict)
    data: bytes | None = None


class _File:
    """The changes to one file. It keeps the content that was last asked for, so reading them in order is cheap."""

    def __init__(self) -> None:
        self.versions: list[int] = []
        self.changes: list[FileChanged] = []
        self._applied, self._content = 0, b""

    def size(self, version: int) -> int | None:
        count = bisect_right(self.versions, version)
        return self.changes[count - 1].size if count and not self.changes[count - 1].deleted else None

    def content(self, version: int) -> bytes | None:
        if (count := bisect_right(self.versions, version)) < self._applied:
            self._applied, self._content = 0, b""
        for change in self.changes[self._applied : count]:
            self._content = change.edit.applied_to(self._content) if change.edit else b""
        self._applied = count
        return None if self.size(version) is None else self._content


class FileHistory:
    """Its `version` counts the changes so far. Every earlier one can be read, so a replay sees what it saw before."""

    def __init__(self, events: Sequence[Event], inherited: Sequence[StoredFile] = ()) -> None:
        """`events` may grow. The files that the run has `inherited` from its conversation are version 0."""
        self._events, self._read = events, 0
        self._files: dict[str, _File] = {}
        self._sizes: dict[str, int] = {}
        self._folders: Counter[str] = Counter()
        self._version = self._bytes = 0
        for each in inherited:
            self._add(_as_change(each))

    def listing(self, folder: str, version: int | None = None) -> FilesView:
        version = self._catch_up() if version is None else min(version, self._catch_up())
        sizes = {name: file.size(version) for name, file in self._files.items() if is_in(name, folder)}
        return FilesView(version, {name: size for name, size in sorted(sizes.items()) if size is not None})

    def read(self, name: str, version: int | None = None) -> FilesView:
        version = self._catch_up() if version is None else min(version, self._catch_up())
        return FilesView(version, data=file.content(version) if (file := self._files.get(name)) else None)

    def contents(self) -> dict[str, bytes]:
        return {name: self.read(name).data or b"" for name in self.listing("").sizes}

    def changes_to(self, files: Sequence[StoredFile]) -> list[FileChanged]:
        """What would make the workspace hold just these."""
        self._catch_up()
        gone = sorted(self._sizes.keys() - {each.name for each in files})
        changed = [each for each in files if self.read(each.name).data != each.data]
        return [*(FileChanged(name=name, deleted=True) for name in gone), *map(_as_change, changed)]

    def admit(self, change: FileChanged, based_on: int | None) -> FileChanged | None:
        """What to record for a `change` that has the file's whole content. Raises `OSError` if it cannot be made.

        None if the file has changed since the version that it is `based_on`.
        """
        name, old = change.name, self.read(change.name).data
        if based_on is not None and name in self._files and self._files[name].versions[-1] > based_on:
            return None
        if change.edit is None:
            return change
        if old is None:
            self._check_place(name)
        growth = 0 if is_state(name) else change.size - len(old or b"")  # Middleware must work in a full workspace.
        if self._bytes + growth > max(LARGEST_WORKSPACE, self._bytes):
            raise OSError(f"The workspace is full: it holds at most {LARGEST_WORKSPACE >> 20} MiB. Delete some files.")
        if not old or not self._files[name].versions[-1]:  # A journal must be readable after its conversation is gone.
            return change
        return replace(change, edit=edit_between(old, change.edit.data))

    def _check_place(self, name: str) -> None:
        if self._folders[name] or f"{name}/" == STATE:
            raise IsADirectoryError(f'"{name}" is a folder.')
        if file := next(filter(self._sizes.__contains__, folders_of(name)), None):
            raise NotADirectoryError(f'"{file}" is a file, so it cannot hold "{name}".')
        if len(self._sizes) >= MOST_FILES and not is_state(name):
            raise OSError(f"The workspace is full: it holds at most {MOST_FILES:,} files. Delete some.")

    def _catch_up(self) -> int:
        for event in self._events[self._read :]:
            if isinstance(event, FileChanged):
                self._version += 1
                self._add(event)
            elif isinstance(event, ConversationJoined):
                for each in event.files:
                    self._add(_as_change(each))
        self._read = len(self._events)
        return self._version

    def _add(self, change: FileChanged) -> None:
        name, file = change.name, self._files.setdefault(change.name, _File())
        file.versions.append(self._version)
        file.changes.append(change)
        if name in self._sizes:
            self._bytes -= self._sizes.pop(name)
            self._folders.subtract(folders_of(name))
        if not change.deleted:
            self._sizes[name], self._bytes = change.size, self._bytes + change.size
            self._folders.update(folders_of(name))


def _as_change(file: StoredFile) -> FileChanged:
    return FileChanged(name=file.name, size=len(file.data), edit=FileEdit(file.data))
