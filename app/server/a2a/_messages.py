"""What a client's message does: it starts a run, or answers a question. Sent again, it does nothing more."""

import json
from hashlib import blake2b
from typing import Any

from a2a import types
from a2a.utils.errors import ContentTypeNotSupportedError, InvalidParamsError
from google.protobuf.json_format import Error as ProtobufError
from pydantic import ValidationError

from covey.agents.a2a._parts import as_data, media_in, text_of
from covey.agents.core._messages import LONGEST_TASK, Message
from covey.agents.core._questions import Answer, Question, check_answer
from covey.agents.runs._run import Run
from covey.runtime._errors import DefinitionError
from covey.runtime._names import LONGEST_ID
from covey.runtime._run_record import RunKey
from covey.runtime._store import Store
from covey.server._access import Caller
from covey.server._answers import AnswerBody
from covey.server._http import Refused
from covey.server._service import Service, check_may_answer, key_of, run_id_for
from covey.server.a2a._card import INPUT_MODES

REPLY = "a2a:"
"""How the letters begin that tie a message to the question that it answers. The run never reads them."""
MOST_REPLIES = 1_000
MOST_PARTS = 1_000


def check_message(message: types.Message) -> None:
    if message.role != types.Role.ROLE_USER:
        raise InvalidParamsError("A client's message has the role ROLE_USER.")
    if max(len(message.message_id), len(message.context_id), len(message.task_id)) > LONGEST_ID:
        raise InvalidParamsError(f"The id of a message, a context or a task has at most {LONGEST_ID} characters.")
    if len(message.parts) > MOST_PARTS or not all(part.WhichOneof("content") for part in message.parts):
        raise InvalidParamsError(f"A message has at most {MOST_PARTS:,} parts, each with text, raw, url or data.")
    try:
        as_data(message)
    except (ValueError, ProtobufError):
        raise InvalidParamsError("A number in a message must be finite.") from None
    for media in media_in(message.parts):
        if media.media_type.partition(";")[0].strip().lower() not in INPUT_MODES:
            raise ContentTypeNotSupportedError(
                f'A file of the type "{media.media_type:.100}" is not taken. The types are: {", ".join(INPUT_MODES)}.'
            )


async def start(service: Service, caller: Caller, message: types.Message) -> Run[Any]:
    """The run's id is made from the message, so the same message joins its run, on any server of the store."""
    text, media = _text(message), media_in(message.parts)
    if not (text or media) or len(text) > LONGEST_TASK:
        raise InvalidParamsError(f"A message has a file, or text of 1 to {LONGEST_TASK:,} characters.")
    task = Message("user", text, media=media, opaque={"a2a": {"message_id": message.message_id}})
    try:
        service.team.read_task(task)
    except DefinitionError as error:  # It is about the caller's own input, which a workflow may want typed.
        raise InvalidParamsError(str(error)) from None
    id = run_id_for(caller, "a2a", service.team.name, message.context_id, _digest(message))
    # A client is free to leave a task unanswered and open the next, which must not wait behind it.
    conversation = message.context_id or f"context-{id}"
    return await service.start(caller, task, run_id=id, conversation=conversation, while_waiting="continue")


def first_message_id(task: Message) -> str:
    return str((task.opaque or {}).get("a2a", {}).get("message_id", ""))


async def reply(
    service: Service, caller: Caller, run: Run[Any], message: types.Message, asked: Question | None
) -> bool:
    """Answer the question that the message names, or else the one that is `asked`. False if there is none.

    Which one it answered is stored first. Sent again, it would otherwise answer the run's next question too.
    """
    store, key, letter_key = service.runtime.store, key_of(run), REPLY + _digest(message)
    letters = {name: letter for name, letter in await store.inbox.letters(key) if name.startswith(REPLY)}
    questions = (await service.manager.snapshot(key)).asked
    if (letter := letters.get(letter_key)) is None:
        if asked is None:
            return False
        if len(letters) >= MOST_REPLIES:
            raise Refused(409, "too_many_messages", f"A task takes {MOST_REPLIES:,} messages. Start another.")
        if (named := questions.get(str(_fields(message).get("question_id", asked.id)))) is None:
            raise Refused(404, "unknown_question", 'The task has no such question. See its "covey.pending".')
        check_may_answer(caller, named.question)
        _answer(message, named.question)
        letter = {"question_id": named.question.id, "message_id": message.message_id}
        letter = await store.inbox.post(key, letter_key, letter)
    question = questions[letter["question_id"]].question
    await service.answer(caller, run, question.id, _answer(message, question))
    return True


async def reply_ids(store: Store, run: RunKey) -> dict[str, str]:
    """The id of the message that answered each question."""
    letters = [letter for name, letter in await store.inbox.letters(run) if name.startswith(REPLY)]
    return {letter["question_id"]: letter["message_id"] for letter in letters}


def _answer(message: types.Message, question: Question) -> Answer:
    """Data with an `action` is an answer as /v1/runs takes it. Other text is a reply, or the name of an action."""
    if media_in(message.parts):
        raise ContentTypeNotSupportedError("An answer is text or data. Send a file with a new task.")
    text, is_open = _text(message), question.kind in ("input", "paused")
    fields = _fields(message) or ({"action": "reply", "text": text} if is_open else {"action": text.strip().lower()})
    try:
        answer = AnswerBody.model_validate(fields | {"question_id": question.id}).answer
        check_answer(question, answer)
    except ValidationError as error:
        example = '{"action": "reply", "text": "..."}' if is_open else '{"action": "reject", "reason": "..."}'
        fault = f"{error.errors()[0]['msg']:.300}"
        raise Refused(400, "invalid_answer", f"The answer is not valid: {fault}. One that is: {example}") from None
    except DefinitionError as error:
        raise Refused(400, "invalid_answer", f"{error!s:.500}") from None
    return answer


def _fields(message: types.Message) -> dict[str, Any]:
    sent = (as_data(part.data) for part in message.parts if part.HasField("data"))
    return next((data for data in sent if isinstance(data, dict) and "action" in data), {})


def _text(message: types.Message) -> str:
    return "\n".join(filter(None, map(text_of, message.parts)))


def _digest(message: types.Message) -> str:
    """The content counts too, so that a client which reuses an id is never given the result of another message."""
    whole = json.dumps([message.message_id, [as_data(part) for part in message.parts]], sort_keys=True)
    return blake2b(whole.encode(), digest_size=16).hexdigest()
