"""The shared context as the plain data that a journal holds, and back."""

from typing import Any

from covey.agents.core._values import check_kept, from_data, to_data


def read_context(kind: Any, data: Any) -> Any:
    return from_data(kind, data)


def updated_context(kind: Any, before: dict[str, Any], state: Any, returned: Any, *, strict: bool) -> dict[str, Any]:
    """The context after a function that was given `state`, read from `before`, has edited it or `returned` another."""
    after: dict[str, Any] = to_data(state, "The context")
    if type(returned) is type(state) and not isinstance(state, dict) and after == before:
        state, after = returned, to_data(returned, "The context")
    check_kept(state, after, from_data(kind, after))  # an invalid context would break every later reader
    return after


def changes(before: dict[str, Any], after: dict[str, Any]) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The top-level fields that changed, with their new values, and the names of those that were removed."""
    changed = {name: value for name, value in after.items() if name not in before or before[name] != value}
    return changed, tuple(name for name in before if name not in after)


def with_changes(context: Any, changed: dict[str, Any], removed: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name, value in ((context or {}) | changed).items() if name not in removed}
