"""Labels by which a replay recognises the tasks of a user's function.

The order in which tasks start is no use for this, because `asyncio.as_completed` takes it from a set. A label has three
digests: of the task's function and arguments, of those of the tasks that started it, and of the variables that all
these have closed over. The last may differ on a replay with no harm, as when it covers a time for the log.
"""

import asyncio
import inspect
from collections import deque
from collections.abc import Collection
from functools import cached_property, partial
from types import CoroutineType, FunctionType, MethodType
from typing import Any

from covey.agents.engine._fingerprint import closed_over, sketch

_DEEPEST = 4
"""How many wrappers around a coroutine are looked through."""
_INPUTS = ("function", "args", "kwargs", "task", "prompt", "signal")
"""The parameters that hold a caller's input, in the coroutines that a `Context` returns."""


def branch_label(parent: str, task: asyncio.Task[Any]) -> str:
    given: list[Any] = []
    captured: list[Any] = []
    _collect(task.get_coro(), given, captured, _DEEPEST)
    lineage, _, above = parent.rpartition(".")
    captured = [each for each in captured if not isinstance(each, list | set | deque)]  # Most are logs, which grow.
    return f"{sketch(given)}.{sketch([lineage])}.{sketch([above, *captured])}"


def are_twins(label: str, other: str) -> bool:
    """Whether two tasks differ at most in what they have closed over."""
    return label.rpartition(".")[0] == other.rpartition(".")[0]


def does_the_same(label: str, other: str) -> bool:
    """Whether two tasks have one function and equal arguments, whoever started them."""
    return label.partition(".")[0] == other.partition(".")[0]


class LiveLabels:
    """Holds a label if some task has its function and its arguments. The first test looks at every task of the loop."""

    def __init__(self, besides: Collection[asyncio.Task[Any]] = ()) -> None:
        self._besides = besides

    def __contains__(self, label: str) -> bool:
        return label.partition(".")[0] in self._digests

    @cached_property
    def _digests(self) -> set[str]:
        return {branch_label("", task).partition(".")[0] for task in asyncio.all_tasks() if task not in self._besides}


def _collect(value: Any, given: list[Any], captured: list[Any], depth: int) -> None:
    inner: list[Any] = []
    if isinstance(value, CoroutineType) and value.cr_frame:
        code, variables = value.cr_code, inspect.getcoroutinelocals(value)
        if not value.cr_frame.f_globals.get("__name__", "").startswith("covey."):
            names, starred, keywords = inspect.getargs(code)
            inner = [code.co_name, *map(variables.get, [*names, keywords or ""]), *variables.get(starred or "", ())]
            captured += map(variables.get, code.co_freevars)
        else:
            inner = [variables.get("key")] if variables.get("key") else [*map(variables.get, _INPUTS)]
    elif isinstance(value, partial):
        inner = [value.func, *value.args, value.keywords]
    elif isinstance(value, FunctionType | MethodType):
        given.append(value.__name__)
        captured += closed_over(value)
    else:
        given.append(value)
    for each in inner if depth else ():
        _collect(each, given, captured, depth - 1)
