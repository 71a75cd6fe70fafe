"""A model that is shown text in a guessed encoding is told so."""

from covey import Agent, Context, Media, Workspace
from covey.agents.models._media import as_text
from support.long_work import call, playing, results

TEXT = "Возврат денег"
NOTICE = "[It is not Unicode, and was read as cp1251, which is a guess. Save it as UTF-8.]\n"


async def test_a_tool_result_and_a_workspace_file_come_with_a_notice():
    async def fetch(ctx: Context) -> bytes:
        await ctx.files.write("a.txt", TEXT.encode("cp1251"))
        await ctx.files.write("b.txt", TEXT.encode())
        return TEXT.encode("cp1251")

    reads = [call("read_file", path="a.txt"), call("read_file", path="b.txt"), call("search_files", text="refund")]
    result = await Agent("clerk", model=playing(call("fetch"), reads), tools=[fetch, Workspace()]).run("go")
    assert results(result) == [
        NOTICE + TEXT,
        NOTICE + TEXT,
        TEXT,
        "[The encoding of a.txt is a guess, so a match may be wrong or missing.]\nNo match in 2 files.",
    ]


def test_an_attachment_comes_with_a_notice():
    assert as_text(Media(TEXT.encode("cp1251"), "text/plain", "a.txt")) == f"File a.txt:\n{NOTICE}{TEXT}"
