"""`covey runs`."""

import re
import sys
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from cyclopts import App

from covey._reading import newest
from covey.agents.runs._manager import RunManager
from covey.agents.runs._runs import RunInfo, Runs
from covey.agents.runs._whole_updates import WholeUpdates
from covey.cli._options import COMMON, Common, Flag, Many, Stray, check_limit, refuse_stray
from covey.cli._output import clock, complain, count, money, one_line, say, say_json, table
from covey.cli._stored import opened, user_name
from covey.cli._views import read_view, team_label
from covey.runtime._errors import DamagedJournal, DefinitionError, NewerJournal, RunConflict
from covey.runtime._labels import read_labels
from covey.runtime._run_record import OPEN, RunKey, Status

app = App(name="runs", help="List, show, cancel, retry, export and delete stored runs.", version_flags=[])

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@app.default
@app.command(name="list")
async def list_runs(
    *stray: Stray,
    status: Status | None = None,
    team: str | None = None,
    version: str | None = None,
    conversation: str | None = None,
    label: Many = (),
    since: str | None = None,
    before: str | None = None,
    limit: int = 50,
    all_scopes: Flag = False,
    common: Common = COMMON,
) -> None:
    """List runs, newest first.

    Args:
        status: Only runs with this status.
        team: Only the runs of this agent or team.
        version: Only the runs of this version, or with "" those that have none.
        conversation: Only the runs of this conversation.
        label: Only the runs with this label, written NAME=VALUE. It may be given several times.
        since: Only the runs that started since a time such as 2026-03-01T09:00, or an age such as 2h.
        before: Only the runs that started before such a time or age.
        limit: The most to list.
        all_scopes: The runs of every tenant.
    """
    refuse_stray(stray, "runs", ("list", "show", "cancel", "retry", "export", "delete", "prune"))
    check_limit(limit)
    filters: dict[str, Any] = {"conversation": conversation, "labels": read_labels(label)}
    filters |= {"since": _time(since, "--since"), "before": _time(before, "--before")}
    async with opened(common.store) as runtime:
        find = partial(Runs(runtime).list, status=status, team=team, version=version, **filters)
        found = await find(scope=None if all_scopes else common.scope, limit=limit + 1)
        elsewhere = not found and await find(scope=None, limit=1)
    if common.json:
        say_json([asdict(run) for run in found[:limit]])
    elif not found:
        say("No such runs in this scope. --all-scopes lists those in others." if elsewhere else "No runs.")
    else:
        say(_listing(found[:limit], all_scopes) + ("\nThere are more: raise --limit." if len(found) > limit else ""))


@app.command
async def show(run_id: str, /, *, common: Common = COMMON) -> None:
    """Show a run's status, cost, transcript, output and open questions.

    Args:
        run_id: The run.
    """
    async with opened(common.store) as runtime:
        view = await read_view(runtime, RunKey(common.scope, run_id))
    if common.json:
        say_json(view.data())
    else:
        say(view.text(common))


@app.command
async def cancel(run_ids: list[str], /, *, by: str | None = None, common: Common = COMMON) -> None:
    """Cancel runs that are queued, running or waiting, and wait until they have stopped.

    Args:
        run_ids: The runs.
        by: Who cancels them. By default, your user name.
    """
    async with opened(common.store) as runtime:
        manager, statuses = runtime.service(RunManager), {}
        for run in [await Runs(runtime).get(run_id, scope=common.scope) for run_id in run_ids]:
            await run.cancel(by=user_name() if by is None else by)
            statuses[run.id] = (await manager.record(RunKey(run.scope, run.id))).status
    if common.json:
        say_json([{"id": run_id, "status": status} for run_id, status in statuses.items()])
        return
    for run_id, status in statuses.items():
        news = "is cancelled" if status == "cancelled" else f"had already ended as {status}"
        say(one_line(f"Run {run_id} {news}."))


@app.command
async def retry(run_ids: list[str], /, *, common: Common = COMMON) -> None:
    """Have a host go on with runs that are failed or exhausted, such as those that were set aside.

    Args:
        run_ids: The runs.
    """
    run_ids = list(dict.fromkeys(run_ids))
    async with opened(common.store) as runtime:
        for run in [await Runs(runtime).get(run_id, scope=common.scope) for run_id in run_ids]:
            await run.retry()
            if not common.json:
                say(one_line(f"Run {run.id} goes on as soon as a node hosts its team."))
    if common.json:
        say_json([{"id": run_id, "status": "running"} for run_id in run_ids])


@app.command
async def export(
    *run_ids: str,
    status: Status | None = None,
    team: str | None = None,
    all_scopes: Flag = False,
    common: Common = COMMON,
) -> int:
    """Print the events of runs as JSON Lines, one event a line. A run that cannot be read is reported and left out.

    Args:
        run_ids: The runs. By default all of them, newest first.
        status: Only runs with this status.
        team: Only the runs of this agent or team.
        all_scopes: The runs of every tenant.
    """
    if run_ids and (status or team or all_scopes):
        raise DefinitionError("Name the runs, or choose them with --status, --team and --all-scopes, but not both.")
    unreadable: list[RunKey] = []
    async with opened(common.store) as runtime:

        async def write(key: RunKey) -> None:
            try:
                events = await runtime.store.journal.read(key)
            except (DamagedJournal, NewerJournal) as error:
                unreadable.append(key)
                return complain(error)
            for event in map(WholeUpdates().of, events):
                say_json({**event.to_dict(), "scope": key.scope}, indent=None)

        for run in [await Runs(runtime).get(run_id, scope=common.scope) for run_id in run_ids]:
            await write(RunKey(run.scope, run.id))
        if not run_ids:
            scope = None if all_scopes else common.scope
            async for info in newest(Runs(runtime), sys.maxsize, status=status, team=team, scope=scope):
                await write(RunKey(info.scope, info.id))
    return 1 if unreadable else 0


@app.command
async def delete(run_ids: list[str], /, *, common: Common = COMMON) -> None:
    """Delete runs that have ended. If one is unknown or has not ended, none is deleted.

    Args:
        run_ids: The runs.
    """
    run_ids = list(dict.fromkeys(run_ids))
    async with opened(common.store) as runtime:
        for run_id in run_ids:
            record = await runtime.service(RunManager).record(RunKey(common.scope, run_id))
            if record.status in OPEN:
                raise RunConflict(f'Run "{run_id}" is {record.status}. Cancel it before you delete it.')
        for run_id in run_ids:
            await Runs(runtime).delete(run_id, scope=common.scope)
    _report_deleted(len(run_ids), common)


@app.command
async def prune(*, older_than: str, all_scopes: Flag = False, common: Common = COMMON) -> None:
    """Delete the runs that ended long ago, and old dead letters. Runs and messages that are not finished stay.

    Args:
        older_than: An age such as 30d, in s, m, h, d or w.
        all_scopes: The runs of every tenant.
    """
    older = _age(older_than, "--older-than")
    async with opened(common.store) as runtime:
        _report_deleted(await Runs(runtime).prune(older, scope=None if all_scopes else common.scope), common)


def _age(text: str, option: str) -> timedelta:
    if not (age := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])", text.strip())):
        raise DefinitionError(f'{option} takes a number and s, m, h, d or w, as in 30d, not "{text}".')
    seconds = float(age[1]) * timedelta(**{_UNITS[age[2]]: 1}).total_seconds()
    return timedelta(seconds=min(seconds, 1e10))  # No run is older, and dates go back only so far.


def _time(text: str | None, option: str) -> datetime | None:
    """A time with no zone is local, as those in listings are."""
    if text is None:
        return None
    try:
        return datetime.now(UTC) - _age(text, option)
    except DefinitionError as error:
        try:
            return datetime.fromisoformat(text).astimezone(UTC)
        except (ValueError, OverflowError):
            raise DefinitionError(f"{error} It also takes a time, as in 2026-03-01T09:00.") from None


def _listing(runs: Sequence[RunInfo], with_scope: bool) -> str:
    rows = [("SCOPE", "ID", "TEAM", "STATUS", "STARTED", "TOKENS", "COST", "TASK")]
    rows += [
        (
            r.scope or "-",
            r.id,
            team_label(r.team, r.version),
            r.status,
            clock(r.created),
            f"{r.tokens:,}",
            money(r.usd),
            f"Set aside: {r.error}" if r.set_aside else r.task,
        )
        for r in runs
    ]
    return table(rows if with_scope else [row[1:] for row in rows], fit=True)


def _report_deleted(number: int, common: Common) -> None:
    if common.json:
        say_json({"deleted": number})
    else:
        say(f"Deleted {count(number, 'run')}.")
