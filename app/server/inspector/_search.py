"""Finding runs by a part of their text, or of the name of their team or scope. The index knows only whole names."""

from collections.abc import AsyncIterator
from typing import Any

from covey._reading import newest
from covey.agents.runs._runs import RunInfo, Runs


class Scan:
    """Looks through the newest runs. `filters` are those of `Runs.list`.

    A team or a scope that some run has means just that one. Any other means every name that contains it.
    """

    def __init__(self, runs: Runs, text: str = "", **filters: Any) -> None:
        self._runs, self._text, self._filters = runs, text.strip().casefold(), filters
        self.parts: dict[str, str] = {}
        """Those of the filters "team" and "scope" that are taken as part of a name."""
        self.seen = 0
        self.last: RunInfo | None = None

    @classmethod
    async def of(cls, runs: Runs, text: str = "", **filters: Any) -> "Scan":
        scan = cls(runs, text, **filters)
        for name in ("team", "scope"):
            alone: dict[str, Any] = {"scope": None, name: filters.get(name)}
            if filters.get(name) and not await runs.list(limit=1, **alone):
                scan.parts[name] = filters[name].strip().casefold()
        return scan

    @property
    def is_search(self) -> bool:
        """Whether it reads runs that do not match."""
        return bool(self._text or self.parts)

    async def among(self, most: int) -> AsyncIterator[RunInfo]:
        """Those of the newest `most` runs that match."""
        async for run in newest(self._runs, most, **self._filters | dict.fromkeys(self.parts)):
            self.seen, self.last = self.seen + 1, run
            texts = f"{run.id}\n{run.task}\n{run.error or ''}\n{run.conversation or ''}" if self._text else ""
            has_parts = all(part in getattr(run, name).casefold() for name, part in self.parts.items())
            if has_parts and self._text in texts.casefold():
                yield run
