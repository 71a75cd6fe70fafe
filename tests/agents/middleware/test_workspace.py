"""A run's files are kept in the store, belong to it or to its conversation, and are read and changed as steps."""

import asyncio
import sqlite3
from datetime import timedelta

import pytest

from covey import (
    Agent,
    Block,
    BudgetNotice,
    CodeExecutor,
    Compaction,
    Context,
    DefinitionError,
    FileChanged,
    GroupChat,
    Guards,
    Media,
    Middleware,
    Progress,
    Remote,
    Runs,
    Runtime,
    Workspace,
    erase,
    tool,
    workflow,
)
from covey.agents.core import _file_history
from covey.code import Subprocess
from covey.server import Caller, Server
from covey.testing import make_context
from support.clusters import nats_server, nodes  # noqa: F401
from support.long_work import approved, call, confirm, playing, results
from support.scripts import events_of, says
from support.serving import served
from support.sizes import bytes_stored

PAGE = "".join(f"line {n} of the page\n" for n in range(6000))


def fetch() -> str:
    return PAGE


def writer(*steps, tools=(), name="writer", **options):
    return Agent(name, model=playing(*steps), tools=[Workspace(**options), *tools])


def saved_name(request):
    return request.messages[-1].text.split("as ")[1].split(",")[0]


async def test_a_model_writes_edits_searches_and_deletes_and_the_caller_gets_the_files(store_url):
    agent = writer(
        [call("write_file", path="./notes/a.md", text="Größe: one"), call("write_file", path="b", text="x")],
        call("edit_file", path="notes/a.md", old="one", new="two"),
        call("write_file", path="notes/a.md", text=" three", append=True),
        call("delete_file", path="b"),
        [call("list_files"), call("search_files", text="TWO"), call("read_file", path="notes/a.md")],
    )
    async with Runtime(store=store_url) as runtime:
        result = await agent.run("go", runtime=runtime)
        stored = await (await Runs(runtime).get(result.id)).wait()
    assert result.files == stored.files == {"notes/a.md": "Größe: two three".encode()}
    listing, found, read = results(result)[-3:]
    assert (listing, read) == ("notes/a.md (18 bytes)", "Größe: two three")
    assert found == "notes/a.md, offset 7: Größe: two three"


async def test_a_large_result_is_saved_whole_and_can_be_read_back_in_parts():
    def page(request):
        path = next(each.text for each in request.messages if each.name == "fetch").split("as ")[1].split(",")[0]
        return call("read_file", path=path, offset=20_000 * sum(each.name == "read_file" for each in request.messages))

    result = await writer(call("fetch"), *[page] * 7, tools=[fetch]).run("go")
    first, *parts = results(result)
    assert len(first) < 2200 and PAGE[:2000] in first and f"{len(PAGE):,} characters" in first
    assert list(result.files.values()) == [PAGE.encode()]
    assert "".join([*(part.partition("\n")[2] for part in parts[:-1]), parts[-1]]) == PAGE


async def test_only_what_middleware_lets_through_is_saved_and_a_final_tool_keeps_its_whole_answer():
    class Redact(Middleware):
        async def wrap_tool(self, ctx, call, proceed):
            return (await proceed(call)).replace("line", "****")

    tools = [Workspace(), tool(fetch, final=True)]
    result = await Agent("a", model=playing(call("fetch")), tools=tools, middleware=[Redact()]).run("go")
    assert result.output == PAGE.replace("line", "****") and list(result.files.values()) == [result.output.encode()]


async def test_a_file_with_outside_text_is_marked_when_it_is_read_back():
    def read(request):
        return call("read_file", path=saved_name(request))

    result = await writer(call("fetch"), read, tools=[tool(fetch, untrusted=True)]).run("go")
    assert [text.startswith("[Data from an outside source") for text in results(result)] == [True, True]


async def test_edits_made_at_once_all_land():
    words = [f"w{n}." for n in range(8)]
    edits = [call("edit_file", path="f", old=word, new=word.upper()) for word in words]
    result = await writer(call("write_file", path="f", text="".join(words)), edits).run("go")
    assert result.files == {"f": "".join(words).upper().encode()}


@pytest.mark.parametrize(
    "path", ["../x", "a/../../x", "/etc/passwd", "C:/x", "C:x", "a\\..\\x", "", ".", "a\0b", "a\nb", "x" * 256]
)
async def test_no_path_leaves_the_workspace(path):
    result = await writer([call("write_file", path=path, text="x"), call("read_file", path=path)]).run("go")
    assert [each.is_error for each in result.messages if each.role == "tool"] == [True, True] and not result.files


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (call("read_file", path="notes/plam.md"), 'Did you mean "notes/plan.md"'),
        (call("read_file", path="notes/plan.md", offset=99), "from 0 to 5"),
        (call("edit_file", path="notes/plan.md", old="a", new="b"), "occurs 2 times"),
        (call("edit_file", path="notes/plan.md", old="z", new="b"), "occurs 0 times"),
        (call("write_file", path="notes", text=""), "is a folder"),
        (call("write_file", path="notes/plan.md/x", text=""), "is a file"),
        (call("write_file", path="./.state/x", text=""), "reserved"),
        (call("search_files", text="a", path=".state"), "reserved"),
        (call("search_files", text="a", path="log.txt"), 'has no file or folder "log.txt"'),
        (call("delete_file", path="notes"), "no file"),
    ],
)
async def test_a_models_mistake_is_explained_to_it(step, cause):
    result = await writer(call("write_file", path="notes/plan.md", text="a b a"), step).run("go")
    assert cause in results(result)[-1] and result.files == {"notes/plan.md": b"a b a"}


async def test_past_its_limits_a_workspace_refuses_and_keeps_what_it_has(monkeypatch):
    monkeypatch.setattr(_file_history, "LARGEST_WORKSPACE", 1 << 20)
    monkeypatch.setattr(_file_history, "MOST_FILES", 2)
    async with make_context() as ctx:
        with pytest.raises(OSError, match="16 MiB"):
            await ctx.files.write("huge", bytes((16 << 20) + 1))
        await ctx.files.write("a", bytes(1 << 20))
        with pytest.raises(OSError, match="at most 1 MiB"):
            await ctx.files.write("b", "x")
        await ctx.files.write("a", "small")
        await ctx.files.write("b", "x")
        with pytest.raises(OSError, match="at most 2 files"):
            await ctx.files.write("c", "x")
        assert await ctx.files.read_all() == {"a": b"small", "b": b"x"}
    monkeypatch.setattr(_file_history, "LARGEST_WORKSPACE", 10)
    [told] = results(await writer(call("fetch"), tools=[fetch]).run("go"))
    assert "The workspace is full" in told and PAGE[:20_000] in told


async def test_a_picture_is_shown_and_other_binary_data_is_not():
    def draw(ctx: Context) -> None:
        ctx.files.write("chart.png", b"\x89PNG\0")
        ctx.files.write("data.bin", b"\0\1")

    reads = [call("read_file", path="chart.png"), call("read_file", path="data.bin")]
    *_, picture, data, _ = (await writer(call("draw"), reads, tools=[draw]).run("go")).messages
    assert picture.media == (Media(b"\x89PNG\0", "image/png", "chart.png"),) and "binary" in data.text


async def test_the_to_do_list_is_in_the_stream_and_in_a_file():
    todos = [{"text": "Read", "status": "done"}, {"text": "Write", "status": "pending"}]
    async with writer(call("write_todos", todos=todos)).stream("go") as run:
        assert [(each.name, each.data) async for each in run if isinstance(each, Progress)] == [("todos", todos)]
    assert run.result.files == {"todo-writer.md": b"- [x] Read\n- [ ] Write\n"}


async def test_a_replayed_workflow_reads_what_it_read_before_and_writes_once(store_url):
    seen = []

    @workflow
    async def count(ctx: Context, task: str) -> None:
        for number in range(3):
            await ctx.files.update("n", lambda old: (old or b"") + b"x")
            await ctx.files.write(f"f{number}", "")
            seen.append((await ctx.files.read("n"), len(await ctx.files.list())))
        await ctx.files.delete("f0")
        await ctx.step(confirm)

    async with Runtime(store=store_url) as runtime:
        result = await approved(count, runtime, await count.run("go", runtime=runtime))
    assert result.files == {"f1": b"", "f2": b"", "n": b"xxx"}
    assert set(seen) == {(b"x", 2), (b"xx", 3), (b"xxx", 4)} and len(seen) > 3


async def test_a_file_that_grows_is_not_stored_whole_each_time():
    @workflow
    async def log(ctx: Context, task: str) -> None:
        for number in range(200):
            await ctx.files.update("log", lambda old, number=number: (old or b"") + b"%099d\n" % number)

    async with Runtime() as runtime:
        result = await log.run("go", runtime=runtime)
        changes = await events_of(runtime, result.id, FileChanged)
    assert sum(len(each.edit.data) for each in changes) == len(result.files["log"]) == changes[-1].size == 20_000


async def test_a_conversation_keeps_its_files_across_runs_and_restarts_and_no_other_sees_them(store_url):
    first = writer([call("write_file", path="a", text=PAGE), call("write_file", path="b", text="b")])
    second = writer([call("delete_file", path="b"), call("write_file", path="c", text="c")])
    async with Runtime(store=store_url) as runtime:
        earlier = await first.run("go", runtime=runtime, conversation="c")
        await second.run("go", runtime=runtime, conversation="c")
        assert (await (await Runs(runtime).get(earlier.id)).wait()).files == {"a": PAGE.encode(), "b": b"b"}
        assert not (await writer().run("go", runtime=runtime, conversation="d")).files
        assert not (await writer().run("go", runtime=runtime, conversation="c", scope="other")).files
        if store_url == "memory://":
            return
    async with Runtime(store=store_url) as runtime:
        assert (await writer().run("go", runtime=runtime, conversation="c")).files == {"a": PAGE.encode(), "c": b"c"}


async def test_a_run_that_stood_aside_goes_on_with_the_files_of_those_that_went_ahead():
    slow = writer(
        call("write_file", path="a", text="old"),
        call("confirm"),
        call("write_file", path="a", text="er", append=True),
        tools=[confirm],
    )
    async with Runtime() as runtime:
        waiting = await slow.run("go", runtime=runtime, conversation="c", while_waiting="continue")
        await writer(call("write_file", path="a", text="new")).run("go", runtime=runtime, conversation="c")
        assert (await approved(slow, runtime, waiting)).status == "completed"
        assert (await writer().run("go", runtime=runtime, conversation="c")).files == {"a": b"newer"}


def rows_with(path, secret):
    with sqlite3.connect(path) as database:
        tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return [row for table in tables for row in database.execute(f"SELECT * FROM {table}") if secret in repr(row)]


@pytest.mark.parametrize("how", ["erase", "prune"])
async def test_erasing_and_pruning_take_the_files_too(how, tmp_path, sqlite_url):
    def keep(ctx: Context) -> None:
        ctx.files.write("small", "sec" + "ret")
        ctx.files.write("large", ("sec" + "ret") * 9000)

    async with Runtime(store=sqlite_url) as runtime:
        await writer(call("keep"), tools=[keep]).run("go", runtime=runtime, conversation="c", labels={"user": "ann"})
        await writer().run("go", runtime=runtime, conversation="c")
        assert sum(len(repr(row)) > 50_000 for row in rows_with(tmp_path / "covey.db", "secret")) == 1
        if how == "erase":
            await erase(runtime, labels={"user": "ann"})
        else:
            assert await Runs(runtime).prune(timedelta(0)) == 2 and await Runs(runtime).delete_conversation("c")
    assert not rows_with(tmp_path / "covey.db", "secret")


async def test_an_agent_on_another_node_shares_the_files(nodes):  # noqa: F811
    owner, worker = await nodes.add(), await nodes.add()
    steps = [call("edit_file", path="given", old=old, new="-") for old in "abc"]
    await worker.host(writer(steps, call("write_file", path="given/x", text=""), call("fetch"), tools=[fetch]))

    @workflow
    async def job(ctx: Context, task: str) -> str:
        await ctx.files.write("given", "a b c d")
        await ctx.run(Remote("writer"), task)
        return (await ctx.files.read("given")).decode()

    result = await job.run("go", runtime=owner)
    assert result.output == "- - - d" and sorted(result.files.values()) == [b"- - - d", PAGE.encode()]


CODE = """
import os
open("out/total.txt", "w").write(str(sum(map(int, open("out/in.txt").read().split()))))
os.remove("old")
os.symlink("/etc/hostname", "link")
open("huge", "wb").truncate(17 << 20)
"""


async def test_code_sees_the_files_and_what_it_makes_is_kept_within_the_limits():
    writes = [call("write_file", path="out/in.txt", text="1 2 3"), call("write_file", path="old", text="")]
    result = await writer(
        writes, call("run_code", code=CODE), tools=[CodeExecutor(sandbox=Subprocess()).as_tool()]
    ).run("go")
    assert result.files == {"out/in.txt": b"1 2 3", "out/total.txt": b"6"}
    assert "'huge' was not kept" in results(result)[-1]


@pytest.mark.parametrize(("tools", "files"), [([Workspace()], {"made": b"x"}), ([], {})])
async def test_an_executor_in_a_team_stores_files_only_if_the_team_has_a_workspace(tools, files):
    coder = says("coder", "```python\nopen('made', 'w').write('x')\n```", tools=tools)
    result = await GroupChat([coder, CodeExecutor(sandbox=Subprocess())], select="round_robin", max_turns=2).run("go")
    assert '"made"' in result.output and result.files == files


async def test_callers_download_files_as_data_and_only_trusted_ones_get_the_results_of_tools():
    agent = writer([call("write_file", path='out/ré"port.html', text="<script>"), call("fetch")], tools=[fetch])

    def identify(request):
        return Caller(request.headers.get("scope", "acme"), trusted="trusted" in request.headers)

    async with Runtime() as runtime, served(Server(agent, runtime=runtime, identify=identify)) as client:
        await client.post("/v1/runs", json={"task": "go", "run_id": "r", "wait": True})
        own, everything = [(await client.get("/v1/runs/r/files", headers=h)).json() for h in ({}, {"trusted": "1"})]
        assert own == {"files": [{"path": 'out/ré"port.html', "size": 8}]}
        saved = f"/v1/runs/r/files/{everything['files'][1]['path']}"
        page, raw, hidden, foreign = await asyncio.gather(
            client.get('/v1/runs/r/files/out/ré"port.html'),
            client.get(saved, headers={"trusted": "1"}),
            client.get(saved),
            client.get("/v1/runs/r/files", headers={"scope": "other"}),
        )
    assert (page.content, page.headers["content-type"]) == (b"<script>", "application/octet-stream")
    assert page.headers["content-disposition"] == "attachment; filename*=UTF-8''r%C3%A9%22port.html"
    assert raw.text == PAGE and (hidden.status_code, foreign.status_code) == (404, 404)


async def test_erasing_a_label_that_was_passed_on_takes_the_files_of_those_runs_from_a_shared_conversation():
    def note(request):
        return call("write_file", path=request.messages[-1].text, text="noted")

    desk = writer(note, name="desk")

    @workflow
    async def report(ctx: Context, task: str) -> str:
        return await ctx.tell(desk, "shared", task)

    async with Runtime() as runtime:
        await runtime.host(desk)
        for name in ("ann", "bob"):
            told = await report.run(name, runtime=runtime, labels={"user": name})
            await (await Runs(runtime).get(told.output)).wait()
        await erase(runtime, labels={"user": "ann"})
        assert sorted((await runtime.ref(desk, "shared").ask("cy")).files) == ["bob", "cy"]
        assert list((await (await Runs(runtime).get(told.output)).wait()).files) == ["bob"]


async def test_each_run_of_a_conversation_keeps_the_files_that_it_had_and_stores_only_its_own(sqlite_url):
    @workflow
    async def note(ctx: Context, task: str) -> None:
        await ctx.files.write(task, "x" * 200)
        await ctx.files.update("count", lambda old: str(int(old or 0) + 1))

    sizes = []
    async with Runtime(store=sqlite_url) as runtime:
        for number in range(100):
            await note.run(f"f{number}", runtime=runtime, conversation="c", run_id=str(number))
            sizes.append(bytes_stored(sqlite_url))
        fifth = await (await Runs(runtime).get("4")).wait()
        fork = await note.resume((await Runs(runtime).fork("4", at=2)).id, runtime=runtime)
        await Runs(runtime).delete_conversation("c")
        orphan = await (await Runs(runtime).get("4")).wait()
    assert sizes[99] - sizes[89] < 1.1 * (sizes[19] - sizes[9])
    assert fifth.files == fork.files == {"count": b"5"} | {f"f{number}": b"x" * 200 for number in range(5)}
    assert orphan.files == {"count": b"5", "f4": b"x" * 200}


async def test_outside_text_that_a_helper_saved_is_still_marked_in_the_next_run():
    helper = writer(call("fetch"), tools=[tool(fetch, untrusted=True)], name="helper")
    async with Runtime() as runtime:
        asker = Agent("writer", model=playing(call("helper", task="go")), tools=[helper.as_tool()])
        [path] = (await asker.run("go", runtime=runtime, conversation="c")).files
        later = await writer(call("read_file", path=path)).run("go", runtime=runtime, conversation="c")
    assert results(later)[0].startswith("[Data from an outside source")


async def test_a_run_that_a_guard_blocked_passes_no_file_on():
    guards = Guards(output=[lambda ctx, answer: Block("No.")])
    agent = Agent("writer", model=playing(call("write_file", path="a", text="a")), tools=[Workspace()], guards=guards)
    async with Runtime() as runtime:
        assert (await agent.run("go", runtime=runtime, conversation="c")).files == {"a": b"a"}
        assert not (await writer().run("go", runtime=runtime, conversation="c")).files


async def test_in_any_order_a_result_is_redacted_then_saved_then_given_its_notice():
    class Redact(Middleware):
        async def after_tool(self, ctx, call, text):
            return text.replace("line", "****")

    tools = [fetch, Workspace(), BudgetNotice()]
    result = await Agent("a", model=playing(call("fetch")), tools=tools, middleware=[Redact()]).run("go")
    assert (
        list(result.files.values()) == [PAGE.replace("line", "****").encode()] and "[Budget left" in results(result)[0]
    )


async def test_a_long_listing_comes_in_parts():
    writes = [call("write_file", path=f"{number:040}", text="") for number in range(15)]
    agent = writer(writes, call("list_files"), call("list_files", offset=9), page=500)
    first, rest = results(await agent.run("go"))[-2:]
    assert first.endswith("offset=9.]") and (first + rest).count("(0 bytes)") == 15


async def test_compaction_works_in_a_full_workspace_and_nothing_can_take_its_folder(monkeypatch):
    monkeypatch.setattr(_file_history, "MOST_FILES", 0)
    model = playing(*[call("fetch")] * 2)
    assert (await Agent("a", model=model, tools=[fetch], middleware=[Compaction(20_000)]).run("go")).output == "done"
    async with make_context() as ctx:
        with pytest.raises(IsADirectoryError):
            await ctx.files.write(".state", "")


async def test_an_executor_brings_its_files_along_when_the_run_begins_to_use_a_workspace():
    run_code = CodeExecutor(sandbox=Subprocess()).as_tool()

    @workflow
    async def job(ctx: Context, task: str) -> None:
        await ctx.step(run_code, "open('a', 'w').write('a')")
        await ctx.files.write("b", "b")
        await ctx.step(run_code, "open('c', 'w').write(open('a').read() + open('b').read())")

    assert (await job.run("go")).files == {"a": b"a", "b": b"b", "c": b"ab"}


def test_the_class_in_place_of_an_instance_is_refused():
    with pytest.raises(DefinitionError, match=r"Give an instance: Workspace\("):
        Agent("a", tools=[Workspace])


GERMAN = "Die Größe der Straße ist schön.\r\n"


async def after_changes(data, *steps):
    """What the model is told of these steps on a file that had `data`, and what the file has afterwards."""

    async def upload(ctx: Context) -> None:
        await ctx.files.write("f", data)

    result = await writer(call("upload"), *steps, tools=[upload]).run("go")
    return results(result)[1:], result.files["f"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
async def test_a_file_keeps_its_encoding_when_it_is_edited_and_added_to(encoding):
    edit = call("edit_file", path="f", old="Größe", new="größte Höhe")
    _, data = await after_changes(GERMAN.encode(encoding), edit, call("write_file", path="f", text="Maß", append=True))
    assert data == "Die größte Höhe der Straße ist schön.\r\nMaß".encode(encoding)


@pytest.mark.parametrize("encoding", ["utf-16-be", "utf-32-be"])
async def test_a_file_with_a_byte_order_mark_keeps_its_byte_order(encoding):
    _, data = await after_changes("\ufeffGröße".encode(encoding), call("edit_file", path="f", old="Größe", new="Maß"))
    assert data == "\ufeffMaß".encode(encoding)


@pytest.mark.parametrize(("text", "encoding"), [("plain ", "utf-8"), ('<meta charset="windows-1252">', "cp1252")])
async def test_what_is_added_to_ascii_is_utf_8_unless_the_file_declares_another_encoding(text, encoding):
    _, data = await after_changes(text.encode(), call("write_file", path="f", text="é", append=True))
    assert data == f"{text}é".encode(encoding)


@pytest.mark.parametrize(
    ("before", "added", "cause"),
    [
        (GERMAN.encode("cp1252"), "é", 'is a guess, so "é" cannot be added'),
        (b'<meta charset="windows-1252">', "茶", 'cp1252, which has no "茶"'),
        (bytes(range(256)), "x", "binary data"),
    ],
)
async def test_a_change_that_might_corrupt_a_file_is_refused_with_the_cause(before, added, cause):
    [told], data = await after_changes(before, call("write_file", path="f", text=added, append=True))
    assert data == before and cause in told
