"""A plan as a model writes it, and the schema that it is asked for under.

A model cannot go back on what it has written, so the order matters: how the work is to be done, then each step with
its tools, and only then who has those tools. The schema lists the valid choices at each point.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import AliasChoices, Field, model_validator

from covey.agents.captain._bank import same_name
from covey.agents.captain._casting import Casting
from covey.agents.captain._plan import Plan, Role, Step, with_tools
from covey.agents.members._member import Member
from covey.agents.models._model import Schema

if TYPE_CHECKING:
    from covey.agents.captain._captain import Captain

Json = dict[str, Any]


class DraftStep(Step):
    role: str = Field(validation_alias=AliasChoices("role", "new_role", "member"))

    @model_validator(mode="before")
    @classmethod
    def _without_a_members_tools(cls, data: Any) -> Any:
        """Naming them only helps the model to choose the member, which keeps all that it has."""
        return data | {"tools": None} if isinstance(data, dict) and "member" in data else data


class Draft(Plan):
    """A team and its steps."""

    approach: str = Field(
        default="",
        description="In two or three sentences: which facts must be found, with which tools, and what is then done.",
    )
    steps: tuple[DraftStep, ...]

    def as_plan(self) -> Plan:
        """Each role gets the tools of its steps. A step that says what it uses need not have its role described."""
        roles = list(self.roles)
        for step in self.steps:
            if step.tools is None:
                continue
            if not any(same_name(role.name, step.role) for role in roles):
                roles.append(Role(name=step.role, reason=step.task))
            roles = [with_tools(role, step.tools) if same_name(role.name, step.role) else role for role in roles]
        steps = [Step(**step.model_dump()) for step in self.steps]
        return Plan(roles=tuple(roles), steps=tuple(steps), new_tools=self.new_tools)


_TOOLS_OF_A_MEMBER = 10
_MOST_LISTED = 250
"""Providers limit the choices in a schema. Past this many, the prompt alone names the tools or the members."""
_LEFT_OUT = ("title", "default", "minLength", "maxLength")
"""Keywords left out of the schema, as llama.cpp cannot compile a long length limit. Validation still applies them."""
_WHOLE = Draft.model_json_schema()
_FIELDS = {
    name: {
        field: {key: value for key, value in schema.items() if key not in _LEFT_OUT}
        for field, schema in definition["properties"].items()
    }
    for name, definition in {"Draft": _WHOLE, **_WHOLE["$defs"]}.items()
}


def draft_schema(captain: Captain, casting: Casting, offered: Sequence[Role]) -> Schema:
    """The schema of a plan. A pinned role's step may use its tools, and any other step only the open tools."""
    open_tools = None if captain.write_tools else casting.open
    members = {member.name: tools_in(member) for member in casting.staff.members}
    choices = sum(len(role.tools) for role in casting.pinned.values()) + 2 * len(casting.open)
    choices += sum(1 + len(tools) for tools in members.values())
    step = partial(_step_schema, lists_tools=choices <= _MOST_LISTED)
    steps = [step(pinned.tools, role=_one_of([name])) for name, pinned in casting.pinned.items()]
    if choices <= _MOST_LISTED:
        steps += [step(tools, member=_one_of([name])) for name, tools in members.items()]
    elif members:
        steps.append(step(None, member={"type": "string"}))
    if saved := [role.name for role in offered if role.name not in casting.pinned]:
        steps.append(step(open_tools, role=_one_of(saved)))
    # With one key for both, a small model gives such steps to a pinned role, which may lack the tools.
    steps.append(step(open_tools, new_role={"type": "string", "description": "A job title that no known role has."}))
    described_by = ["name", "description", "instructions", *(["examples"] if captain.bank else []), "reason"]
    roles = [_object("Role", described_by)]
    if known := [*casting.pinned, *saved]:
        roles.insert(0, _object("Role", ["name", "reason"], name=_one_of(known)))
    parts = {"steps": _list_of(steps) | {"minItems": 1}, "roles": _list_of(roles)}
    if captain.write_tools:
        parts["new_tools"] = _list_of([_object("WrittenTool", list(_FIELDS["WrittenTool"]))])
    return Schema("Plan", Draft.__doc__ or "", _object("Draft", ["approach", *parts], **parts))


def tools_in(member: Member[Any]) -> list[str]:
    """The names of the first few functions that a member, or any agent in it, can call."""
    names = dict.fromkeys(tool.name for each in member.blueprint.everyone for tool in each.tools)
    return list(names)[:_TOOLS_OF_A_MEMBER]


def _step_schema(tools: Sequence[str] | None, *, lists_tools: bool, **who: Json) -> Json:
    """A step that uses some of `tools` or any tools. `who` is the field that names its role."""
    uses: Json = {"type": "array", "items": {"type": "string"}}
    if tools is not None and lists_tools:
        uses |= {"items": _one_of(tools), "maxItems": len(tools)} if tools else {"maxItems": 0}
    return _object("DraftStep", ["id", "task", "tools", *who, "needs"], tools=uses, **who)


def _object(kind: str, names: Sequence[str], /, **chosen: Json) -> Json:
    """An object with these fields of `kind`, in this order. `chosen` has the ones that are narrower than their type."""
    fields = {name: chosen.get(name) or _FIELDS[kind][name] for name in names}
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def _list_of(shapes: list[Json]) -> Json:
    return {"type": "array", "items": {"anyOf": shapes} if len(shapes) > 1 else shapes[0]}


def _one_of(names: Sequence[str]) -> Json:
    return {"type": "string", "enum": list(names)}
