"""What a run inherits from the message that starts it."""

from typing import Any, NamedTuple

from covey.agents.core._addresses import chain_too_long
from covey.agents.core._budget import charged_to, read_budget, run_accounts
from covey.runtime._labels import checked_labels, labels_across
from covey.runtime.actors._origin import Origin


class Inheritance(NamedTuple):
    """A run's `options`, and the labels that were `passed_on` to it by another run."""

    options: dict[str, Any]
    passed_on: dict[str, str]


def inherit_from(origin: Origin, team: str, own: Any) -> Inheritance:
    """Add the chain's named budgets, labels and hops to a run's `own` options. At its end, raises `BudgetExceeded`."""
    options, labels = dict(own), checked_labels(own.get("labels"))
    if origin.hops is not None:
        if origin.hops < 0:
            raise chain_too_long(team)
        options["max_hops"] = min(origin.hops, own.get("max_hops", origin.hops))
    if origin.budget:
        options["budget"] = charged_to(own.get("budget"), run_accounts(read_budget(origin.budget), None))
    inherited = labels_across(origin.labels, origin.scope, own.get("scope", ""))
    options["labels"] = inherited | labels
    is_from_a_run = origin.hops is not None
    others = {name: value for name, value in inherited.items() if labels.get(name) != value}
    return Inheritance(options, {name: value for name, value in others.items() if is_from_a_run or name in labels})
