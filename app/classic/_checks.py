"""Refusing, or warning of, what `covey.classic` would otherwise have to ignore."""

import warnings
from collections.abc import Collection, Iterable
from typing import Any, TypeVar

from covey.runtime._errors import DefinitionError, did_you_mean

T = TypeVar("T")


def only_keys(where: str, given: Iterable[str], supported: Collection[str]) -> None:
    for key in given:
        if key not in supported:
            raise DefinitionError(
                f'covey.classic does not support "{key}" in {where}. '
                f"It supports: {', '.join(supported)}.{did_you_mean(key, supported)}"
            )


def one_of(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise DefinitionError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def instance_of(name: str, value: Any, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise DefinitionError(f"{name} must be a {kind.__name__}, not {value!r}.")
    return value


def warn_unused(argument: str, reason: str) -> None:
    """For an argument or an override that AutoGen's programs have, and that they can run without."""
    warnings.warn(f'"{argument}" has no effect: {reason}', stacklevel=2)
