"""`covey backlog`."""

from dataclasses import asdict
from datetime import UTC, datetime

from cyclopts import App

from covey._json import to_json
from covey._reading import largest_first
from covey.cli._options import STORE, Json, Store, Stray, check_limit, refuse_stray
from covey.cli._output import clock, count, one_line, say, say_json, table
from covey.cli._stored import opened
from covey.cli._views import team_label
from covey.runtime._errors import DefinitionError
from covey.runtime.durable._backlogs import Backlogs, GroupBacklog, RunBacklog

app = App(
    name="backlog", help="Show the queued runs and stored messages, and deal with dead letters.", version_flags=[]
)

_SHOWN = 200
"""Characters of a dead letter's message that its row has."""


@app.default
async def show(*stray: Stray, limit: int = 50, store: Store = STORE, json: Json = False) -> None:
    """Show the queued runs of each team and tenant, and the messages of each durable group, the most first.

    Args:
        limit: The most rows of each table.
    """
    refuse_stray(stray, "backlog", ("dead", "resend", "discard", "remove"))
    check_limit(limit)
    async with opened(store) as runtime:
        runs, groups = await largest_first(Backlogs(runtime))
    if json:
        return say_json({"runs": [*map(asdict, runs[:limit])], "groups": [*map(asdict, groups[:limit])]})
    more = ["There are more: raise --limit."] if max(len(runs), len(groups)) > limit else []
    return say("\n\n".join([_runs_table(runs[:limit]), _groups_table(groups[:limit]), *more]))


@app.command
async def dead(
    *, group: str | None = None, after: int = 0, limit: int = 50, store: Store = STORE, json: Json = False
) -> None:
    """List the dead letters, oldest first.

    Args:
        group: Only those of this group.
        after: Only those with a higher id than this.
        limit: The most to list.
    """
    check_limit(limit)
    async with opened(store) as runtime:
        found = await Backlogs(runtime).dead_letters(group, after=after, limit=limit + 1)
    if json:
        return say_json([asdict(letter) for letter in found[:limit]])
    rows = [("ID", "PUBLISHED", "GROUP", "TOPIC", "ERROR AND MESSAGE")]
    rows += [
        (str(it.id), clock(it.published), it.group, it.topic, f"{it.error} {to_json(it.message, None)[:_SHOWN]}")
        for it in found[:limit]
    ]
    more = "\nThere are more: raise --limit." if len(found) > limit else ""
    return say(table(rows, fit=True) + more if found else "No dead letters.")


@app.command
async def resend(*ids: int, group: str | None = None, store: Store = STORE, json: Json = False) -> None:
    """Send dead letters again, each with a fresh set of attempts.

    Args:
        ids: The dead letters.
        group: All those of this group.
    """
    async with opened(store) as runtime:
        _report_dead_letters("resent", await Backlogs(runtime).resend(*ids, group=group), ids, json)


@app.command
async def discard(*ids: int, group: str | None = None, store: Store = STORE, json: Json = False) -> None:
    """Delete dead letters.

    Args:
        ids: The dead letters.
        group: All those of this group.
    """
    async with opened(store) as runtime:
        _report_dead_letters("deleted", await Backlogs(runtime).discard(*ids, group=group), ids, json)


@app.command
async def remove(group: str, /, *, pattern: str | None = None, store: Store = STORE, json: Json = False) -> None:
    """End a durable group, and delete its messages and dead letters.

    Args:
        group: The group.
        pattern: Only stop its new messages by this pattern, and keep what it has.
    """
    async with opened(store) as runtime:
        deleted = await Backlogs(runtime).remove(group, pattern)
    if not json:
        say(one_line(f"Group {group} no longer subscribes{'' if pattern is None else f' to {pattern}'}."))
    _report("deleted", deleted, "message", json)


def _runs_table(runs: list[RunBacklog]) -> str:
    rows = [("TEAM", "QUEUED", "DELAYED", "OLDEST", "SCOPE")]
    rows += [
        (team_label(it.team, it.version), f"{it.queued:,}", f"{it.delayed:,}", _age(it.oldest), it.scope or "-")
        for it in runs
    ]
    return table(rows) if runs else "No queued runs."


def _groups_table(groups: list[GroupBacklog]) -> str:
    rows = [("GROUP", "QUEUED", "AT WORK", "RETRYING", "DEAD", "OLDEST", "PATTERNS")]
    for it in groups:
        queued, at_work, retrying, lost = (f"{n:,}" for n in (it.queued, it.at_work, it.retrying, it.dead))
        rows.append((it.group, queued, at_work, retrying, lost, _age(it.oldest), " ".join(it.patterns) or "-"))
    return table(rows, fit=True) if groups else "No durable groups."


def _age(since: datetime | None) -> str:
    if since is None:
        return "-"
    seconds = max(0.0, (datetime.now(UTC) - since).total_seconds())
    size, unit = next((each for each in ((86_400, "d"), (3600, "h"), (60, "m")) if seconds >= 2 * each[0]), (1, "s"))
    return f"{seconds / size:.0f}{unit}"


def _report_dead_letters(verb: str, number: int, ids: tuple[int, ...], json: bool) -> None:
    _report(verb, number, "dead letter", json)
    if missing := max(0, len(set(ids)) - number):
        raise DefinitionError(f"{count(missing, 'id')} named no dead letter. `covey backlog dead` lists them.")


def _report(verb: str, number: int, noun: str, json: bool) -> None:
    if json:
        say_json({verb: number})
    else:
        say(f"{verb.capitalize()} {count(number, noun)}.")
