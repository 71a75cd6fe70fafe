"""Ways to take a workflow through its waits."""

from covey import Agent, Runs
from covey.testing import ScriptedModel


def echo(name, heard=None):
    def respond(request):
        (heard if heard is not None else []).append(request.messages[-1].text)
        return f"{name}({request.messages[-1].text})"

    return Agent(name, model=ScriptedModel(respond))


async def answer_all(member, runtime, result, answer="yes"):
    assert result.status == "waiting", result
    return await member.resume(result.id, runtime=runtime, answers={each.id: answer for each in result.pending})


async def across_a_question(member, runtime, task="go", **options):
    """The result of a member that asks once, and so is replayed once."""
    return await answer_all(member, runtime, await member.run(task, runtime=runtime, **options))


async def signal(runtime, run_id, name, value=None, **options):
    await (await Runs(runtime).get(run_id)).signal(name, value, **options)
