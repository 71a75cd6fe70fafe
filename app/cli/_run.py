"""`covey run`."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cyclopts import Parameter

from covey.agents.core._budget import Budget
from covey.agents.core._values import to_text
from covey.agents.members._human import ask_in_terminal, printable
from covey.agents.runs._result import Result
from covey.cli._load import load_deps, load_member
from covey.cli._node import JOINING, Joining
from covey.cli._options import COMMON, SPENDING, Common, Deps, Flag, Many, Model, Spending, Team, Trust
from covey.cli._output import check_writable, prints_aside, say, say_json
from covey.cli._views import RunView, suggestion
from covey.runtime._errors import DefinitionError
from covey.runtime._labels import read_labels
from covey.runtime._run_record import RunKey
from covey.runtime._runtime import Runtime

_EXIT_CODES = {"completed": 0, "waiting": 3}


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Setup:
    """What a store does not keep, and so whoever goes on with a run has to give again."""

    trust: Trust = False
    deps: Deps = None
    model: Model = None

    async def options(self) -> dict[str, Any]:
        return {"deps": await load_deps(self.deps), "models": {"*": self.model} if self.model else None}

    @property
    def words(self) -> list[str]:
        named = [f"--{name}={value}" for name, value in (("deps", self.deps), ("model", self.model)) if value]
        return ["--trust", *named] if self.trust else named


SETUP = Setup()


async def run(
    team: Team,
    task: str | None = None,
    /,
    *,
    run_id: str | None = None,
    conversation: str | None = None,
    label: Many = (),
    save: Path | None = None,
    check: Flag = False,
    setup: Setup = SETUP,
    spending: Spending = SPENDING,
    common: Common = COMMON,
    joining: Joining = JOINING,
) -> int:
    """Give a task to an agent or a team, and print its answer. Its questions are asked on the terminal.

    Args:
        task: What to do, in quotes. Leave it out, and give --run-id, to resume a run.
        run_id: The id of the run.
        conversation: The conversation that the run continues.
        label: NAME=VALUE, to find the run by. It may be given several times.
        save: Write the team to this YAML file. A captain is written with the team and plan that it made.
        check: Load the team and list its members, but run nothing.
    """
    from covey.agents.captain._captain import Captain
    from covey.agents.files._team_file import check_installed, save_team

    if not (task and task.strip()) and not check and (task is not None or not run_id):
        raise DefinitionError(f'Give a task, as in: covey run {team} "What to do". To resume a run, give --run-id.')
    if (labels := read_labels(label)) and task is None and not check:
        raise DefinitionError("A run gets its labels at its start. To resume one, leave out --label.")
    if save:
        check_installed()
        check_writable(save)
    with prints_aside(common.json):
        member = load_member(team, setup.trust)
    if check:
        everyone = member.blueprint.everyone
        if common.json:
            say_json([{"name": each.name, "kind": type(each).__name__} for each in everyone])
        else:
            say("\n".join(map(repr, everyone)))
        if save:
            save_team(member, save)
        return 0
    budget = Budget(**spending.given) if spending.given else None
    with prints_aside(common.json):
        options = await setup.options()
    options.update(scope=common.scope, budget=budget, on_question=ask_in_terminal)
    async with joining.runtime(common.store, member) as runtime:
        with prints_aside(common.json):
            if task is None:
                result = await member.resume(str(run_id), runtime=runtime, **options)
            else:
                # In a conversation's queue, it would sit in silence behind a run that may wait for days.
                options.update(run_id=run_id, conversation=conversation, if_busy="reject", labels=labels)
                result = await member.run(task, runtime=runtime, **options)
        code = await conclude(runtime, result, team, setup, common)
    if save and result.status == "completed":
        save_team(member.team(result) if isinstance(member, Captain) else member, save)
    return code


async def conclude(runtime: Runtime, result: Result[Any], team: str, setup: Setup, common: Common) -> int:
    """Print a run's answer, or why it has none and how to go on, and give the exit code."""
    if common.json:
        say_json((await RunView.read(runtime, RunKey(common.scope, result.id))).data())
    elif result.status == "completed":
        say(to_text(result.output))
    if result.status != "completed":
        waits = " ".join(f"It {wait}." for wait in result._waits if not result.pending)
        lines = [f"covey: The run is {result.status}. {result.error or waits or 'It needs an answer from a person.'}"]
        if runtime.store.shared and result.status != "cancelled":
            how = "Add a higher limit to go on" if result.status == "exhausted" else "To go on"
            lines.append(f"{how}: {suggestion('run', common, team, *setup.words, f'--run-id={result.id}')}")
        print(printable("\n".join(lines)), file=sys.stderr)
    return _EXIT_CODES.get(result.status, 1)
