"""Which of a failed function's calls are made again when its run is resumed."""

from covey.agents.core._checkpoints import Entry


class LastErrors:
    """The errors and cancellations that the function has not acted on by making another call, as to compensate.

    An error also frees a semaphore for some other task. Such a bystander's call does not count unless it ends.
    """

    def __init__(self) -> None:
        self.numbers: list[int] = []
        self.bystanders: set[int] = set()
        self._has_branch_failed = False
        self._branches: dict[int, str] = {}
        self._involved = {""}
        """The function's own task, and those that had the errors."""

    def follow(self, entry: Entry) -> None:
        if entry.signature:
            branch = self._branches[entry.number] = entry.signature.branch
            if self._has_branch_failed and branch not in self._involved:
                self.bystanders.add(entry.number)
            else:
                self._forget()
        elif entry.what == "retry" or (entry.what in ("return", "raise") and entry.number in self.bystanders):
            self._forget()
        if entry.what in ("raise", "cancel"):
            self.numbers.append(entry.number)
            self._involved.add(branch := self._branches.get(entry.number, ""))
            self._has_branch_failed |= entry.what == "raise" and bool(branch)

    def _forget(self) -> None:
        self.numbers, self.bystanders, self._involved, self._has_branch_failed = [], set(), {""}, False
