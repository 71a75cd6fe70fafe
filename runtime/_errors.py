"""The errors that all of Covey shares."""

from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from difflib import get_close_matches


class CoveyError(Exception):
    """The base of every error that Covey raises."""


class DefinitionError(CoveyError, ValueError):
    """An actor, agent, tool, team or setting is written wrongly. The message names the fix."""


class MissingExtra(DefinitionError, ImportError):
    """A feature needs a library that is not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(f'{feature} needs the "{extra}" extra. In Covey\'s folder, that is: pip install ".[{extra}]"')


class StoreError(CoveyError):
    """The store could not be opened, read or written. What it had recorded is intact."""


class DamagedJournal(StoreError):
    """A run's journal cannot be read, though the store itself works."""


class NewerJournal(StoreError):
    """A run's journal has an event that only a later release knows."""


class LeaseLost(StoreError):
    """Another node owns the run or actor now, so this one may not write."""


class UnknownRun(CoveyError, LookupError):
    """The scope has no run with this id."""


class UnknownQuestion(CoveyError, LookupError):
    """The run has asked no question with this id."""


class RunConflict(CoveyError):
    """A request contradicts what a run has recorded: another task under its id, or a second, different answer."""


class RunFailed(CoveyError):
    """A run failed for a reason that has no class of its own here.

    Mostly it stands for an error that was raised in another process, and whose class is not one of Covey's.
    """


class DefinitionChanged(CoveyError):
    """A stored run cannot go on with this code, which differs from the code that started it. The message says how."""


class BudgetExceeded(CoveyError):
    """The next step does not fit in a budget.

    `limit` names the field of the budget called `budget`, `amount` is its value, `spent` is how much of it is gone,
    and `agent` is who was refused. A budget with a period has `resets`.
    """

    budget: str
    limit: str
    amount: int | float | Decimal
    spent: int | float | Decimal
    agent: str
    resets: datetime | None

    def __init__(
        self,
        message: str,
        *,
        budget: str = "",
        limit: str = "",
        amount: int | float | Decimal = 0,
        spent: int | float | Decimal = 0,
        agent: str = "",
        resets: datetime | None = None,
    ) -> None:
        super().__init__(message)
        self.budget, self.limit, self.amount, self.spent = budget, limit, amount, spent
        self.agent, self.resets = agent, resets


class BacklogFull(CoveyError):
    """A durable subscription, or a scope's queue of runs, is at its limit. Nothing was stored."""


class ActorStopped(CoveyError):
    """The actor, or its runtime, stopped before it could answer."""


class UnhandledMessage(CoveyError, TypeError):
    """The actor has no handler for this type of message."""


class Deadlock(CoveyError):
    """Actors would wait for each other for ever. The message names the cycle."""


class NotHosted(CoveyError):
    """No node hosts this kind of actor."""


class NodeLost(CoveyError):
    """The node called `node` died or cannot be reached. It may or may not have handled the message."""

    def __init__(self, message: str, *, node: str = "") -> None:
        super().__init__(message)
        self.node = node


class WireError(CoveyError, ValueError):
    """A message or reply cannot cross between nodes: it is too large, or does not fit its declared type."""


class RemoteError(CoveyError):
    """A handler on another node raised an error.

    `node` is that node's id, `type` the name of the error's class, `text` its message, and `traceback` where it was
    raised. If it was a common built-in error, such as `ValueError`, it can be caught as that too.
    """

    node: str
    type: str
    text: str
    traceback: str

    def __init__(self, message: str, *, type: str = "", text: str = "", traceback: str = "", node: str = "") -> None:
        super().__init__(message)
        self.type, self.text, self.traceback, self.node = type, text, traceback, node


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to end an error message with, or nothing if no choice is close."""
    close = get_close_matches(word, list(choices), n=1)
    return f' Did you mean "{close[0]}"?' if close else ""
