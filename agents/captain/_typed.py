"""A value of a given type, written by a model: a captain's `output`, or the task of a workflow."""

from collections.abc import Sequence
from itertools import count
from typing import Any

from covey.agents.calls._model_call import call_model
from covey.agents.calls._output import OutputFormat
from covey.agents.core._errors import OutputError
from covey.agents.core._events import ModelFinished
from covey.agents.core._messages import Message
from covey.agents.core._transcript import Transcript
from covey.agents.engine._turn import Turn
from covey.agents.models._model import ModelError
from covey.agents.models._pool import ModelSpec
from covey.runtime._events import Decided

_TRIES = 3
"""How often the last model is asked."""


async def typed_value(
    turn: Turn, key: str, form: OutputFormat, prompt: Transcript, models: Sequence[ModelSpec | None], cap: int | None
) -> Any:
    """Ask each of `models` in turn until a reply is valid. An invalid one goes back with its fault."""
    tries = 0
    for attempt in count():
        path, is_last = f"{key}/{attempt}/model", attempt >= len(models) - 1
        # A model that failed stays passed over, or a replay would ask it again and might take another way.
        if turn.recorded(passed_over := f"{key}/{attempt}/passed_over", Decided):
            continue
        tries += is_last and not turn.recorded(path, ModelFinished)  # so that a resumed run tries anew
        try:
            reply = await call_model(
                turn, path, models[-1 if is_last else attempt], prompt, output=form.schema, max_tokens=cap
            )
        except ModelError:
            if is_last:
                raise
            turn.settle(passed_over, True)
            continue
        try:
            return form.read(reply.message.text, truncated=reply.truncated)
        except ValueError as error:
            if tries == _TRIES:
                raise OutputError(f'"{turn.member.name}" got no valid {form.schema.name}: {error}.') from None
            again = Message("user", f"That answer is not valid: {error}\nAnswer again, with only the JSON.")
            prompt = prompt.plus([reply.message, again])
