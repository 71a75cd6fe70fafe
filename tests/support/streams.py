"""What a reader of a run's events would have on its screen."""

from covey import ReasoningDelta, TextDelta, TextReset, ToolCallDelta


class Shown:
    """The pieces that no `TextReset` has voided, joined. `calls` has each call's tool and arguments."""

    def __init__(self, events):
        self.pieces = []
        for event in events:
            if isinstance(event, TextReset):
                self.pieces = [piece for piece in self.pieces if piece.path != event.path]
            elif isinstance(event, TextDelta | ReasoningDelta | ToolCallDelta):
                self.pieces.append(event)
        self.text = "".join(piece.text for piece in self.of(TextDelta))
        self.reasoning = "".join(piece.text for piece in self.of(ReasoningDelta))
        calls = {}
        for piece in self.of(ToolCallDelta):
            _, so_far = calls.get((piece.path, piece.index), ("", ""))
            calls[piece.path, piece.index] = piece.tool, so_far + piece.arguments
        self.calls = list(calls.values())

    def of(self, kind):
        return [piece for piece in self.pieces if isinstance(piece, kind)]


async def streamed(member, task="Hi", **options):
    """What was shown of a run, and its result."""
    async with member.stream(task, **options) as run:
        return Shown([event async for event in run]), run.result
