"""What one attempt at a paid tool has cost."""

from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Any

from covey.agents.core._errors import ToolError
from covey.agents.core._usage import dollars
from covey.runtime._log import get_logger

log = get_logger("tools")


@dataclass(slots=True)
class Bill:
    """Amounts are picodollars. The `most` was reserved, and the tool may have `reported` what it really spent."""

    tool: str
    most: int
    reported: int | None = None
    has_begun: bool = False
    has_ended: bool = False
    """Whether the function returned or raised `ToolError`. If not, it may have spent more than it had reported."""

    async def metering(self, function: Awaitable[Any]) -> Any:
        """Await the tool's own function. What middleware makes of its outcome has no bearing on the bill."""
        self.has_begun = True
        try:
            value = await function
        except ToolError:
            self.has_ended = True
            raise
        self.has_ended = True
        return value

    def add(self, amount: int) -> None:
        self.reported = (self.reported or 0) + amount
        if self.reported > self.most:
            spent, cost = str(dollars(self.reported)), str(dollars(self.most))
            log.warning("a tool spent more than its cost", tool=self.tool, spent=spent, cost=cost)

    @property
    def total(self) -> int:
        if not self.has_begun or (self.has_ended and self.reported is not None):
            return self.reported or 0
        return max(self.most, self.reported or 0)
