import pytest

from covey import Runtime
from covey.memory import KnowledgeBase
from support.memories import WordEmbedder


@pytest.fixture
def read(tmp_path):
    """Sync one file. Gives its passages, and the printed report without the line of counts."""

    async def read(name, content=None, **options):
        if hasattr(content, "save"):
            content.save(tmp_path / name)
        elif content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        kb = KnowledgeBase("docs", embedder=WordEmbedder(), **options)
        async with Runtime() as rt:
            report = await kb.sync(rt, tmp_path)
            read.passages = sorted(await kb.search(rt, "all", limit=1000), key=lambda passage: passage.id)
        return "\n\n".join(passage.text for passage in read.passages), str(report).partition("\n")[2]

    return read
