"""What a run starts from: its first context, and history kept elsewhere."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any
from weakref import WeakValueDictionary

from covey.agents.core._contexts import missing_class, write_context
from covey.agents.core._events import RunStarted
from covey.agents.core._messages import Message, mended
from covey.agents.core._objects import is_record
from covey.agents.core._values import adapter_for, check_kept, from_data, to_data
from covey.agents.runs._conversation import Conversation
from covey.agents.runs._definition import Definition
from covey.agents.runs._options import RunConfig, RunOptions
from covey.agents.runs._snapshot import read_snapshot
from covey.runtime._errors import DefinitionChanged, DefinitionError
from covey.runtime._labels import tags_for
from covey.runtime._log import get_logger
from covey.runtime._run_record import OPEN, RunKey
from covey.runtime._store import Store

log = get_logger("runs")

_seen: WeakValueDictionary[str, type] = WeakValueDictionary()
"""Context classes that this process has started runs with. A name in a journal is looked up here, never imported."""


async def first_context(
    member: Definition[Any], store: Store, run: RunKey, options: RunOptions, *, queued: bool
) -> tuple[Any, str, Any]:
    """The type of a run's context, its name if the team does not declare it, and the first value as plain data.

    None is needed where the run, or its conversation, has one already. That of a conversation must still fit.
    """
    kind, given = member.blueprint.context_type, options.get("context")
    conversation, state = options.get("conversation"), {}
    if conversation is not None:
        state = await (stored := Conversation(store.records, run.scope, conversation)).state()
    name = state.get("context_class")
    if queued and conversation is not None and given is None and name is None and not state["runs"]:
        name = await _class_of_message_ahead(store, run.scope, conversation)
    if given is None and name is not None:
        first = _seen.get(name) or kind, name, None
    else:
        try:
            first = _seeded(member, kind, given)
        except DefinitionError:
            if given is None and await store.index.get(run):
                return kind, "", None
            raise
    latest = await stored.context(state) if state else None
    if first[0] and state.get("queue") and (events := await store.journal.read(RunKey(run.scope, state["queue"][0]))):
        active = read_snapshot(events)
        latest = active.context if active.turn else latest
    try:
        check_context(member, latest, first[1])
    except DefinitionChanged:
        if not await store.index.get(run):
            raise
    return first


async def _class_of_message_ahead(store: Store, scope: str, conversation: str) -> str | None:
    """A conversation learns its context's class from its first run, which may still be in the mailbox."""
    for ahead in await store.index.find(scope=scope, status=OPEN, tags=tags_for(conversation, {}), limit=1):
        for started in (await store.journal.read(ahead.key))[:1]:
            return started.context_class if isinstance(started, RunStarted) else None
    return None


def default_context(member: Definition[Any]) -> Any:
    """The first value of a team's own context, as plain data, for a queued run that was stored with none."""
    return _seeded(member, member.blueprint.context_type, None)[2]


def _seeded(member: Definition[Any], kind: Any, given: Any) -> tuple[Any, str, Any]:
    name = ""
    if kind is None and given is None:
        return None, name, None
    if kind is None or (isinstance(kind, type) and kind in type(given).__mro__[1:]):
        kind = type(given)
        if not isinstance(given, dict):
            _seen[name := f"{kind.__module__}.{kind.__qualname__}"] = kind
    try:
        state = _as_instance(kind, {} if given is None else given)
        return kind, name, write_context(kind, state, strict=_has_workflow(member))
    except DefinitionError:
        raise
    except (ValueError, TypeError) as error:
        fix = "Pass a first value as context=..." if given is None else "This one is not."
        raise DefinitionError(
            f"The context must be a valid {getattr(kind, '__name__', kind)}. {fix}\n{error}"
        ) from None


def _as_instance(kind: Any, given: Any) -> Any:
    """A dict, or an object of another class, may stand for a context of the team's type."""
    if type(given) is kind and (isinstance(given, dict) or is_record(kind)):
        return given
    with suppress(Exception):  # This keeps what JSON would lose. If it fails, the error below says why.
        if isinstance(given, dict):
            return adapter_for(kind).validate_python(deepcopy(given), by_alias=True, by_name=True)
    if not isinstance(plain := to_data(given, "The context"), dict):
        raise DefinitionError(f"The context is a pydantic model, a dataclass or a dict, not {given!r:.80}.")
    check_kept(given, plain, valid := from_data(kind, plain))
    return valid


def _has_workflow(member: Definition[Any]) -> bool:
    return any(each.is_workflow for each in member.blueprint.everyone)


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
    if data is None:
        return
    kind = _seen.get(context_class) or member.blueprint.context_type
    try:
        if (problem := missing_class(kind, data)) and _has_workflow(member):
            raise ValueError(problem)
    except Exception as error:  # A validator may raise anything at data that it was not written for.
        raise DefinitionChanged(
            f'The stored context no longer fits {getattr(kind, "__name__", "the code")} of "{member.name}". Give new '
            f'fields defaults, or convert old data in a model_validator(mode="before").\n{error}'
        ) from error
    if problem:
        log.warning("a field of the context comes back changed", reason=problem)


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
