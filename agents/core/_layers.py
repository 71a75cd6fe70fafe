"""A large context as a few layers of changes, so that a conversation and all its runs share what they have in common.

Each layer is stored once, by content. It is at least twice the size of the next, so there are few of them, and a part
of the context is written again only when what came after it has grown to about its size.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import pydantic

from covey.agents.core._context_updates import changes, with_changes
from covey.agents.core._edits import Edit, is_large
from covey.runtime._packing import pack, unpack

_LEAST = 4096
"""Bytes from which a context is worth keeping in layers."""


@dataclass(frozen=True, slots=True)
class Layer:
    __pydantic_config__ = pydantic.ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    apart_from: ClassVar[int] = 512
    """Bytes from which it is stored by content. Every run holds it, so that pays much sooner than for media."""
    data: bytes = field(repr=False)


def context_in(layers: Sequence[Layer]) -> dict[str, Any]:
    context: dict[str, Any] = {}
    for layer in layers:
        changed, removed, edits = unpack(layer.data)
        context = with_changes(context, changed, removed, [Edit(*edit) for edit in edits])
    return context


def layers_for(context: Any, earlier: Sequence[Layer]) -> tuple[Layer, ...]:
    """The layers of `context`, which start with as many of an `earlier` version's as is useful. None if it is small."""
    if not is_large(context) or (whole := len(pack(context))) < _LEAST:
        return ()
    kept = list(earlier) if sum(len(layer.data) for layer in earlier) < 2 * whole else []
    if (top := _layer_over(kept, context)) is None:
        return tuple(kept)
    count, size = len(kept), len(top.data)
    while kept and len(kept[-1].data) < 2 * size:
        size += len(kept.pop().data)
    if len(kept) < count:
        top = _layer_over(kept, context)
    return (*kept, top) if top else tuple(kept)


def _layer_over(layers: Sequence[Layer], context: dict[str, Any]) -> Layer | None:
    changed, removed, edits = change = changes(context_in(layers), context)
    rows = [(edit.path, edit.value, edit.span, edit.removes) for edit in edits]
    return Layer(pack([changed, removed, rows])) if any(change) else None
