"""A hosted member at work in another node's run."""

from contextlib import suppress

from covey.agents._book import Setting
from covey.agents._failure import describe_error
from covey.agents._questions import Parked
from covey.agents._transcript import Transcript
from covey.agents._turn import Turn
from covey.agents.remote._borrowed import BorrowedBook
from covey.agents.remote._protocol import Report, TakeTurn
from covey.agents.runs._options import Launch
from covey.runtime._errors import LeaseLost
from covey.runtime._events import Event, StepFinished
from covey.runtime.actors._actor import Actor, handler

IDLE = 60.0
"""Seconds that a worker keeps a seat's transcript for its next turn."""


def kind_of(name: str) -> str:
    return f"agent:{name}"


class RemoteSeat(Actor):
    """One member at one path of one run. A turn that is sent again waits in the mailbox until the last one unwinds."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._history, self._after = Transcript(), ""
        self._unconfirmed: list[Event] = []

    @handler(cancellable=True)
    async def take(self, request: TakeTurn) -> Report:
        if request.offset and request.after != self._after:
            return Report(lacks_history=True)
        context_type = self._launch.member.blueprint.context_type
        book = BorrowedBook(self.runtime, request.run["owner"], request.run["run_id"], request.loan, context_type)
        turn = self._turn(request, book)
        given = turn.history
        # What this node finished after it lost touch with the owner need not be done, or asked about, again.
        for outcome in self._unconfirmed:
            if isinstance(outcome, StepFinished) and not book.outcome(outcome.path):
                book.finish(outcome)
        report = Report()
        try:
            await turn.take()
            report.handoff = turn.handoff
            report.output = None if turn.handoff else turn.member.store(turn.output, turn.last_agent)
        except Parked as parked:
            report.questions = parked.questions
        except LeaseLost:
            raise  # not the turn's failure: the owner sends it again
        except Exception as error:
            report.error = describe_error(error)
        finally:
            self._unconfirmed = book.undelivered  # the list itself, which shrinks as the owner confirms
            with suppress(LeaseLost):
                await book.delivered()
        await book.delivered()
        self._history, self._after = turn.history, request.loan.token
        report.said, report.last_agent = turn.said, turn.last_agent
        if not turn.history.extends(given):
            pairs = enumerate(zip(given, turn.history, strict=False))
            report.rewritten = [(at, now) for at, (before, now) in pairs if now is not before]
        return report

    def _turn(self, request: TakeTurn, book: BorrowedBook) -> Turn:
        launch, known = self._launch, self._history
        context_type = launch.member.blueprint.context_type
        if book.context is None and context_type is not None:
            book.context = {}  # only this node knows that the run has a context, so it starts from the defaults
        run = Setting(
            self.runtime,
            book,
            context_type=context_type,
            deps=launch.deps,
            models=launch.models or {},
            loan=book.token,
            **request.run,
        )
        history = (known if len(known) == request.offset else Transcript(known[: request.offset])).plus(
            request.messages
        )
        turn = Turn(run, launch.member, "", "", request.accounts, history)
        for field, value in request.place.items():
            setattr(turn, field, value)
        if any(account.name == turn.seat for account in turn.accounts):
            turn.seat += "/"  # the same steps, under another name than the budget that the Remote has
        return turn
