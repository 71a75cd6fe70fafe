"""Going on with a stored run. If that raises, nothing that the caller brought has been posted."""

from collections.abc import Mapping
from typing import Any

from covey.agents.core._budget import Budget
from covey.agents.core._errors import RunInterrupted
from covey.agents.core._messages import task_message
from covey.agents.core._questions import Answer
from covey.agents.runs._driver import Driver
from covey.agents.runs._fit import check_fit, check_models, check_workflows
from covey.agents.runs._hosted import not_hosted
from covey.agents.runs._launch import finish
from covey.agents.runs._manager import RunManager, log_left
from covey.agents.runs._options import RunConfig
from covey.agents.runs._result import Result
from covey.agents.runs._run import Run
from covey.agents.runs._signals import answer_key, answer_letters, note_key, post_together, sender
from covey.agents.runs._snapshot import RunSnapshot
from covey.runtime._errors import CoveyError, DefinitionChanged, RunConflict
from covey.runtime._run_record import FINAL, UNDER_WAY, RunKey, RunRecord


async def resume(
    manager: RunManager,
    key: RunKey,
    config: RunConfig,
    budget: Budget | None,
    answers: Mapping[str, Answer],
    by: str = "",
    message: str | None = None,
    if_cancelled: Exception | None = None,
) -> Result[Any]:
    """Post what people have to say to a stored run, drive it unless another node does, and wait for its next end."""
    snapshot, record = await manager.snapshot(key), await manager.record(key)
    config = _checked_config(manager, record, snapshot, config, budget)
    ended, others = snapshot.ended, dict[str, Any]()
    if message is not None:
        if record.status in FINAL:
            raise RunConflict(f'Run "{key.id}" has ended as {record.status}, so it takes no more messages.')
        others[note_key()] = {"text": task_message(message).text}
    for question in ended.pending if ended else ():
        if question.kind == "paused" and question.id not in answers:
            others[answer_key(question.id)] = {"answer": {"action": "reply", "text": ""}, "by": sender(by)}
    letters = answer_letters(snapshot, answers, by, config.member, manager.store.link.now())
    if not (letters or others):
        return await finish(Run(manager, key, config, await _drive(manager, key, config, budget)), if_cancelled)
    if record.status not in FINAL:
        await _check_before_posting(manager, record, snapshot, config, budget)
    await post_together(manager.store, snapshot, letters, others)
    try:
        driver = await _drive(manager, key, config, budget)
    except CoveyError as error:
        log_left(key, error)
        return await manager.wait(key, None)
    try:
        return await finish(Run(manager, key, config, driver), if_cancelled)
    except DefinitionChanged as error:  # A tool or a `CustomAgent` shows that it has changed only when it runs.
        log_left(key, error)
        return await manager.wait(key, None)


def _checked_config(
    manager: RunManager, record: RunRecord, snapshot: RunSnapshot, given: RunConfig, budget: Budget | None
) -> RunConfig:
    config = manager.hosted.for_run(record, given)
    if record.status in FINAL:
        if config:
            config.member.blueprint.check_journal(snapshot.events)
        return config or given
    if config is None:
        raise not_hosted(record)
    check_fit(config, snapshot)
    check_models(config, manager.runtime, budget or snapshot.budget)
    return config


async def _check_before_posting(
    manager: RunManager, record: RunRecord, snapshot: RunSnapshot, config: RunConfig, budget: Budget | None
) -> None:
    """Raise now what taking the run over, or replaying it, would raise."""
    if manager.closing:
        raise RunInterrupted("The runtime is closing, so it resumes no more runs.")
    if budget is not None and record.status in UNDER_WAY and not manager.is_abandoned(record):
        raise _has_an_owner(record)
    conversation = manager.conversation(snapshot.started)
    if conversation and snapshot.joined and not snapshot.started.steps_aside:
        conversation.check_not_moved_on(await conversation.state(), record.id)
    if record.key not in manager.live:
        await check_workflows(manager.store, config, snapshot)


async def _drive(manager: RunManager, key: RunKey, config: RunConfig, budget: Budget | None) -> Driver | None:
    record = await manager.record(key)
    if (driver := await manager.take_over(record, config, budget)) is None and record.status not in FINAL:
        if budget is not None:
            raise _has_an_owner(record)
        if live := manager.live.get(key):
            await live.read_signals()
            if live.journal.events[-1].type == "run_ended":  # It was giving the run up when the answers came.
                await live.done.wait()
                driver = await manager.take_over(await manager.record(key), config)
    return driver


def _has_an_owner(record: RunRecord) -> RunConflict:
    state = "is queued" if record.status == "queued" else "has an owner"
    return RunConflict(f'Run "{record.id}" {state}, so its budget cannot be changed. Try again when it stops.')
