"""Finding and running code outside an agent, as in `autogen.code_utils`."""

import os
from typing import Any

from covey.classic._code_config import sandbox_for
from covey.classic._executors import CodeBlock, CommandLineCodeExecutor, MarkdownCodeExtractor
from covey.classic._paths import as_package
from covey.classic._records import text_of

__all__ = ["content_str", "execute_code", "extract_code"]
__path__, __getattr__ = as_package(__name__)


def content_str(content: str | list[dict[str, Any]] | None) -> str:
    """The text of a message's content, which may be a list of parts."""
    return text_of({"content": content})


def extract_code(text: str | list[dict[str, Any]]) -> list[tuple[str, str]]:
    """The language and code of each fenced block. A text without one comes back whole, as "unknown"."""
    blocks = MarkdownCodeExtractor().extract_code_blocks(text := content_str(text))
    return [(block.language, block.code) for block in blocks] or [("unknown", text)]


def execute_code(
    code: str,
    timeout: float | None = None,
    *,
    work_dir: str | os.PathLike[str] | None = None,
    use_docker: bool | str | list[str] | None = None,
    lang: str = "python",
) -> tuple[int, str, None]:
    """Run code, and return its exit code and output. The third item, AutoGen's new image, is always None."""
    executor = CommandLineCodeExecutor(timeout or 600, work_dir or "coding", sandbox_for(use_docker))
    result = executor.execute_code_blocks([CodeBlock(code, lang)])
    return result.exit_code, result.output, None
