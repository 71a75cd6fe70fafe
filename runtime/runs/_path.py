"""The paths that identify the steps of a run."""

from __future__ import annotations

ANY_TURN = "*"
"""In a pattern, the segment that stands for any turn's number. No member can have it as a name."""
AGAIN = "again:"
"""The start of the segment below which a member acts once more within one turn."""
BACKGROUND = "background:"
"""The start of the segment below which an agent's turn has one of its background tasks."""


class StepPath(tuple[str, ...]):
    """The segments of a path such as `support/billing/0/1/tool/2`. Events store it as text, which `str` gives back."""

    @classmethod
    def parse(cls, text: str) -> StepPath:
        return cls(text.split("/") if text else ())

    def __str__(self) -> str:
        return "/".join(self)

    @property
    def parent(self) -> StepPath:
        return StepPath(self[:-1])

    @property
    def name(self) -> str:
        return self[-1] if self else ""

    def prefixes(self) -> list[StepPath]:
        """The path of every step that encloses this one, outermost first, and then its own."""
        return [StepPath(self[:length]) for length in range(1, len(self) + 1)]

    def previous_turn(self) -> StepPath | None:
        """The path of the turn before, or None if this is not a turn."""
        return StepPath((*self.parent, str(int(self.name) - 1))) if self.name.isdecimal() else None

    def ends_with(self, *pattern: str) -> bool:
        pairs = zip(pattern, self[-len(pattern) :], strict=True)
        return len(self) > len(pattern) and all(want in (ANY_TURN, have) for want, have in pairs)

    def without_suffix(self, *pattern: str) -> StepPath:
        return StepPath(self[: -len(pattern)]) if self.ends_with(*pattern) else self

    def without_attempts(self) -> StepPath:
        return StepPath(segment for segment in self if not segment.startswith(AGAIN))

    def is_below(self, pattern: StepPath) -> bool:
        """Whether this step happened inside `pattern`. Where that names no attempt at a turn, any attempt counts."""
        matched = 0
        for segment in self:
            if matched == len(pattern):
                return True
            if pattern[matched] in (ANY_TURN, segment):
                matched += 1
            elif not segment.startswith(AGAIN):
                return False
        return False


def slug(name: str) -> str:
    """A member's name as one segment of a path."""
    return name.replace("%", "%25").replace("/", "%2F")
