"""What is usual among many runs."""

import math
from collections.abc import Sequence

from covey.runtime._run_record import Status

JUDGED: tuple[Status, ...] = ("completed", "failed", "exhausted")
"""The statuses of the runs that figures are made from. A cancelled run says nothing of how a team works."""
FEWEST = 20
"""The number of runs below which nothing counts as usual."""


def percentile(ordered: Sequence[float], rank: int) -> float | None:
    """By nearest rank, so it is a value that occurred."""
    return ordered[math.ceil(len(ordered) * rank / 100) - 1] if ordered else None


def fence(ordered: Sequence[float]) -> float | None:
    """Tukey's outer fence, but at least three times the median: runs that hardly vary have no outliers."""
    if len(ordered) < FEWEST:
        return None
    low, median, high = (percentile(ordered, rank) or 0.0 for rank in (25, 50, 75))
    return max(high + 3 * (high - low), 3 * median) or None
