"""`covey conversations`."""

from dataclasses import asdict

from pydantic import TypeAdapter

from covey.agents.core._messages import Message
from covey.agents.runs._runs import Runs
from covey.cli._options import COMMON, Common, Flag, check_limit
from covey.cli._output import clock, say, say_json, table
from covey.cli._stored import opened
from covey.cli._views import transcript_text
from covey.runtime._errors import DefinitionError


async def conversations(
    conversation: str | None = None, /, *, limit: int = 50, all_scopes: Flag = False, common: Common = COMMON
) -> None:
    """List the conversations, or show what was said in one.

    Args:
        conversation: The one to show.
        limit: The most to list.
        all_scopes: The conversations of every tenant.
    """
    check_limit(limit)
    if conversation is not None and all_scopes:
        raise DefinitionError("A conversation is in one scope. Give --scope NAME in place of --all-scopes.")
    async with opened(common.store) as runtime:
        if conversation is not None:
            return await _show(Runs(runtime), conversation, common)
        found = await Runs(runtime).conversations(scope=None if all_scopes else common.scope, limit=limit + 1)
    if common.json:
        return say_json([asdict(each) for each in found[:limit]])
    rows = [("SCOPE", "RUNS", "OPEN", "UPDATED", "ID")]
    rows += [
        (
            each.scope or "-",
            f"{each.runs:,}",
            str(each.open_runs),
            clock(each.updated) if each.updated else "-",
            each.id,
        )
        for each in found[:limit]
    ]
    more = "\nThere are more: raise --limit." if len(found) > limit else ""
    return say(table(rows if all_scopes else [row[1:] for row in rows]) + more if found else "No conversations.")


async def _show(runs: Runs, conversation: str, common: Common) -> None:
    if not (messages := list(await runs.messages(conversation, scope=common.scope))):
        raise DefinitionError(
            f'Nothing has been said in a conversation "{conversation}" of this scope, by a run that has ended.'
        )
    if common.json:
        say_json(TypeAdapter(list[Message]).dump_python(messages, mode="json"))
    else:
        say(transcript_text(messages))
