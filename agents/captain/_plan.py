"""A captain's plan: its roles, its steps and any tools that the model wrote."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from operator import not_

from pydantic import BaseModel, ConfigDict, Field

from covey.runtime._errors import did_you_mean

_ID = re.compile(r"[\w-]{1,60}")
LONGEST_NAME, LONGEST_DESCRIPTION = 100, 2_000


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, str_strip_whitespace=True)


class Role(_Frozen):
    """A kind of specialist that a `Captain` can give steps to, with its instructions and the tools that it may use."""

    name: str = Field(min_length=1, max_length=LONGEST_NAME, description="A job title.")
    description: str = Field(
        default="", max_length=LONGEST_DESCRIPTION, description="What it is good at, apart from this request."
    )
    instructions: str = Field(default="", max_length=20_000, description="How it should work, apart from this request.")
    tools: tuple[str, ...] = Field(default=(), description="The names of the tools that it needs, and no others.")
    reason: str = Field(default="", description="Why this request needs it.")
    examples: tuple[str, ...] = Field(
        default=(), description="For a new role, three short and varied requests that it would suit, other than this."
    )
    # Unless they are used, these two stay out of prompts, questions and stored plans.
    model: str = Field(default="", exclude_if=not_, description="Which of the `specialist_models` it starts on.")
    member: bool = Field(default=False, exclude_if=not_, description="Whether it is one of the captain's `members`.")

    @property
    def summary(self) -> str:
        return f"{self.name}: {self.description}" if self.description else self.name


class Step(_Frozen):
    """One role's piece of the work. Without `tools`, it has all those of its role."""

    id: str = Field(description="A short name, of letters, digits and underscores.")
    role: str
    task: str = Field(description="What to do, in a whole sentence that names any tool to use.")
    needs: tuple[str, ...] = Field(default=(), description="The ids of the steps whose results it reads.")
    tools: tuple[str, ...] | None = Field(default=None, description="Those of its role's tools that it may use.")


class WrittenTool(_Frozen):
    """A tool that a model wrote for a plan. Its code runs only in a sandbox, once a person has approved it."""

    name: str
    description: str
    code: str = Field(description="Python that defines a function of that name, with annotated arguments.")


class Plan(_Frozen):
    """What a `Captain` carries out: the `roles` of its team, their `steps`, and any `new_tools` that a model wrote."""

    roles: tuple[Role, ...]
    steps: tuple[Step, ...]
    new_tools: tuple[WrittenTool, ...] = ()

    def __str__(self) -> str:
        roles = [
            f"- {role.name} ({_equipment(role)}): {role.reason}"
            + (f"\n  It is: {role.description}" if role.description else "")
            + (f"\n  It is told: {role.instructions}" if role.instructions else "")
            for role in self.roles
        ]
        steps = [
            f"- {step.id}, by {step.role}{' after ' + ', '.join(step.needs) if step.needs else ''}: {step.task}"
            for step in self.steps
        ]
        return "\n".join(["Roles:", *roles, "Steps:", *steps])


def _equipment(role: Role) -> str:
    if role.member:
        return "a member, with its own tools"
    return f"tools: {', '.join(role.tools) or 'none'}" + (f"; model: {role.model}" if role.model else "")


def last_steps(plan: Plan) -> list[Step]:
    """The steps whose results no other reads."""
    read = {need for step in plan.steps for need in step.needs}
    return [step for step in plan.steps if step.id not in read]


def with_tools(role: Role, tools: Sequence[str]) -> Role:
    """`role` with `tools` beside its own."""
    return role.model_copy(update={"tools": tuple(dict.fromkeys([*role.tools, *tools]))})


def tools_of(step: Step, role: Role) -> list[str]:
    """The tools that `step` may use. It loses any that a check or a person has removed from its role."""
    return [name for name in dict.fromkeys(role.tools) if step.tools is None or name in step.tools]


def faults_of(plan: Plan) -> Iterator[str]:
    """What is wrong with a plan's graph, in words that its author can act on."""
    ids, roles = [step.id for step in plan.steps], [role.name for role in plan.roles]
    if not ids:
        yield "The plan has no steps."
    if "*" in roles:
        yield 'A role cannot be called "*". Give it a job title.'
    for kind, names in (("steps", ids), ("roles", roles), ("new tools", [each.name for each in plan.new_tools])):
        yield from (f'Two {kind} are called "{name}".' for name, times in Counter(names).items() if times > 1)
    for step in plan.steps:
        if not _ID.fullmatch(step.id):
            yield f'The step id "{step.id:.80}" must be 1 to 60 letters, digits, hyphens or underscores.'
        if step.role not in roles:
            yield f'Step "{step.id}" is for "{step.role}", which is not a role.{did_you_mean(step.role, roles)}'
        for need in step.needs:
            if need not in ids:
                yield f'Step "{step.id}" needs "{need}", which is not a step.{did_you_mean(need, ids)}'
    try:
        TopologicalSorter({step.id: step.needs for step in plan.steps}).prepare()
    except CycleError as cycle:
        yield f"These steps wait for each other in a cycle: {', '.join(cycle.args[1])}."
