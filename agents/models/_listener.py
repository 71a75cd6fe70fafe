"""How a model passes on more than text while it writes a reply."""

from collections.abc import Callable


class Listener:
    """An `on_text` that also takes reasoning and the arguments of calls. This base class ignores all three.

    It travels as the `on_text` of `Model.complete`, so a model that knows only text, or wraps another, needs no change.
    """

    def __call__(self, text: str) -> None:
        """Take a piece of the reply's text."""

    def reasoning(self, text: str) -> None:
        """Take a piece of the reply's readable reasoning."""

    def arguments(self, index: int, tool: str, text: str) -> None:
        """Take a piece of the JSON arguments of the reply's call at `index`."""


def listener_of(on_text: Callable[[str], None] | None) -> Listener:
    """`on_text` itself, or if that takes only text, a listener that ignores the rest."""
    return on_text if isinstance(on_text, Listener) else Listener()
