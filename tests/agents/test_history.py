"""However a history is trimmed, the model still has its task and what people have said since."""

import pytest

from covey import Agent, Context, GroupChat, Human, LastTokens, Runs, Runtime, Summarize, Swarm
from covey.testing import ScriptedModel, ToolCall
from support.scripts import Listener, assert_valid, says, transfers

TASK, STEERS = "Research battery makers", {2: "EU only, please", 9: "Leave out Sweden"}


def researcher(history, steers=STEERS):
    """It reads 30 long pages, and a person speaks up at some of them."""
    pages = iter(range(30))

    async def fetch(ctx: Context, page: int) -> str:
        if page in steers:
            await (await Runs(ctx.runtime).get(ctx.run_id)).say(steers[page])
        return "x" * 4000

    model = Listener(lambda _: "done" if (page := next(pages, None)) is None else ToolCall("fetch", {"page": page}))
    return Agent("researcher", model=model, tools=[fetch], history=history)


def asked(agent):
    """What the agent's last request had from the user, other than a summary."""
    assert_valid(last := agent.model.heard[-1])
    return [each.text for each in last if each.role == "user" and not each.text.startswith("Summary")]


@pytest.mark.parametrize("history", [LastTokens(5000), Summarize(5000, model=ScriptedModel(lambda _: "Pages."))])
@pytest.mark.parametrize(
    "team",
    [
        lambda agent: agent,
        lambda agent: Swarm([transfers("desk", "researcher"), agent]),
    ],
    ids=["alone", "after a handoff"],
)
async def test_the_task_and_what_people_said_since_are_kept_and_an_earlier_task_is_not(history, team):
    async with Runtime() as runtime:
        await says("greeter", "Hello.").run("An earlier task", runtime=runtime, conversation="c")
        await team(agent := researcher(history)).run(TASK, runtime=runtime, conversation="c")
    assert asked(agent) == [TASK, *STEERS.values()]
    assert len(agent.model.heard[-1]) < 20


async def test_a_speaker_in_a_group_chat_keeps_the_task_but_not_the_old_words_of_others():
    agent = Agent("b", model=Listener(lambda _: "b" * 400), history=LastTokens(300))
    await GroupChat([says("a", "a" * 400), agent], select="round_robin", max_turns=20).run(TASK)
    assert asked(agent) == [TASK, "a" * 400]


async def test_a_speaker_in_a_group_chat_keeps_what_a_human_member_said():
    words = iter(["Never use red.", "Fine.", "Good.", "Go on."])
    agent = Agent("b", model=Listener(lambda _: "b" * 800), history=LastTokens(100))
    await GroupChat([Human(ask=lambda _: next(words)), agent], select="round_robin", max_turns=8).run(TASK)
    assert asked(agent) == [TASK, "Never use red.", "Fine.", "Good.", "Go on."]


async def test_an_agent_that_is_called_as_a_tool_keeps_its_own_task():
    agent = researcher(LastTokens(5000), {})
    boss = Agent("boss", model=ScriptedModel([ToolCall("researcher", {"task": TASK}), "ok"]), tools=[agent.as_tool()])
    await boss.run("Write a report")
    assert asked(agent) == [TASK]


async def test_what_people_said_cannot_make_the_window_grow_without_end():
    steers = {page: f"{page:04}" * 500 for page in range(20)}
    async with Runtime() as runtime:
        await (agent := researcher(LastTokens(1500), steers)).run(TASK, runtime=runtime)
    assert asked(agent) == [TASK, steers[17], steers[18], steers[19]]


async def test_new_messages_are_those_of_this_run_alone(store_url):
    agent = says("a", "Hello.")
    async with Runtime(store=store_url) as runtime:
        results = [await agent.run(text, runtime=runtime, conversation="c") for text in ("one", "two")]
        results.append(await (await Runs(runtime).get(results[1].id)).wait())
        results.append(await agent.run("two", history=results[0].messages))
    assert [[each.text for each in result.new_messages] for result in results] == [
        ["one", "Hello."],
        *[["two", "Hello."]] * 3,
    ]
    assert [len(result.messages) for result in results] == [2, 4, 4, 4]
