"""What a user's function sees of its run apart from the results of its calls, kept the same on a replay."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from covey.agents.core._checkpoints import Entry
from covey.agents.core._context_updates import changes, with_changes
from covey.agents.core._layers import context_in
from covey.agents.engine._call_log import CallLog
from covey.agents.engine._past_contexts import PastContexts

if TYPE_CHECKING:
    from covey.agents.engine._turn import Turn


class RunView:
    """The shared context and the untrusted flag. For a `strict` function they change only when a call returns."""

    def __init__(self, turn: Turn, log: CallLog, strict: bool) -> None:
        self._steps, self._log, self._strict = turn.run.steps, log, strict
        self.context: dict[str, Any] | None = None
        self._logged: dict[str, Any] | None = None
        """What the log's entries add up to so far."""
        self.past = PastContexts(turn)
        self._untrusted = False
        self._last_followed: Entry | None = None
        self.has_read = False
        """Whether the function has looked since it was last given a result."""
        self.calls_made = 0

    def state(self, *, is_settled: bool = False) -> Any:
        """A function that is not strict may be polling, so it gets the latest whenever it `is_settled`."""
        log, is_first = self._log, not self.has_read
        self.has_read = True
        if log.is_replaying and is_first and (ahead := log.read_ahead()):
            self.follow(ahead)
        is_kept = log.is_replaying or not (is_first or log.seen or (is_settled and not self._strict))
        if is_kept and self.context is not None:
            return self.context
        data = log.seen.get(f"state/{self.calls_made}", self._steps.context)
        if not is_kept:
            self._log_read(data, is_first)
        return data

    def untrusted(self) -> bool:
        self.state()
        return self._untrusted

    def follow(self, entry: Entry) -> None:
        """Take in what a logged entry says that the function saw."""
        self._untrusted |= entry.untrusted
        self.has_read |= entry.what == "read"
        if entry.changed is not None and entry is not self._last_followed:  # A read may be taken in ahead of its turn.
            base = context_in(entry.layers) if entry.layers else self._logged
            self.context = self._logged = with_changes(base, entry.changed, entry.removed, entry.edits)
            self._last_followed = entry

    def see(self, entry: Entry, context: dict[str, Any]) -> Entry:
        """Note in `entry` how `context` differs from the one that the function saw last."""
        if self._log.is_reordered or self._log.was_cut_short:  # Edits might not fit what a replay has at this entry.
            entry.changed, entry.removed = context, tuple(self._logged or ())
            self._logged = (self._logged or {}) | context  # Each field that a replay may have by now.
        elif self._logged is None:
            entry.changed, self._logged, self._log.first_sight = context, context, entry
        else:
            entry.changed, entry.removed, entry.edits = changes(self._logged, context)
            self._logged = context
        self.context = context
        return entry

    def _log_read(self, data: Any, is_first: bool) -> None:
        entry = Entry(what="read", untrusted=self._strict and self._steps.untrusted and not self._untrusted)
        if data is not self.context and data is not None:
            self.see(entry, data)
        if is_first or entry.changed or entry.removed or entry.edits or entry.untrusted:
            self._untrusted |= entry.untrusted
            self._log.add(entry)
