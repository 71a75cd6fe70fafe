"""What runs in progress have spent. The index has their figures only as of their last end, so this reads journals."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime

from covey.agents.core._events import RunResumed, RunStarted
from covey.agents.core._usage import usage_of
from covey.agents.runs._runs import RunInfo
from covey.runtime._errors import DamagedJournal, NewerJournal
from covey.runtime._events import Amounts, StepFailed, StepFinished
from covey.runtime._run_record import RunKey
from covey.runtime._runtime import Runtime
from covey.runtime.runs._accounts import add

_MOST_FOLLOWED = 1_000


@dataclass(slots=True)
class _Tally:
    """What a journal's first `seq` events have `spent`. The run was at no seconds of work at the Unix time `zero`."""

    seq: int = 0
    spent: Amounts = field(default_factory=dict)
    zero: float = 0.0


class Spending:
    """Each journal is read once and then followed."""

    def __init__(self, runtime: Runtime) -> None:
        self._store = runtime.store
        self._tallies: dict[tuple[str, str, datetime], _Tally] = {}

    async def up_to_date(self, run: RunInfo) -> RunInfo:
        """`run` with what its finished calls have cost so far."""
        if run.status != "running":
            return run
        tally = self._tally_of(run)
        with suppress(DamagedJournal, NewerJournal):  # Its own page says what is wrong.
            for event in await self._store.journal.read(RunKey(run.scope, run.id), tally.seq):
                if event.seq <= tally.seq:  # Another request has read it meanwhile.
                    continue
                tally.seq = event.seq
                if isinstance(event, StepFinished | StepFailed):
                    add(tally.spent, event.spent)
                elif isinstance(event, RunStarted | RunResumed):
                    tally.zero = event.time - (event.seconds if isinstance(event, RunResumed) else 0)
        if not tally.seq:
            return run
        usage, seconds = usage_of(tally.spent), max(0.0, self._store.link.now() - tally.zero)
        return replace(run, usd=usage.usd, tokens=usage.tokens, model_calls=usage.model_calls, seconds=seconds)

    def _tally_of(self, run: RunInfo) -> _Tally:
        """The one that was asked for longest ago makes room."""
        key = run.scope, run.id, run.created
        tally = self._tallies[key] = self._tallies.pop(key, _Tally())
        if len(self._tallies) > _MOST_FOLLOWED:
            del self._tallies[next(iter(self._tallies))]
        return tally
