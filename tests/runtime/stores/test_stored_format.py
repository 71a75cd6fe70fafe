"""What any released version wrote can still be read and resumed."""

import psycopg
import pytest

from covey import Approve, Backlogs, Runs, Runtime
from support.stored_format import (
    CURRENT,
    PHOTO,
    SAMPLES,
    every_pattern,
    long_worker,
    order_workflow,
    restore,
    support_team,
    take_notes,
    write_sample,
)
from support.troubled import until


def test_the_current_format_has_a_sample():
    assert CURRENT.exists(), "Run `uv run python -m support.stored_format` in tests/ and commit the new file."


@pytest.mark.parametrize("name", ["fresh", *sorted(path.name for path in SAMPLES.glob("*.db"))])
async def test_a_stored_run_carries_on_where_it_was_left(name, shared_store_url, tmp_path, monkeypatch):
    sample, calls = SAMPLES / name, []
    if name == "fresh":
        await write_sample(sample := tmp_path / "fresh.db")
    await restore(sample, shared_store_url, monkeypatch)
    team = support_team(calls)

    async with Runtime(store=shared_store_url) as runtime:
        common = {"runtime": runtime, "scope": "acme"}
        finished = await team.resume("finished", **common)
        waiting = await team.resume("waiting", **common)
        assert (finished.output, waiting.status, calls) == ("I have read 1 messages.", "waiting", [])

        approved = await team.resume("waiting", answers={waiting.pending[0].id: Approve()}, **common)
        assert (approved.output, calls) == ("Refunded.", ["billing"])
        assert approved.context.actions == ["lookup A-1", "refund A-1"]
        assert approved.usage.model_calls == 4

        continued = await team.run("Hello again", conversation="chat", **common)
        assert continued.output == "I have read 2 messages."

        patterns = every_pattern(repeated := [])
        (question,) = (await patterns.resume("patterns", **common)).pending
        answered = await patterns.resume("patterns", answers={question.id: "Fine."}, **common)
        assert (question.prompt, answered.output, repeated) == ("A draft.", "Fine.", [])

        if name == "version-1.db":
            assert len(await Runs(runtime).list(version="", scope="acme")) == 4
            return
        order = order_workflow(repeated)
        await (await Runs(runtime).get("workflow", scope="acme")).signal("paid", 5)
        (question,) = (await order.resume("workflow", **common)).pending
        shipped = await order.resume("workflow", answers={question.id: Approve()}, **common)
        assert (shipped.output, repeated) == ([0, ["tea"], ["a", "b"], ["uninsured"], 5, "shipped tea"], [])

        await (await Runs(runtime).get("notes", scope="large")).signal("more", 10)
        noted = await take_notes.resume("notes", runtime=runtime, scope="large")
        assert (noted.output, noted.messages[0].media) == (12, (PHOTO,))
        assert noted.context.actions == [digit * 5000 for digit in "012"]

        worker, long = long_worker(), {"runtime": runtime, "scope": "long"}
        (question,) = (await worker.resume("work", **long)).pending
        worked = await worker.resume("work", answers={question.id: Approve()}, **long)
        assert (worked.output, worked.files) == ("done", {"log": b"first " * 100 + b"entry " * 100})
        [heard] = worker.model.heard
        assert heard[-1].text.startswith("Task 1 (helper): completed.") and any(
            "dropped" in each.text for each in heard
        )


@pytest.mark.parametrize("name", sorted(path.name for path in SAMPLES.glob("*.db"))[1:])
async def test_stored_mailboxes_subscriptions_and_dead_letters_carry_on(name, shared_store_url, monkeypatch):
    await restore(SAMPLES / name, shared_store_url, monkeypatch)
    team = support_team([])

    async with Runtime(store=shared_store_url) as runtime:
        (letter,) = await Backlogs(runtime).dead_letters()
        assert (letter.group, letter.message, letter.error) == ("desk", {"actions": ["open"]}, "ValueError: not now")
        await runtime.host(team)
        last = await (await Runs(runtime).get("second", scope="mail")).wait()
        assert [each.text for each in last.messages if each.role == "user"] == [
            "I was charged twice",
            "First",
            "Second",
        ]

        (question,) = (await team.resume("aside", runtime=runtime, scope="mail")).pending
        approved = await team.resume("aside", runtime=runtime, scope="mail", answers={question.id: Approve()})
        assert approved.output == "Refunded."

        await runtime.publish("news.today", "Hello once more")
        await until(lambda: Runs(runtime).list(scope="mail", conversation="bob", status="completed"))
        assert (await Runs(runtime).messages("bob", scope="mail"))[0].text == "Hello"


async def test_runs_of_format_1_are_found_by_their_conversation_which_can_be_listed_and_read(
    shared_store_url, monkeypatch
):
    await restore(SAMPLES / "version-1.db", shared_store_url, monkeypatch)

    async with Runtime(store=shared_store_url) as runtime:
        runs = Runs(runtime)
        assert [each.id for each in await runs.conversations(scope="acme")] == ["chat"]
        assert (await runs.messages("chat", scope="acme"))[0].text == "Hello"
        await support_team([]).run("Hello again", runtime=runtime, scope="acme", conversation="chat", run_id="new")

        assert [run.id for run in await runs.list(scope="acme", conversation="chat")] == ["new", "finished"]
        assert await runs.list(scope="acme", conversation="other") == []


async def test_a_node_of_format_1_that_was_left_running_can_begin_no_transaction(postgres_url, monkeypatch):
    await restore(SAMPLES / "version-1.db", postgres_url, monkeypatch)
    first_statement = "INSERT INTO covey_receipts VALUES (%s, 1, now())"
    with psycopg.connect(postgres_url, autocommit=True) as old_node:
        old_node.execute(first_statement, ["before"])
        async with Runtime(store=postgres_url):
            with pytest.raises(psycopg.errors.UndefinedTable):
                old_node.execute(first_statement, ["after"])
