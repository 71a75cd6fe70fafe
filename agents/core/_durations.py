"""Lengths of time as users write them."""

from datetime import timedelta

from covey.runtime._errors import DefinitionError

Duration = float | timedelta
_LONGEST = timedelta(days=36_500).total_seconds()


def seconds_of(duration: Duration, what: str) -> float:
    """A negative duration is a time that has passed, so it counts as none."""
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not seconds <= _LONGEST:
        raise DefinitionError(f"{what} takes seconds or a timedelta, up to 100 years, not {duration!r:.80}.")
    return max(0.0, float(seconds))
