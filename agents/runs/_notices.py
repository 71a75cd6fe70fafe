"""Telling subscribers that a run has ended or waits."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import lru_cache

from covey.agents.core._addresses import DEFAULT_HOPS, Address
from covey.agents.core._events import RunEnded, RunStarted
from covey.agents.core._questions import Question
from covey.runtime._errors import WireError
from covey.runtime._labels import inherited_labels, tags_for
from covey.runtime._message_store import Notice, StoredMessage
from covey.runtime._patterns import as_segment
from covey.runtime._publisher import stored_form
from covey.runtime._run_record import RunRecord, Status
from covey.runtime._runtime import Runtime
from covey.runtime.actors._origin import Origin

_LONGEST_ERROR = 2000


@dataclass(frozen=True, slots=True)
class RunNotice:
    """The message that is published to `covey.runs.TEAM.STATUS` whenever a run ends or waits.

    For a durable subscriber it is stored in the same commit as the run's status, so none is lost. It does not hold the
    output: read that through `Runs.get`.
    """

    id: str
    """The same if a notice is delivered twice, and different for each time that a run stops."""
    run_id: str
    scope: str
    team: str
    """The name of the agent or team that was run."""
    status: Status
    time: datetime
    """When the run stopped."""
    conversation: str | None = None
    labels: dict[str, str] = field(default_factory=dict, hash=False)
    error: str | None = None
    """The start of the error's message, if the run ended with one."""
    pending: tuple[Question, ...] = ()
    """The questions that it waits on. A run that waits only for a signal or a time has none."""


@lru_cache(maxsize=1024)
def runs_topic(team: str, status: Status) -> str:
    return f"covey.runs.{as_segment(team)}.{status}"


class Announcement:
    """One notice on its way: into the commit that ends the run, and then to the plain subscribers."""

    def __init__(self, notice: RunNotice, hops: int) -> None:
        self._notice, self._hops = notice, hops
        self.stored = Notice(runs_topic(notice.team, notice.status), notice.scope, self._stored_form)

    @classmethod
    def of_end(cls, runtime: Runtime, started: RunStarted, ended: RunEnded, seq: int) -> "Announcement | None":
        """None if it is known that nobody listens."""
        topic, store = runs_topic(started.agent, ended.status), runtime.store
        if not store.shared and runtime._publisher.is_plain(topic) and not runtime.system.bus.has_audience(topic):
            return None
        notice = RunNotice(
            id=f"{started.uid}/{seq}",
            run_id=started.run_id,
            scope=started.scope,
            team=started.agent,
            status=ended.status,
            time=datetime.fromtimestamp(store.link.now(), UTC),
            conversation=started.conversation,
            labels=started.labels,
            error=ended.error["message"][:_LONGEST_ERROR] if ended.error else None,
            pending=ended.pending,
        )
        return cls(notice, started.hops)

    @classmethod
    def of_set_aside(cls, record: RunRecord, status: Status, error: Exception, now: float) -> "Announcement":
        notice = RunNotice(
            id=f"{record.created}/{now}",
            run_id=record.id,
            scope=record.scope,
            team=record.team,
            status=status,
            time=datetime.fromtimestamp(now, UTC),
            conversation=record.summary.get("conversation"),
            labels=record.summary.get("labels", {}),
            error=str(error)[:_LONGEST_ERROR],
        )
        return cls(notice, DEFAULT_HOPS)

    def publish(self, runtime: Runtime) -> None:
        """The run does not wait for a subscriber whose mailbox is full, since that one may be waiting for the run."""
        if (bus := runtime.system.bus).has_audience(self.stored.topic):
            runtime.start_task(bus.publish(self.stored.topic, self._notice, self._origin().encode()))

    def _stored_form(self) -> StoredMessage:
        try:
            stored = stored_form(self.stored.topic, self._notice, self._origin())
        except WireError:  # Its questions are too large, and the run must end all the same.
            stored = stored_form(self.stored.topic, replace(self._notice, pending=()), self._origin())
        # With its run's tags, it is erased with that run.
        return replace(stored, tags=sorted({*stored.tags, *tags_for(None, self._notice.labels)}))

    def _origin(self) -> Origin:
        """It carries no budget, or a watcher could not report that one has run out."""
        notice = self._notice
        sender = "" if notice.conversation is None else Address(notice.team, notice.scope, notice.conversation).member
        return Origin(notice.scope, inherited_labels(notice.conversation, notice.labels), sender, None, self._hops - 1)
