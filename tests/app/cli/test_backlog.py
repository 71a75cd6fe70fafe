"""`covey backlog` shows what waits in a store, and deals with dead letters."""

import asyncio
from functools import partial

import pytest

from covey import Runtime
from support.commands import invoke
from support.jobs import Job, drained, join
from support.mail import recorder


async def fill(store):
    async def refuse(job):
        raise ValueError("no\nsuch \x1b[2J account")

    async with Runtime(store=store) as runtime:
        subscription = await join(runtime, [], refuse, attempts=1)
        for n in (1, 2, 3):
            await runtime.publish("jobs.new", Job(n))
        await drained(runtime)
        subscription.cancel()
        await runtime.publish("jobs.new", Job(4))
        for scope, delay in (("acme", 0), ("acme", 0), ("acme", 999), ("", 0)):
            await recorder(version="2").enqueue(
                "hi", runtime=runtime, scope=scope, delay=delay, run_id=None if scope else "r"
            )


@pytest.fixture
def covey(capsys, shared_store_url, monkeypatch):
    asyncio.run(fill(shared_store_url))
    monkeypatch.setenv("COVEY_STORE", shared_store_url)
    monkeypatch.setenv("COLUMNS", "200")
    return partial(invoke, capsys)


def test_it_shows_each_tenants_runs_and_each_groups_messages(covey):
    lines = [line.split() for line in covey("backlog").out.splitlines() if line]
    assert [line[:3] + line[-1:] for line in lines[1:3]] == [["desk@2", "2", "1", "acme"], ["desk@2", "1", "0", "-"]]
    assert lines[4][:5] + lines[4][-1:] == ["workers", "1", "0", "0", "3", "jobs.*"]
    data = covey("backlog", "--json", "--limit", "1").json
    assert ([each["queued"] for each in data["runs"]], data["groups"][0]["dead"]) == ([2], 3)


def test_dead_letters_are_listed_as_text_and_can_be_sent_again_or_deleted(covey):
    listed = covey("backlog", "dead").out
    assert len(listed.splitlines()) == 4 and "\x1b" not in listed and "ValueError: no such" in listed
    first, second, _ = covey("backlog", "dead", "--json").json
    assert (first["message"], first["topic"]) == ({"n": 1}, "jobs.new")
    assert covey("backlog", "resend", str(first["id"])).out == "Resent 1 dead letter.\n"
    assert covey("backlog", "discard", str(second["id"]), "--json").json == {"deleted": 1}
    assert covey("backlog", "resend", "--group", "workers", "--json").json == {"resent": 1}
    assert covey("backlog", "remove", "workers", "--json").json == {"deleted": 3}
    assert covey("backlog").out.endswith("No durable groups.\n")


def test_a_queued_run_is_listed_shown_and_cancelled_and_not_deleted(covey):
    assert [run["id"] for run in covey("runs", "--status", "queued", "--json").json] == ["r"]
    assert "queued" in covey("runs", "show", "r").out and "Cancel it" in covey("runs", "delete", "r").err
    assert covey("runs", "cancel", "r").out == "Run r is cancelled.\n"


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["backlog", "resend"], "Say which dead letters"),
        (["backlog", "remove", "worker"], 'Did you mean "workers"'),
        (["backlog", "discard", "999"], "1 id named no dead letter"),
        (["backlog", "ded"], 'Did you mean "dead"'),
        (["worker", "x:y", "--concurrency", "0"], "--concurrency takes"),
    ],
)
def test_a_wrong_command_names_its_cause(covey, words, reason):
    printed = covey(*words)
    assert printed.code == 1 and reason in printed.err
