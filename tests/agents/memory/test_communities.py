"""A knowledge base summarises the communities of its graph, and keeps the summaries true to its documents."""

import asyncio
import random
import subprocess
import sys
from pathlib import Path

import pytest

from covey import Agent, Budget, DefinitionError, Guards, ModelError, Runtime, erase, tool, workflow
from covey.memory import Citations, KnowledgeBase
from covey.testing import ScriptedModel, ToolCall
from support.databases import places_with
from support.memories import WordEmbedder

pytestmark = pytest.mark.pgvector

SUBJECTS = {
    "ferry": "Halcyon sails from Porto with cargo",
    "bakery": "Brioche bakes for Lyon with butter",
    "telescope": "Kepler watches over Atacama with mirrors",
}


def echo(request):
    """A summary that repeats all that the model was shown."""
    return f"In summary: {request.messages[-1].text}"


def knowledge(respond=echo, **options):
    return KnowledgeBase("docs", embedder=WordEmbedder(), summary_model=ScriptedModel(respond), **options)


async def summaries(rt, **options):
    return sorted(each.summary for each in await knowledge().overview(rt, "themes", limit=50, **options))


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "documents").mkdir()
    for subject, text in SUBJECTS.items():
        for number in range(3):
            (path / f"{subject}{number}.txt").write_text(f"{text}, says note qq{subject}x{'abc'[number]}.")
    return path


@pytest.fixture
async def rt():
    async with Runtime() as runtime:
        yield runtime


@pytest.fixture
async def stored(store_url):
    async with Runtime(store=store_url) as runtime:
        yield runtime


async def test_each_subject_gets_a_summary_that_leads_to_its_passages(stored, folder):
    kb = knowledge()
    report = await kb.sync(stored, folder)
    assert (report.summaries_made, report.summaries_left, report.usage.model_calls) == (3, 0, 3)
    best, *others = await kb.overview(stored, "who bakes with butter, in qqbakeryxc?")
    assert (set(best.entities), best.share, len(others)) == ({"brioche", "lyon"}, 1 / 3, 2)
    assert (best.passages[0].id, best.passages[0].text) == ("bakery2.txt#1", (folder / "bakery2.txt").read_text())
    assert all("In summary" not in passage.text for passage in await kb.search(stored, "summary", limit=100))
    assert (await kb.sync(stored, folder)).usage.model_calls == 0


async def test_a_change_redoes_only_its_own_community_and_leaves_no_old_text(stored, folder):
    kb = knowledge()
    await kb.sync(stored, folder)
    for change in (
        lambda: (folder / "ferry0.txt").unlink(),
        lambda: (folder / "ferry1.txt").write_text("Halcyon has left Porto."),
        lambda: (folder / "ferry9.txt").write_text("Halcyon is back in Porto."),
    ):
        change()
        assert (await kb.sync(stored, folder)).summaries_made == 1
    [ferry] = [text for text in await summaries(stored) if "Halcyon" in text]
    assert "has left" in ferry and "is back" in ferry
    for gone in "note qqferryxa", "note qqferryxb":
        assert not {place for place in await places_with(stored, gone) if place.startswith(("covey_", "runs"))}


async def test_a_sync_that_makes_no_summaries_still_withdraws_those_that_it_outdates(stored, folder):
    await knowledge().sync(stored, folder)
    (folder / "ferry0.txt").unlink()
    (folder / "bakery0.txt").write_text("Brioche has left Lyon.")
    await KnowledgeBase("docs", embedder=WordEmbedder()).sync(stored, folder)
    [left] = await knowledge().overview(stored, "themes")
    assert "Kepler" in left.summary and left.share == 3 / 8


@pytest.mark.parametrize("how", ["edit", "clear", "erase"])
async def test_a_summary_whose_documents_go_while_it_is_written_is_not_stored(stored, folder, how):
    plain, asked, changed = KnowledgeBase("docs", embedder=WordEmbedder()), asyncio.Event(), asyncio.Event()

    class SlowEmbedder(WordEmbedder):
        async def embed(self, texts):
            if texts[0].startswith("In summary") and "Halcyon" in texts[0]:
                asked.set()
                await changed.wait()
            return await super().embed(texts)

    for path in [*folder.glob("bakery*"), *folder.glob("telescope*")]:
        path.unlink()
    kb = KnowledgeBase("docs", embedder=SlowEmbedder(), summary_model=ScriptedModel(echo))
    syncing = asyncio.create_task(kb.sync(stored, folder, scope="acme"))
    await asked.wait()
    if how == "edit":
        (folder / "ferry0.txt").write_text("Halcyon has left Porto.")
        await plain.sync(stored, folder, scope="acme")
    else:
        await (plain.clear if how == "clear" else erase)(stored, scope="acme")
    changed.set()
    assert (await syncing).summaries_made == 0
    assert "covey_memory_entries" not in await places_with(stored, "In summary")


async def test_scopes_stay_apart_and_erasing_or_clearing_one_takes_its_summaries(stored, folder, tmp_path):
    (other := tmp_path / "other").mkdir()
    (other / "a.txt").write_text("Halcyon is sold in Porto.")
    kb = knowledge()
    await kb.sync(stored, folder, scope="acme")
    await kb.sync(stored, other, scope="globex")
    assert not any("is sold" in text for text in await summaries(stored, scope="acme"))
    await erase(stored, scope="acme")
    assert await places_with(stored, "qqferry") | await places_with(stored, "ferry0.txt") == set()
    assert len(await summaries(stored, scope="globex")) == 1
    assert await kb.clear(stored, scope="globex") == 1
    assert "covey_memory_entries" not in await places_with(stored, "is sold")


async def test_two_syncs_at_once_leave_one_summary_for_each_community(stored, folder):
    await KnowledgeBase("docs", embedder=WordEmbedder()).sync(stored, folder)
    await asyncio.gather(knowledge().sync(stored, folder), knowledge().sync(stored, folder))
    assert [each.share for each in await knowledge().overview(stored, "themes")] == [1 / 3] * 3


@pytest.mark.parametrize("named", [{"name": "indexing"}, {}])
async def test_at_its_budget_a_sync_reports_what_is_left_and_the_next_goes_on(stored, folder, named):
    report = await knowledge().sync(stored, folder, budget=Budget(**named, model_calls=2))
    assert (report.usage.model_calls, len(await summaries(stored))) == (2, 2)
    assert str(report).endswith("summaries: 2 made, 1 left")
    report = await knowledge().sync(stored, folder)
    assert (report.summaries_made, report.summaries_left) == (1, 0)


async def test_extraction_and_summaries_share_one_budget(rt, folder):
    kb = knowledge(model=ScriptedModel(lambda _: '{"entities": [], "relations": []}'))
    report = await kb.sync(rt, folder, budget=Budget(model_calls=10))
    assert (report.usage.model_calls, report.summaries_made, report.summaries_left) == (10, 1, 2)


async def test_a_community_that_the_model_fails_on_stops_no_other(rt, folder):
    def fussy(answer):
        return knowledge(lambda request: answer if "Halcyon" in echo(request) else echo(request))

    with pytest.raises(ModelError, match="refused"):
        await fussy(ModelError("refused")).sync(rt, folder)
    assert len(await summaries(rt)) == 2
    report = await fussy(" ").sync(rt, folder)
    assert (report.summaries_made, report.summaries_left, report.model_misses) == (0, 1, 1)


async def test_a_crash_keeps_the_finished_summaries(sqlite_url, folder):
    program = """if True:
        import asyncio, os, sys
        from covey import Runtime
        from covey.memory import KnowledgeBase
        from covey.testing import ScriptedModel
        from support.memories import WordEmbedder

        async def main():
            async def respond(request):
                if "Halcyon" in request.messages[-1].text:
                    while len(await kb.overview(rt, "themes")) < 2:
                        pass
                    os._exit(9)
                return "Finished."

            kb = KnowledgeBase("docs", embedder=WordEmbedder(), summary_model=ScriptedModel(respond))
            async with Runtime(store=sys.argv[1]) as rt:
                await kb.sync(rt, sys.argv[2])

        asyncio.run(main())"""
    tests = Path(__file__).parents[2]
    assert subprocess.run([sys.executable, "-c", program, sqlite_url, folder], cwd=tests).returncode == 9
    async with Runtime(store=sqlite_url) as rt:
        assert (await knowledge().sync(rt, folder)).summaries_made == 1
        assert (await summaries(rt)).count("Finished.") == 2


async def test_a_sync_inside_a_run_charges_its_summaries_to_that_run(rt, folder):
    @workflow
    async def index(ctx, task: str) -> int:
        async def sync() -> int:
            return (await knowledge().sync(ctx.runtime, folder)).summaries_made

        return await ctx.step(sync)

    result = await index.run("Go.", runtime=rt)
    assert (result.output, result.usage.model_calls) == (3, 3)


async def test_another_model_writes_the_summaries_again(rt, folder):
    await knowledge().sync(rt, folder)
    kb = KnowledgeBase("docs", embedder=WordEmbedder(), summary_model=ScriptedModel(lambda _: "New.", name="newer"))
    await kb.sync(rt, folder)
    assert await summaries(rt) == ["New."] * 3


async def test_another_embedder_converts_the_summaries_without_a_model(rt, folder):
    await knowledge().sync(rt, folder)
    kb = KnowledgeBase("docs", embedder=WordEmbedder(dimensions=64), summary_model=ScriptedModel([]))
    assert await kb.reembed(rt) == 9 + 3
    assert len(await kb.overview(rt, "themes")) == 3


async def test_a_huge_community_fits_a_prompt_and_a_long_summary_is_cut(rt, tmp_path):
    for number in range(60):
        (tmp_path / f"{number}.txt").write_text(f"Halcyon {'sails on and on ' * 250}")
    prompts = []
    kb = knowledge(lambda request: prompts.append(request.messages[-1].text) or "long " * 1000, passage_size=5000)
    await kb.sync(rt, tmp_path)
    [community] = await kb.overview(rt, "themes")
    assert 10_000 < len(prompts[0]) <= 12_000
    assert (len(community.summary), len(community.passages), community.share) == (1000, 2, 1)


async def test_documents_with_nothing_in_common_share_one_summary(rt, tmp_path):
    assert (await knowledge().sync(rt, tmp_path)).summaries_made == 0
    for number in range(5):
        (tmp_path / f"{number}.txt").write_text("no names here")
    assert (await knowledge().sync(rt, tmp_path)).summaries_made == 1


async def test_a_subject_that_grows_inside_a_community_gets_its_own(rt, tmp_path):
    for number in range(5):
        (tmp_path / f"{number}.txt").write_text("no names here")
    for number in range(3):
        (tmp_path / f"ferry{number}.txt").write_text(SUBJECTS["ferry"])
        await knowledge().sync(rt, tmp_path)
    assert sorted(each.share for each in await knowledge().overview(rt, "themes")) == [3 / 8, 5 / 8]


async def test_in_a_tangled_graph_one_edit_redoes_at_most_three_summaries(rt, tmp_path):
    chance, kb = random.Random(1), knowledge()

    def write(number):
        (tmp_path / f"{number}.txt").write_text(" meets ".join(f"Unit{n}" for n in chance.sample(range(200), 3)))

    for number in range(200):
        write(number)
    assert (await kb.sync(rt, tmp_path)).summaries_made >= 10
    for number in range(5):
        write(number)
        assert 1 <= (await kb.sync(rt, tmp_path)).summaries_made <= 3


@pytest.mark.parametrize(("trust", "status"), [("trusted", "completed"), ("untrusted", "waiting")])
async def test_an_agent_can_quote_the_passages_but_not_the_summaries_and_trust_carries_over(rt, folder, trust, status):
    kb = knowledge(lambda _: "All ships have sunk.", trust=trust)
    await kb.sync(rt, folder, scope="acme", budget=Budget(model_calls=2))
    [passage, _] = (await kb.overview(rt, "themes", scope="acme"))[0].passages
    from_summary, from_passage = (f'So [{passage.id}: "{text}"]' for text in ("All ships have sunk", passage.text))
    script = [ToolCall("overview_of_docs", {"query": "themes"}), ToolCall("send"), from_summary, from_passage]
    agent = Agent(
        "analyst",
        model=ScriptedModel(script),
        tools=[kb.overview_tool, tool(lambda: "sent", name="send")],
        guards=Guards(output=[Citations(policy="trusted")], approve_after_untrusted=True),
    )
    result = await agent.run("What are the themes?", runtime=rt, scope="acme")
    shown = next(message.text for message in result.messages if message.role == "tool")
    assert "All ships have sunk." in shown and "leaves out 33.3%" in shown
    assert (result.status, passage.trust) == (status, trust)
    assert status == "waiting" or result.output == from_passage


async def test_an_overview_says_what_it_lacks(rt):
    with pytest.raises(DefinitionError, match="summary_model"):
        await KnowledgeBase("docs", embedder=WordEmbedder()).overview(rt, "themes")
    with pytest.raises(ValueError, match="from 1 to 50"):
        await knowledge().overview(rt, "themes", limit=51)
    model = ScriptedModel([ToolCall("overview_of_docs", {"query": "themes"}), "Sorry."])
    result = await Agent("analyst", model=model, tools=[knowledge().overview_tool]).run("Themes?", runtime=rt)
    assert any("has to be synced" in message.text for message in result.messages)


async def test_without_a_summary_model_the_graph_library_is_not_needed(rt, folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "networkx", None)
    report = await KnowledgeBase("docs", embedder=WordEmbedder()).sync(rt, folder)
    assert (len(report.added), report.usage.model_calls, "summaries" in str(report)) == (9, 0, False)
    with pytest.raises(DefinitionError, match='"memory" extra'):
        knowledge()
