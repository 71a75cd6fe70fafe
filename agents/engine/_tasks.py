"""The tasks of one execution of a user's function, as far as they can be known without a task factory."""

import asyncio
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from covey.agents.engine._branch_labels import branch_label


class _Mark:
    """A task or a timer inherits the mark of the code that starts it, and so keeps it alive until it has ended."""


_mark: ContextVar[_Mark | None] = ContextVar("mark")
_branch: ContextVar[tuple[Any, Any, str]] = ContextVar("branch")
"""Weak references to a function's `Tasks` and to one of them, and that task's label. Its children inherit it."""


class Tasks:
    def __init__(self) -> None:
        self.main: asyncio.Task[Any] | None = None
        """The function's own task. A guard has none, so a wait is raised in it as an exception."""
        self.branches: set[asyncio.Task[Any]] = set()
        """Its other tasks, as far as they have made calls and are still alive."""
        self._marks: weakref.WeakSet[_Mark] | None = None

    @property
    def may_be_busy(self) -> bool:
        """Whether some task may be doing something other than waiting in a call."""
        return bool(self.branches or self._marks)

    def watch(self) -> None:
        """From now on, notice the tasks that the current one starts, even before they make a call."""
        self._marks = self._marks or weakref.WeakSet()
        self._marks.add(mark := _Mark())
        _mark.set(mark)

    @contextmanager
    def in_a_call(self) -> Iterator[None]:
        """Take the mark off the current task, so that only what the function itself has started still has it."""
        if self._marks is None:
            yield
            return
        _mark.set(None)
        is_main = asyncio.current_task() is self.main
        try:
            yield
        finally:
            if is_main:
                self.watch()

    def label(self) -> str:
        """That of the current task. It is empty for the function's own."""
        task = asyncio.current_task()
        if task is None or task is self.main:
            return ""
        tasks, labelled, label = _branch.get((None, None, ""))
        is_known = tasks is not None and tasks() is self
        if is_known and labelled() is task:
            return label
        if self.main or is_known:
            label = branch_label(label if is_known else "", task)
            self.branches.add(task)
            _mark.set(None)  # first, or the callback would keep it
            task.add_done_callback(self.branches.discard)
        else:
            label = ""  # A guard runs in the task of its turn.
        _branch.set((weakref.ref(self), weakref.ref(task), label))
        return label
