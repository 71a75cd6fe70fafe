"""`covey runs` and `covey answer`, on stores that real runs have written."""

import asyncio
import json
import shlex
from collections.abc import Awaitable, Callable
from pathlib import Path

import pytest

from covey import Agent, Context, Human, Media, Message, QuestionAsked, Runs, Runtime, workflow
from covey.testing import ScriptedModel
from support.commands import Printed, invoke
from support.databases import damage
from support.serving import Held, support
from support.set_aside import set_aside

Covey = Callable[..., Awaitable[Printed]]


@pytest.fixture
def covey(sqlite_url: str, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]) -> Covey:
    monkeypatch.setenv("COVEY_STORE", sqlite_url)
    monkeypatch.setenv("COLUMNS", "140")  # Listings are cut to the terminal's width.
    return lambda *words: asyncio.to_thread(invoke, capsys, *words)


@pytest.fixture
async def question(sqlite_url: str) -> str:
    """Stores the runs "done" and "asks", and "done" in scope "acme", and gives the id of the open question."""
    async with Runtime(store=sqlite_url) as runtime:
        await support.run("hello", runtime=runtime, run_id="done", context={})
        await support.run("hi from acme", runtime=runtime, run_id="done", scope="acme", context={})
        return (await support.run("a refund", runtime=runtime, run_id="asks", context={})).pending[0].id


async def ids(covey: Covey, *words: str) -> list[str]:
    return [run["id"] for run in (await covey("runs", "list", "--json", *words)).json]


async def test_runs_are_listed_newest_first_and_by_scope(covey: Covey, question: str) -> None:
    assert [line.split()[:3] for line in (await covey("runs")).out.splitlines()] == [
        ["ID", "TEAM", "STATUS"],
        ["asks", "support", "waiting"],
        ["done", "support", "completed"],
    ]
    assert await ids(covey, "--status", "waiting") == ["asks"]
    assert await ids(covey, "--scope", "acme") == ["done"]
    assert await ids(covey, "--all-scopes") == ["asks", "done", "done"]
    assert "raise --limit" in (await covey("runs", "--limit", "1")).out
    assert "--all-scopes" in (await covey("runs", "--scope", "nobody")).out
    assert 'Did you mean "show"?' in (await covey("runs", "shw", "done")).err


async def test_runs_are_listed_by_version(covey: Covey, question: str, sqlite_url: str) -> None:
    async with Runtime(store=sqlite_url) as runtime:
        await Human("desk", version="2").run("hello", runtime=runtime, run_id="new")
    assert await ids(covey, "--version", "2") == ["new"]
    assert await ids(covey, "--version", "") == ["asks", "done"]
    assert "desk@2" in (await covey("runs", "--version", "2")).out
    assert (await covey("runs", "show", "new", "--json")).json["version"] == "2"


async def test_show_has_the_transcript_the_cost_and_the_output(covey: Covey, question: str) -> None:
    shown = (await covey("runs", "show", "done", "--scope", "acme", "--json")).json
    assert (shown["output"], shown["usage"]["model_calls"]) == ("You said: hi from acme", 1)
    assert float(shown["usage"]["usd"]) > 0
    assert [message["role"] for message in shown["messages"]] == ["user", "assistant"]
    assert 'billing calls refund {"invoice": "A-1", "amount": 40}' in (await covey("runs", "show", "asks")).out


async def test_the_suggested_command_answers_and_a_host_goes_on(covey: Covey, question: str, sqlite_url: str) -> None:
    suggested = next(line for line in (await covey("answer")).out.splitlines() if line.endswith(" approve"))
    assert (await covey(*shlex.split(suggested)[1:], "--arguments", '{"amount": 15}', "--by", "ana")).code == 0
    assert (await covey("answer", "--json")).json == []
    assert "answered and not yet resumed" in (await covey("runs", "show", "asks")).out
    async with Runtime(store=sqlite_url) as runtime:
        assert "Refunded 15" in (await support.resume("asks", runtime=runtime)).output
    assert (await covey("runs", "show", "asks", "--json")).json["answers"][0]["by"] == "ana"


async def test_answer_can_resume_the_run_itself(covey: Covey, question: str) -> None:
    resumed = await covey(
        "answer", "asks", question, "reject", "too much", "--resume=support.serving:support", "--json"
    )
    assert (resumed.code, resumed.json["status"]) == (0, "completed")
    assert "too much" in resumed.json["output"]


async def test_a_reply_reaches_a_human_member(covey: Covey, sqlite_url: str) -> None:
    async with Runtime(store=sqlite_url) as runtime:
        (asked,) = (await Human().run("Which colour?", runtime=runtime, run_id="r")).pending
        await covey("answer", "r", asked.id, "reply", "--", "-5 degrees blue")
        assert (await Human().resume("r", runtime=runtime)).output == "-5 degrees blue"


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "takes: approve or reject"),
        (["reply", "yes"], "takes: approve or reject"),
        (["approve", "only 20"], "takes no text"),
        (["approve", "--arguments", "amount=20"], "a JSON object"),
        (["reject", "--arguments", "{}"], "only with approve"),
        (["approve", "--model", "openai:any"], "only with --resume"),
        (["approve", "--arguments", '{"amount": "lots"}', "--resume", "support.serving:support"], "not valid"),
    ],
)
async def test_a_bad_answer_leaves_the_question_open(
    covey: Covey, question: str, words: list[str], complaint: str
) -> None:
    refused = await covey("answer", "asks", question, *words)
    assert refused.code == 1 and complaint in refused.err
    assert [each["id"] for each in (await covey("answer", "asks", "--json")).json] == [question]


async def test_the_first_answer_wins(covey: Covey, question: str) -> None:
    assert question in (await covey("answer", "asks", "approve")).err
    assert [(await covey("answer", "asks", question, "approve", "--by=ana")).code for _ in range(2)] == [0, 0]
    assert "already answered by ana" in (await covey("answer", "asks", question, "reject")).err


async def test_cancel_stops_a_run_that_another_runtime_drives(covey: Covey, question: str, sqlite_url: str) -> None:
    held = Held()
    async with Runtime(store=sqlite_url) as runtime:
        run = await held.agent.start("wait", runtime=runtime, run_id="busy")
        await held.called.wait()
        assert (await covey("runs", "show", "busy", "--json")).json["status"] == "running"
        printed = await covey("runs", "cancel", "busy", "asks", "done", "--by", "ana", "--json")
        assert "cancelled by ana" in str((await run.wait()).error)
    assert [each["status"] for each in printed.json] == ["cancelled", "cancelled", "completed"]


async def test_export_has_every_event_of_every_run(covey: Covey, question: str, sqlite_url: str) -> None:
    lines = [json.loads(line) for line in (await covey("runs", "export", "--all-scopes")).out.splitlines()]
    assert {(line["scope"], line["run_id"]) for line in lines} == {("", "asks"), ("", "done"), ("acme", "done")}
    async with Runtime(store=sqlite_url) as runtime:
        events = [event.to_dict() | {"scope": ""} async for event in await Runs(runtime).get("asks")]
    assert [json.loads(line) for line in (await covey("runs", "export", "asks")).out.splitlines()] == events


async def test_delete_is_all_or_nothing(covey: Covey, question: str) -> None:
    assert "Cancel it" in (await covey("runs", "delete", "done", "asks")).err
    assert 'no run "typo"' in (await covey("runs", "delete", "done", "typo")).err
    assert (await covey("runs", "delete", "done")).out == "Deleted 1 run.\n"
    assert await ids(covey, "--all-scopes") == ["asks", "done"]


async def test_prune_keeps_recent_and_waiting_runs(covey: Covey, question: str) -> None:
    assert "as in 30d" in (await covey("runs", "prune", "--older-than", "30")).err
    for age in ("1h", "999999999w"):
        assert (await covey("runs", "prune", "--older-than", age, "--json")).json == {"deleted": 0}
    assert (await covey("runs", "prune", "--older-than", "0s", "--all-scopes", "--json")).json == {"deleted": 2}
    assert await ids(covey, "--all-scopes") == ["asks"]


@pytest.mark.parametrize(
    "words",
    [
        "runs",
        "runs show x",
        "runs export",
        "runs prune --older-than 1d",
        "answer",
        "conversations",
        "erase --label=a=b",
    ],
)
async def test_a_missing_store_is_reported_and_not_created(covey: Covey, tmp_path: Path, words: str) -> None:
    assert "There is no store at" in (await covey(*words.split())).err
    assert not list(tmp_path.iterdir())


async def test_a_models_text_stays_text(covey: Covey, sqlite_url: str) -> None:
    text = "[red]x[/red] \x1b[2J\rhidden\nStatus        failed"
    async with Runtime(store=sqlite_url) as runtime:
        await Agent("a", model=ScriptedModel(lambda _: text)).run(text, runtime=runtime, run_id="r")
    for printed in (await covey("runs"), await covey("runs", "show", "r")):
        assert "[red]x[/red]" in printed.out
        assert not any(each in printed.out for each in ("\x1b", "\r", "\nStatus        failed"))
    assert (await covey("runs", "show", "r", "--json")).json["output"] == text


async def test_a_run_shows_the_signal_that_it_waits_for_and_is_sent_it(covey: Covey, sqlite_url: str) -> None:
    @workflow
    async def collect(ctx) -> dict:
        return await ctx.wait_for("paid", dict[str, int])

    async with Runtime(store=sqlite_url) as runtime:
        await collect.run("", runtime=runtime, run_id="r")
        assert 'It waits for the signal "paid".' in (await covey("runs", "show", "r")).out
        assert "value is JSON" in (await covey("signal", "r", "paid", "{cents: 5}")).err
        assert "another type" in (await covey("signal", "r", "paid", "5")).err
        assert (await covey("signal", "r", "paid", '{"cents": 5}')).code == 0
        assert (await collect.resume("r", runtime=runtime)).output == {"cents": 5}


async def test_runs_are_listed_by_label_conversation_and_time(covey: Covey, question: str) -> None:
    start = ("run", "support.serving:support", "hello", "--conversation", "c", "--label", "customer=ann")
    await covey(*start, "--run-id", "one", "--label", "plan=a=b")
    shown = (await covey(*start, "--run-id", "two", "--json")).json
    assert shown["labels"] == {"customer": "ann"}
    assert "customer=ann, plan=a=b" in (await covey("runs", "show", "one")).out
    assert await ids(covey, "--label", "customer=ann") == await ids(covey, "--conversation", "c") == ["two", "one"]
    assert await ids(covey, "--label", "customer=ann", "--label", "plan=a=b") == ["one"]
    assert await ids(covey, "--since", shown["created"]) == ["two"]
    assert await ids(covey, "--since", "999999999w", "--before", shown["created"]) == ["one", "asks", "done"]
    assert await ids(covey, "--before", "1h") == await ids(covey, "--before", "2001-02-03") == []
    assert "NAME=VALUE" in (await covey("runs", "--label", "customer")).err
    assert "also takes a time" in (await covey("runs", "--since", "yesterday")).err
    assert (await covey("runs", "--customer", "ann")).code == 2
    assert "at its start" in (await covey("run", "support.serving:support", "--run-id=asks", "--label=a=b")).err


async def test_conversations_are_listed_and_read_as_text(covey: Covey, sqlite_url: str) -> None:
    text = "hi \x1b[2J\ud800"
    async with Runtime(store=sqlite_url) as runtime:
        await support.run(
            Message("user", text, media=(Media(b"\xff", "image/png"),)), runtime=runtime, conversation="c"
        )
        await support.run("a refund", runtime=runtime, conversation="c")
        await support.run("hello", runtime=runtime, conversation="d\x1b[2J", scope="acme")
    [head, row] = [line.split() for line in (await covey("conversations")).out.splitlines()]
    assert (head, row[:2], row[-1]) == (["RUNS", "OPEN", "UPDATED", "ID"], ["1", "1"], "c")
    assert [each["scope"] for each in (await covey("conversations", "--all-scopes", "--json")).json] == ["", "acme"]
    assert "raise --limit" in (await covey("conversations", "--all-scopes", "--limit", "1")).out
    shown = (await covey("conversations", "c")).out
    assert "You said: hi" in shown and "[image/png, 1 bytes]" in shown
    assert "\x1b" not in shown + (await covey("conversations", "--all-scopes")).out
    assert (await covey("conversations", "c", "--json")).json[0]["text"] == text
    assert "Nothing has been said" in (await covey("conversations", "c", "--scope", "acme")).err
    assert "Give --scope" in (await covey("conversations", "c", "--all-scopes")).err


async def test_erase_takes_a_conversation_a_label_or_a_scope_and_nothing_less_clear(
    covey: Covey, question: str, sqlite_url: str
) -> None:
    async with Runtime(store=sqlite_url) as runtime:
        await support.run("a refund", runtime=runtime, conversation="c")
        await support.run("hello", runtime=runtime, labels={"customer": "ann"})
    unclear = ["", "--scope=acme", "--whole-scope", "--conversation=", "--label=a", "--label=a=b --label=c=d"]
    for words in [*unclear, "--conversation=c --label=a=b", "--scope=acme --whole-scope --conversation=c"]:
        assert (await covey("erase", *words.split())).code in (1, 2)
    assert len(await ids(covey, "--all-scopes")) == 5
    assert (await covey("erase", "--conversation=c")).out == "Erased 1 run, 1 conversation and 0 entries of memory.\n"
    assert (await covey("erase", "--label=customer=ann", "--json")).json == {
        "runs": 1,
        "conversations": 0,
        "memories": 0,
        "messages": 0,
    }
    await covey("erase", "--scope=acme", "--whole-scope")
    assert await ids(covey, "--all-scopes") == ["asks", "done"]


async def test_a_run_that_was_set_aside_says_why_and_is_retried_cancelled_or_deleted(
    covey: Covey, question: str, sqlite_url: str
) -> None:
    restore, *_ = await set_aside(sqlite_url, "x", "y", "z")
    assert (await covey("runs", "--status", "failed")).out.count("Set aside: The journal") == 3
    shown = (await covey("runs", "show", "x")).out
    assert "failed, set aside" in shown and "Restore it from a backup" in shown
    broken, healthy = [(await covey("runs", "show", id, "--json")).json for id in ("x", "done")]
    assert broken.keys() == healthy.keys() and "is damaged" in broken["error"]
    retry = next(shlex.split(line)[1:] for line in shown.splitlines() if "covey runs retry" in line)

    assert "is damaged" in (await covey(*retry)).err
    restore()
    assert (await covey(*retry)).code == 0
    assert "is cancelled" in (await covey("runs", "cancel", "y")).out
    assert "Only one that is failed" in (await covey("runs", "retry", "y")).err
    await covey("runs", "delete", "z")
    async with Runtime(store=sqlite_url) as runtime:
        await runtime.host(support)
        assert (await (await Runs(runtime).get("x")).wait()).status == "waiting"
    listed = {run["id"]: (run["status"], run["set_aside"]) for run in (await covey("runs", "--json")).json}
    assert (listed["x"], listed["y"], listed.get("z")) == (("waiting", False), ("cancelled", True), None)


async def test_a_run_that_cannot_be_read_keeps_no_other_from_being_exported_or_answered(
    covey: Covey, question: str, sqlite_url: str
) -> None:
    async with Runtime(store=sqlite_url) as runtime:
        await support.run("a refund", runtime=runtime, run_id="broken")
    damage(sqlite_url, "broken")
    exported, asked = await covey("runs", "export"), await covey("answer", "--json")
    assert {json.loads(line)["run_id"] for line in exported.out.splitlines()} == {"asks", "done"}
    assert (exported.code, [each["id"] for each in asked.json]) == (1, [question])
    for text in (exported.err, asked.err, (await covey("runs", "show", "broken")).out):
        assert 'run "broken" is damaged' in text


async def test_questions_are_listed_by_scope_and_an_empty_list_names_it(covey: Covey, sqlite_url: str) -> None:
    async with Runtime(store=sqlite_url) as runtime:
        for scope in ("acme", "globex"):
            await support.run("a refund", runtime=runtime, run_id="asks", scope=scope, context={})
    assert "in the default scope. --all-scopes" in (await covey("answer")).out
    assert 'in scope "nobody"' in (await covey("answer", "--scope", "nobody")).out
    assert "A run is in one scope" in (await covey("answer", "asks", "--all-scopes")).err
    assert [each["scope"] for each in (await covey("answer", "--all-scopes", "--json")).json] == ["globex", "acme"]
    for line in (await covey("answer", "--all-scopes")).out.splitlines():
        if line.endswith(" approve"):
            assert (await covey(*shlex.split(line)[1:])).code == 0
    assert (await covey("answer", "--all-scopes")).out == "No open questions in any scope.\n"
    assert [run["pending"] for run in (await covey("runs", "--all-scopes", "--json")).json] == [0, 0]


async def test_the_question_of_a_run_that_is_still_working_is_listed(covey: Covey, sqlite_url: str) -> None:
    may_end = asyncio.Event()

    async def work() -> None:
        await may_end.wait()

    @workflow
    async def both(ctx: Context, task: str) -> None:
        await asyncio.gather(ctx.step(work), ctx.ask("Which colour?"))

    async with Runtime(store=sqlite_url) as runtime:
        async for event in await both.start("go", runtime=runtime):
            if isinstance(event, QuestionAsked):
                listed = (await covey("answer", "--json")).json
                may_end.set()
    assert [each["prompt"] for each in listed] == ["Which colour?"]
