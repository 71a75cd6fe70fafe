"""The calls that a user's function has made on its `Context`, and which record a repeated call gets."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import count, islice
from typing import TYPE_CHECKING, Any

from covey.agents.core._checkpoints import CallSignature, Entry
from covey.agents.core._events import Checkpoint
from covey.runtime._errors import DefinitionError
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
        self.ends: dict[int, Entry] = {}
        """How each recorded call ended for the function, by its number."""
        self.retries: Counter[int] = Counter()
        """How often each call's error or cancellation has been set aside, so that it is made again."""
        self.unclaimed: dict[int, Entry] = {}
        """The recorded calls that this execution has not made yet."""
        self.has_varied = False
        self._by_identity: dict[tuple[str, ...], list[Entry]] = defaultdict(list)
        self._kinds: Counter[str] = Counter()
        self._repeated: set[int] = set()
        self._since_last_call: list[Entry] = []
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
        elif entry.what == "retry":
            for failed in self._since_last_call:
                if self.ends.pop(failed.number, None):
                    self.retries[failed.number] += 1
        elif entry.what in ("return", "raise", "cancel"):
            self.ends[entry.number] = entry
        self._track(entry)

    def _track(self, entry: Entry) -> None:
        if entry.what in ("call", "retry"):
            self._since_last_call = []
        elif entry.what in ("raise", "cancel"):
            self._since_last_call.append(entry)

    def claim(self, signature: CallSignature, *, any_branch: bool) -> Entry | None:
        """The earliest unclaimed record of the same call by the same branch, or else if allowed by another."""
        identities = [_identity(signature), *([_identity(replace(signature, key=""))] if signature.key else [])]
        for same_branch in (True, False) if any_branch else (True,):
            for records in filter(None, map(self._by_identity.get, identities)):
                for at, record in enumerate(records):
                    is_open = self.unclaimed.get(record.number) is record
                    if is_open and not (same_branch and _signature(record).branch != signature.branch):
                        del records[at]
                        return self.unclaimed.pop(record.number)
        return None

    def read_ahead(self, position: int) -> Entry | None:
        """The read at `position`, or after only calls from there. Its branch may now be first where it was not."""
        entry = next((each for each in islice(self.past, position, None) if each.what != "call"), None)
        return entry if entry and entry.what == "read" else None

    def namesake(self, signature: CallSignature) -> Entry | None:
        """The unclaimed record that is most likely the same call with another input."""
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
        self._track(entry)

    def fail(self) -> None:
        """Note that the function has failed, so that trying it again tries the calls that made it fail."""
        if self._since_last_call:
            self.add(Entry(what="fail", number=self._turn.run.failures))
            self.write()

    def write(self) -> None:
        """Put the new entries in the journal, ahead of whatever the function does because of them."""
        if self._unwritten:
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
