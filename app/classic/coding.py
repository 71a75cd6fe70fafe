"""Code executors, as in `autogen.coding`."""

from covey.classic._code_functions import Alias, ImportFromModule, with_requirements
from covey.classic._executors import (
    CodeBlock,
    CodeExecutor,
    CodeExtractor,
    CodeResult,
    DockerCommandLineCodeExecutor,
    LocalCommandLineCodeExecutor,
    MarkdownCodeExtractor,
)
from covey.classic._paths import as_package

__all__ = [
    "Alias",
    "CodeBlock",
    "CodeExecutor",
    "CodeExtractor",
    "CodeResult",
    "DockerCommandLineCodeExecutor",
    "ImportFromModule",
    "LocalCommandLineCodeExecutor",
    "MarkdownCodeExtractor",
    "with_requirements",
]
__path__, __getattr__ = as_package(__name__)
