"""What a run inherits from the message that starts it."""

from dataclasses import is_dataclass
from typing import Any

from pydantic import BaseModel

from covey.agents.core._addresses import chain_too_long
from covey.agents.core._budget import charged_to, read_budget, run_accounts
from covey.agents.core._messages import Media, Task
from covey.agents.core._values import to_text
from covey.agents.runs._enqueue import QueueOptions
from covey.runtime._labels import checked_labels, labels_across
from covey.runtime.actors._origin import Origin


def woken_by(origin: Origin, team: str, own: QueueOptions) -> QueueOptions:
    """Its `own` options, with the chain's named budgets, labels and hops. At its end, raises `BudgetExceeded`."""
    options = own.copy()
    if origin.hops is not None:
        if origin.hops < 0:
            raise chain_too_long(team)
        options["max_hops"] = min(origin.hops, own.get("max_hops", origin.hops))
    if origin.budget:
        options["budget"] = charged_to(own.get("budget"), run_accounts(read_budget(origin.budget), None))
    inherited = labels_across(origin.labels, origin.scope, own.get("scope", ""))
    options["labels"] = inherited | checked_labels(own.get("labels"))
    return options


def as_task(message: Any) -> Task:
    """A message that is no task as it stands, such as a number or a list, becomes JSON."""
    has_media = isinstance(message, list | tuple) and any(isinstance(part, Media) for part in message)
    return message if has_media or isinstance(message, BaseModel) or is_dataclass(message) else to_text(message)
