"""The calls that a user's function has made on its `Context`, and which record a repeated call gets."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from difflib import SequenceMatcher
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

from covey.agents.core._checkpoints import CallSignature, Entry
from covey.agents.core._errors import changed_in_replay
from covey.agents.core._events import Checkpoint
from covey.agents.core._layers import layers_for
from covey.agents.engine._branch_labels import LiveLabels, are_twins, does_the_same
from covey.agents.engine._last_errors import LastErrors
from covey.runtime._errors import DefinitionChanged, DefinitionError
from covey.runtime._events import Decided
from covey.runtime._log import get_logger

if TYPE_CHECKING:
    from covey.agents.engine._turn import Turn

log = get_logger("runs")

MOST_CALLS = 100_000
_ALIKE = 0.5
"""The similarity, from 0 to 1, above which two tasks count as one whose text varies."""


class CallLog:
    """The entries that earlier executions of a function left in the journal, and those that this one adds.

    A call is matched to a record by what it is, and never by its position alone.
    """

    def __init__(self, turn: Turn, key: str, *, retrying: bool) -> None:
        self._turn, self._key = turn, key
        self.past: list[Entry] = []
        self.position = 0
        """How many of the `past` entries this execution has followed."""
        self.ends: dict[int, Entry] = {}
        """How each recorded call ended for the function, by its number."""
        self.retries: Counter[int] = Counter()
        """How often each call's error or cancellation has been set aside, so that it is made again."""
        self.unclaimed: dict[int, Entry] = {}
        """The recorded calls that this execution has not made yet."""
        self.unordered: set[int] = set()
        """Calls that got their turn only because another failed. Now that it is retried, they may come later."""
        self.has_varied = self.was_cut_short = False
        self.is_reordered = False
        """Whether tasks that take turns, as at a semaphore, have started in another order than the logged one."""
        self._by_identity: dict[tuple[str, ...], list[Entry]] = defaultdict(list)
        self._kinds: Counter[str] = Counter()
        self._repeated: set[int] = set()
        self._branches: set[str] = set()
        self._last_errors = LastErrors()
        self.first_sight: Entry | None = None
        """The new entry that has the whole context, until it is written."""
        self._unwritten: list[Entry] = []
        self._checkpoints = 0
        while checkpoint := turn.recorded(f"{key}/checkpoint/{self._checkpoints}", Checkpoint):
            self._checkpoints += 1
            for entry in checkpoint.entries:
                self._load(entry)
        if self.past and self.past[-1].what == "fail" and (retrying or self.past[-1].number < turn.run.failures):
            self._load(retry := Entry(what="retry"))
            self._unwritten.append(retry)
        self._numbers = count(len(self.unclaimed))
        self.seen: dict[str, Any] = {}
        """What format 1 kept in place of entries: the context by "state/CALLS", and errors by their call's key."""
        for number in count():
            if (seen := turn.recorded(f"{key}/seen/{number}", Decided)) is None:
                break
            self.seen |= seen.value

    @property
    def is_replaying(self) -> bool:
        return self.position < len(self.past)

    def skip_the_rest(self) -> None:
        self.was_cut_short |= self.is_replaying
        self.position = len(self.past)

    def _load(self, entry: Entry) -> None:
        self.past.append(entry)
        if entry.signature:
            if entry.number in self.unclaimed:
                self._repeated.add(entry.number)
                self.has_varied = True
            self.unclaimed[entry.number] = entry
            self.ends.pop(entry.number, None)
            self._by_identity[_identity(entry.signature)].append(entry)
            self._kinds[entry.signature.kind] += 1
            self._branches.add(entry.signature.branch)
        elif entry.what == "retry":
            self.unordered |= self._last_errors.bystanders
            for number in self._last_errors.numbers:
                if self.ends.pop(number, None):
                    self.retries[number] += 1
        elif entry.what in ("return", "raise", "cancel"):
            self.ends[entry.number] = entry
        self._last_errors.follow(entry)

    def claim(self, signature: CallSignature, *others: Callable[[str], bool]) -> Entry | None:
        """The earliest unclaimed record of the same call by the same branch, or else by one that `others` accept."""
        identities = [_identity(signature), *([_identity(replace(signature, key=""))] if signature.key else [])]
        for accepts in (signature.branch.__eq__, *others):
            for records in filter(None, map(self._by_identity.get, identities)):
                for at, record in enumerate(records):
                    if self.unclaimed.get(record.number) is record and accepts(_signature(record).branch):
                        del records[at]
                        return self.unclaimed.pop(record.number)
        return None

    def claim_any(self, signature: CallSignature) -> Entry | None:
        return self.claim(signature, partial(are_twins, signature.branch), self._may_take_from(signature))

    def claim_ahead(self, signature: CallSignature, alive: LiveLabels) -> Entry | None:
        """For a call that is ahead of its place in the log: any record but that of a task which is yet to come."""
        may_take = self._may_take_from(signature)
        return self.claim(
            signature, partial(are_twins, signature.branch), lambda branch: branch not in alive and may_take(branch)
        )

    def _may_take_from(self, signature: CallSignature) -> Callable[[str], bool]:
        """Whose records a call may have, besides its own task's. Any will do if the inputs are known to be equal.

        All updates look alike. So one takes another task's record only if that task seems to be its own under an old
        label: its new one is not in the log, and no other task has the old one.
        """
        if signature.kind != "update":
            return lambda branch: True
        if signature.branch in self._branches:
            return lambda branch: False
        alive = LiveLabels()
        return lambda branch: does_the_same(branch, signature.branch) or branch not in alive

    def awaited_call(self, entry: Entry) -> Entry | None:
        """The record of the call that the function has to make before `entry` can be followed, if there is one."""
        record = self.unclaimed.get(entry.number)
        is_due = self.ends.get(entry.number) is entry if entry.number in self.unordered else record is entry
        return record if is_due else None

    def is_twin(self, signature: CallSignature, record: Entry) -> bool:
        """Whether `record` is of the same call, by a task that differs at most in what it has closed over."""
        was = _signature(record)
        return _identity(was) == _identity(signature) and are_twins(was.branch, signature.branch)

    def give_up_order(self, entry: Entry, open_branches: set[str], alive: LiveLabels) -> bool:
        """Stop following the log strictly if the task that is to make the call in `entry` has been overtaken.

        That task must be `alive`, while one that comes after it in the log has a call open. What is logged from then
        on is in an order that no replay may be able to follow, so that is noted for the later ones.
        """
        if entry.signature and any(each.what == "reorder" for each in self.past):
            self.is_reordered = True
        elif entry.signature and entry.signature.branch:
            reached = {each.signature.branch for each in self.past[: self.position] if each.signature} | {""}
            is_ahead = any(not any(are_twins(branch, each) for each in reached) for branch in open_branches)
            if is_ahead and entry.signature.branch in alive:
                self.is_reordered = True
                self.add(Entry(what="reorder"))
        return self.is_reordered and entry.what == "call"

    def ended_in_format_1(self, kind: str) -> bool:
        """Whether the next new call of a kind is one that the release of format 1 answered without yielding."""
        if self._turn.run.format != 1 or self.unclaimed:
            return False
        key = f"{self._key}/{kind}/{self._kinds[kind]}"
        return key in self.seen or (kind != "run" and bool(self._turn.run.steps.outcome(f"{self._turn.path}/{key}")))

    def difference(self, entry: Entry, now: str) -> DefinitionChanged:
        """The error for a function that did what `entry` says, and does something else `now`."""
        made = next(each.signature for each in self.past if each.signature and each.number == entry.number)
        did = {"call": "made", "cancel": "cancelled"}.get(entry.what, "had the result of")
        now += " with another input" if now == f"it makes {made}" else ""
        return changed_in_replay(
            f'Run "{self._turn.run.run_id}" cannot go on, because "{self._turn.member.name}" has changed or is not '
            f"deterministic. Before, it {did} {made} here, and now {now}."
        )

    def read_ahead(self) -> Entry | None:
        """The next entry if it is a read, or a read after only calls. Its branch may now be first where it was not."""
        later = (self.past[at] for at in range(self.position, len(self.past)))
        entry = next((each for each in later if each.what != "call"), None)
        return entry if entry and entry.what == "read" else None

    def namesake(self, signature: CallSignature) -> Entry | None:
        """The unclaimed record that is most likely the same call with another input."""
        if signature.kind in ("update", "files"):  # The first has no input on record, and other content is a new write.
            return None
        wanted = signature.kind, signature.name, signature.key
        records = [each for each in self.unclaimed.values() if _name(_signature(each)) == wanted]
        own = [each for each in records if _signature(each).branch == signature.branch]
        return max((own or records)[:100], key=lambda each: _likeness(signature, _signature(each)), default=None)

    def stand_in(self, signature: CallSignature, record: Entry, at: float) -> Entry | None:
        """The record for a task or a question of a tool or a `CustomAgent` whose text differs from that of `record`.

        Such functions need not be deterministic, so a text may vary while the code stays the same. If this returns
        None, the call is a different one.
        """
        was, turn = _signature(record), self._turn
        fields = {"run_id": turn.run.run_id, "was": str(was), "now": str(signature)}
        if signature.kind == "ask":
            del self.unclaimed[record.number]
            if (record.number in self._repeated or turn.run.format == 1) and was.code == signature.code:
                log.warning("a question varies between replays, and keeps its answer. Give it a key=", **fields)
                return record
            log.warning("a question has changed, so it is asked again", **fields)
            self.ends.pop(record.number, None)
            return self.add_call(signature, at, record.number)
        if was.code == signature.code or _likeness(signature, was) > _ALIKE:
            log.warning("a task varies between replays, and keeps its result. Give it a key=", **fields)
            return self.unclaimed.pop(record.number)
        log.warning("a task is not the recorded one, so it is run as a new step", **fields)
        return None

    def add_call(self, signature: CallSignature, at: float, number: int | None = None) -> Entry:
        """Give a new call its number and key. Keys count by kind, as in format 1, whose steps are thus found again."""
        if (number := next(self._numbers) if number is None else number) >= MOST_CALLS:
            raise DefinitionError(
                f"A function may make {MOST_CALLS:,} calls on its Context. Carry on in a new run with ctx.start."
            )
        key = f"{signature.kind}/{self._kinds[signature.kind]}"
        self._kinds[signature.kind] += 1
        self.add(entry := Entry(what="call", number=number, at=at, signature=signature, key=key))
        return entry

    def add(self, entry: Entry) -> None:
        self._unwritten.append(entry)
        self._last_errors.follow(entry)

    def fail(self) -> None:
        """Note that the function has failed, so that trying it again tries the calls that made it fail."""
        if self._last_errors.numbers:
            self.add(Entry(what="fail", number=self._turn.run.failures))
            self.write()

    def write(self) -> None:
        """Put the new entries in the journal, ahead of whatever the function does because of them."""
        if self._unwritten:
            if first := self.first_sight:
                self.first_sight, run = None, self._turn.run
                if layers := layers_for(first.changed, run.layers):
                    first.changed, first.layers, run.layers = {}, layers, layers
            self._turn.finish(f"{self._key}/checkpoint/{self._checkpoints}", Checkpoint(entries=(*self._unwritten,)))
            self._checkpoints, self._unwritten = self._checkpoints + 1, []


def _signature(record: Entry) -> CallSignature:
    assert record.signature is not None
    return record.signature


def _name(signature: CallSignature) -> tuple[str, ...]:
    return signature.kind, signature.name, signature.key


def _identity(signature: CallSignature) -> tuple[str, ...]:
    return *_name(signature), "" if signature.key else signature.digest


def _likeness(one: CallSignature, other: CallSignature) -> float:
    """How alike two inputs are, without the words that have a digit in them, such as times and ids."""
    first, second = (re.sub(r"[^\s\"]*\d[^\s\"]*", "0", each.preview) for each in (one, other))
    return SequenceMatcher(None, first, second).ratio()
