"""The reply that a team is writing for its user."""

from typing import Any

from covey.agents.core._events import TextDelta, TextReset
from covey.agents.members._member import Member
from covey.runtime._events import Event


def writes_text(team: Member[Any]) -> bool:
    """Whether its replies are worth sending in pieces. Those of a typed output may yet turn out to be invalid."""
    return all(member.output_type in (None, str) for member in team.blueprint.everyone)


class Draft:
    """The latest reply that is meant for the user, as far as it has been written."""

    def __init__(self) -> None:
        self.path: str | None = None
        self.pieces: list[str] = []

    def follow(self, event: Event) -> bool:
        """Whether the event changed it."""
        if isinstance(event, TextDelta) and event.for_user:
            if event.path != self.path:
                self.path, self.pieces = event.path, []
            self.pieces.append(event.text)
        elif isinstance(event, TextReset) and event.path == self.path:
            self.pieces = []
        else:
            return False
        return True

    @property
    def text(self) -> str:
        return "".join(self.pieces)
