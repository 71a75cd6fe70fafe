"""`covey check`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from covey.agents.members._member import Member
from covey.agents.runs._survey import Finding, survey
from covey.cli._load import load_all, load_deps
from covey.cli._options import STORE, Deps, Flag, Json, Store, Trust
from covey.cli._output import block, count, one_line, prints_aside, say, say_json
from covey.cli._stored import opened_to_read
from covey.cli._views import team_label
from covey.runtime._errors import DefinitionError
from covey.runtime._run_record import OPEN, Status


async def check(
    *teams: str,
    store: Store = STORE,
    scope: str | None = None,
    failed: Flag = False,
    trust: Trust = False,
    deps: Deps = None,
    json: Json = False,
) -> int:
    """Replay a store's unfinished runs and its conversations against this code, calling and changing nothing.

    Args:
        teams: The agents or teams, each a team file or MODULE:NAME. A NAME may be a list of several.
        scope: Only this tenant. By default, all of them.
        failed: Also the runs that failed or ran out of budget, which can be resumed.
    """
    if not teams:
        raise DefinitionError("Say what to check, as in: covey check support:team")
    statuses: list[Status] = [*OPEN, "failed", "exhausted"] if failed else [*OPEN]
    with prints_aside(json):
        members = [member for target in teams for member in _members(target, trust)]
        async with opened_to_read(store) as opened:
            findings = await survey(opened, members, await load_deps(deps), scope, statuses)
    if json:
        say_json([asdict(finding) for finding in findings])
    else:
        say(_report(findings))
    return int(any(finding.verdict == "does_not_fit" for finding in findings))


def _members(target: str, trust: bool) -> list[Member[object]]:
    listed = load_all(target, trust)
    for each in listed:
        if not isinstance(each, Member):
            raise DefinitionError(f'"{target}" gives a {type(each).__name__}, not an agent, a team or a list of them.')
    return listed


def _report(findings: Sequence[Finding]) -> str:
    """Each misfit with its reason, and of the rest only how many there are."""
    misfits, lines = [each for each in findings if each.verdict == "does_not_fit"], []
    for each in misfits:
        scope = f' in scope "{each.scope}"' if each.scope else ""
        lines += [one_line(f'The {each.kind} "{each.id}"{scope} does not fit:'), block(each.reason), ""]
    others = Counter(
        (team_label(each.team, each.version), each.reason)
        for each in findings
        if each.verdict not in ("fits", "does_not_fit")
    )
    lines += [one_line(f"{count(number, 'run')} of {team}: {reason}") for (team, reason), number in others.items()]
    kinds = Counter(each.kind for each in findings if each.verdict not in ("other_version", "other_team"))
    checked = f"{count(kinds['run'], 'run')} and {count(kinds['conversation'], 'conversation')}"
    return "\n".join([*lines, f"Checked {checked}: {f'{len(misfits):,}' if misfits else 'none'} would be refused."])
