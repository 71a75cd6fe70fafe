"""Work that a team can do without: turns that run at once, and attempts that may fail."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from covey.agents.core._exact_errors import pack_error, unpack_error
from covey.agents.core._questions import Suspended
from covey.agents.engine._concurrency import gather, raise_first
from covey.agents.engine._request import TurnResult
from covey.agents.engine._turn import Turn
from covey.runtime._error_data import describe_error, rebuild_error
from covey.runtime._errors import DefinitionError
from covey.runtime._events import Decided

T = TypeVar("T")


async def run_branches(
    turn: Turn,
    key: str,
    branches: Mapping[str, Callable[[], Awaitable[TurnResult]]],
    *,
    enough: int | None = None,
    finished: dict[str, TurnResult] | None = None,
) -> tuple[dict[str, TurnResult], dict[str, Exception]]:
    """Run all `branches`, until `enough` have succeeded or all have ended, and return the results and the errors.

    Who won and who failed is a decision, so on a replay neither a loser nor a failed branch starts again. An error
    that must end `turn` is raised once the other branches have ended too; `finished` then has their work.
    """
    decided = turn.recorded(key, Decided)
    names: list[str] = decided.value["won"] if decided else list(branches)
    won = {} if finished is None else finished
    errors: dict[str, Exception] = {}

    async def run(name: str) -> TurnResult:
        if failed := turn.recorded(f"{key}/failed/{name}", Decided):
            raise unpack_error(failed.value)
        return await branches[name]()

    def decide() -> None:
        failed = {name: pack_error(error) for name, error in errors.items()}
        turn.settle(key, {"won": list(won), "failed": failed})

    def ended(index: int, ending: Any) -> bool:
        if isinstance(ending, TurnResult):
            won[names[index]] = ending
        elif not turn.is_fatal(ending):
            errors[names[index]] = ending
        if decided or len(won) != enough:
            return False
        decide()  # before the losers are cancelled, which can take as long as their tools do
        return True

    endings = await gather([run(name) for name in names], ended)
    if decided:
        raise_first(endings.values())
        errors = {name: unpack_error(error) for name, error in decided.value["failed"].items()}
    elif len(won) != enough:
        try:
            raise_first([ending for index, ending in endings.items() if names[index] not in errors])
        except Suspended:  # every answer replays these branches, and a failed one is not to be paid for each time
            for name, error in errors.items():
                turn.settle(f"{key}/failed/{name}", pack_error(error))
            raise
        if not won and errors:
            raise next(iter(errors.values()))  # undecided, so that resuming the failed run tries them all again
        if enough is None:  # short of a quorum is undecided too
            decide()
    return {name: won[name] for name in branches if name in won}, errors


async def attempted(turn: Turn, key: str, work: Callable[[], Awaitable[T]]) -> T | Exception:
    """The result of `work`, or its error. If that is to give a turn, the turn needs a branch of its own.

    A failure is a decision: the team goes another way after it, so a replay must not try again and succeed.
    """
    if failed := turn.recorded(f"{key}/failed", Decided):
        return rebuild_error(failed.value)
    try:
        return await work()
    except Exception as error:
        if turn.is_fatal(error) or isinstance(error, DefinitionError):
            raise
        return rebuild_error(turn.settle(f"{key}/failed", describe_error(error)).value)
