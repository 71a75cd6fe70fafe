"""Scripted agents that work through a list of replies, and a tool that stops its run once."""

from covey import Agent, Approve, Runtime, tool
from covey.testing import Reply, ToolCall
from support.scripts import Listener


def call(tool, /, **arguments):
    return ToolCall(tool, arguments)


def playing(*steps, **options):
    """A model that takes the next of `steps` after each of its replies in this run. A list is several calls at once."""

    def respond(request):
        messages = list(request.messages)
        task = max(at for at, each in enumerate(messages) if each.role == "user")
        if (done := sum(each.role == "assistant" for each in messages[task:])) >= len(steps):
            return "done"
        step = steps[done](request) if callable(steps[done]) else steps[done]
        return Reply(calls=step) if isinstance(step, list) else step

    return Listener(respond, **options)


def results(result):
    return [each.text for each in result.new_messages if each.role == "tool"]


@tool(approval=True)
def confirm() -> str:
    """Needs a person, so the run waits and is then played again from its journal."""
    return "confirmed"


async def approved(agent: Agent, runtime: Runtime, waiting):
    return await agent.resume(waiting.id, runtime=runtime, answers={each.id: Approve() for each in waiting.pending})
