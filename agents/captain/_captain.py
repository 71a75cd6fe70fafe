"""An agent that builds the team for its task."""

from collections.abc import Callable, Sequence
from copy import copy
from itertools import count
from typing import Any, Self, Unpack, overload

from typing_extensions import TypeForm

from covey.agents.calls._middleware import Middleware
from covey.agents.calls._model_call import checked_max_tokens
from covey.agents.calls._output import OutputFormat
from covey.agents.captain._answer import final_answer
from covey.agents.captain._bank import AgentBank, same_name
from covey.agents.captain._casting import Casting
from covey.agents.captain._observer import Observer
from covey.agents.captain._plan import Plan, Role, faults_of
from covey.agents.captain._planner import Planner
from covey.agents.captain._staff import Staff, checked_members, models_by_name
from covey.agents.captain._work import Work, with_warnings
from covey.agents.code._choice import resolve_sandbox
from covey.agents.code._sandbox import Sandbox
from covey.agents.core._budget import Budget
from covey.agents.core._errors import OutputError, ToolError
from covey.agents.core._events import Noted
from covey.agents.core._messages import Message
from covey.agents.core._values import to_text
from covey.agents.engine._turn import Turn
from covey.agents.members._member import Member, MemberOptions
from covey.agents.models._pool import ModelSpec
from covey.agents.runs._result import Output, Result
from covey.agents.teams._arguments import check_texts
from covey.agents.teams._speaker import RECENT
from covey.agents.teams._task import request_of
from covey.agents.tools._tool import Tool, Toolset, as_tool, tool
from covey.runtime._errors import BudgetExceeded, DefinitionError, did_you_mean
from covey.runtime._events import Decided

_OFFERED = 8
"""How many of the bank's roles the planner is shown."""


class _Options(MemberOptions, total=False):
    """The keyword arguments of `Captain` other than `output`, for its overloads."""

    model: ModelSpec | None
    specialist_model: ModelSpec | None
    specialist_models: Sequence[ModelSpec]
    instructions: str
    members: Sequence[Member[Any]]
    bank: AgentBank | None
    roles: Sequence[Role]
    tools: Sequence[Callable[..., Any] | Toolset]
    open_tools: Sequence[str] | None
    observer: Observer | None
    approval: bool
    write_tools: bool
    sandbox: Sandbox | str | None
    plan: Plan | None
    max_steps: int
    step_budget: Budget | None
    retries: int
    revisions: int
    replans: int
    max_tokens: int | None


class Captain(Member[Output]):
    """An agent that builds a team for its task.

    Its `model` plans roles and steps in one call, guided by `instructions`. The steps run as their inputs allow, and
    the captain plans again around any that fail, up to `replans` times. A plan has at most `max_steps` steps. Given a
    `plan`, it starts from that and makes no planning call. With `output`, the answer is of that type.

    `roles` are pinned: a plan cannot change their instructions or give them more of the `tools` than they list. The
    tools that they list are theirs alone, unless `open_tools` names those that any role may have. Other roles come from
    the `bank`, or are written for the task and saved there if they work. A step may also go to one of `members`, which
    are existing agents and teams, and work as they do anywhere else.

    Roles use `specialist_model`, by default the captain's own, and try a failed step again `retries` times. With
    `specialist_models`, cheapest first, a step that fails or is blocked moves to the next model. A result that the
    `observer` blocks then goes back to its author up to `revisions` times. `step_budget` limits each attempt at a step,
    and `max_tokens` caps every reply: the planner's, the specialists' and the observer's.

    With `approval` a person approves or edits each plan. With `write_tools` a plan may bring code, which runs in
    `sandbox` once a person has approved it.
    """

    closed = False

    @overload
    def __init__(self, name: str = ..., *, output: type[Output] | None, **options: Unpack[_Options]) -> None: ...
    @overload
    def __init__(self, name: str = ..., *, output: TypeForm[Output], **options: Unpack[_Options]) -> None: ...
    @overload
    def __init__(self: "Captain[str]", name: str = ..., **options: Unpack[_Options]) -> None: ...
    def __init__(
        self,
        name: str = "captain",
        *,
        model: ModelSpec | None = None,
        specialist_model: ModelSpec | None = None,
        specialist_models: Sequence[ModelSpec] = (),
        instructions: str = "",
        output: Any = None,
        members: Sequence[Member[Any]] = (),
        bank: AgentBank | None = None,
        roles: Sequence[Role] = (),
        tools: Sequence[Callable[..., Any] | Toolset] = (),
        open_tools: Sequence[str] | None = None,
        observer: Observer | None = None,
        approval: bool = False,
        write_tools: bool = False,
        sandbox: Sandbox | str | None = None,
        plan: Plan | None = None,
        max_steps: int = 12,
        step_budget: Budget | None = None,
        retries: int = 1,
        revisions: int = 1,
        replans: int = 2,
        max_tokens: int | None = None,
        **options: Unpack[MemberOptions],
    ) -> None:
        super().__init__(name, **options)
        counts = {"max_steps": max_steps, "retries": retries, "revisions": revisions, "replans": replans}
        for field, number in counts.items():
            least = 1 if field == "max_steps" else 0
            if type(number) is not int or number < least:
                raise DefinitionError(f'Captain "{name}" has {field}={number!r}. Give a whole number from {least} up.')
        lists = {"members": members, "roles": roles, "tools": tools, "specialist_models": specialist_models}
        for field, items in (*lists.items(), ("open_tools", open_tools or ())):
            if not isinstance(items, list | tuple):
                raise DefinitionError(f'Captain "{name}" takes a list as {field}. Write {field}=[{items!r}].')
        given = [("bank", bank, AgentBank), ("observer", observer, Observer), ("plan", plan, Plan)]
        for field, value, kind in (*given, *(("roles", role, Role) for role in roles)):
            if value is not None and not isinstance(value, kind):
                raise DefinitionError(f'Captain "{name}" has {value!r} in {field}. Use covey.captain.{kind.__name__}.')
        check_texts(f'Captain "{name}"', instructions=instructions)
        if not isinstance(step_budget, Budget | None):
            raise DefinitionError(f'Captain "{name}" has step_budget={step_budget!r}. Use covey.Budget.')
        if specialist_model and specialist_models:
            raise DefinitionError(f'Captain "{name}" has both specialist_model and specialist_models. Give only one.')
        self.members, self.specialist_models = checked_members(name, members, roles), tuple(specialist_models)
        self.revisions = revisions
        self._staff = Staff(self.members, models_by_name(name, specialist_models), revisions)
        self.output_type = str if output is None else output
        self._format = None if self.output_type is str else OutputFormat(name, output)
        self.model, self.specialist_model, self.instructions = model, specialist_model, instructions
        self.bank, self.roles, self.open_tools, self.plan = bank, tuple(roles), open_tools, plan
        self.observer, self.approval = observer, approval
        self.write_tools, self.sandbox = write_tools, resolve_sandbox(sandbox)
        self.max_steps, self.step_budget, self.retries, self.replans = max_steps, step_budget, retries, replans
        self.max_tokens = checked_max_tokens(f'Captain "{name}"', max_tokens)
        self.toolsets = tuple(each for each in tools if isinstance(each, Toolset))
        for each in self.toolsets:
            if isinstance(each, Middleware) or each._needs_context:
                raise DefinitionError(
                    f'Captain "{name}" shares out its tools as it plans, so it cannot take {type(each).__name__}, '
                    "which works at each model call. Give that to an Agent, and the captain its as_tool()."
                )
        self.tools = tuple(as_tool(each) for each in tools if not isinstance(each, Toolset))
        others = [specialist_model, *specialist_models, observer.model if observer else None]
        self.model_specs = (model, *filter(None, others))
        if not self.toolsets:
            self._checked_tools(self.tools)

    def team(self, result: Result[Any]) -> Self:
        """This captain with the team and plan of a run that it made, to run again or to `save_team`.

        Each role starts on the strongest model that its steps needed.
        """
        notes = [event for event in result._events if isinstance(event, Noted) and event.agent == self.name]
        if not (plans := [note.value for note in notes if note.topic == "plan"]):
            raise DefinitionError(f'Run "{result.id}" has no plan that "{self.name}" made and had accepted.')
        team = copy(self)
        vars(team).pop("blueprint", None)
        attempts = [(note.value["step"], note.value["model"]) for note in notes if note.topic == "attempt"]
        team.plan = self._staff.promoted(Plan.model_validate(plans[-1]), attempts)
        team.max_steps = max(self.max_steps, len(team.plan.steps))  # plans made again add up
        return team

    def check(self) -> None:
        if self.bank:
            self.bank.embedder.check()
        if self.write_tools:
            self.sandbox.check()

    async def act(self, turn: Turn) -> Any:
        request, staff, tools = _request(turn), self._staff.for_run(turn), await self._all_tools(turn)
        offered = await turn.decide("task_intake", lambda: self._offers(turn, request.text))
        planner = Planner(self, turn, staff, tools, [Role.model_validate(role) for role in offered])
        work, plan = Work(self, turn, staff, request, tools), await planner.first()
        try:
            for number in count():
                await work.carry_out(plan, number)
                if not work.failures:
                    break
                if not await self._may_replan(turn, number):
                    raise OutputError(f'"{self.name}" could not finish in {number + 1} plans.')
                plan = await planner.again(plan, set(work.results), await work.report(plan))
            return await self._answer(turn, plan, work, planner.labels)
        except (BudgetExceeded, OutputError) as error:
            missing = f"Missing:\n{work.missing(plan) or '- the final answer, which joins these results'}"
            done = [f"{step.id}: {work.labelled(step.id)}" for step in plan.steps if step.id in work.results]
            turn.say(
                Message("assistant", "\n\n".join([f"The work is not complete. {error}", *done, missing]), self.name)
            )
            error.args = (f"{error} {missing}",)
            raise

    async def _may_replan(self, turn: Turn, made: int) -> bool:
        """Whether to plan again after `made` replans. Resuming a run that gave up allows `replans` more."""
        if not self.replans:
            return False
        if made == 0 or made % self.replans:
            return True
        if not turn.recorded(key := f"plan_generation/given_up/{made}", Decided):
            turn.settle(key, True)
            return False
        return bool(await turn.decide(f"{key}/resumed", lambda: not turn.run.steps.offline))

    async def _all_tools(self, turn: Turn) -> dict[str, Tool]:
        """Its own tools and those of its toolsets. A replay contacts no server, so it uses stubs of the latter."""
        if not self.toolsets:
            return self._checked_tools(self.tools)
        served = [] if turn.run.steps.offline else [each for source in self.toolsets for each in await source.tools()]
        names = await turn.decide("task_intake/tools", lambda: [each.name for each in served])
        if turn.run.steps.offline:
            served = [tool(_out_of_reach, name=name) for name in names]
        return self._checked_tools([*self.tools, *served])

    async def _offers(self, turn: Turn, request: str) -> list[Role]:
        if self.bank is None:
            return []
        found = await self.bank.search(turn.run.runtime, request, scope=turn.run.scope, limit=_OFFERED)
        return [role for role in found if not self._staff.member(role.name)]

    async def _answer(self, turn: Turn, plan: Plan, work: Work, labels: list[str]) -> Any:
        output = await final_answer(self, turn, plan, work)
        labels = [*labels, *(label for step in plan.steps for label in work.labels[step.id])]
        text = with_warnings(to_text(output), labels)
        await turn.decide("final_response/bank", lambda: self._save(turn, plan))
        turn.speak("final_response", Message("assistant", text, self.name))
        return output if self._format else text

    async def _save(self, turn: Turn, plan: Plan) -> list[str]:
        """Save the new roles of a finished plan to the bank, and return their names."""
        if (bank := self.bank) is None:
            return []
        runtime, scope, tools = turn.run.runtime, turn.run.scope, {each.name for each in plan.new_tools}
        new = [
            role.model_copy(update={"tools": tuple(name for name in role.tools if name not in tools), "model": ""})
            for role in plan.roles
            if not role.member
            and all(role.name != pinned.name for pinned in self.roles)
            and not await bank.get(runtime, role.name, scope=scope)
        ]
        await bank.add(runtime, new, scope=scope)
        return [role.name for role in new]

    def _checked_tools(self, tools: Sequence[Tool]) -> dict[str, Tool]:
        """Return `tools` by name. Raise `DefinitionError` if the tools, the roles and the plan do not fit together."""
        by_name = {each.name: each for each in tools}
        faults = [f'It has two tools named "{each.name}".' for each in tools if by_name[each.name] is not each]
        for name in (*(self.open_tools or ()), *(name for role in self.roles for name in role.tools)):
            if name not in by_name:
                faults.append(f'"{name}" is not among its tools.{did_you_mean(name, by_name)}')
        for at, role in enumerate(self.roles):
            if any(same_name(role.name, other.name) for other in self.roles[:at]):
                faults.append(f'It has two roles named "{role.name}".')
        faults += self._staff.faults_of(self.roles)
        if self.plan:
            casting = Casting(self.roles, None, by_name, self.open_tools, self._staff)
            faults += [*faults_of(self.plan), *casting.faults_of(self.plan)]
            if len(self.plan.steps) > self.max_steps:
                faults.append(f"Its plan has {len(self.plan.steps)} steps, and max_steps is {self.max_steps}.")
            if self.plan.new_tools and not self.write_tools:
                faults.append("Its plan has new_tools, which need write_tools.")
        if faults:
            raise DefinitionError(f'Captain "{self.name}" cannot work as it is. {" ".join(faults)}')
        return by_name


def _request(turn: Turn) -> Message:
    """The task with the recent conversation in front, since a follow-up such as "try again" means nothing alone."""
    earlier, task = request_of(turn)
    if not earlier:
        return task
    recent = [*earlier[:1], *earlier[1:][-RECENT:], task]
    lines = (f"{each.name or each.role}: {each.text}" for each in recent)
    return Message("user", "\n\n".join(lines), media=tuple(item for each in recent for item in each.media))


def _out_of_reach() -> None:
    raise ToolError("A replay cannot call this tool.")
