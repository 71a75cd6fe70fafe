"""Generating a program from a seed, as a tree of parts."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

TEAMS = ("swarm", "pipeline", "parallel", "chat", "debate", "review")
FUNCTIONS = ("workflow", "custom")
GROUPS = ("gather", "task_group", "anyio_group", "as_completed", "semaphore")
STEPS = ("idempotent", "once", "approval", "retried")
LONG_WORK_STEPS = {"idempotent": ("paid", "embeds", "filed"), "once": ("paid_once",)}
CALLS = {"step": 7, "ticket": 1, "record": 1, "ask": 1.5, "sleep": 1, "wait_for": 2.5, "update": 1.5, "state": 1}
CALLS |= {"emit": 1}
BLOCKS = dict.fromkeys(GROUPS, 1.0) | {"race": 2, "timeout": 1.5, "catch": 1.5, "finally": 2, "nested_step": 0.7}
BLOCKS |= {"run": 3, "turn": 1, "start": 0.6, "first": 0.5, "capped": 0.6}
RUN, TENANT = "run", "tenant"
"""The accounts of the first run's own budget, and of the named one that its children share."""


@dataclass(frozen=True)
class Scope:
    """Where a part stands."""

    depth: int = 0
    function: int = 0
    """The site of the nearest function."""
    run: int = 0
    """The site of the member that the run was started on."""
    accounts: tuple[str, ...] = (RUN, TENANT)
    is_optional: bool = False
    """Whether it may rightly be cut short or never reached, as the loser of a race may."""
    is_concurrent: bool = False
    """Whether it is in a branch of its function, or in a tool."""
    may_fail_run: bool = True
    """Whether an error here ends the run, with no call made in between."""


@dataclass
class Part:
    """A member, a call or a block. Each runs once, apart from the agents of a debate, and is known by its `site`."""

    kind: str
    site: int
    scope: Scope
    variant: str = ""
    seconds: float | None = None
    parts: list["Part"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.parts[0].name if self.kind == "remote" else f"{self.kind}{self.site}"

    def walk(self) -> Iterator["Part"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def __str__(self) -> str:
        words = [f"{self.site}:", self.kind, self.variant, "" if self.seconds is None else f"{self.seconds:g}s"]
        inner = (f"\n    {line}" for part in self.parts for line in str(part).splitlines())
        return " ".join(filter(None, words)) + "".join(inner)


@dataclass
class Plan:
    root: Part
    limits: dict[str, dict[str, int]]
    """The limits of each account that has any. `usd` is in millionths."""
    sites: dict[int, Part]

    def of_kind(self, kind: str) -> list[Part]:
        return [part for part in self.sites.values() if part.kind == kind]

    def __str__(self) -> str:
        return f"{self.root}\nbudgets: {self.limits}"


def generate(seed: int, *, long_work: bool = True) -> Plan:
    plan = _Generator(random.Random(f"{seed}/plan")).plan()
    if long_work:
        _add_long_work(plan, random.Random(f"{seed}/long work"))
    return plan


def _add_long_work(plan: Plan, source: random.Random) -> None:
    """Have some steps cost money or keep files, and some agents search the web or have a task in the background."""
    for part in plan.sites.values():
        if part.kind == "step" and part.variant in LONG_WORK_STEPS and source.random() < 0.5:
            part.variant = source.choice(LONG_WORK_STEPS[part.variant])
        elif part.kind == "agent" and (helpers := [each for each in part.parts if each.kind == "as_tool"]):
            helpers[0].variant = "background" if source.random() < 0.6 else ""
        elif part.kind == "agent" and not part.variant and source.random() < 0.25:
            part.variant = "searches"


class _Generator:
    def __init__(self, source: random.Random) -> None:
        self._source, self._sites, self._limits = source, {}, {}
        self._size = source.choice((5, 7, 10, 13, 22))
        self._has_workers = source.random() < 0.25
        self._calls, self._blocks = self._skewed(CALLS), self._skewed(BLOCKS)

    def plan(self) -> Plan:
        source = self._source
        root = self._member(Scope(), self._pick({"workflow": 6, "custom": 1.5, "team": 2}))
        for account in (RUN, TENANT):
            if source.random() < 0.3:
                tight = {"tool_calls": source.randint(1, 5), "model_calls": source.randint(1, 3), "concurrency": 1}
                tight["usd"] = source.randint(100, 900)
                quantity = source.choice(list(tight))
                self._limits[account] = {quantity: tight[quantity] * source.choice((1, 1, 1000))}
        return Plan(root, self._limits, self._sites)

    def _skewed(self, weights: dict[str, float]) -> dict[str, float]:
        """Each program leaves some constructs out and is full of one, so that a construct often meets its like."""
        skewed = {kind: weight * (self._source.random() < 0.65) for kind, weight in weights.items()}
        return skewed | {self._source.choice(list(weights)): sum(weights.values()) / 2}

    def _pick(self, weights: dict[str, float]) -> str:
        return self._source.choices(list(weights), list(weights.values()))[0]

    def _new(self, kind: str, scope: Scope, variant: str = "", seconds: float | None = None) -> Part:
        part = self._sites[len(self._sites)] = Part(kind, len(self._sites), scope, variant, seconds)
        return part

    def _has_room(self, scope: Scope) -> bool:
        return len(self._sites) < self._size and scope.depth < 4

    def _member(self, scope: Scope, kind: str = "", variant: str = "") -> Part:
        source = self._source
        if not kind:
            if self._has_workers and source.random() < 0.7:
                remote = self._new("remote", scope)
                remote.parts = [self._member(scope, self._member_kind(scope), variant)]
                return remote
            kind = self._member_kind(scope)
        part = self._new(source.choice(TEAMS) if kind == "team" else kind, scope, variant)
        inner = replace(scope, depth=scope.depth + 1)
        if kind in FUNCTIONS:
            inner = replace(inner, function=part.site, is_concurrent=False)
            part.parts = self._body(inner, source.randint(2, 4) if scope.depth == 0 else source.randint(1, 2))
        elif kind == "agent":
            part.variant = variant or ("retried" if source.random() < 0.1 else "")
            part.parts = [self._tool(inner) for _ in range(source.choice((0, 1, 1, 2)))]
        elif part.kind in ("debate", "review"):
            variants = ("", "", "") if part.kind == "debate" else ("", "approves")
            part.parts = [self._new("agent", inner, each) for each in variants]
        else:
            inner = replace(inner, may_fail_run=scope.may_fail_run and part.kind != "parallel")
            first = "agent" if part.kind == "swarm" else ""
            part.parts = [*(self._member(inner, first) for _ in range(source.randint(1, 2))), self._member(inner)]
        return part

    def _member_kind(self, scope: Scope) -> str:
        return self._pick({"agent": 3, "workflow": 3, "custom": 1, "team": 1 if self._has_room(scope) else 0})

    def _tool(self, scope: Scope) -> Part:
        scope, kind = replace(scope, may_fail_run=False), self._pick({"step": 6, "as_tool": 2, "nested_step": 1})
        if kind == "step" or not self._has_room(scope):
            return self._new("step", scope, self._source.choice(STEPS))
        return self._block(scope, kind)

    def _body(self, scope: Scope, length: int) -> list[Part]:
        return [self._operation(scope) for _ in range(length)]

    def _operation(self, scope: Scope) -> Part:
        source = self._source
        if self._has_room(scope) and source.random() < (0.7 if scope.depth < 2 else 0.35):
            kind = self._pick(self._blocks | ({"run": 8} if self._has_workers else {}))
            is_capped = len(scope.accounts) > 2 or scope.accounts[-1] != TENANT
            is_misplaced = (kind == "turn" and scope.is_concurrent) or (kind == "capped" and is_capped)
            return self._block(scope, "run" if is_misplaced else kind)
        kind = self._pick(self._calls)
        if kind == "step":
            outage = scope.may_fail_run and source.random() < 0.08
            return self._new(kind, scope, "outage" if outage else source.choice(STEPS))
        if kind == "wait_for":
            return self._new(kind, scope, f"{scope.function}{source.choice('aab')}", source.choice((None, None, 0.3)))
        seconds = {"sleep": (0.002, 0.05, 0.4), "ask": (None, None, 0.3)}.get(kind, (None,))
        return self._new(kind, scope, seconds=source.choice(seconds))

    def _block(self, scope: Scope, kind: str) -> Part:
        source, part = self._source, self._new(kind, scope)
        inner = replace(scope, depth=scope.depth + 1, may_fail_run=False)
        optional = replace(inner, is_optional=True, is_concurrent=True)
        if kind in ("run", "turn", "as_tool"):
            part.parts = [self._member(scope)]
        elif kind == "start":
            child = Scope(inner.depth, 0, len(self._sites), (TENANT,), scope.is_optional)
            part.parts = [self._member(child, self._member_kind(inner))]
        elif kind == "first":
            part.parts = [self._member(optional), self._member(optional)]
        elif kind == "capped":
            self._limits[part.name] = {source.choice(("tool_calls", "model_calls")): source.randint(1, 2)}
            part.variant = source.choice(("call", "member"))
            part.parts = [self._member(replace(optional, accounts=(*scope.accounts, part.name)))]
        elif kind == "nested_step":
            part.parts = self._body(replace(inner, function=part.site, is_concurrent=True), 2)
        elif kind in GROUPS:
            inner = replace(inner, is_concurrent=True, may_fail_run=scope.may_fail_run and kind == "gather")
            part.parts = [self._branch(inner) for _ in range(source.randint(2, 3))]
            for branch in part.parts if kind == "as_completed" else ():
                # Branches that await no call finish in the order of their addresses, which is not deterministic code.
                if all(each.kind in ("emit", "state", *BLOCKS) for each in branch.parts):
                    branch.parts.append(self._new("record", inner))
        elif kind == "race":
            part.parts = [self._branch(optional), self._branch(optional)]
        elif kind == "timeout":
            part.variant, part.seconds = source.choice(("asyncio", "anyio")), source.choice((0.02, 0.1, 0.3))
            part.parts = self._body(optional, source.randint(1, 2))
        elif kind == "catch":
            part.parts = [self._failing(inner)]
        else:
            part.parts = self._body(inner, source.randint(1, 2))
        return part

    def _branch(self, scope: Scope) -> Part:
        part = self._new("branch", scope)
        part.parts = self._body(scope, self._source.randint(1, 2))
        return part

    def _failing(self, scope: Scope) -> Part:
        """A branch that ends in an error: of its own step, of one branch among others, or of a function it runs."""
        source, part = self._source, self._new("branch", scope)
        part.parts = self._body(scope, source.randint(0, 1))
        kind = source.choice(("step", "gather", "task_group", "anyio_group", "run")) if scope.depth < 4 else "step"
        part.parts.append(last := self._new(kind, scope, "fails" if kind == "step" else ""))
        inner = replace(scope, depth=scope.depth + 1, is_concurrent=True)
        if kind == "run":
            last.parts = [function := self._new(source.choice(FUNCTIONS), scope)]
            function.parts = [self._failing(replace(inner, function=function.site))]
        elif kind != "step":
            last.parts = [self._failing(inner), self._branch(replace(inner, is_optional=True))]
            source.shuffle(last.parts)
        return part
