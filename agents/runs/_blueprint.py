"""What is known of a whole team before it runs, and the checks that need no model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from covey.agents.core._events import HandedOff, QuestionAsked, RunResumed, RunStarted, ToolFinished, ToolStarted
from covey.agents.engine._versions import described
from covey.agents.models._pool import ModelPool, ModelSpec
from covey.runtime._errors import DefinitionChanged, DefinitionError, did_you_mean
from covey.runtime._events import Event
from covey.runtime.runs._accounts import Account
from covey.runtime.runs._path import AGAIN, StepPath

if TYPE_CHECKING:
    from covey.agents.runs._definition import Definition

ELSEWHERE = "Remote"
"""The shape of a member that another node hosts, which could be any."""


def version_fact(name: str) -> str:
    return f'the version of "{name}"'


def first_outline(events: Sequence[Event]) -> dict[str, str] | None:
    """That of the team that began the run. None if the run is from the queue, and no team has yet."""
    started, *rest = events[:2]
    assert isinstance(started, RunStarted)
    if not started.queued:
        return started.outline
    return (rest[0].outline or started.outline) if rest and isinstance(rest[0], RunResumed) else None


class Blueprint:
    def __init__(self, root: Definition[Any]) -> None:
        self.root = root
        self.everyone = list({id(member): member for member in everyone_in(root)}.values())
        self.outline = {fact: value for member in reversed(self.everyone) for fact, value in member.outline().items()}
        self._by_name = {member.name: member for member in reversed(self.everyone)}
        self.people = tuple(member.name for member in self.everyone if member.is_person)
        self.has_workspace = any(member._has_workspace for member in self.everyone)
        self.context_type = self._context_type()
        self.follows_host = root.shape() == ELSEWHERE and not root._version
        """True for a `Remote` that stands for any version of its member."""
        self._check_namesakes()

    def takes(self, version: str) -> bool:
        """Whether a run of that version is this definition's to go on with."""
        return self.follows_host or version == self.root._run_version

    def find(self, name: str) -> Definition[Any] | None:
        return self._by_name.get(name)

    def check(self, pool: ModelPool, replacements: Mapping[str, ModelSpec], accounts: Sequence[Account]) -> None:
        """Fail now on a missing key, extra or price, or on a model that `accounts` cannot bound, and not in mid-run."""
        for name in replacements:
            if name != "*" and not self.find(name) and all(member.closed for member in self.everyone):
                names = [member.name for member in self.everyone]
                raise DefinitionError(
                    f'models names "{name}", which is not in "{self.root.name}". Members: {", ".join(names)}.'
                    + did_you_mean(name, names)
                )
        for member in self.everyone:
            member.check()
            for spec in member.model_specs:
                for model in pool.for_agent(member.name, spec, replacements):
                    model.check()
                    for quantity, error in model._billing(_model_settings(member)).unbounded.items():
                        own_limit = member.budget.given.get(quantity) if member.budget else None
                        if own_limit is not None or any(account.sets(quantity) for account in accounts):
                            raise DefinitionError(error)

    def check_journal(self, events: Sequence[Event]) -> None:
        """Raise unless everything that the journal depends on is as it was when the run started."""
        started = events[0]
        assert isinstance(started, RunStarted)
        if started.agent != self.root.name:
            raise DefinitionChanged(f'Run "{started.run_id}" belongs to "{started.agent}", not to "{self.root.name}".')
        if (outline := first_outline(events)) is None:
            return
        done = {StepPath.parse(event.path) for event in events if isinstance(event, ToolFinished)}
        used = dict.fromkeys(f'member "{event.agent}"' for event in events)
        for event in events:
            if isinstance(event, HandedOff):
                used |= dict.fromkeys([f'member "{event.to}"', f'the handoff from "{event.agent}" to "{event.to}"'])
            elif isinstance(event, ToolStarted) and StepPath.parse(event.path) not in done:
                used[f'tool "{event.tool}" of "{event.agent}"'] = None
            elif isinstance(event, QuestionAsked) and _call_of(event) not in done:
                used[f'tool "{event.question.tool}" of "{event.agent}"'] = None
        unknown = (None, ELSEWHERE) if ELSEWHERE in self.outline.values() else ()
        differences = [
            f"{fact} was {was} and is now {self.outline[fact]}" if fact in self.outline else f"{fact} is gone"
            for fact in used
            if (was := outline.get(fact)) not in (None, ELSEWHERE) and self.outline.get(fact) not in (was, *unknown)
        ]
        if differences:
            raise DefinitionChanged(
                f'Run "{started.run_id}" cannot go on, because its team has changed: {"; ".join(differences)}. '
                "Resume it with the definition that started it, or cancel it."
            )

    def check_versions(self, events: Sequence[Event]) -> None:
        """Raise if a member that has had a turn has another version now, though the team's own is the same."""
        started = events[0]
        assert isinstance(started, RunStarted)
        first = first_outline(events)
        for name in dict.fromkeys(event.agent for event in events) if started.version and first else ():
            shapes = {outline.get(f'member "{name}"') for outline in (first or {}, self.outline)}
            was, now = (outline.get(version_fact(name), "") for outline in (first or {}, self.outline))
            if was != now and None not in shapes and (ELSEWHERE not in shapes or (was and now)):
                raise DefinitionChanged(
                    f'Run "{started.run_id}" cannot go on, because "{name}" had {described(was)} and now has '
                    f'{described(now)}. Give "{self.root.name}" a new version too, and host the old one beside it.'
                )

    def _check_namesakes(self) -> None:
        """A stored output is read back by its author's name, so that name must tell how."""
        first: dict[str, Definition[Any]] = {}
        for member in self.everyone:
            other = first.setdefault(member.name, member)
            if (
                other is not member
                and ELSEWHERE not in (other.shape(), member.shape())
                and (other.output_type != member.output_type or other.stores_own_output or member.stores_own_output)
            ):
                raise DefinitionError(
                    f'"{self.root.name}" has two members named "{member.name}" with different outputs. '
                    "Give each its own name."
                )

    def _context_type(self) -> Any:
        if declared := next((member.context_type for member in self.everyone if member.context_type), None):
            return declared
        wanted = {
            tool.context_type: tool.name for member in self.everyone for tool in member.tools if tool.context_type
        }
        wanted.pop(Any, None)
        for kind in wanted:
            if all(other is kind or other in getattr(kind, "__mro__", ()) for other in wanted):
                return kind
        if wanted:
            listed = ", ".join(f'"{tool}" takes {getattr(kind, "__name__", kind)}' for kind, tool in wanted.items())
            raise DefinitionError(f"A run has one shared context, but {listed}. Give the team a context_type.")
        return None


def _call_of(asked: QuestionAsked) -> StepPath:
    """The path of the tool call that an approval is for, even one that was asked for again."""
    path = StepPath.parse(asked.path).without_suffix("approval")
    return path.parent if path.name.startswith(AGAIN) else path


def _model_settings(member: Definition[Any]) -> Mapping[str, Any]:
    """An agent's settings. A member of the user's own may have anything under that name."""
    settings = getattr(member, "settings", None)
    return settings if isinstance(settings, (dict, Mapping)) else {}  # The check for a dict is much the faster.


def everyone_in(member: Definition[Any]) -> Iterator[Definition[Any]]:
    yield member
    for inner in member._inner:
        yield from everyone_in(inner)
