"""Steps. Unless its outcome is already recorded, a step reserves, records its intent, acts, and records the outcome."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from covey.runtime._errors import DefinitionChanged
from covey.runtime._events import Amounts, Event, StepFailed, StepFinished, StepStarted
from covey.runtime.runs._accounts import Account, Claim, Grant, spendable
from covey.runtime.runs._journal import Journal
from covey.runtime.runs._ledger import Ledger

Outcome = TypeVar("Outcome", bound=StepFinished)


class StepLog(Protocol):
    """A run's journal and ledger as a step sees them, on the owner's node or from another."""

    def outcome(self, path: str, /) -> StepFinished | None: ...

    def failures(self, path: str) -> Sequence[StepFailed]:
        """The attempts at a step that ended with no outcome."""

    async def begin(self, intent: StepStarted, accounts: Sequence[Account], claim: Claim, wait: bool) -> Grant | None:
        """Reserve `claim` and make `intent` durable. None if there is no room yet and `wait` is false."""

    def finish(self, end: StepFinished | StepFailed) -> None:
        """Settle the reservation and record `end`. It never awaits, so a cancellation cannot leave it half done."""

    async def record(self, outcome: StepFinished, accounts: Sequence[Account]) -> None:
        """Charge and record a step that has no effect outside the run."""

    async def wait_for_room(self, intent: StepStarted, accounts: Sequence[Account], claim: Claim) -> None: ...

    def emit(self, event: Event) -> None:
        """Record an event that is not part of a step."""

    async def flush(self) -> None:
        """Wait until everything recorded so far is committed to the store."""


class NoRoom(Exception):
    """A step was told not to wait, and other steps have reserved the budget that it needs."""


@dataclass(slots=True)
class Attempt:
    """Passed to an effect: its `grant`, and the fields of the `StepFailed` to record if it raises, which it may set."""

    grant: Grant
    cost: Amounts
    interrupted: bool = False
    raised: dict[str, Any] | None = None


def recorded(steps: StepLog, path: str, kind: type[Outcome]) -> Outcome | None:
    outcome = steps.outcome(path)
    if outcome is None or isinstance(outcome, kind):
        return outcome
    raise DefinitionChanged(f'The journal has "{outcome.type}" at {path}, where the team now needs "{kind.type}".')


async def step(
    steps: StepLog,
    accounts: Sequence[Account],
    intent: StepStarted,
    claim: Claim,
    effect: Callable[[Attempt], Awaitable[Outcome]],
    kind: type[Outcome],
    *,
    wait: bool = True,
) -> Outcome:
    if (outcome := recorded(steps, intent.path, kind)) is not None:
        return outcome
    if (grant := await steps.begin(intent, accounts, claim, wait)) is None:
        raise NoRoom
    attempt = Attempt(grant, intent.reserved)
    try:
        outcome = await effect(attempt)
    except BaseException as error:
        failure = _failure(intent, attempt.cost, str(error) or type(error).__name__, attempt.interrupted)
        failure.raised = attempt.raised
        steps.finish(failure)
        raise
    outcome.agent, outcome.path = intent.agent, intent.path
    steps.finish(outcome)
    return outcome


class LocalStepLog:
    """The `StepLog` of a run that this node owns."""

    def __init__(self, journal: Journal, ledger: Ledger) -> None:
        self.journal, self.ledger = journal, ledger
        self.outcome, self.failures, self.flush = journal.outcome, journal.failures, journal.flush

    async def begin(self, intent: StepStarted, accounts: Sequence[Account], claim: Claim, wait: bool) -> Grant | None:
        ledger, path = self.ledger, intent.path
        grant = ledger.reserve_now(path, accounts, claim)
        if grant is None and (grant := await ledger.reserve(path, accounts, claim, intent.agent, wait=wait)) is None:
            return None
        intent.reserved = spendable(ledger.holds[path].amounts)
        try:
            self.journal.append(intent)
            if self.journal.is_followed:
                await self.journal.flush()
        except BaseException:
            self.finish(_failure(intent, {}, "It was not started.", False))
            raise
        return grant

    def finish(self, end: StepFinished | StepFailed) -> None:
        if end.path in self.ledger.holds:
            self.ledger.settle(end.path, end.spent)
        self.journal.append(end)

    async def record(self, outcome: StepFinished, accounts: Sequence[Account]) -> None:
        if outcome.spent and not self.ledger.charge_now(accounts, outcome.spent):
            claim = Claim(outcome.spent, prepaid=True)
            await self.ledger.reserve(outcome.path, accounts, claim, outcome.agent)
        self.finish(outcome)

    async def wait_for_room(self, intent: StepStarted, accounts: Sequence[Account], claim: Claim) -> None:
        key = f"{intent.path}#room"
        await self.ledger.reserve(key, accounts, claim, intent.agent)
        self.ledger.settle(key, {})
        await self.ledger.flush()

    def emit(self, event: Event) -> None:
        self.journal.append(event, urgent=False)

    def abandon(self, below: str, why: str) -> None:
        """Fail the steps in flight under a path, charging what they reserved, because their process is gone."""
        for intent in [intent for path, intent in self.journal.in_flight.items() if path.startswith(below)]:
            self.finish(_failure(intent, intent.reserved, why, True))


def charges(events: Sequence[Event]) -> list[tuple[Event, Amounts]]:
    """The first event and the cost of every attempt in a journal. One that has not ended costs its reservation."""
    ended: list[tuple[Event, Amounts]] = []
    in_flight: dict[str, StepStarted] = {}
    for event in events:
        if isinstance(event, StepStarted):
            in_flight[event.path] = event
        elif isinstance(event, StepFinished | StepFailed):
            ended.append((in_flight.pop(event.path, event), event.spent))
    return [*ended, *((intent, intent.reserved) for intent in in_flight.values())]


def _failure(intent: StepStarted, cost: Amounts, why: str, interrupted: bool) -> StepFailed:
    return StepFailed(agent=intent.agent, path=intent.path, spent=cost, error=why, interrupted=interrupted)
