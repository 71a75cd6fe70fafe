"""How many community summaries are written again when one document is edited, added or deleted.

    python benchmarks/memory_refresh.py [--documents 1000] [--changes 20] [--store URL] [--paragraphs FOLDER]

Each document is synthetic: it names four of the 25 entities of one of 40 subjects, one entity of any subject, and the
company that all of them name. With --paragraphs, the documents are the paragraphs of a folder's Markdown files. An
edit replaces a document's whole text. Only calls are counted, so the model is scripted and the vectors are constant.

For comparison, "afresh" is the share of communities that are new if the graph is divided again with the same seed.
"""

import argparse
import asyncio
import random
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from time import monotonic

from covey import Embedder, Runtime
from covey.agents.memory._communities import _clusters
from covey.agents.memory._community_table import CommunityTable
from covey.memory import KnowledgeBase
from covey.testing import ScriptedModel


class ConstantEmbedder(Embedder):
    name = "constant"

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        return [[1.0, 0.0] for _ in texts]


def synthetic(chance: random.Random) -> Iterator[str]:
    while True:
        subject = chance.randrange(40)
        units = [*(25 * subject + unit for unit in chance.sample(range(25), 4)), chance.randrange(1000)]
        yield f"At Acme, {' works with '.join(f'Unit{unit}' for unit in units)}."


def paragraphs(folder: Path, chance: random.Random) -> Iterator[str]:
    texts = [text for path in sorted(folder.rglob("*.md")) for text in path.read_text().split("\n\n") if len(text) > 80]
    return iter(chance.sample(texts, len(texts)))


async def main(options: argparse.Namespace, folder: Path) -> None:
    chance = random.Random(0)
    texts = paragraphs(options.paragraphs, chance) if options.paragraphs else synthetic(chance)
    for number in range(options.documents):
        (folder / f"{number}.txt").write_text(next(texts))
    kb = KnowledgeBase(folder.name, embedder=ConstantEmbedder(), summary_model=ScriptedModel(lambda _: "A summary."))
    async with Runtime(store=options.store) as rt:
        table = CommunityTable(kb._documents(rt, "").table)

        async def divided_afresh() -> set[frozenset[object]]:
            clusters = _clusters(await table.nodes())
            return {frozenset((node.id, node.updated) for node in each) for each in clusters if each}

        print(f"{options.documents} documents: {(await kb.sync(rt, folder)).summaries_made} summaries")
        before, targets = await divided_afresh(), iter(chance.sample(range(options.documents), 2 * options.changes))
        for change in "edit", "add", "delete":
            redone, afresh, seconds = [], [], []
            for number in range(options.changes):
                path = folder / (f"new{number}.txt" if change == "add" else f"{next(targets)}.txt")
                if change == "delete":
                    path.unlink()
                else:
                    path.write_text(next(texts))
                began = monotonic()
                redone.append((await kb.sync(rt, folder, progress=False)).summaries_made)
                seconds.append(monotonic() - began)
                after = await divided_afresh()
                afresh.append(len(after - before) / len(after))
                before = after
            print(
                f"{change}: {statistics.mean(redone):.1f} redone (at most {max(redone)}) of "
                f"{len(await table.all_summaries())}, in {statistics.median(seconds):.1f} s; "
                f"afresh {statistics.mean(afresh):.0%}"
            )
        await kb.clear(rt)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--documents", type=int, default=1000)
    parser.add_argument("--changes", type=int, default=20)
    parser.add_argument("--store", default="memory://")
    parser.add_argument("--paragraphs", type=Path)
    with tempfile.TemporaryDirectory() as directory:
        asyncio.run(main(parser.parse_args(), Path(directory)))
