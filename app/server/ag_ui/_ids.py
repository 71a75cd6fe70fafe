"""The ids of the messages that a client is sent. It sends them back, and so tells how much of a thread it has seen."""

from covey.agents.core._messages import Message
from covey.runtime._run_record import tag

PROTOCOL = "ag-ui"
"""The key in a task's `opaque` under which the id of the client's own message is kept."""
_PREFIX = "covey:"


def id_in_run(run_id: str, step: object) -> str:
    return f"{_PREFIX}{run_id}:{tag(str(step))[:12]}"


def run_of(message_id: str) -> str | None:
    """None for a message that the client made itself."""
    return message_id.removeprefix(_PREFIX).rpartition(":")[0] if message_id.startswith(_PREFIX) else None


def clients_id(task: Message) -> str | None:
    id: str | None = (task.opaque or {}).get(PROTOCOL, {}).get("id")
    return id
