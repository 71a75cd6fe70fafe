"""Agents and waits for tests of mailboxes, queues and subscriptions."""

from covey import Agent, Runs
from covey.testing import ScriptedModel
from support.troubled import until


def recorder(name="desk", **options):
    """It answers with all that users have said to it."""
    model = ScriptedModel(lambda request: " ".join(each.text for each in request.messages if each.role == "user"))
    return Agent(name, model=model, **options)


async def runs_end(runtime, count, **filters):
    """The runs of every scope, newest first, once `count` of them have stopped and left their conversations."""
    found = []

    async def have_stopped():
        found[:] = await Runs(runtime).list(scope=None, limit=10**6, **filters)
        stopped = [run for run in found if run.status not in ("queued", "running")]
        states = await runtime.store.records.scan("conversations")
        in_line = {id for key, state in states if key.endswith("]") for id in state["queue"]}
        return len([run for run in stopped if run.status == "waiting" or run.id not in in_line]) >= count

    await until(have_stopped)
    return found


async def heard(runtime, conversation, scope=""):
    return [each.text for each in await Runs(runtime).messages(conversation, scope=scope) if each.role == "user"]
