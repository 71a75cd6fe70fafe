"""Matches the roles that a plan proposes to members, pinned and saved roles, and checks which tools each may have."""

from collections.abc import Collection, Iterator, Sequence
from operator import mul

from covey.agents.captain._bank import AgentBank, same_name
from covey.agents.captain._plan import Plan, Role, with_tools
from covey.agents.captain._staff import Staff
from covey.agents.engine._turn import Turn
from covey.runtime._errors import did_you_mean


class Casting:
    """A pinned role may have the tools that it lists. Any other may have only those that are `open`."""

    def __init__(
        self,
        pinned: Sequence[Role],
        bank: AgentBank | None,
        tools: Collection[str],
        open: Collection[str] | None,
        staff: Staff,
    ) -> None:
        self.staff = staff
        self.pinned, self._bank, self._tools = {role.name: role for role in pinned}, bank, tools
        reserved = {name for role in pinned for name in role.tools}
        self.open = [name for name in tools if (name not in reserved if open is None else name in open)]

    async def cast(self, turn: Turn, plan: Plan) -> Plan:
        """`plan` with a known role in place of each proposed one that it fits, and without idle roles."""
        roles: dict[str, Role] = {}
        renamed: list[tuple[str, str]] = []
        # A member needs no describing, so a step may be all that names it.
        recruited = [
            Role(name=member.name, reason=step.task) for step in plan.steps if (member := self.staff.member(step.role))
        ]
        for asked in (*plan.roles, *recruited):
            if not any(same_name(step.role, asked.name) for step in plan.steps):
                continue
            role = asked
            if member := self.staff.member(asked.name):
                role = Role(name=member.name, reason=asked.reason, member=True)
            elif known := await self._known(turn, asked):
                tools = asked.tools or tuple(name for name in known.tools if name in self._scope(known.name))
                role = known.model_copy(update={"tools": tools, "reason": asked.reason, "model": asked.model})
            if twin := next((each for each in roles.values() if same_name(each.name, role.name)), None):
                role = with_tools(twin, role.tools)
            roles[role.name] = role
            renamed.append((asked.name, role.name))
        steps = [
            step.model_copy(
                update={"role": next((new for old, new in renamed if same_name(old, step.role)), step.role)}
            )
            for step in plan.steps
        ]
        return plan.model_copy(update={"roles": tuple(roles.values()), "steps": tuple(steps)})

    def faults_of(self, plan: Plan) -> Iterator[str]:
        yield from self.staff.faults_of(plan.roles)
        written = [each.name for each in plan.new_tools]
        yield from (
            f'The new tool "{name}" has the name of an existing one.' for name in written if name in self._tools
        )
        of_roles = {name for role in plan.roles for name in role.tools}
        for step in plan.steps:
            if step.tools and self.staff.member(step.role):
                yield f'Step "{step.id}" lists tools, but "{step.role}" is a member, and has only its own.'
            for name in step.tools or ():
                if name not in self._tools and name not in written and name not in of_roles:
                    hint = did_you_mean(name, self._tools)
                    yield f'Step "{step.id}" uses the tool "{name}", which does not exist.{hint}'
        for role in plan.roles:
            scope = [*self._scope(role.name), *(() if role.name in self.pinned else written)]
            for name in role.tools:
                if name not in self._tools and name not in written:
                    yield f'"{role.name}" asks for the tool "{name}", which does not exist.{did_you_mean(name, scope)}'
                elif name not in scope:
                    yield f'"{role.name}" may not have the tool "{name}". It may have: {", ".join(scope) or "none"}.'

    def _scope(self, role: str) -> Sequence[str]:
        return self.pinned[role].tools if role in self.pinned else self.open

    async def _known(self, turn: Turn, asked: Role) -> Role | None:
        pinned, bank, runtime, scope = list(self.pinned.values()), self._bank, turn.run.runtime, turn.run.scope
        named = next((role for role in pinned if same_name(role.name, asked.name)), None)
        if named or bank is None:
            return named
        if saved := await bank.get(runtime, asked.name, scope=scope):
            return saved
        found = await bank.search(runtime, asked.summary, scope=scope, limit=3)
        known = [
            *pinned,
            *(role for role in found if role.name not in self.pinned and not self.staff.member(role.name)),
        ]
        if not known:
            return None
        wanted, *vectors = await bank.embedder.embed([role.summary for role in (asked, *known)])
        similarities = [sum(map(mul, wanted, vector)) for vector in vectors]
        return known[similarities.index(best)] if (best := max(similarities)) >= bank.fit else None
