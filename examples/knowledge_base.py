"""Index a folder, and follow its graph to answer a question that spans two documents.

It needs the `local` and `memory` extras, and no chat model. The embedder is a download of 90 MB.
"""

import asyncio
import tempfile
from pathlib import Path

from covey import Runtime
from covey.memory import KnowledgeBase

FILES = {
    "checkout.md": "# Checkout\nCard payments at checkout go through the Halcyon gateway.",
    "operations.html": "<h1>Operations</h1><p>Halcyon is maintained by Team Osprey.</p>",
    "returns.txt": "Payments for returned goods are refunded to the same card.",
}

handbook = KnowledgeBase("handbook", embedder="local:Xenova/all-MiniLM-L6-v2")


async def main(folder: Path) -> None:
    for name, text in FILES.items():
        (folder / name).write_text(text, encoding="utf-8")
    async with Runtime() as rt:
        print(await handbook.sync(rt, folder))
        print(await handbook.sync(rt, folder))
        for passage in await handbook.search(rt, "Who do I call when checkout payments fail?", limit=1):
            print(passage.id, f"(linked by {passage.via})" if passage.via else "(found by search)", repr(passage.text))
        for relation in await handbook.relations(rt, "Halcyon"):
            print(relation.subject, relation.predicate, relation.object, relation.source.id, sep=" | ")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(Path(temporary)))
