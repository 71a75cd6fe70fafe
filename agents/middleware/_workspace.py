"""Giving a model the run's files, and keeping large tool results there."""

import asyncio
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, Literal

from pydantic import BaseModel, Field

from covey.agents.calls._middleware import Middleware
from covey.agents.core._decoding import Unreadable, binary_notice, decoded_or_none, with_text_changed
from covey.agents.core._errors import ToolError
from covey.agents.core._file_names import RESULTS, check_not_state, checked_path
from covey.agents.core._messages import Media, ToolCall, media_type_of
from covey.agents.core._tool_names import safe_name
from covey.agents.engine._context import Context
from covey.agents.models._media import IMAGES
from covey.agents.tools._results import MAX_CHARACTERS
from covey.agents.tools._tool import Tool, tool
from covey.runtime._errors import DefinitionError

_LEAST_PAGE, _LARGEST_PAGE = 500, MAX_CHARACTERS - 2000
_AROUND_A_MATCH, _MOST_MATCHES = 100, 50
_MARKS = {"pending": " ", "in_progress": "~", "done": "x"}


class Todo(BaseModel):
    text: str = Field(max_length=500)
    status: Literal["pending", "in_progress", "done"] = "pending"


class Workspace(Middleware):
    """Tools to list, read, search, write, edit and delete `ctx.files`, and with `todos` to keep a to-do list.

    A model reads at most `page` characters at a time. Any tool's result that is longer is saved whole as a file, and
    the model gets its name and its start.
    """

    _is_workspace = True
    _depth = -1  # It must save a result as other middleware has left it.

    def __init__(self, *, page: int = 20_000, todos: bool = True) -> None:
        if type(page) is not int or not _LEAST_PAGE <= page <= _LARGEST_PAGE:
            raise DefinitionError(f"Workspace has page={page!r}. Give {_LEAST_PAGE} to {_LARGEST_PAGE:,} characters.")
        self._page = page
        reading = _as_tools(self._list_files, self._read_file, self._search_files)
        writing = _as_tools(self._write_file, self._edit_file, self._delete_file)
        writing += _as_tools(self._write_todos) if todos else []
        self._tools = [*reading, *writing]
        self._wary_tools = [*(tool(each, untrusted=True) for each in reading), *writing]

    async def tools_for(self, ctx: Context[Any]) -> Sequence[Tool]:
        """Once the run has read outside text, any file may hold some."""
        return self._wary_tools if ctx.untrusted else self._tools

    async def instructions(self, ctx: Context[Any]) -> str:
        return "Your workspace is for your own files, such as notes and reports, and for long results of tools."

    async def after_tool(self, ctx: Context[Any], call: ToolCall, text: str) -> str:
        if len(text) <= self._page or any(each.name == call.name for each in self._tools):
            return text
        path, start = f"{RESULTS}{safe_name(call.name)}-{ctx.call_key[:10]}.txt", text[: self._page // 10]
        try:
            await ctx.files.write(path, text)
        except OSError as error:
            return f"[Only the start of {len(text):,} characters is here. {error}]\n{text[: self._page]}"
        return f"[Saved whole as {path}, {len(text):,} characters. Use search_files or read_file. It starts:]\n{start}"

    async def _list_files(self, ctx: Context[Any], folder: str = "", offset: int = 0) -> str:
        """List the files in your workspace, with their sizes.

        Args:
            offset: The number of files to skip.
        """
        with _told_to_the_model(folder):
            sizes = await ctx.files.list(folder)
        names = sorted(sizes, key=lambda name: name.startswith(RESULTS))[(offset := max(0, offset)) :]
        lines = self._page_of(f"{name} ({sizes[name]:,} bytes)" for name in names)
        more = [f"[There are more. List on with offset={offset + len(lines)}.]"] if len(lines) < len(names) else []
        return "\n".join([*lines, *more]) or "There are no files."

    async def _read_file(self, ctx: Context[Any], path: str, offset: int = 0) -> str | Media:
        """Read a file of your workspace. A long one comes in parts.

        Args:
            offset: The number of characters to skip.
        """
        with _told_to_the_model(path):
            data = await ctx.files.read(path)
        if (decoded := decoded_or_none(data)) is None:
            kind = media_type_of(path)
            return Media(data, kind, path) if kind in IMAGES else binary_notice(data)
        text, notice = decoded.text, decoded.notice
        if not 0 <= offset <= len(text):
            raise ToolError(f"The offset must be from 0 to {len(text)}, which is the length of the file.")
        if (end := offset + self._page) >= len(text):
            return notice + (text[offset:] or "(empty)")
        return f"{notice}[Characters {offset} to {end} of {len(text)}. Read on with offset={end}.]\n{text[offset:end]}"

    async def _search_files(self, ctx: Context[Any], text: str, path: str = "") -> str:
        """Find a word or phrase in your workspace's files, in any case. Each match comes with its offset.

        Args:
            path: A file or folder to search in. By default, all files.
        """
        if not text:
            raise ToolError("Give some text to search for.")
        with _told_to_the_model(path):
            files = await ctx.files.read_all(path)
        if not files:  # "No match" would be taken to say something about documents that are kept elsewhere.
            missing = f'has no file or folder "{path}"' if path else "is empty"
            raise ToolError(
                f"Nothing was searched: your workspace {missing}. Use your other tools to get at documents."
            )
        guessed = list[str]()
        found = await asyncio.to_thread(list, islice(_matches(files, text, guessed), _MOST_MATCHES + 1))
        lines = self._page_of(found[:_MOST_MATCHES])
        more = ["[There are more. Give a file or a longer phrase.]"] if len(lines) < len(found) else []
        names = ", ".join(guessed[:5]) + ", and others" * (len(guessed) > 5)
        notice = f"[The encoding of {names} is a guess, so a match may be wrong or missing.]\n" if guessed else ""
        return notice + ("\n".join([*lines, *more]) or f"No match in {len(files)} files.")

    async def _write_file(self, ctx: Context[Any], path: str, text: str, append: bool = False) -> str:
        """Create or replace a file in your workspace.

        Args:
            append: Add the text to the end of the file, and keep what it has.
        """

        def extended(content: bytes | None) -> bytes:
            return with_text_changed(content or b"", lambda before: before + text)

        with _told_to_the_model(path):
            await (ctx.files.update(path, extended) if append else ctx.files.write(path, text))
        return f"Wrote {len(text):,} characters to {path}."

    async def _edit_file(self, ctx: Context[Any], path: str, old: str, new: str) -> str:
        """Replace a piece of a file in your workspace.

        Args:
            old: The exact text to replace. It must occur only once in the file.
        """

        def replaced(text: str) -> str:
            if (count := text.count(old) if old else 0) != 1:
                fix = "Add the text around it." if count else "Read the file, and copy the text exactly."
                raise ToolError(f"That text occurs {count} times in {path}, and must occur once. {fix}")
            return text.replace(old, new)

        def edited(content: bytes | None) -> bytes:
            if content is None:
                raise ToolError(f'There is no file "{path}". Create it with write_file.')
            return with_text_changed(content, replaced)

        with _told_to_the_model(path):
            await ctx.files.update(path, edited)
        return f"Edited {path}."

    async def _delete_file(self, ctx: Context[Any], path: str) -> str:
        """Delete a file of your workspace."""
        with _told_to_the_model(path):
            await ctx.files.delete(path)
        return f"Deleted {path}."

    async def _write_todos(self, ctx: Context[Any], todos: list[Todo]) -> str:
        """Replace your to-do list. Use it to plan long work and to show how far you are."""
        if len(todos) > 100:
            raise ToolError("A to-do list has at most 100 items.")
        with _told_to_the_model(path := f"todo-{safe_name(ctx.agent)}.md"):
            await ctx.files.write(path, "".join(f"- [{_MARKS[each.status]}] {each.text}\n" for each in todos))
        await ctx.emit("todos", [each.model_dump() for each in todos])
        return f"{sum(each.status == 'done' for each in todos)} of {len(todos)} are done. The list is kept as {path}."

    def _page_of(self, lines: Iterable[str]) -> list[str]:
        """As many as fit on a page, and at least one."""
        shown, room = list[str](), self._page
        for line in lines:
            if (room := room - len(line) - 1) < 0 and shown:
                break
            shown.append(line)
        return shown

    def __repr__(self) -> str:
        return "Workspace()"


def _as_tools(*methods: Callable[..., Any]) -> list[Tool]:
    """Each may be called again after a crash, because a change to a file is recorded and so made once."""
    return [tool(each, name=each.__name__.removeprefix("_"), idempotent=True) for each in methods]


@contextmanager
def _told_to_the_model(path: str) -> Iterator[None]:
    """What is wrong with a path or a file is the model's to put right."""
    try:
        if path.strip("./"):
            check_not_state(checked_path(path))
        yield
    except OSError as error:
        raise ToolError(str(error)) from None
    except Unreadable as error:
        raise ToolError(f"{path} was not changed. {error} write_file can replace it whole, as UTF-8.") from None


def _matches(files: Mapping[str, bytes], phrase: str, guessed: list[str]) -> Iterator[str]:
    """Adds to `guessed` each file whose encoding is a guess."""
    pattern = re.compile(re.escape(phrase), re.IGNORECASE)
    for name, data in files.items():
        text, doubt = decoded_or_none(data) or ("", "")
        if doubt:
            guessed.append(name)
        for match in pattern.finditer(text):
            around = text[max(0, match.start() - _AROUND_A_MATCH) : match.start() + 2 * _AROUND_A_MATCH]
            yield f"{name}, offset {match.start()}: {' '.join(around.split())}"
