"""The difference between two versions of a large piece of plain data, so that only what changed is stored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import compress, count, islice
from operator import getitem, is_not
from typing import Any, AnyStr

from covey.agents.core._copies import is_copy
from covey.runtime._packing import pack

Path = tuple[str | int, ...]
_SMALL = 256
"""A value of about this many bytes is stored whole."""
_MANY = 16
"""From this many parts on, it is quicker to look at them all together."""
_FARTHEST_SHIFT = 16


@dataclass(frozen=True, slots=True)
class Edit:
    """`value` replaces what is at `path`. With a `span`, it replaces only that part of a list or a text."""

    path: Path
    value: Any = None
    span: tuple[int, int] | None = None
    removes: bool = False


def is_same(one: Any, other: Any) -> bool:
    """Unlike `==` on plain data, it tells 1 from True, and one order of a dict from another."""
    if one is other or type(one) is not type(other) or isinstance(one, str | int):
        return one is other or (type(one) is type(other) and one == other)
    if isinstance(one, list | dict):
        if len(one) != len(other):
            return False
        if isinstance(one, list) and not any(map(is_not, one, other)):
            return True
        if len(one) >= _MANY and is_copy(one, other):
            return True
        if isinstance(one, dict) and len(one) < _MANY:
            return list(one) == list(other) and all(map(is_same, one.values(), other.values()))
    return pack(one) == pack(other)


def is_large(value: Any) -> bool:
    size, parts = 0, [value]
    while parts and size < _SMALL:
        part = parts.pop()
        size += 8 + (len(part) if isinstance(part, str) else 8 * len(part) if isinstance(part, list | dict) else 0)
        if size < _SMALL and isinstance(part, list | dict):
            parts += part.values() if isinstance(part, dict) else part
    return size >= _SMALL


def edits_between(old: Any, new: Any, path: Path) -> Iterator[Edit]:
    if is_same(old, new):
        return
    if type(old) is not type(new) or not is_large(old):
        yield Edit(path, new)
    elif isinstance(old, str):
        start = len(old) if new.startswith(old) else shared_start(old, new)
        end = shared_start(old[start:][::-1], new[start:][::-1])
        yield Edit(path, new[start : len(new) - end], (start, len(old) - end))
    elif isinstance(old, list):
        yield from _list_edits(old, new, path)
    elif is_extended(old, new):
        yield from (Edit((*path, key), item) for key, item in islice(new.items(), len(old), None))
    elif (kept := [key for key in old if key in new]) != list(new)[: len(kept)]:
        yield Edit(path, new)  # Its keys are in another order.
    else:
        yield from (Edit((*path, key), removes=True) for key in old if key not in new)
        for key, item in new.items():
            yield from edits_between(old[key], item, (*path, key)) if key in old else [Edit((*path, key), item)]


def is_extended(old: dict[str, Any], new: dict[str, Any]) -> bool:
    """Whether `old` has many entries, and `new` starts with all of them."""
    if not _MANY <= len(old) < len(new):
        return False
    return list(old) == list(new)[: len(old)] and is_same(list(old.values()), list(new.values())[: len(old)])


def taking_text_from(new: Any, edit: Edit) -> Edit:
    """`edit`, but if it is within a text, as the whole text that `new` has. That saves joining its parts again."""
    return Edit(edit.path, reduce(getitem, edit.path, new)) if edit.span and isinstance(edit.value, str) else edit


def with_edit(data: Any, edit: Edit, depth: int = 0) -> Any:
    """A new value, which shares with `data` all that the edit leaves alone."""
    if depth == len(edit.path):
        return edit.value if edit.span is None else data[: edit.span[0]] + edit.value + data[edit.span[1] :]
    key, changed = edit.path[depth], data.copy()
    if edit.removes and depth == len(edit.path) - 1:
        del changed[key]
    else:
        changed[key] = with_edit(data.get(key) if isinstance(data, dict) else data[key], edit, depth + 1)
    return changed


def _list_edits(old: list[Any], new: list[Any], path: Path) -> Iterator[Edit]:
    if not (start := _shared_items(old, new)) and new:  # Perhaps it is a window, from which the oldest have dropped.
        for shift in range(1, min(len(old), _FARTHEST_SHIFT)):
            if is_same(old[shift], new[0]) and is_same(old[shift:], new[: len(old) - shift]):
                yield Edit(path, [], (0, shift))
                yield Edit(path, new[len(old) - shift :], (len(old) - shift, len(old) - shift))
                return
    end = _shared_items(old[start:][::-1], new[start:][::-1])
    in_both = min(len(old), len(new)) - end
    for at in range(start, in_both):
        yield from edits_between(old[at], new[at], (*path, at))
    if len(old) != len(new):
        yield Edit(path, new[in_both : len(new) - end], (in_both, len(old) - end))


def _shared_items(one: Sequence[Any], other: Sequence[Any]) -> int:
    """How many items they start with alike. Mostly that is all of the shorter, which one comparison shows."""
    shorter = min(len(one), len(other))
    start = next(compress(count(), map(is_not, one, other)), shorter)
    if is_same(one[start:shorter], other[start:shorter]):
        return shorter
    return next(at for at in range(start, shorter) if not is_same(one[at], other[at]))


def shared_start(one: AnyStr, other: AnyStr) -> int:
    """How many characters or bytes they start with alike."""
    low, high = 0, min(len(one), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if one[low:middle] == other[low:middle] else (low, middle - 1)
    return low
