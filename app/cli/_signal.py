"""`covey signal`."""

import json

from covey.agents.runs._runs import Runs
from covey.cli._options import COMMON, Common
from covey.cli._output import say, say_json
from covey.cli._stored import opened, user_name
from covey.runtime._errors import DefinitionError


async def signal(
    run_id: str,
    name: str,
    value: str = "null",
    /,
    *,
    id: str | None = None,
    by: str | None = None,
    common: Common = COMMON,
) -> None:
    """Send a run a signal, for `ctx.wait_for`. A node that hosts its team then goes on with the run.

    Args:
        run_id: The run.
        name: The signal's name.
        value: Its value, as JSON.
        id: Makes the command safe to repeat: a signal with the id of an earlier one is dropped.
        by: Who sends it. By default, your user name.
    """
    try:
        data = json.loads(value)
    except (ValueError, RecursionError):
        examples = """'{"amount": 20}', 20 or '"some text"'"""
        raise DefinitionError(f"A signal's value is JSON, such as {examples}, not {value!r:.80}.") from None
    by = user_name() if by is None else by
    async with opened(common.store) as runtime:
        await (await Runs(runtime).get(run_id, scope=common.scope)).signal(name, data, id=id, by=by)
    if common.json:
        say_json({"run_id": run_id, "name": name, "value": data, "by": by})
    else:
        say("Sent. It is kept until the run waits for it.")
