"""Which of a run's questions still need an answer."""

from collections.abc import Container, Sequence

from covey.agents.core._events import QuestionAnswered, QuestionAsked, RunEnded
from covey.agents.core._questions import Question
from covey.agents.runs._signals import answer_key
from covey.agents.runs._snapshot import RunSnapshot
from covey.runtime._events import Event
from covey.runtime._run_record import RunKey
from covey.runtime._store import Store


def still_open(events: Sequence[Event]) -> list[QuestionAsked]:
    """The questions that have been neither answered nor given up by the end of `events`."""
    asked: dict[str, QuestionAsked] = {}
    opened: dict[str, QuestionAsked] = {}
    for event in events:
        if isinstance(event, QuestionAsked):
            asked[event.question.id] = opened[event.question.id] = event
        elif isinstance(event, QuestionAnswered):
            opened.pop(event.question_id, None)
        elif isinstance(event, RunEnded) and not event.error:  # It has no question that its asker has given up on.
            opened = {question.id: asked[question.id] for question in event.pending}
    return list(opened.values())


async def unanswered(store: Store, snapshot: RunSnapshot) -> list[Question]:
    """A run's open questions. One in progress can have some too: a branch asks while another works.

    An answer counts from when it is in the inbox, whether or not a node has read it.
    """
    ended, run = snapshot.ended, RunKey(snapshot.started.scope, snapshot.started.run_id)
    asked = ended.pending if ended else [each.question for each in still_open(snapshot.events)]
    letters: Container[str] = dict(await store.inbox.letters(run)) if asked else ()
    return [question for question in asked if answer_key(question.id) not in letters]
