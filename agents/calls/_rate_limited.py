"""An attempt at a model call under a `RateLimit`. It never holds a permit while it waits for budget, or the reverse."""

from collections.abc import Awaitable, Callable

from covey.agents.core._events import ModelFinished, ModelStarted
from covey.agents.engine._turn import Turn
from covey.agents.models._limits import RateLimit
from covey.agents.models._shared_limits import SharedLimits
from covey.runtime.runs._accounts import CONCURRENCY, Account, Claim
from covey.runtime.runs._steps import Attempt, NoRoom, step


async def within_limit(
    turn: Turn,
    limit: RateLimit,
    intent: ModelStarted,
    claim: Claim,
    effect: Callable[[Attempt], Awaitable[ModelFinished]],
) -> ModelFinished:
    run, accounts, tokens = turn.run, turn.accounts, claim.fixed["tokens"] + claim.each["tokens"] * claim.most
    has_rates = limit.requests_per_minute or limit.tokens_per_minute
    shared = run.runtime.service(SharedLimits) if limit.name and has_rates else None
    if limit.name and limit.concurrency:  # The slots of a named budget are leased, so a dead node's come free.
        slots = int(limit.concurrency)
        accounts = (*accounts, Account(f"rate:{limit.name}:{slots}", {CONCURRENCY: slots}, shared=True))
    while True:
        permit, has_taken, finished = await limit.enter(run.uid, tokens), False, None
        try:
            if shared:
                await shared.take(limit, run.uid, tokens)
                has_taken = True
            finished = await step(run.steps, accounts, intent, claim, effect, ModelFinished, wait=False)
            return finished
        except NoRoom:
            pass
        finally:
            if intent.reserved:
                used = (finished.spent if finished else intent.reserved)["tokens"]
                permit.release(used)
                unused_requests, unused_tokens = 0, tokens - used
            else:
                permit.refund()
                unused_requests, unused_tokens = 1, tokens
            if shared and has_taken and (unused_requests or limit.tokens_per_minute):
                shared.give_back(limit, unused_requests, unused_tokens)
        await run.steps.wait_for_room(intent, accounts, claim)
