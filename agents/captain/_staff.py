"""The existing members and the models that a captain may give steps to."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from covey.agents.captain._bank import same_name
from covey.agents.captain._plan import LONGEST_DESCRIPTION, LONGEST_NAME, Plan, Role
from covey.agents.engine._handoff import no_swarm
from covey.agents.engine._turn import Turn
from covey.agents.members._member import Member
from covey.agents.models._model import Model
from covey.agents.models._pool import ModelSpec
from covey.runtime._errors import DefinitionChanged, DefinitionError, did_you_mean
from covey.runtime._events import Decided

_KEY = "task_intake/staff"


@dataclass(frozen=True, slots=True)
class Staff:
    """`models` are by name, cheapest first. `revisions` is how often a blocked result may go back to its author."""

    members: Sequence[Member[Any]]
    models: Mapping[str, ModelSpec]
    revisions: int

    def for_run(self, turn: Turn) -> Staff:
        """The staff that the run began with, since that decides its steps. A run that recorded none had none."""
        if (self.members or self.models or self.revisions) and not turn.recorded("task_intake", Decided):
            names = [member.name for member in self.members]
            turn.settle(_KEY, {"members": names, "models": list(self.models), "revisions": self.revisions})
        if (decided := turn.recorded(_KEY, Decided)) is None:
            return Staff((), {}, 0)
        first, members = decided.value, {member.name: member for member in self.members}
        gone = [f'the member "{name}"' for name in first["members"] if name not in members]
        gone += [f'the model "{name}"' for name in first["models"] if name not in self.models]
        if gone:
            raise DefinitionChanged(
                f'"{turn.member.name}" cannot go on without {" and ".join(gone)}. '
                "Resume it with the members and specialist_models that it had."
            )
        models = {name: self.models[name] for name in first["models"]}
        return Staff([members[name] for name in first["members"]], models, first["revisions"])

    def member(self, role: str) -> Member[Any] | None:
        """The member that a role of this name stands for, if any."""
        return next((member for member in self.members if same_name(member.name, role)), None)

    def models_from(self, first: str) -> list[str]:
        """The name of the model `first`, and those of the stronger ones. Empty if there is no such model."""
        names = list(self.models)
        return names[names.index(first) :] if first in names else []

    def assigned(self, plan: Plan, pinned: Mapping[str, Role]) -> Plan:
        """`plan` with each role marked as a member, or given the model that it starts on."""

        def assign(role: Role) -> Role:
            if member := self.member(role.name):
                about = member.description[:LONGEST_DESCRIPTION]
                return Role(name=role.name, description=about, reason=role.reason, member=True)
            model = pinned.get(role.name, role).model or role.model  # A plan cannot change a pinned role's.
            return role.model_copy(update={"model": model if model in self.models else next(iter(self.models), "")})

        return plan.model_copy(update={"roles": tuple(map(assign, plan.roles))})

    def promoted(self, plan: Plan, attempts: Collection[tuple[str, str]]) -> Plan:
        """`plan` with each role on the strongest model of its `attempts`, which are pairs of a step and a model."""

        def promote(role: Role) -> Role:
            steps = [step.id for step in plan.steps if step.role == role.name]
            used = [name for name in self.models_from(role.model) if any((id, name) in attempts for id in steps)]
            return role.model_copy(update={"model": used[-1]}) if used else role

        return plan.model_copy(update={"roles": tuple(map(promote, plan.roles))})

    def faults_of(self, roles: Sequence[Role]) -> Iterator[str]:
        for role in roles:
            if self.member(role.name):
                if role.tools or role.model:
                    yield f'"{role.name}" is a member, with its own tools and model. Give it neither.'
            elif role.member:
                yield f'"{role.name}" is not a member.{did_you_mean(role.name, [each.name for each in self.members])}'
            elif role.model and role.model not in self.models:
                allowed = ", ".join(self.models) or "none"
                yield f'"{role.name}" may not have the model "{role.model}". It may name: {allowed}.'


def checked_members(captain: str, members: Sequence[Member[Any]], roles: Sequence[Role]) -> tuple[Member[Any], ...]:
    """A plan refers to a member by name, whatever its case and punctuation, so no other may have that name."""
    taken = [captain, *(role.name for role in roles)]
    for member in members:
        if not isinstance(member, Member):
            raise DefinitionError(f'Captain "{captain}" has {member!r:.80} in members. Give agents and teams.')
        if len(member.name) > LONGEST_NAME:
            raise DefinitionError(f'Captain "{captain}" takes members with names of up to {LONGEST_NAME} characters.')
        if twin := next((name for name in taken if same_name(name, member.name)), None):
            raise DefinitionError(
                f'Captain "{captain}" cannot tell its member "{member.name}" from "{twin}". Give each its own name.'
            )
        if member.hands_off_to:
            raise DefinitionError(no_swarm(member.name, member.hands_off_to[0]))
        taken.append(member.name)
    return tuple(members)


def models_by_name(captain: str, models: Sequence[ModelSpec]) -> dict[str, ModelSpec]:
    named: dict[str, ModelSpec] = {}
    for spec in models:
        first = spec[0] if isinstance(spec, list | tuple) and spec else spec
        if not (name := first.name if isinstance(first, Model) else first) or not isinstance(name, str):
            raise DefinitionError(
                f'Captain "{captain}" has {spec!r:.80} in specialist_models. Give a Model, or "openai:NAME".'
            )
        if name in named:
            raise DefinitionError(f'Captain "{captain}" has two specialist_models named "{name}". List each once.')
        named[name] = spec
    return named
