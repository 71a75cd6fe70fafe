"""The world outside the engine: what tools and models really did and what it cost, and the failures found so far."""

import asyncio
import random
from collections import Counter, defaultdict
from collections.abc import Callable

from simulation.clock import Clock
from simulation.plan import Part, Plan
from simulation.values import choices_in, mix

CUT_SHORT = "cut short:"
"""How the input of a step in a `finally` begins, if its block did not end normally."""


class Refused(Exception):
    """The error of a step that always fails. Its text is a value."""


class Outage(Exception):
    """The error of a step that fails until somebody repairs it."""


class World:
    """`pinned` makes a run the undisturbed one: it has those choices made for it, and nothing in it takes time."""

    def __init__(self, plan: Plan, clock: Clock, source: random.Random, pinned: dict[int, str] | None) -> None:
        self.plan, self.clock, self.source = plan, clock, source
        self.is_undisturbed, self.pinned = pinned is not None, pinned or {}
        self.limits = {} if self.is_undisturbed else {account: dict(limits) for account, limits in plan.limits.items()}
        self.is_repaired = self.is_undisturbed
        self.spent: dict[str, Counter[str]] = defaultdict(Counter)
        self.inputs: dict[int, str] = {}
        self.results: dict[int, str] = {}
        self.choices: dict[int, str] = {}
        self.started: Counter[int] = Counter()
        self.completed: Counter[int] = Counter()
        self.signals_seen: set[str] = set()
        self.failures: list[str] = []
        self.trace: list[tuple[float, object]] = []
        self.on_effect: Callable[[], None] = lambda: None

    def note(self, what: object) -> None:
        self.trace.append((self.clock.now, what))

    def fail(self, check: str, detail: str) -> None:
        self.failures.append(f"{check}: {detail}")
        self.note(f"FAILED {check}")

    def agree(self, value: object) -> None:
        """`value` has had an effect, so the choices in it are final."""
        for site, choice in choices_in(value):
            if (first := self.choices.setdefault(site, choice)) != choice:
                self.fail("choice changed", f"site {site} had an effect with {first}, and later with {choice}")

    async def call_model(self, part: Part, heard: str, usd: int) -> bool:
        """Pay for a call. False if it is to fail."""
        self.agree(heard)
        await self._work(part, {"model_calls": 1, "usd": usd})
        return part.variant != "retried" or self.started[part.site] > 1

    async def call_tool(self, site: int, value: str, usd: int = 0) -> str:
        part = self.plan.sites[site]
        self.agree(value)
        if (first := self.inputs.setdefault(site, value)) != value:
            self.fail("step ran with two inputs", f"site {site} was given {first}, and later {value}")
        if value.startswith(CUT_SHORT) and not part.scope.is_optional:
            self.fail("step ran because of a wait", f"nothing in the program cuts the block at site {site} short")
        await self._work(part, {"tool_calls": 1, "usd": usd})
        if part.variant == "fails":
            raise Refused(mix(site, value))
        if part.variant == "outage" and not self.is_repaired:
            raise Outage(site)
        if part.variant == "retried" and self.started[site] == 1 and not self.is_undisturbed:
            raise ConnectionError("Try again.")
        self.completed[site] += 1
        self.results[site] = mix(site, value)
        return self.results[site]

    async def call_embedder(self, site: int, usd: int) -> None:
        self.note(f"site {site} embeds")
        await self._pay(self.plan.sites[site], {"usd": usd})

    def fresh(self) -> str:
        return f"{self.source.getrandbits(24):x}"

    async def pause(self) -> None:
        if not self.is_undisturbed and (scale := self.source.choice((0, 0.002, 0.03, 0.03, 0.1, 0.4))):
            await asyncio.sleep(scale * self.source.random())

    async def _work(self, part: Part, cost: dict[str, int]) -> None:
        self.note(f"site {part.site} runs")
        self.started[part.site] += 1
        await self._pay(part, cost)

    async def _pay(self, part: Part, cost: dict[str, int]) -> None:
        for account in part.scope.accounts:
            (spent := self.spent[account]).update(cost)
            for quantity, limit in self.limits.get(account, {}).items():
                if spent[quantity] > limit:
                    self.fail("budget passed", f"{account} has spent {quantity}={spent[quantity]} of {limit}")
        self.on_effect()
        await self.pause()
        self.on_effect()
