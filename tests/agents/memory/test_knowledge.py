"""A knowledge base follows its folder, and its graph joins documents."""

import os
import sys

import pytest

from covey import Budget, BudgetExceeded, DefinitionError, Runtime
from covey.memory import KnowledgeBase
from covey.testing import ScriptedModel
from support.downloads import needs_embedder
from support.memories import REAL_EMBEDDER, WordEmbedder, write_pdf

TEXT = "Café refunds take 30 days."


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "documents").mkdir()
    return path


@pytest.fixture
async def rt():
    async with Runtime() as runtime:
        yield runtime


def knowledge(**options):
    return KnowledgeBase("docs", embedder=WordEmbedder(), **options)


async def passages(rt, folder, **options):
    kb = knowledge()
    report = await kb.sync(rt, folder, **options)
    return {passage.id: passage.text for passage in await kb.search(rt, "all", limit=1000)}, report


@pytest.mark.pgvector
async def test_only_what_changed_is_embedded_again_and_deleted_files_are_dropped(store_url, folder):
    for name in "kept", "edited", "deleted":
        (folder / f"{name}.txt").write_text(f"The {name} file.")
    kb, steps = knowledge(), []
    async with Runtime(store=store_url) as rt:
        await kb.sync(rt, folder)
        before = (folder / "edited.txt").stat()
        (folder / "edited.txt").write_text("The edited page.")
        os.utime(folder / "edited.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
        (folder / "kept.txt").touch()
        (folder / "deleted.txt").unlink()
        (folder / "sub").mkdir()
        (folder / "sub" / "new.MD").write_text("A new file.")
        kb.embedder.seen.clear()

        report = await kb.sync(rt, folder, progress=lambda *step: steps.append(step))

        assert kb.embedder.seen == ["The edited page.", "A new file."]
        assert (report.added, report.changed) == (["sub/new.MD"], ["edited.txt"])
        assert (report.removed, report.unchanged) == (["deleted.txt"], ["kept.txt"])
        assert steps == [(0, 3, "edited.txt"), (1, 3, "kept.txt"), (2, 3, "sub/new.MD"), (3, 3, "")]
        texts = {passage.text for passage in await kb.search(rt, "file", limit=10)}
        assert texts == {"The kept file.", "The edited page.", "A new file."}


async def test_a_terminal_gets_a_progress_bar(rt, folder, capsys, monkeypatch):
    (folder / "[bold].txt").write_text(TEXT)
    await knowledge().sync(rt, folder)
    assert capsys.readouterr().err.strip() == ""
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    await knowledge().sync(rt, folder)
    assert "1/1" in capsys.readouterr().err


async def test_each_format_is_read_as_a_person_sees_it(rt, folder):
    (folder / "a.md").write_text(
        "# Refunds\n## Steps\n3. Ask **Zoe** for a List<String>\n\n| a | b |\n|-|-|\n| 1 | 2 |"
    )
    (folder / "b.html").write_text(
        "<style>p{}</style><nav>Home</nav><h1>Ship<br>ping</h1><p>Two <b>da</b>ys &amp; free<p>Always<script>x</script>"
    )
    write_pdf(folder / "c.pdf", "First page.", "Warranty lasts a year.")
    assert (await passages(rt, folder))[0] == {
        "a.md#1": "Refunds > Steps\n3. Ask Zoe for a List<String>\n| a | b |\n| 1 | 2 |",
        "b.html#1": "Ship ping\nTwo days & free\nAlways",
        "c.pdf#1": "First page.",
        "c.pdf#2": "Warranty lasts a year.",
    }
    [passage] = await knowledge().search(rt, "warranty", limit=1)
    assert (passage.origin, passage.page, passage.trust) == ("c.pdf", 2, "trusted")


async def test_files_are_read_however_they_were_saved(rt, folder):
    for encoding in "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252":
        (folder / f"{encoding}.txt").write_bytes(f"{TEXT}\r\n".encode(encoding))
    (folder / "log.txt").write_text(f"\x1b[32m{TEXT}\x1b[0m\0", encoding="utf-8")
    (folder / "mac.html").write_bytes(f'<meta charset="macintosh">{TEXT}'.encode("mac-roman"))
    found, _ = await passages(rt, folder)
    assert list(found.values()) == [TEXT] * 9


async def test_a_code_page_is_detected_unless_it_is_named(rt, folder):
    (folder / "a.txt").write_bytes("Возврат денег".encode("cp1251"))
    assert (await passages(rt, folder))[0] == {"a.txt#1": "Возврат денег"}
    (folder / "a.txt").write_bytes("5 m²".encode("cp850"))
    (folder / "unicode.txt").write_bytes(TEXT.encode())
    assert (await passages(rt, folder, encoding="cp850"))[0] == {"a.txt#1": "5 m²", "unicode.txt#1": TEXT}


async def test_a_bad_file_is_reported_stops_no_other_and_keeps_its_passages(rt, folder):
    write_pdf(folder / "damaged.pdf", "Old text.")
    await passages(rt, folder)
    (folder / "damaged.pdf").write_bytes(b"%PDF-1.7 cut short")
    write_pdf(folder / "locked.pdf", "Secret.", password="key")
    write_pdf(folder / "scan.pdf", "")
    (folder / "binary.txt").write_bytes(b"PK\3\4\0\0\0\0 and so on, in a zip file")
    (folder / "good.txt").write_text("Good.")
    found, report = await passages(rt, folder)
    assert found == {"damaged.pdf#1": "Old text.", "good.txt#1": "Good."}
    causes = {"damaged.pdf": "not a readable PDF", "locked.pdf": "password", "scan.pdf": "OCR", "binary.txt": "binary"}
    assert all(cause in report.failed[name] for name, cause in causes.items())


@pytest.mark.skipif(sys.platform == "win32", reason="optional: Windows may forbid links")
async def test_hidden_files_and_links_out_of_the_folder_are_not_read(rt, folder, tmp_path):
    (tmp_path / "outside.txt").write_text("Private.")
    (folder / "link.txt").symlink_to(tmp_path / "outside.txt")
    (folder / "up").symlink_to(tmp_path)
    (folder / ".hidden.txt").write_text("Private.")
    (folder / "sheet.ods").write_text("Unknown.")
    found, report = await passages(rt, folder)
    assert (found, sorted(report.ignored)) == ({}, ["link.txt", "sheet.ods", "up"])


async def test_a_missing_folder_is_an_error_and_drops_nothing(rt, folder):
    (folder / "a.txt").write_text("Kept.")
    await passages(rt, folder)
    with pytest.raises(DefinitionError, match="Nothing was changed"):
        await knowledge().sync(rt, folder / "typo")
    assert len(await knowledge().search(rt, "kept")) == 1


async def test_a_long_document_is_cut_between_sentences_and_loses_nothing(rt, folder):
    text = " ".join(f"Sentence number {number} ends here." for number in range(200))
    (folder / "long.txt").write_text(text)
    (folder / "solid.txt").write_text("x" * 2500)
    found, _ = await passages(rt, folder)
    pieces = [found[f"long.txt#{number}"] for number in range(1, len(found) - 2)]
    assert " ".join(pieces) == text
    assert all(len(piece) <= 1000 and piece.endswith(".") for piece in pieces)
    assert "".join(found[f"solid.txt#{number}"] for number in (1, 2, 3)) == "x" * 2500


async def test_documents_belong_to_their_scope_unless_shared(rt, folder):
    (folder / "a.txt").write_text("Acme's prices.")
    await knowledge().sync(rt, folder, scope="acme")
    assert await knowledge().search(rt, "prices", scope="globex") == []
    assert await knowledge(shared=True).search(rt, "prices", scope="acme") == []
    await knowledge(shared=True).sync(rt, folder)
    assert len(await knowledge(shared=True).search(rt, "prices", scope="globex")) == 1


@needs_embedder
@pytest.mark.pgvector
async def test_a_question_that_spans_two_documents_finds_both(store_url, folder):
    (folder / "project.md").write_text("The payments rewrite is led by Ines Carvalho.")
    (folder / "people.md").write_text("Ines Carvalho moved to Porto last spring.")
    (folder / "porto.md").write_text("Porto has a ferry.")
    for number, team in enumerate(["search", "billing", "mobile", "checkout", "invoicing", "ledger"]):
        (folder / f"{team}.md").write_text(f"The lead of the {team} rewrite works in the city office, floor {number}.")
    kb = KnowledgeBase("docs", embedder=REAL_EMBEDDER)
    question = "In which city does the lead of the payments rewrite work?"
    async with Runtime(store=store_url) as rt:
        await kb.sync(rt, folder)
        await kb.sync(rt, folder, scope="other")

        async def found(hops):
            return {passage.origin: passage.via for passage in await kb.search(rt, question, hops=hops)}

        assert "people.md" not in await found(0)
        assert (await found(1)).items() >= {("project.md", ""), ("people.md", "ines carvalho")}
        assert (await found(2))["porto.md"] == "porto"
        [relation] = await kb.relations(rt, "INES CARVALHO")
        assert (relation.predicate, relation.object, relation.source.id) == ("moved to", "Porto", "people.md#1")

        (folder / "people.md").unlink()
        await kb.sync(rt, folder)
        assert "people.md" not in await found(1)
        assert await kb.relations(rt, "Porto") == []


async def test_a_model_adds_entities_that_rules_miss_but_cannot_invent_any(rt, folder):
    (folder / "a.txt").write_text("checkout depends on the ledger service")
    (folder / "b.txt").write_text("the ledger service restarts nightly")
    (folder / "c.txt").write_text("Hard Passage")
    said = """{"entities": ["ledger service", "Atlantis"], "relations": [
        {"subject": "checkout", "predicate": "depends on", "object": "ledger service"},
        {"subject": "checkout", "predicate": "is in", "object": "Atlantis"}]}"""
    kb = knowledge(model=ScriptedModel(lambda request: "no idea" if "Hard" in request.messages[1].text else said))

    await knowledge().sync(rt, folder)
    assert [passage.id for passage in await kb.search(rt, "checkout", limit=1)] == ["a.txt#1"]
    report = await kb.sync(rt, folder)
    assert [passage.id for passage in await kb.search(rt, "checkout", limit=1)] == ["a.txt#1", "b.txt#1"]
    assert [relation.object for relation in await kb.relations(rt, "checkout")] == ["ledger service"]
    assert (report.model_misses, len(report.changed)) == (1, 3)
    assert report.usage.model_calls >= 3
    assert (await kb.sync(rt, folder)).usage.model_calls == 0


@pytest.mark.parametrize("named", [{"name": "indexing"}, {}])
async def test_a_sync_stops_at_its_budget_and_carries_on_later(rt, folder, named):
    for name in "abc":
        (folder / f"{name}.txt").write_text(f"File {name}.")
    kb = knowledge(model=ScriptedModel(lambda _: '{"entities": [], "relations": []}'))
    with pytest.raises(BudgetExceeded):
        await kb.sync(rt, folder, budget=Budget(**named, model_calls=2))
    assert (await kb.sync(rt, folder)).added == ["c.txt"]
