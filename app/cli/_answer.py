"""`covey answer`."""

import json
import sys
from dataclasses import asdict, replace
from typing import Any, Literal

from covey._reading import newest
from covey.agents.core._questions import Answer, Approve, Done, Question, Reject, Retry, TakeOver, write_answer
from covey.agents.runs._manager import RunManager
from covey.agents.runs._open_questions import unanswered
from covey.agents.runs._runs import Runs
from covey.cli._load import load_member
from covey.cli._node import JOINING, Joining
from covey.cli._options import COMMON, Common, Flag
from covey.cli._output import complain, one_line, prints_aside, say, say_json
from covey.cli._run import SETUP, Setup, conclude
from covey.cli._stored import check_store, opened, user_name
from covey.cli._views import FORMS, question_text, suggestion
from covey.runtime._errors import DamagedJournal, DefinitionError, NewerJournal, UnknownRun
from covey.runtime._run_record import RunKey
from covey.runtime._runtime import Runtime

Action = Literal["approve", "reject", "reply", "retry", "done", "take-over"]


async def answer(
    run_id: str | None = None,
    question_id: str | None = None,
    action: Action | None = None,
    text: str | None = None,
    /,
    *,
    arguments: str | None = None,
    by: str | None = None,
    resume: str | None = None,
    all_scopes: Flag = False,
    setup: Setup = SETUP,
    common: Common = COMMON,
    joining: Joining = JOINING,
) -> int:
    """Answer a run's question or, with no answer given, list the open questions.

    Args:
        run_id: The run.
        question_id: The question.
        action: The answer.
        text: The reply, the reason for a rejection, or the result of a tool that is done.
        arguments: With approve, a JSON object of the tool's arguments to change.
        by: Who answers. By default, your user name.
        resume: The team, to go on with the run here. Otherwise a node that hosts it does.
        all_scopes: List the questions of every tenant.
    """
    if run_id is not None and all_scopes:
        raise DefinitionError("A run is in one scope. Give --scope NAME in place of --all-scopes.")
    if resume is None and setup != SETUP:
        raise DefinitionError("--trust, --deps and --model go only with --resume TEAM.")
    if run_id is None or question_id is None:
        if resume is not None:
            raise DefinitionError(f"--resume goes with an answer. With none, write: covey run {resume} --run-id ID")
        await _list_questions(run_id, all_scopes, common)
        return 0
    check_store(common.store)
    with prints_aside(common.json):
        team = None if resume is None else load_member(resume, setup.trust)
    async with joining.runtime(common.store, team) if team else Runtime(store=common.store) as runtime:
        snapshot = await runtime.service(RunManager).snapshot(RunKey(common.scope, run_id))
        asked = snapshot.asked.get(question_id)
        given = _read_answer(asked.question if asked else None, action, text, arguments)
        by = user_name() if by is None else by
        if team and resume:
            with prints_aside(common.json):
                options = await setup.options()
                result = await team.resume(
                    run_id, runtime=runtime, scope=common.scope, answers={question_id: given}, by=by, **options
                )
            return await conclude(runtime, result, resume, setup, common)
        await (await Runs(runtime).get(run_id, scope=common.scope)).answer(question_id, given, by=by)
    if common.json:
        say_json({"run_id": run_id, "question_id": question_id, "by": by, **write_answer(given)})
    else:
        say(f'Answered. A node that hosts "{one_line(snapshot.started.agent)}" goes on with the run.')
        say(f"If there is none: {suggestion('run', common, 'TEAM', f'--run-id={run_id}')}")
    return 0


async def _list_questions(run_id: str | None, all_scopes: bool, common: Common) -> None:
    found: list[tuple[RunKey, Question]] = []
    async with opened(common.store) as runtime:
        if run_id is None:
            keys = await _may_be_asking(Runs(runtime), None if all_scopes else common.scope)
        else:
            keys = [RunKey(common.scope, run_id)]
        for key in keys:
            try:
                snapshot = await runtime.service(RunManager).snapshot(key)
            except (DamagedJournal, NewerJournal, UnknownRun) as error:
                if run_id is not None:
                    raise
                complain(error)  # One run must not hide the questions of all the others.
                continue
            found += [(key, question) for question in await unanswered(runtime.store, snapshot)]
    if common.json:
        say_json([{"run_id": key.id, "scope": key.scope, **asdict(question)} for key, question in found])
    elif found:
        say("\n\n".join(question_text(key.id, question, replace(common, scope=key.scope)) for key, question in found))
    elif all_scopes:
        say("No open questions in any scope.")
    else:
        scope = f'scope "{one_line(common.scope)}"' if common.scope else "the default scope"
        if run_id is None:
            say(f"No open questions in {scope}. --all-scopes lists those of every tenant.")
        else:
            say(f"No open questions in run {one_line(run_id)} of {scope}.")


async def _may_be_asking(runs: Runs, scope: str | None) -> list[RunKey]:
    """A running run can have a question too. Those are read first, so one that stops meanwhile is not missed."""
    found = [run async for run in newest(runs, sys.maxsize, status="running", scope=scope)]
    found += [run async for run in newest(runs, sys.maxsize, status="waiting", scope=scope)]
    return list(dict.fromkeys(RunKey(run.scope, run.id) for run in found))


def _read_answer(question: Question | None, action: Action | None, text: str | None, arguments: str | None) -> Answer:
    if question and action not in [form.split()[0] for form in FORMS[question.kind]]:
        raise DefinitionError(f'Question "{question.id}" takes: {" or ".join(FORMS[question.kind])}.')
    if arguments is not None and action != "approve":
        raise DefinitionError("--arguments goes only with approve.")
    if text is not None and action in ("approve", "retry"):
        raise DefinitionError(f"{action} takes no text. To change a call, write: approve --arguments '{{\"name\": 1}}'")
    if text is None and action in ("reply", "take-over"):
        raise DefinitionError(f'{action} needs text, as in: {action} "Yes, go ahead."')
    if action == "approve":
        return Approve(None if arguments is None else _read_arguments(arguments))
    text = text or ""
    others: dict[str, Answer] = {
        "reject": Reject(text),
        "retry": Retry(),
        "done": Done(text),
        "take-over": TakeOver(text),
    }
    return others.get(action or "reply", text)


def _read_arguments(text: str) -> dict[str, Any]:
    try:
        arguments = json.loads(text)
    except (ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        raise DefinitionError(f"--arguments takes a JSON object, such as '{{\"amount\": 20}}', not {text!r:.80}.")
    return arguments
