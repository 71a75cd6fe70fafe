"""What `code_execution_config` means."""

import os
from collections.abc import Sequence
from functools import partial
from itertools import islice, takewhile
from typing import TYPE_CHECKING, Any

from covey.agents.code._container import Container
from covey.agents.code._sandbox import Sandbox
from covey.classic._checks import only_keys
from covey.classic._executors import CodeBlock, CommandLineCodeExecutor, LocalCommandLineCodeExecutor, guess_language
from covey.classic._functions import as_code_step
from covey.classic._records import Record, text_of
from covey.runtime._errors import DefinitionError

if TYPE_CHECKING:
    from covey.classic._replying_agent import ReplyingAgent


class CodeConfig:
    def __init__(self, config: Any) -> None:
        if not isinstance(config, dict):
            raise DefinitionError(f"code_execution_config must be a dict or False, not {config!r}.")
        self._last_n = config.get("last_n_messages", "auto")
        if self._last_n != "auto" and not (isinstance(self._last_n, int) and self._last_n >= 0):
            raise DefinitionError(f'last_n_messages must be a whole number or "auto", not {self._last_n!r}.')
        self.executor: Any = config.get("executor")
        if self.executor is None:
            only_keys(
                "code_execution_config", config, ["work_dir", "use_docker", "timeout", "last_n_messages", "executor"]
            )
            sandbox = sandbox_for(config.get("use_docker"))
            self.executor = _ConfiguredExecutor(
                config.get("timeout") or 600, config.get("work_dir") or "coding", sandbox
            )
            return
        only_keys("a code_execution_config that has an executor", config, ["executor", "last_n_messages"])
        if self.executor == "commandline-local":
            self.executor = LocalCommandLineCodeExecutor()
        elif not hasattr(self.executor, "execute_code_blocks"):
            raise DefinitionError(f"{self.executor!r} is not an executor, such as LocalCommandLineCodeExecutor().")

    def run_latest(self, agent: "ReplyingAgent", messages: list[Record]) -> str | None:
        """Run the newest message in reach that has code, and report on it."""
        if self._last_n == "auto":
            recent = list(takewhile(lambda message: message.get("role") == "user", reversed(messages)))
        else:
            recent = list(islice(reversed(messages), self._last_n))
        for message in recent:
            if blocks := self.executor.code_extractor.extract_code_blocks(text_of(message)):
                pairs = [(block.language, block.code) for block in blocks]
                return as_code_step(agent.name, pairs, partial(_report, agent, pairs))
        return None

    def run(self, agent: str, pairs: Sequence[tuple[str, str]]) -> tuple[int, str]:
        blocks = [CodeBlock(code, language or guess_language(code)) for language, code in pairs]
        result = as_code_step(agent, pairs, partial(self.executor.execute_code_blocks, blocks))
        return result.exit_code, result.output


def _report(agent: "ReplyingAgent", pairs: list[tuple[str, str]]) -> str:
    exit_code, output = agent.execute_code_blocks(pairs)
    return f"exitcode: {exit_code} (execution {'failed' if exit_code else 'succeeded'})\nCode output: {output}"


class _ConfiguredExecutor(CommandLineCodeExecutor):
    """The form without an executor object starts each block's output on a new line, and saves no page or style."""

    _only_saved = ()

    def _separator(self, block: CodeBlock) -> str:
        return "\n"


def sandbox_for(use_docker: Any) -> Sandbox | str:
    if use_docker is None:
        use_docker = os.environ.get("AUTOGEN_USE_DOCKER", "").lower() not in ("0", "false", "no", "f")
    match use_docker:
        case bool():
            return "auto" if use_docker else "subprocess"
        case str() as image:
            return Container(image=image)
        case [str() as image]:
            return Container(image=image)
    raise DefinitionError(f"use_docker must be True, False or the name of one image, not {use_docker!r}.")
