"""Makes a user's function come the same way each time that it runs, however its tasks interleave."""

from __future__ import annotations

import asyncio
import heapq
from functools import partial
from typing import TYPE_CHECKING, Any

from covey.agents.core._checkpoints import Entry
from covey.agents.core._exact_errors import pack_error, unpack_error
from covey.agents.core._questions import Suspended
from covey.agents.engine._branch_labels import LiveLabels
from covey.agents.engine._call import Call, stopping_error
from covey.agents.engine._call_log import CallLog
from covey.agents.engine._call_runner import CallRunner
from covey.agents.engine._pace import OutOfStep, Pace
from covey.agents.engine._run_view import RunView
from covey.agents.engine._tasks import Tasks

if TYPE_CHECKING:
    from covey.agents.engine._turn import Turn

_SETTLING = 8
"""Turns of the event loop that a function gets to act on one result before the next. Each nested `gather` takes two."""
PATIENCE = 1.0
"""Seconds given to a task of the function that is in none of its calls, and so may be about to make one."""


class Replayer:
    """Hands a function the results of its calls one at a time, and logs the order.

    A replay follows that log first. It gives each call its own record, returns results in the logged order, and holds
    back new calls until the log has run out, so a function that has changed is found out before it does anything.
    When every open call is waiting, the function is cancelled and `ending` says why.

    A `strict` function, a workflow, must repeat all its calls. Any other may leave some out or add some.
    """

    def __init__(self, turn: Turn, key: str, *, strict: bool, retrying: bool, restarts: int) -> None:
        self.log, self._turn, self._strict = CallLog(turn, key, retrying=retrying), turn, strict
        self.view, self.tasks = RunView(turn, self.log, strict), Tasks()
        self.ending: BaseException | None = None
        self.is_stopping = False
        self._runner, self._loop = CallRunner(turn, key, strict, self._on_change), turn.run.runtime.system.loop
        self._pace = Pace(self._loop, self.log, restarts)
        self._open: dict[Call, None] = {}
        self._claimed: dict[int, Call] = {}
        self._held: dict[Call, None] = {}
        self._ready: list[tuple[float, int, Call]] = []
        self._fatal: Exception | None = None
        """An error that ends the turn, which a function that is not strict has been given and may be unwinding from."""
        self._ticks = 0
        self._timer: asyncio.TimerHandle | None = None
        self._advance()

    def state(self) -> Any:
        return self.view.state(is_settled=not self._ticks)

    async def call(self, call: Call) -> Any:
        if self.is_stopping and not (self.ending or call.is_free):
            raise stopping_error()
        # The resumed run would not make this call here, and so could not be replayed.
        if self._fatal and (call.is_exact or (call.is_wait and call.signature.branch)):
            self._halt(self._fatal)
        if self.ending:
            await asyncio.sleep(0)  # Code that swallows this and calls again must not block the event loop.
            raise self.ending if call.in_thread or not self.tasks.main else asyncio.CancelledError()
        self._open[call], self._held[call] = None, None
        self.view.calls_made += 1
        if record := (self.log.claim_any if self.log.has_varied else self.log.claim)(call.signature):
            self._attach(call, record)
        elif self.log.ended_in_format_1(call.signature.kind):
            await self._answer_at_once(call)
        self._stir()
        try:
            return await call.answer
        except asyncio.CancelledError:
            self._cancel(call)
            if not self.tasks.main:
                await self._runner.wait()
            raise

    def stop(self, *, must_finish: bool) -> None:
        """The run is stopping, so the function may spend no more. What it does now is not its own doing to replay."""
        if self._strict:
            return self._halt(asyncio.CancelledError())
        self.is_stopping = True
        self.log.skip_the_rest()
        for call in [call for call in self._open if not call.is_free]:
            self._drop(call, stopping_error() if must_finish or call.in_thread else None)
        self._advance()

    def suspend(self) -> bool:
        """Unwind the function now if all its calls are waiting, and say whether they were."""
        if self._open and not (self._ready or self._runner.working) and (obstacle := self._runner.obstacle(self._open)):
            self._halt(obstacle)
        return isinstance(self.ending, Suspended)

    async def close(self, error: BaseException | None) -> None:
        """The function has ended. Cancel the calls that it left open, and wait until their steps have unwound."""
        if self._strict and self.log.unclaimed and not self.ending:
            now = f"it raises {error!r:.200}" if error else "it returns"
            self.ending = self.log.difference(next(iter(self.log.unclaimed.values())), now)
            self.ending.__cause__ = error
        self.log.skip_the_rest()
        self._held = {}
        for call in list(self._open):
            self._cancel(call)
        if error and not (self.ending or self.is_stopping or self._fatal):
            self.log.fail()
        self._set_timer(None)
        await self._runner.wait()

    def _attach(self, call: Call, record: Entry) -> None:
        """A call that had not ended is held until the log has run out, since it may have effects."""
        call.number, call.key, call.retries = record.number, record.key, self.log.retries[record.number]
        self._claimed[call.number], end = call, self.log.ends.get(call.number)
        if end is None or (end.what == "cancel" and not self.log.is_replaying):
            return
        del self._held[call]
        if end.error:
            call.error, call.is_finished = unpack_error(end.error), True
            self._on_change(call)
        elif end.what == "return":
            self._runner.start(call, self.log.seen)

    async def _answer_at_once(self, call: Call) -> None:
        """Format 1 numbered calls in the order they were made, so no other task may get to make one first."""
        del self._held[call]
        self._number(call)
        await self._runner.perform_inline(call, self.log.seen)
        self._return(call)

    def _number(self, call: Call) -> None:
        record = self.log.add_call(call.signature, self._pace.elapsed)
        call.number, call.key = record.number, record.key

    def _on_change(self, call: Call) -> None:
        if getattr(call.error, "in_replay", False):
            return self._halt(call.error)
        if call.is_finished:
            heapq.heappush(self._ready, (call.finished_at or self._turn.run.now(), call.number, call))
        self._advance()

    def _stir(self) -> None:
        """Something has set the function going. Nothing more is returned to it until it has settled."""
        if not self._ticks:
            self._loop.call_soon(self._tick)
        self._ticks = _SETTLING
        self._set_timer(None)
        self._advance()

    def _tick(self) -> None:
        self._ticks -= 1
        if self._ticks:
            self._loop.call_soon(self._tick)
        else:
            self._advance()

    @property
    def _may_return(self) -> bool:
        return not self._ticks or (len(self._open) == 1 and not self.tasks.branches)

    def _advance(self) -> None:
        while self.log.is_replaying and not self.ending:
            if not self._follow(entry := self.log.past[self.log.position]):
                if not (self.log.is_reordered and self.log.awaited_call(entry)):
                    return
                break  # The task that is to make this call may be waiting for those that now have calls open.
        if self._held and not self.ending and not (self._ticks and self.log.unclaimed):
            self._release()
        while self._ready and self._ready[0][2].answer.done():
            heapq.heappop(self._ready)
        if self.ending or not self._open:
            return
        if self._ready and self._may_return and not self._runner.checking:
            self._return(heapq.heappop(self._ready)[2])
        elif self._ticks or self._ready or self._runner.working:
            self._set_timer(None)
        elif self._timer is None and (obstacle := self._runner.obstacle(self._open)):
            self._set_timer(self._patience(obstacle), self._halt, obstacle)

    def _patience(self, obstacle: BaseException) -> float:
        """How long to keep a function whose calls all wait. A sleep that is soon due leaves half of its time.

        Its other tasks may be busy unseen. And one that is slow to replay should take a burst of signals in one go.
        """
        patience = PATIENCE if self.tasks.may_be_busy else min(PATIENCE, 2 * self._pace.replay_seconds)
        return min(patience, (due - self._turn.run.now()) / 2) if (due := getattr(obstacle, "due", None)) else patience

    def _follow(self, entry: Entry) -> bool:
        """Do what the log's next entry says and move past it. False if the function or a step has to act first."""
        call, is_end = self._claimed.get(entry.number), self.log.ends.get(entry.number) is entry
        is_paced = self.tasks.branches or self._pace.precedes_a_cancel(entry)
        if record := self.log.awaited_call(entry):
            new = () if self._ticks else (each for each in self._held if each.number < 0)
            if (twin := next((each for each in new if self.log.is_twin(each.signature, record)), None)) is None:
                return False if self.log.is_reordered else self._stall(record)
            self._attach(twin, self.log.unclaimed.pop(entry.number))
            return True
        if is_end and call and not call.answer.done():
            if entry.what == "cancel" or call.obstacle:
                return self._stall(entry)
            if not (call.is_finished and self._may_return):
                return False
            if is_paced and (seconds := self._pace.time_to(entry)) > 0:
                self._set_timer(seconds, self._advance)
                return False
        self._pace.move_past(entry, is_alone=not is_paced)
        self._set_timer(None)
        self.view.follow(entry)
        if is_end and call and not call.answer.done():
            self._return(call, entry)
        return True

    def _stall(self, entry: Entry) -> bool:
        """Wait for the function to make or cancel the call in `entry`. A timer of its own may have to run out first."""
        if self._timer is None and self._open and not self._ticks:
            new = [call for call in self._held if call.number < 0]
            is_own = entry.signature and not entry.signature.branch and any(not c.signature.branch for c in new)
            since = self._pace.last_at if new and not self._pace.follows_a_cancel else 0
            is_certain = (is_own and not self._pace.follows_a_cancel) or (
                self.log.has_varied and not self._strict and entry.what == "call"
            )
            self._set_timer(0 if is_certain else PATIENCE + max(0, entry.at - since), self._diverge, entry)
        return False

    def _diverge(self, entry: Entry) -> None:
        self._timer = None
        if self.log.give_up_order(
            entry, {call.signature.branch for call in self._open}, LiveLabels(self.tasks.branches)
        ):
            return self._advance()
        if (entry.what == "cancel" or self._pace.follows_a_cancel) and self._pace.may_restart(is_slow=False):
            return self._halt(OutOfStep())
        self.log.has_varied = True
        if self._match() or self.ending:
            return self._advance()
        call = self._claimed.get(entry.number)
        if self._strict:
            new = next((f"it makes {each.signature}" for each in self._held if each.number < 0), "it does not")
            return self._halt(self.log.difference(entry, new))
        if entry.what == "cancel" and call:
            self._held[call] = None
        self.log.position += 1
        self._advance()

    def _match(self) -> bool:
        """Look for a record for each new call once more, and less strictly. Return whether any was found."""
        new = [call for call in self._held if call.number < 0]
        is_ahead = self.log.is_reordered and self.log.is_replaying
        claim = partial(self.log.claim_ahead, alive=LiveLabels()) if is_ahead else self.log.claim_any
        for call in new:
            if call.number < 0 and (record := claim(call.signature)):
                self._attach(call, record)
        for call in () if self._strict or is_ahead else new:
            if call.number >= 0 or not (namesake := self.log.namesake(call.signature)):
                continue
            if call.signature.kind not in ("run", "ask"):
                self._halt(self.log.difference(namesake, f"it makes {call.signature}"))
            elif record := self.log.stand_in(call.signature, namesake, self._pace.elapsed):
                self._attach(call, record)
        return any(call.number >= 0 for call in new)

    def _release(self) -> None:
        if self.log.unclaimed:
            self._match()
        held, self._held = self._held, {}
        for call in () if self.ending else held:
            if call.number < 0:
                self._number(call)
            # Keys alone tell the updates of a tool that has no branches apart, which saves most tools a checkpoint.
            if self._strict or self.tasks.branches or call.signature.kind not in ("update", "note"):
                self.log.write()
            self._runner.start(call, self.log.seen)

    def _return(self, call: Call, logged: Entry | None = None) -> None:
        self._open.pop(call)
        is_update = call.signature.kind == "update" and not call.error
        is_logged = logged or (self.log.is_replaying and call.number in self.log.ends)
        if call.error and self._turn.is_fatal(call.error):
            self._fatal = call.error
        elif not (is_logged or self.is_stopping):
            entry = Entry(what="raise" if call.error else "return", number=call.number, at=self._pace.elapsed)
            entry.error = pack_error(call.error) if call.error else None
            self.log.add(self.view.see(entry, call.value) if is_update else entry)
        if call.error:
            call.answer.set_exception(call.error)
        else:
            call.answer.set_result(self.view.context if is_update and logged else call.value)
        self.view.has_read = False
        self._stir()

    def _cancel(self, call: Call) -> None:
        """The function no longer wants the call's answer, even one that it was about to get."""
        self._drop(call, None)
        if self.ending or self.is_stopping or call.is_cancelled or not self.tasks.main:
            return None
        call.is_cancelled = True
        end = self.log.ends.get(call.number)
        if end and end.what != "cancel" and self.log.is_replaying:
            if self._pace.may_restart(is_slow=call.signature.kind in ("run", "turn") and not call.is_finished):
                return self._halt(OutOfStep())
            if self._strict:
                return self._halt(self.log.difference(end, "it cancels that call"))
        was_logged = end is not None and (end.what == "cancel" or self.log.is_replaying)
        if call.number >= 0 and not (was_logged or self._fatal):
            self.log.add(Entry(what="cancel", number=call.number, at=self._pace.elapsed))
            if call.task:
                self.log.write()
                if call.on_cancel:
                    call.on_cancel(call)
        self._stir()

    def _drop(self, call: Call, error: BaseException | None) -> None:
        self._open.pop(call, None)
        self._held.pop(call, None)
        if call.task:
            call.task.cancel()
        if error is None:
            call.answer.cancel()
        elif not call.answer.done():
            call.answer.set_exception(error)

    def _halt(self, ending: BaseException | None) -> None:
        """Unwind the function. No call that it makes from now on is performed, and its own result is ignored."""
        if self.ending:
            return
        self.ending = ending
        if self.tasks.main and not any(call.in_thread for call in self._open):
            self.tasks.main.cancel()
        for call in list(self._open):
            self._drop(call, self.ending if call.in_thread or not self.tasks.main else None)

    def _set_timer(self, seconds: float | None, *callback: Any) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None if seconds is None else self._loop.call_later(seconds, *callback)
