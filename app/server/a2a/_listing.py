"""A caller's tasks, a page at a time."""

from datetime import UTC
from typing import get_args

from a2a import types
from a2a.types import TaskState
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE
from a2a.utils.errors import InvalidParamsError
from a2a.utils.task import (
    ListTasksCursor,
    apply_history_length,
    decode_list_tasks_cursor,
    encode_list_tasks_cursor,
    validate_page_size,
)

from covey.agents.runs._runs import RunInfo
from covey.runtime._errors import DamagedJournal, NewerJournal, UnknownRun
from covey.runtime._run_record import Status
from covey.server._access import Caller
from covey.server._service import Service
from covey.server.a2a._call import Call
from covey.server.a2a._tasks import TaskView, state_of

MOST_LISTED = 1_000
"""The protocol wants a total, and the order of the last change. The index has neither, so this many are read."""


async def list_tasks(service: Service, call: Call, asked: types.ListTasksRequest) -> types.ListTasksResponse:
    size = asked.page_size if asked.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
    validate_page_size(size)
    runs = sorted(await _matching(service, call.caller, asked), key=lambda run: _place(run).sort_key(), reverse=True)
    page = types.ListTasksResponse(page_size=size, total_size=len(runs))
    if asked.page_token:
        if (cursor := decode_list_tasks_cursor(asked.page_token)) is None:
            raise InvalidParamsError("pageToken is not the nextPageToken of an earlier page.")
        runs = [run for run in runs if _place(run).sort_key() < cursor.sort_key()]
    if len(runs) > size:
        page.next_page_token = encode_list_tasks_cursor(_place(runs[size - 1]))
    for run in runs[:size]:
        try:
            task = (await TaskView(service, call, await service.find(call.caller, run.id)).read()).task
        except (UnknownRun, DamagedJournal, NewerJournal):  # One such run must not hide the others.
            continue
        page.tasks.append(apply_history_length(task, asked))
    return page


async def _matching(service: Service, caller: Caller, asked: types.ListTasksRequest) -> list[RunInfo]:
    state, runs = asked.status, []
    statuses = [each for each in get_args(Status) if state in (state_of(each, False), state_of(each, True))]
    for status in [None] if state == TaskState.TASK_STATE_UNSPECIFIED else statuses:
        found = await service.runs(caller, limit=MOST_LISTED, status=status, conversation=asked.context_id or None)
        runs += [run for run in found if status is None or state_of(run.status, run.pending > 0) == state]
    if asked.HasField("status_timestamp_after"):
        runs = [run for run in runs if run.updated >= asked.status_timestamp_after.ToDatetime(UTC)]
    return runs


def _place(run: RunInfo) -> ListTasksCursor:
    return ListTasksCursor(timestamp_ns=round(run.updated.timestamp() * 1e6) * 1000, task_id=run.id)
