"""What a run starts from: its first context, and history kept elsewhere."""

from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

from covey.agents.core._contexts import read_context
from covey.agents.core._events import RunStarted
from covey.agents.core._messages import Message, mended
from covey.agents.core._values import check_kept, from_data, to_data
from covey.agents.runs._conversation import Conversation
from covey.agents.runs._definition import Definition
from covey.agents.runs._options import RunConfig, RunOptions
from covey.runtime._errors import DefinitionChanged, DefinitionError
from covey.runtime._store import RunKey, Store

_seen: WeakValueDictionary[str, type] = WeakValueDictionary()
"""Context classes that this process has started runs with. A name in a journal is looked up here, never imported."""


async def first_context(
    member: Definition[Any], store: Store, run: RunKey, options: RunOptions
) -> tuple[Any, str, Any]:
    """The type of a run's context, its name if the team does not declare it, and the first value as plain data.

    None is needed where the run, or its conversation, has one already.
    """
    kind, given = member.blueprint.context_type, options.get("context")
    if given is None and (conversation := options.get("conversation")) is not None:
        state = await Conversation(store.records, run.scope, conversation).state()
        if (name := state.get("context_class")) is not None:
            return _seen.get(name) or kind, name, None
    try:
        return _seeded(kind, given)
    except DefinitionError:
        if given is None and await store.index.get(run):
            return kind, "", None
        raise


def _seeded(kind: Any, given: Any) -> tuple[Any, str, Any]:
    name = ""
    if kind is None and given is None:
        return None, name, None
    if kind is None or (isinstance(kind, type) and kind in type(given).__mro__[1:]):
        kind = type(given)
        if not isinstance(given, dict):
            _seen[name := f"{kind.__module__}.{kind.__qualname__}"] = kind
    plain = to_data({} if given is None else given, "The context")
    if not isinstance(plain, dict):
        raise DefinitionError(f"The context is a pydantic model, a dataclass or a dict, not {given!r:.80}.")
    try:
        valid = from_data(kind, plain)
    except (ValueError, TypeError) as error:
        fix = "Pass a first value as context=..." if given is None else "This one is not."
        raise DefinitionError(
            f"The context must be a valid {getattr(kind, '__name__', kind)}. {fix}\n{error}"
        ) from None
    check_kept(given, plain, valid)
    return kind, name, to_data(valid, "The context")


def context_type(member: Definition[Any], started: RunStarted) -> Any:
    """The type to rebuild a stored run's context as, or None if this process does not know it."""
    return _seen.get(started.context_class) or member.blueprint.context_type


def check_config(config: RunConfig, started: RunStarted) -> None:
    """Raise if going on with a stored run would quietly give it less than it started with."""
    member = config.member
    if started.replaced and config.models is None:
        raise DefinitionError(
            f'Run "{started.run_id}" started with other models for {", ".join(started.replaced)}, and those are not '
            "stored. Pass models=... again, or models={} to go on with the team's own."
        )
    if started.context_class and context_type(member, started) is None:
        raise DefinitionError(
            f'Run "{started.run_id}" has a context of class {started.context_class}, which this process cannot '
            f'rebuild. Give "{member.name}" that class as its context_type.'
        )


def check_context(member: Definition[Any], data: Any, context_class: str) -> None:
    """Raise `DefinitionChanged` if a stored context can no longer be read. `context_class` was stored with it."""
    kind = _seen.get(context_class) or member.blueprint.context_type
    try:
        if data is not None:
            read_context(kind, data)
    except Exception as error:  # A validator may raise anything at data that it was not written for.
        raise DefinitionChanged(
            f'The stored context no longer fits {getattr(kind, "__name__", "the code")} of "{member.name}". Give new '
            f'fields defaults, or convert old data in a model_validator(mode="before").\n{error}'
        ) from error


def read_history(messages: Sequence[Message | Mapping[str, Any]] | None) -> tuple[Message, ...]:
    return tuple(mended(map(_as_message, messages))) if messages else ()


def _as_message(entry: Message | Mapping[str, Any]) -> Message:
    if isinstance(entry, Message):
        return entry
    fields = entry if isinstance(entry, Mapping) else {}
    role, text = fields.get("role"), fields.get("content", fields.get("text"))
    if role not in ("system", "user", "assistant") or not isinstance(text, str) or fields.get("tool_calls"):
        raise DefinitionError(
            f'history holds Messages, or dicts with a "role" and text as "content", not {entry!r:.80}.'
        )
    return Message(role, text, fields.get("name", ""))
