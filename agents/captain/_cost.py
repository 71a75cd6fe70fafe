"""Whether the budget has room for a plan, as far as code can tell before it runs."""

from collections.abc import Collection

from covey.agents.captain._observer import Observer
from covey.agents.captain._plan import Plan, last_steps
from covey.agents.core._events import ModelFinished, TurnStarted
from covey.agents.engine._turn import Turn
from covey.runtime._events import Amounts
from covey.runtime.runs._accounts import RUN, Shortage
from covey.runtime.runs._path import ANY_TURN, StepPath


def check_depth(turn: Turn) -> None:
    """Raise if the budget's depth limit would stop any specialist from starting."""
    for account in turn.accounts:
        if (limit := account.limits.get("depth")) is not None and turn.request.depth >= limit:
            raise Shortage(account, "depth", turn.request.depth, limit).error(turn.member.name)


def least_cost(plan: Plan, finished: Collection[str], observer: Observer | None) -> Amounts:
    steps = sum(step.id not in finished for step in plan.steps)
    reviews = steps + 1 if observer and observer.policy and not observer.when else 0
    members = {role.name for role in plan.roles if role.member}  # One that is code or a team may use neither.
    specialists = sum(step.id not in finished and step.role not in members for step in plan.steps)
    return {"model_calls": specialists + reviews + (len(last_steps(plan)) > 1), "agents": specialists, "turns": steps}


async def over_budget(turn: Turn, needs: Amounts, *, last: bool) -> str | None:
    """Return a message for the planner if `needs` exceeds the budget. Raise if it cannot try a smaller plan."""
    steps = [*await turn.events(ModelFinished), *await turn.events(TurnStarted)]
    for account in turn.accounts:
        if account.shared:
            continue
        own = [step.spent for step in steps if account.name == RUN or _is_charged(step.path, account.name)]
        for quantity, needed in needs.items():
            spent = sum(amounts.get(quantity, 0) for amounts in own)
            if (limit := account.limits.get(quantity)) is None or spent + needed <= limit:
                continue
            left = limit - spent - (quantity == "model_calls")  # another plan takes a call itself
            if last or left < 1:
                # An exception is not recorded, so this plan can still run if the run is resumed with a larger budget.
                raise Shortage(account, quantity, spent, limit, needed).error(turn.member.name)
            return f"It needs at least {needed} {quantity.replace('_', ' ')}, and the budget will have {left} left."
    return None


def _is_charged(path: str, account: str) -> bool:
    """Whether the step at `path` counts against `account`. The turn itself, ACCOUNT/NUMBER, counts for its caller."""
    step, pattern = StepPath.parse(path), StepPath.parse(account)
    return step.is_below(StepPath([*pattern, ANY_TURN]))
