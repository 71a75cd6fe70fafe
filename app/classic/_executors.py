"""Classic code executors, over Covey's sandboxes."""

import ast
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from hashlib import md5
from pathlib import Path
from string import Template
from typing import Any, Protocol, Self, runtime_checkable

from covey.agents.code._blocks import LANGUAGES, fenced_blocks
from covey.agents.code._choice import resolve_sandbox
from covey.agents.code._container import Container
from covey.agents.code._execution import shorten
from covey.agents.code._folder import write_file
from covey.agents.code._sandbox import Sandbox, check_timeout
from covey.classic._code_functions import module_of, setup_code, stub_of
from covey.classic._functions import as_code_step
from covey.classic._session import in_chat, run_async
from covey.runtime._errors import DefinitionError

_FILENAME = re.compile(r"(?:#|//|/\*|<!--) (?:filename:[ \t]*(\S.*?)|([\w/-]+\.[A-Za-z]\w*))(?: \*/| -->)?")
_FUNCTIONS_PROMPT = "Your code can import these functions from the module `$module_name`:\n\n$functions"


@dataclass
class CodeBlock:
    code: str
    language: str


@dataclass
class CodeResult:
    """`code_file` is the first file that a block asked to be saved as."""

    exit_code: int
    output: str
    code_file: str | None = None


class MarkdownCodeExtractor:
    def extract_code_blocks(self, message: str | None) -> list[CodeBlock]:
        """Every whole fenced block. One without a label gets the language that it seems to be in."""
        blocks = (block for block in fenced_blocks(message or "") if block.closed)
        return [CodeBlock(block.code.removesuffix("\n"), block.label or guess_language(block.code)) for block in blocks]


@runtime_checkable
class CodeExtractor(Protocol):
    def extract_code_blocks(self, message: str | None) -> list[CodeBlock]: ...


@runtime_checkable
class CodeExecutor(Protocol):
    """What an executor of your own must have."""

    @property
    def code_extractor(self) -> CodeExtractor: ...

    def execute_code_blocks(self, code_blocks: list[CodeBlock]) -> CodeResult: ...

    def restart(self) -> None: ...


class CommandLineCodeExecutor:
    """Runs blocks in order until one fails. One whose first line is a comment with a file's name is saved first.

    HTML, CSS, JavaScript and the languages that `execution_policies` sets to False are saved, and not run.
    """

    _only_saved: tuple[str, ...] = ("html", "css", "javascript")

    def __init__(
        self,
        timeout: float,
        work_dir: str | os.PathLike[str],
        sandbox: Sandbox | str,
        execution_policies: Mapping[str, bool] | None = None,
    ) -> None:
        check_timeout(timeout)
        self.timeout, self.work_dir, self.sandbox = timeout, Path(work_dir).absolute(), resolve_sandbox(sandbox)
        self.code_extractor = MarkdownCodeExtractor()
        for language, runs in (execution_policies or {}).items():
            if not runs:
                self._only_saved += (language,)
            elif language not in LANGUAGES:
                raise DefinitionError(f'execution_policies asks to run "{language}". Covey runs only Python and sh.')

    def execute_code_blocks(self, code_blocks: list[CodeBlock]) -> CodeResult:
        run = partial(self._execute_all, code_blocks)
        if not in_chat():
            return run()
        return as_code_step("executor", [(block.language, block.code) for block in code_blocks], run)

    def restart(self) -> None:
        """Nothing is kept between blocks but the work folder."""

    def _execute_all(self, code_blocks: list[CodeBlock]) -> CodeResult:
        total = CodeResult(0, "")
        for block in code_blocks:
            result = self._execute(block)
            output = total.output + self._separator(block) + result.output
            total = CodeResult(result.exit_code, output, total.code_file or result.code_file)
            if total.exit_code:
                break
        return total

    def _separator(self, block: CodeBlock) -> str:
        return "" if block.language.lower() in (*LANGUAGES, *self._only_saved) else "\n"

    def _execute(self, block: CodeBlock) -> CodeResult:
        language = block.language.lower()
        # A policy for a language holds under all its labels, so that "sh" does not get past one for "bash".
        only_saved = LANGUAGES.get(language, language) in [LANGUAGES.get(each, each) for each in self._only_saved]
        if not only_saved and language not in LANGUAGES:
            return CodeResult(1, f"unknown language {block.language}")
        named = _FILENAME.fullmatch(block.code.partition("\n")[0].strip())
        name = named and (named[1] or named[2])
        if only_saved and not name:
            digest = md5(block.code.encode(errors="replace"), usedforsecurity=False).hexdigest()
            name = f"tmp_code_{digest}.{'py' if LANGUAGES.get(language) == 'python' else language}"
        self.sandbox.check()
        self.sandbox.check_folder(self.work_dir.resolve())
        try:
            saved = self._save(name, block.code) if name else None
        except OSError as error:
            return CodeResult(1, f"The code could not be saved: {error}")
        if only_saved:
            return CodeResult(0, f"Code saved to {saved}\n", saved)
        run = partial(self.sandbox.run, block.code, block.language, work_dir=self.work_dir, timeout=self.timeout)
        execution = run_async(run)
        stopped = {None: "", "time": "\nTimeout"}.get(
            execution.stopped, f"\nStopped at the limit on {execution.stopped}"
        )
        return CodeResult(execution.exit_code, shorten(execution.output) + stopped, saved)

    def _save(self, name: str, code: str) -> str:
        self.work_dir.mkdir(parents=True, exist_ok=True)
        write_file(self.work_dir, name, code.encode(errors="replace"))
        return str(self.work_dir / name)


class LocalCommandLineCodeExecutor(CommandLineCodeExecutor):
    """Runs code on this machine with no isolation, unless it is given another `sandbox`.

    Code can import the `functions` from the module `functions_module`. Their packages are installed with pip.
    """

    def __init__(
        self,
        timeout: float = 60,
        *,
        work_dir: str | os.PathLike[str] = ".",
        sandbox: Sandbox | str = "subprocess",
        functions: Sequence[Callable[..., Any]] = (),
        functions_module: str = "functions",
        execution_policies: Mapping[str, bool] | None = None,
    ) -> None:
        super().__init__(timeout, work_dir, sandbox, execution_policies)
        if not functions_module.isidentifier():
            raise DefinitionError(f"functions_module must be a Python name, not {functions_module!r}.")
        self.functions, self.functions_module = list(functions), functions_module
        self._is_set_up = not functions

    def format_functions_for_prompt(self, prompt_template: str = _FUNCTIONS_PROMPT) -> str:
        """Text for a system message. In the template, `$module_name` and `$functions` are filled in."""
        stubs = "\n\n".join(map(stub_of, self.functions))
        return Template(prompt_template).substitute(module_name=self.functions_module, functions=stubs)

    def _execute_all(self, code_blocks: list[CodeBlock]) -> CodeResult:
        if not self._is_set_up:
            self._save(f"{self.functions_module}.py", module_of(self.functions))
            setup = setup_code(self.functions, self.functions_module)
            execution = run_async(partial(self.sandbox.run, setup, work_dir=self.work_dir, timeout=self.timeout))
            if execution.exit_code:
                raise DefinitionError(f"The executor's functions could not be set up: {shorten(execution.output)}")
            self._is_set_up = True
        return super()._execute_all(code_blocks)


class DockerCommandLineCodeExecutor(CommandLineCodeExecutor):
    """Runs each block in a new container that has no network, and that is then stopped and removed."""

    def __init__(
        self,
        image: str = "python:3-slim",
        *,
        timeout: float = 60,
        work_dir: str | os.PathLike[str] = "coding",
        auto_remove: bool = True,
        stop_container: bool = True,
        execution_policies: Mapping[str, bool] | None = None,
    ) -> None:
        if not (auto_remove and stop_container):
            raise DefinitionError(
                "No container outlives its block in Covey, so auto_remove and stop_container cannot be False. "
                "Keep what must last in work_dir."
            )
        super().__init__(timeout, work_dir, Container(image=image), execution_policies)

    def stop(self) -> None:
        """No container outlives its block, so none is left to stop."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


def guess_language(code: str) -> str:
    if code.startswith(("pip ", "python ", "python3 ")):
        return "sh"
    try:
        ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return "unknown"
    return "python"
