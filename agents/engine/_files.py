"""A function's access to its run's workspace. A change is an event, and a read records the version that it saw."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine
from hashlib import sha256
from typing import Any, TypeVar

from covey.agents.core._file_history import LARGEST_FILE, FilesView
from covey.agents.core._file_names import checked_path
from covey.agents.core._stored_files import FileChanged, FileEdit
from covey.agents.engine._call import Call
from covey.agents.engine._calls import Calls, on_the_loop
from covey.runtime._errors import did_you_mean
from covey.runtime._events import Decided

T = TypeVar("T")


class Files:
    """The files of a run, or of its conversation if it has one, as `ctx.files`. They are kept in the store.

    Paths are relative, with "/" between folders. Every error is an `OSError`, as for files on a disk.
    """

    def __init__(self, calls: Calls) -> None:
        self._calls, self._turn, self._steps = calls, calls.turn, calls.turn.run.steps

    def list(self, folder: str = "") -> Coroutine[Any, Any, dict[str, int]]:
        """The size in bytes of each file in `folder` and below it, by its path."""

        async def sizes(call: Call) -> dict[str, int]:
            return (await self._view(call, self._steps.list_files, folder)).sizes

        folder = _checked_folder(folder)
        return self._make(f"list {folder}", sizes)

    def read(self, path: str) -> Coroutine[Any, Any, bytes]:
        """The bytes of a file. Raises `FileNotFoundError` if there is none. A replay reads the same bytes again."""

        async def content(call: Call) -> bytes:
            view = await self._view(call, self._steps.read_file, name)
            if view.data is None:
                raise await self._missing(name, view.version)
            return view.data

        name = checked_path(path)
        return self._make(f"read {name}", content)

    def read_all(self, folder: str = "") -> Coroutine[Any, Any, dict[str, bytes]]:
        """The content of each file in `folder` and below it, all as they were at one moment."""

        async def contents(call: Call) -> dict[str, bytes]:
            view = await self._view(call, self._steps.list_files, folder)
            return {name: (await self._steps.read_file(name, view.version)).data or b"" for name in view.sizes}

        folder = _checked_folder(folder)
        return self._make(f"read_all {folder}", contents)

    def write(self, path: str, content: str | bytes) -> Coroutine[Any, Any, None]:
        """Create or replace a file, once however often the run resumes. Text is stored as UTF-8."""

        async def store(call: Call) -> None:
            if not self._turn.recorded(call.key, FileChanged):
                await self._steps.change_file(self._change(call, name, data), None)

        name = checked_path(path)
        data = _checked_content(name, content)
        return self._make(f"write {name}", store, sha256(data).hexdigest())

    def update(self, path: str, change: Callable[[bytes | None], str | bytes]) -> Coroutine[Any, Any, None]:
        """Replace a file atomically with what `change` makes of its content, which is None if there is no such file.

        `change` runs again if another writer came first.
        """

        async def store(call: Call) -> None:
            while not self._turn.recorded(call.key, FileChanged):
                view = await self._steps.read_file(name, None)
                data = _checked_content(name, change(view.data))
                await self._steps.change_file(self._change(call, name, data), view.version)

        name = checked_path(path)
        return self._make(f"update {name}", store)

    def delete(self, path: str) -> Coroutine[Any, Any, None]:
        """Remove a file. Raises `FileNotFoundError` if there is none."""

        async def remove(call: Call) -> None:
            if self._turn.recorded(call.key, FileChanged):
                return
            if (view := await self._steps.read_file(name, None)).data is None:
                raise await self._missing(name, view.version)
            await self._steps.change_file(self._change(call, name, None), None)

        name = checked_path(path)
        return self._make(f"delete {name}", remove)

    def _make(self, what: str, perform: Callable[[Call], Awaitable[T]], given: Any = None) -> Coroutine[Any, Any, T]:
        return on_the_loop(self._calls.make("files", perform, what.strip(), given))

    async def _view(self, call: Call, look: Callable[[str, int | None], Awaitable[FilesView]], name: str) -> FilesView:
        seen = self._turn.recorded(call.key, Decided)
        view = await look(name, seen.value if seen else None)
        self._turn.settle(call.key, view.version)
        return view

    def _change(self, call: Call, name: str, data: bytes | None) -> FileChanged:
        agent, path = self._turn.member.name, f"{self._turn.path}/{call.key}"
        if data is None:
            return FileChanged(agent=agent, path=path, name=name, deleted=True)
        return FileChanged(agent=agent, path=path, name=name, size=len(data), edit=FileEdit(data))

    async def _missing(self, name: str, version: int) -> FileNotFoundError:
        names = [*(await self._steps.list_files("", version)).sizes][:1000]
        return FileNotFoundError(f'There is no file "{name}".{did_you_mean(name, names)}')


def _checked_folder(folder: str) -> str:
    return "" if folder in ("", ".", "./", "/") else checked_path(folder)


def _checked_content(name: str, content: str | bytes) -> bytes:
    if not isinstance(content, str | bytes | bytearray):
        raise TypeError(f'The content of "{name}" must be text or bytes, not {content!r:.80}.')
    data = content.encode(errors="replace") if isinstance(content, str) else bytes(content)
    if len(data) > LARGEST_FILE:
        raise OSError(f'"{name}" would have {len(data):,} bytes, and a file may have {LARGEST_FILE >> 20} MiB.')
    return data
