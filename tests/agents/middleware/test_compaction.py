"""A long conversation stays inside the window, keeps what people asked for, and seldom changes its start."""

import asyncio
from itertools import pairwise

import pytest

from covey import Agent, Budget, Compaction, Context, DefinitionError, Runs, Runtime, Workspace, workflow
from covey.agents.core._transcript import message_size
from covey.testing import Reply
from support.long_work import approved, call, confirm
from support.scripts import Listener, assert_valid

WINDOW, TASK = 4000, "Find the price of tea."


def search(number: int, size: int) -> str:
    return f"result {number} ".ljust(size, ".")


class Work:
    """A model that makes `calls` searches in each run, and writes the summaries that it is asked for."""

    def __init__(self, calls, size=1500, at_once=1, stop_at=None, summary="The gist."):
        self.done, self.summaries, self.requests = 0, [], []

        def respond(request):
            if request.messages[0].text.startswith("Summarise"):
                self.summaries.append(list(request.messages))
                return summary
            self.requests.append(list(request.messages))
            self.done += 1
            if self.done == stop_at:
                return call("confirm")
            if self.done % (calls + 1) == 0:
                return "done"
            return Reply(calls=[call("search", number=self.done, size=size)] * at_once)

        self.model = Listener(respond)

    def agent(self, *tools):
        return Agent("a", model=self.model, tools=[search, confirm, *tools], middleware=[Compaction(WINDOW)])

    def assert_all_fit(self):
        for messages in self.model.heard:
            assert_valid(messages)
            assert sum(map(message_size, messages)) <= 3 * WINDOW

    @property
    def changes_of_prefix(self):
        return sum(later[: len(earlier)] != earlier for earlier, later in pairwise(self.requests))


async def test_a_short_conversation_is_sent_whole_and_stores_nothing():
    async with Runtime() as runtime:
        result = await (work := Work(3)).agent().run(TASK, runtime=runtime)
        types = {event.type async for event in await Runs(runtime).get(result.id)}
    assert work.requests[-1] == result.messages[:-1] and not types & {"checkpoint", "file_changed"}


async def test_old_results_go_first_and_no_summary_is_paid_for_while_that_is_enough():
    result = await (work := Work(9)).agent().run(TASK)
    oldest, *_, newest = [each.text for each in work.requests[-1] if each.role == "tool"]
    assert not work.summaries and len(newest) == 1500 and oldest.startswith("result 1 ") and "dropped" in oldest
    assert [len(each.text) for each in result.messages if each.role == "tool"] == [1500] * 9


async def test_long_work_fits_keeps_the_task_and_seldom_changes_its_prefix():
    result = await (work := Work(200, size=600)).agent().run(TASK)
    work.assert_all_fit()
    assert all(TASK in [each.text for each in messages] for messages in work.requests)
    assert work.requests[-1][0].text.endswith("The gist.") and "The gist." in work.summaries[-1][-1].text
    assert 0 < len(work.summaries) <= work.changes_of_prefix <= 200 // 6
    assert result.usage.model_calls == 201 + len(work.summaries) and not result.files


async def test_no_message_is_left_out_before_a_summary_has_had_it():
    await (work := Work(100)).agent().run(TASK)
    seen = " ".join(each.text for messages in (*work.summaries, work.requests[-1]) for each in messages)
    assert [number for number in range(1, 101) if f"result {number} " not in seen] == []


@pytest.mark.parametrize(
    "options", [{"size": 50_000, "at_once": 5}, {"at_once": 40}, {"summary": "word " * 9000}, {"summary": " "}]
)
async def test_it_fits_even_if_results_or_summaries_are_unruly(options):
    work = Work(40, **options)
    assert (await work.agent().run(TASK)).output == "done" and len(work.summaries) <= 2 * 40
    work.assert_all_fit()


async def test_a_resumed_run_keeps_its_summary_and_what_a_person_has_said(sqlite_url):
    await (straight := Work(80)).agent().run(TASK)
    agent = (work := Work(80, stop_at=40)).agent()
    async with Runtime(store=sqlite_url) as runtime:
        waiting = await agent.run(TASK, runtime=runtime)
        await (await Runs(runtime).get(waiting.id)).say("In yuan, please.")
    async with Runtime(store=sqlite_url) as runtime:
        assert (await approved(agent, runtime, waiting)).output == "done"
    assert work.requests[40][: len(work.requests[39])] == work.requests[39]
    assert [each.text for each in work.requests[-1][1:3]] == [TASK, "In yuan, please."]
    assert len(work.summaries) <= len(straight.summaries)


async def test_the_next_run_of_a_conversation_starts_from_the_summary():
    agent = (work := Work(40)).agent()
    async with Runtime() as runtime:
        await agent.run(TASK, runtime=runtime, conversation="c")
        before = len(work.model.heard)
        await agent.run("Now coffee.", runtime=runtime, conversation="c")
    assert work.model.heard[before][0].text.endswith("The gist.")
    assert all("Now coffee." in [each.text for each in messages] for messages in work.requests[41:])
    work.assert_all_fit()


async def test_a_history_far_over_the_window_is_summarised_in_parts_that_fit():
    history = [{"role": role, "content": f"{n} {'茶' * 300}"} for n in range(40) for role in ("user", "assistant")]
    work = Work(0)
    assert (await work.agent().run(TASK, history=history)).output == "done"
    assert len(work.summaries) > 5
    work.assert_all_fit()


async def test_a_dropped_result_still_names_its_file():
    result = await (work := Work(9, size=30_000)).agent(Workspace(todos=False, page=9000)).run(TASK)
    oldest = next(each.text for each in work.requests[-1] if each.role == "tool")
    assert "dropped" in oldest and any(name in oldest for name in result.files)


@pytest.mark.parametrize("calls", [1, 3])
async def test_a_summary_never_takes_the_last_model_call(calls):
    history = [{"role": role, "content": "x" * 900} for _ in range(20) for role in ("user", "assistant")]
    result = await (work := Work(0)).agent().run(TASK, history=history, budget=Budget(model_calls=calls))
    assert result.output == "done" and work.requests[0][-1].text == TASK
    work.assert_all_fit()


async def test_a_window_with_no_room_for_messages_says_what_fills_it():
    agent = Agent("a", model=Work(0).model, instructions="x" * 12_000, middleware=[Compaction(WINDOW)])
    with pytest.raises(DefinitionError, match="Instructions and tools take about 4,000 tokens"):
        _ = (await agent.run(TASK)).output


async def test_two_tasks_with_the_same_text_keep_their_own_summaries():
    async def summaries(tasks):
        works = [Work(60) for _ in range(tasks)]

        @workflow
        async def job(ctx: Context, task: str) -> None:
            await asyncio.gather(*(ctx.run(work.agent(), task) for work in works))

        await job.run(TASK)
        return sum(len(work.summaries) for work in works)

    assert await summaries(2) == 2 * await summaries(1) > 0


async def test_a_mistake_in_the_model_for_summaries_is_found_before_anything_is_spent():
    work = Work(1)
    agent = Agent("a", model=work.model, tools=[search], middleware=[Compaction(WINDOW, model="opnai:small")])
    with pytest.raises(DefinitionError, match="known provider"):
        await agent.run(TASK)
    assert not work.requests
