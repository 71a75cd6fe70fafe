"""What one attempt at a paid tool has cost."""

from dataclasses import dataclass

from covey.agents.core._usage import dollars
from covey.runtime._log import get_logger

log = get_logger("tools")


@dataclass(slots=True)
class Bill:
    """Amounts are picodollars. The `most` was reserved, and the tool may have `reported` what it really spent."""

    tool: str
    most: int
    reported: int | None = None

    def add(self, amount: int) -> None:
        self.reported = (self.reported or 0) + amount
        if self.reported > self.most:
            spent, cost = str(dollars(self.reported)), str(dollars(self.most))
            log.warning("a tool spent more than its cost", tool=self.tool, spent=spent, cost=cost)

    def total(self, *, is_complete: bool) -> int:
        """A tool that was cut short may have spent more than it had reported by then."""
        return self.reported if is_complete and self.reported is not None else max(self.most, self.reported or 0)
