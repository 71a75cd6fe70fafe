"""Getting a plan that code, the observer and, if need be, a person all accept."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from covey.agents.calls._model_call import call_model
from covey.agents.calls._output import OutputFormat
from covey.agents.captain._casting import Casting
from covey.agents.captain._cost import check_depth, least_cost, over_budget
from covey.agents.captain._draft import Draft, draft_schema, tools_in
from covey.agents.captain._observer import review
from covey.agents.captain._plan import Plan, Role, WrittenTool, faults_of, with_tools
from covey.agents.captain._staff import Staff
from covey.agents.captain._written import parameters_of
from covey.agents.core._errors import OutputError
from covey.agents.core._events import ModelFinished
from covey.agents.core._messages import Message
from covey.agents.core._questions import Approve, Reject
from covey.agents.core._values import to_text
from covey.agents.engine._guards import Blocked
from covey.agents.engine._turn import Turn
from covey.agents.engine._views import SpeakerViews
from covey.agents.members._member import Member
from covey.agents.tools._tool import Tool
from covey.runtime._errors import DefinitionChanged

if TYPE_CHECKING:
    from covey.agents.captain._captain import Captain

_TRIES = 3
_PLAN_TOKENS = 4096
_FORMAT = OutputFormat("captain", Draft)
_BRIEF = """You assemble a team for the user's request, and plan its work. Answer with the plan as JSON.
- Use the fewest roles and steps that will do, and at most {steps} steps. If one agent can do it, plan one step.
- Every step is run, so plan no alternatives. Nobody can be asked or waited for.
- If a tool takes a fact that the request lacks, plan an earlier step that finds it.
- Give each step only the tools that it needs, and each role its reason.
- Use a known role, by its exact name, where it has the step's tools. For any other step, make up a new role.
- A step sees the request and the results of the steps that it needs, and nothing else. Others run at the same time.
- Word the steps so that they would serve for another request of this kind.
- The result of the last step goes to the user as the answer, so plan no step to check, finalise or send it."""
_MEMBERS = "Members, which have tools of their own. If one can do a step, name it as the member, and add no role:"
_ONLY_WHAT_IS_ASKED = "Plan no step for a fact that was not asked for. A member or a tool may go unused."
"""A small model otherwise finds work for every member and tool that it is shown."""


class _Unusable(Exception):
    """A proposed plan was rejected. The message is the reason, which is sent back to the model."""


class Planner:
    """Keeps one conversation with the model for a request, so that it replans knowing how earlier plans went."""

    def __init__(
        self, captain: Captain, turn: Turn, staff: Staff, tools: Mapping[str, Tool], offered: Sequence[Role]
    ) -> None:
        self._captain, self._turn = captain, turn
        self.casting = Casting(captain.roles, captain.bank, tools, captain.open_tools, staff)
        self._talk = SpeakerViews(turn).view(captain.name).instructed(self._brief(tools, offered))
        self._schema = draft_schema(captain, self.casting, offered)
        self._numbers = count()
        self._approved: dict[WrittenTool, WrittenTool] = {}
        self.labels: list[str] = []
        """The observer's warnings about the latest plan."""

    async def first(self) -> Plan:
        check_depth(self._turn)
        if (given := self._captain.plan) is not None:
            self._talk = self._talk.plus([Message("assistant", given.model_dump_json(), self._captain.name)])
            try:
                return await self._accept(str(next(self._numbers)), given, (), last=True)
            except _Unusable as fault:
                self._tell(f"That plan was not accepted: {fault}\nGive a better one.")
        return await self._propose(None, ())

    async def again(self, plan: Plan, finished: Collection[str], report: str) -> Plan:
        """A plan that has the `finished` steps of `plan`, and new ones for the rest."""
        self._tell(
            f"{report}\n\nPlan what is left, in a way that avoids what went wrong. List only the new steps and their "
            "roles. They may need finished steps, by id, and must not repeat a call that was made."
        )
        return await self._propose(plan, finished)

    async def _propose(self, earlier: Plan | None, finished: Collection[str]) -> Plan:
        turn, captain = self._turn, self._captain
        tries = 0
        while True:
            number = str(next(self._numbers))
            key = f"plan_generation/{number}/model"
            tries += not turn.recorded(key, ModelFinished)  # so that a resumed run tries anew
            reply = await call_model(
                turn,
                key,
                captain.model,
                self._talk,
                output=self._schema,
                max_tokens=captain.max_tokens,
                at_least=_PLAN_TOKENS,
            )
            self._talk = self._talk.plus([reply.message])
            try:
                asked = _read(reply)
                cast = await turn.decide(f"role_generation/{number}", partial(self.casting.cast, turn, asked))
                plan = Plan.model_validate(cast)
                plan = _after(earlier, finished, plan) if earlier else plan
                return await self._accept(number, plan, finished, last=tries == _TRIES)
            except _Unusable as fault:
                if tries == _TRIES:
                    raise OutputError(f'"{self._captain.name}" got no usable plan in {tries} tries: {fault}') from None
                self._tell(f"That plan was not accepted: {fault}\nGive a better one.")

    async def _accept(self, number: str, plan: Plan, finished: Collection[str], *, last: bool) -> Plan:
        captain, turn, key = self._captain, self._turn, f"plan_generation/{number}"
        await self._validate(f"{key}/faults", plan, finished)
        plan = self._assigned(plan)
        needs = least_cost(plan, finished, captain.observer)
        if fault := await turn.decide(f"{key}/budget", partial(over_budget, turn, needs, last=last)):
            raise _Unusable(fault)
        ruling = await review(turn, f"observer_review/plan/draft{number}", captain, plan)
        if ruling.block:
            raise _Unusable(ruling.block)
        self.labels = ruling.labels
        if ruling.replacement is not None:
            await self._validate(f"{key}/rewritten", plan := Plan.model_validate(ruling.replacement), finished)
            plan = self._assigned(plan)
        if captain.approval:
            plan = self._assigned(await self._approval(f"{key}/approval", plan, finished))
        written = [await self._tool_approval(f"{key}/tool/{at}", each) for at, each in enumerate(plan.new_tools)]
        if tuple(written) != plan.new_tools:
            plan = plan.model_copy(update={"new_tools": tuple(written)})
            await self._validate(f"{key}/edited", plan, finished)
        await turn.note(f"{key}/note/0", "plan", lambda: plan)
        return plan

    def _assigned(self, plan: Plan) -> Plan:
        return self.casting.staff.assigned(plan, self.casting.pinned)

    async def _validate(self, key: str, plan: Plan, finished: Collection[str]) -> None:
        """Raise if the plan has faults. The result is recorded, so that a resumed run detects changed tools."""
        faults = " ".join(list(dict.fromkeys(self._faults(plan, finished)))[:10])
        if first_found := await self._turn.decide(key, lambda: faults):
            raise _Unusable(first_found)
        if faults:
            raise DefinitionChanged(
                f'"{self._captain.name}" cannot go on with its plan. {faults} Resume it with the tools that it had.'
            )

    def _faults(self, plan: Plan, finished: Collection[str]) -> Iterator[str]:
        most, new = self._captain.max_steps, [step for step in plan.steps if step.id not in finished]
        if not 0 < len(new) <= most:
            yield f"The plan has {len(new)} new steps, and must have from 1 to {most}."
            return
        yield from faults_of(plan)
        yield from self.casting.faults_of(plan)
        if plan is not self._captain.plan:
            given = {role.name for role in self._captain.plan.roles} if self._captain.plan else set()
            unexplained = (role.name for role in plan.roles if not role.reason and role.name not in given)
            yield from (f'The role "{name}" has no reason.' for name in unexplained)
        if plan.new_tools and not self._captain.write_tools:
            yield "New tools may not be written here."
        for written in plan.new_tools:
            try:
                parameters_of(written)
            except ValueError as error:
                yield str(error)

    async def _approval(self, key: str, plan: Plan, finished: Collection[str]) -> Plan:
        shown, note = plan.model_dump(mode="json"), ""
        for attempt in count():
            prompt = f"{note}May this team run?\n{plan}"
            answer = _approved(await self._turn.ask(f"{key}/{attempt}", "approval", prompt, arguments=shown), "it")
            try:
                edited = Plan.model_validate(shown | (answer.arguments or {}))
                await self._validate(f"{key}/{attempt}/faults", edited, finished)
            except (ValidationError, _Unusable) as fault:
                note = f"Your edit cannot be used: {fault}\n"
            else:
                return edited
        raise AssertionError

    async def _tool_approval(self, key: str, written: WrittenTool) -> WrittenTool:
        if written not in self._approved:
            prompt = f'May this code run in the sandbox, as the tool "{written.name}"?\n{written.code}'
            answer = await self._turn.ask(key, "approval", prompt, arguments={"code": written.code})
            edits = _approved(answer, f'the tool "{written.name}"').arguments or {}
            edited = written.model_copy(update={"code": str(edits.get("code", written.code)).strip()})
            self._approved |= {written: edited, edited: edited}
        return self._approved[written]

    def _tell(self, text: str) -> None:
        self._talk = self._talk.plus([Message("user", text)])

    def _brief(self, tools: Mapping[str, Tool], offered: Sequence[Role]) -> str:
        captain, pinned = self._captain, self.casting.pinned
        known = [*pinned.values(), *(role for role in offered if role.name not in pinned)]
        listed = [f"- {role.summary} (tools: {', '.join(role.tools) or 'none'})" for role in known]
        about = [f"- {name}: {each.schema.description}{_takes(each)}" for name, each in tools.items()]
        writing = "If a tool is missing, write it in new_tools." if captain.write_tools else "Leave new_tools empty."
        members = [_listed_member(each) for each in self.casting.staff.members]
        output = to_text(captain._format.schema.parameters) if captain._format else ""
        parts = [
            _BRIEF.format(steps=captain.max_steps),
            "\n".join(["Tools:", *about]) if about else "",
            "\n".join(["Known roles:", *listed]) if listed else "",
            "\n".join([_MEMBERS, *members]) if members else "",
            f"A new role may have these tools: {', '.join(self.casting.open) or 'none'}. {writing}",
            f"The results will be put into this form for you, so the steps must find its facts: {output}"
            if output
            else "",
            _ONLY_WHAT_IS_ASKED if members else "",
            captain.instructions,
        ]
        return "\n\n".join(filter(None, parts))


def _listed_member(member: Member[Any]) -> str:
    about = f"- {member.name}: {member.description}".removesuffix(": ")
    return f"{about} (tools: {', '.join(tools)})" if (tools := tools_in(member)) else about


def _takes(tool: Tool) -> str:
    """A sentence that lists a tool's parameters. A small model would copy a signature as the tool's name."""
    return f" It takes: {', '.join(tool.parameter_names)}." if tool.parameter_names else ""


def _read(reply: ModelFinished) -> Plan:
    try:
        draft: Draft = _FORMAT.read(reply.message.text, truncated=reply.truncated)
        return draft.as_plan()
    except ValueError as error:
        raise _Unusable(str(error)) from None


def _approved(answer: object, what: str) -> Approve:
    if isinstance(answer, Reject):
        if not answer.reason:
            raise Blocked("A person rejected the plan. With a reason, it would have been made again.")
        raise _Unusable(f"A person rejected {what}: {answer.reason}")
    assert isinstance(answer, Approve)
    return answer


def _after(earlier: Plan, finished: Collection[str], plan: Plan) -> Plan:
    """The finished part of `earlier`, then `plan`. A model that lists a finished step again does not get it redone."""
    steps = [step for step in earlier.steps if step.id in finished]
    tasks = {step.id: step.task for step in steps}
    if reused := next((step.id for step in plan.steps if tasks.get(step.id, step.task) != step.task), None):
        raise _Unusable(f'The id "{reused}" is that of a finished step. Leave that out, and give new work a new id.')
    steps += [step for step in plan.steps if step.id not in finished]
    busy = {step.role for step in steps}
    roles = {role.name: role for role in (*earlier.roles, *plan.roles) if role.name in busy}
    for step in steps[: len(tasks)]:  # A saved team needs these tools to run the finished steps again.
        roles[step.role] = with_tools(roles[step.role], step.tools or ())
    used = {name for role in roles.values() for name in role.tools}
    written = {each.name: each for each in (*earlier.new_tools, *plan.new_tools) if each.name in used}
    return Plan(roles=tuple(roles.values()), steps=tuple(steps), new_tools=tuple(written.values()))
