"""Answers, signals and feedback, as they come over HTTP."""

import os
from time import time
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from covey.agents.core._questions import Answer, read_answer
from covey.agents.runs._run import Run
from covey.runtime._errors import DefinitionError
from covey.runtime._run_record import RunKey
from covey.runtime._store import Store
from covey.server._http import Refused, storable

FEEDBACK = "feedback:"
MOST_FEEDBACK = 100

_FIELDS = {
    "approve": {"arguments"},
    "reject": {"reason"},
    "retry": set(),
    "done": {"result"},
    "reply": {"text"},
    "take_over": {"text"},
}
_DETAILS = set[str]().union(*_FIELDS.values())


class AnswerBody(BaseModel):
    """An answer in the form that the journal gives it, with the question that it is for."""

    model_config = ConfigDict(extra="forbid")

    question_id: Annotated[str, Field(max_length=200)]
    action: Literal["approve", "reject", "retry", "done", "reply", "take_over"]
    arguments: Annotated[dict[str, Any] | None, AfterValidator(storable)] = None
    reason: str = ""
    result: Annotated[Any, AfterValidator(storable)] = None
    text: str = ""

    @model_validator(mode="after")
    def _fits_its_action(self) -> Self:
        if stray := (self.model_fields_set & _DETAILS) - _FIELDS[self.action]:
            raise ValueError(f'"{self.action}" takes no "{min(stray)}"')
        if "text" in _FIELDS[self.action] - self.model_fields_set:
            raise ValueError(f'"{self.action}" needs "text"')
        return self

    @property
    def answer(self) -> Answer:
        return read_answer({field: getattr(self, field) for field in ("action", *_FIELDS[self.action])})


async def give_answer(run: Run[Any], question_id: str, answer: Answer, by: str) -> None:
    try:
        await run.answer(question_id, answer, by=by)
    except DefinitionError as error:
        raise Refused(400, "invalid_answer", str(error)) from None


class SayBody(BaseModel):
    model_config = ConfigDict(extra="forbid")

    text: Annotated[str, Field(min_length=1)]


class SignalBody(BaseModel):
    model_config = ConfigDict(extra="forbid")
    name: str
    value: Annotated[Any, AfterValidator(storable)] = None
    id: str | None = None

    async def send(self, run: Run[Any], by: str) -> None:
        try:
            await run.signal(self.name, self.value, id=self.id, by=by)
        except DefinitionError as error:
            raise Refused(400, "invalid_signal", str(error)) from None


class Feedback(BaseModel):
    model_config = ConfigDict(extra="forbid")

    score: Annotated[float, Field(ge=0, le=1)] | None = None
    comment: Annotated[str, Field(max_length=10_000)] = ""

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.score is None and not self.comment:
            raise ValueError("give a score from 0 to 1, a comment, or both")
        return self

    async def keep(self, store: Store, run: RunKey, by: str) -> dict[str, Any]:
        """It is a letter that the run never reads, so it is deleted with the run."""
        if len(await read_feedback(store, run)) >= MOST_FEEDBACK:
            raise Refused(409, "too_much_feedback", f"A run takes feedback {MOST_FEEDBACK} times.")
        letter = {"score": self.score, "comment": self.comment, "by": by, "time": time()}
        await store.inbox.post(run, FEEDBACK + os.urandom(8).hex(), letter)
        return letter


async def read_feedback(store: Store, run: RunKey) -> list[dict[str, Any]]:
    return [letter for key, letter in await store.inbox.letters(run) if key.startswith(FEEDBACK)]
