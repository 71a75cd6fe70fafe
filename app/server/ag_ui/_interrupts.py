"""A run's questions as interrupts, and the entries that resume them as answers."""

from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Annotated, Any

from ag_ui import core as ui
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from covey.agents.core._questions import Answer, Approve, Done, Question, Reject, Retry
from covey.server._http import Refused, storable


class Decision(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    approved: bool
    reason: str = ""


class EditableDecision(Decision):
    edited_arguments: Annotated[dict[str, Any] | None, AfterValidator(storable), Field(alias="editedArgs")] = None


class Outcome(Decision):
    """For a call that was cut off. Approve it to run it again, or with a `result` to say that it had its effect."""

    result: Annotated[Any, AfterValidator(storable)] = None


_TEXT = TypeAdapter(str)
_PAYLOADS: dict[str, TypeAdapter[Any]] = {
    "approval": TypeAdapter(EditableDecision),
    "interrupted": TypeAdapter(Outcome),
    "input": _TEXT,
    "paused": _TEXT,
}


@dataclass(frozen=True, slots=True)
class InterruptId:
    """It says where the client's stream ended, as well as what was asked, so that any server can go on from there."""

    run: str
    seq: int
    question: str

    @classmethod
    def parse(cls, text: str) -> "InterruptId":
        try:
            run, seq, question = text.rsplit(":", 2)
            return cls(run, int(seq), question)
        except ValueError:
            raise unknown_interrupt(text) from None

    def __str__(self) -> str:
        return f"{self.run}:{self.seq}:{self.question}"


def unknown_interrupt(id: object) -> Refused:
    return Refused(404, "unknown_question", f'This thread has no interrupt "{id!s:.200}".')


def interrupt_for(question: Question, id: InterruptId, tool_call_id: str | None) -> ui.Interrupt:
    reasons = {"approval": "tool_call" if tool_call_id else "confirmation", "input": "input_required"}
    return ui.Interrupt(
        id=str(id),
        reason=reasons.get(question.kind, f"covey:{question.kind}"),
        message=question.prompt,
        tool_call_id=tool_call_id,
        response_schema=_PAYLOADS[question.kind].json_schema(),
        expires_at=datetime.fromtimestamp(question.deadline, UTC).isoformat() if question.deadline else None,
        metadata={"covey": asdict(question)},
    )


def answer_in(entry: ui.ResumeEntry, question: Question) -> Answer | None:
    """None if the person has given up a question that the run cannot go on without."""
    if entry.status == "cancelled":
        return None if _PAYLOADS[question.kind] is _TEXT else Reject("They cancelled it.")
    try:
        payload = _PAYLOADS[question.kind].validate_python(entry.payload)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, ("payload", *fault["loc"])))
        message = f'The answer to "{entry.interrupt_id}" does not fit its responseSchema. {where:.100}: {fault["msg"]}.'
        raise Refused(400, "invalid_answer", message) from None
    if isinstance(payload, str):
        return payload
    if not payload.approved:
        return Reject(payload.reason)
    if isinstance(payload, Outcome):
        return Done(payload.result) if "result" in payload.model_fields_set else Retry()
    return Approve(_edits(question.arguments or {}, payload.edited_arguments))


def _edits(asked: dict[str, Any], whole: dict[str, Any] | None) -> dict[str, Any] | None:
    """The protocol's edit replaces all the arguments, so one that it leaves out must not be kept unseen."""
    if whole is None:
        return None
    if missing := [name for name in asked if name not in whole]:
        raise Refused(400, "invalid_answer", f'editedArgs must have all the arguments, and lacks "{missing[0]}".')
    return {name: value for name, value in whole.items() if (name, value) not in asked.items()} or None
