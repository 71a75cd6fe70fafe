"""The member that runs the code in others' replies."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Literal, Unpack

from covey.agents.calls._tool_call import call_tool
from covey.agents.code._blocks import CodeBlock, find_code
from covey.agents.code._choice import resolve_sandbox
from covey.agents.code._sandbox import DEFAULT_TIMEOUT, Sandbox, check_timeout
from covey.agents.code._scratch import ScratchFolders
from covey.agents.code._workspace_folder import has_workspace, move_into_workspace, run_on_a_copy
from covey.agents.core._budget import Budget
from covey.agents.core._errors import ToolError
from covey.agents.core._messages import Message, ToolCall
from covey.agents.engine._context import Context
from covey.agents.engine._turn import Turn
from covey.agents.members._member import Member, MemberOptions
from covey.agents.tools._tool import ApprovalRule, Tool, ToolOptions, tool
from covey.runtime._errors import DefinitionError

Folder = str | os.PathLike[str]

NO_CODE = "There is no code to run. Put it in a fenced block marked python or sh."
CUT_OFF = "Nothing was run: a code block has no closing fence, so it may be cut off. Send the whole of it again."


class CodeExecutor(Member[str]):
    """Runs the Python and shell blocks of the newest message that has any, and answers with the result of each.

    Each block is a call of the tool `run_code`, and it stops at the first that fails. `work_dir` is a folder,
    or a function from a `Context` to one. Without it, the code works on the run's workspace if it has one, or else in
    a temporary folder that belongs to the run or conversation.
    """

    def __init__(
        self,
        name: str = "executor",
        *,
        work_dir: Folder | Callable[[Context[Any]], Folder] | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        sandbox: Sandbox | str | None = None,
        approval: ApprovalRule = False,
        **options: Unpack[MemberOptions],
    ) -> None:
        options.setdefault("description", "Runs the Python and shell code in others' replies, and reports its output.")
        super().__init__(name, **options)
        check_timeout(timeout)
        self.work_dir = work_dir if work_dir is None or callable(work_dir) else Path(work_dir).absolute()
        self.timeout, self.sandbox = timeout, resolve_sandbox(sandbox)
        if isinstance(self.work_dir, Path):
            self.sandbox.check_folder(self.work_dir.resolve())
        # The sandbox enforces the timeout, not the tool, so that a stopped program's output is kept.
        self._tool: Tool = tool(self._run_code, name="run_code", approval=approval, timeout=None)
        self.tools = (self._tool,)

    def check(self) -> None:
        self.sandbox.check()

    def as_tool(
        self,
        name: str | None = None,
        description: str | None = None,
        *,
        budget: Budget | None = None,
        **options: Unpack[ToolOptions],
    ) -> Tool:
        """The tool `run_code(code, language)`, for an agent that runs its own code."""
        if budget or self.budget or self.guards:
            raise DefinitionError(
                f'As a tool, "{self.name}" takes no turn, so a budget or guards of its own would not apply. '
                "Put them on the agent that calls it."
            )
        return tool(self._tool, name=name, description=description, **options)

    async def act(self, turn: Turn) -> str:
        blocks = self._newest_code(turn.history)
        if not blocks or not all(block.closed for block in blocks):
            report = CUT_OFF if blocks else NO_CODE
        else:
            report = "\n\n".join(await self._run_blocks(turn, blocks))
        turn.speak("report", Message("assistant", report, self.name))
        return report

    def _newest_code(self, history: Sequence[Message]) -> list[CodeBlock]:
        """The newest code since this executor's last report. Only each speaker's latest message is searched.

        What a tool returned is data, and is never run.
        """
        heard = set()
        for message in reversed(history):
            if message.role == "assistant" and message.name == self.name:
                break
            if message.role in ("user", "assistant") and message.text and message.name not in heard:
                if blocks := find_code(message.text):
                    return blocks
                heard.add(message.name)
        return []

    async def _run_blocks(self, turn: Turn, blocks: list[CodeBlock]) -> list[str]:
        reports = []
        for index, block in enumerate(blocks):
            call = ToolCall(self._tool.name, {"code": block.code, "language": block.language}, f"block_{index}")
            result = (await call_tool(turn, f"tool/{index}", call, {call.name: self._tool})).message
            reports.append(result.text if len(blocks) == 1 else f"Block {index + 1} of {len(blocks)}\n{result.text}")
            if result.is_error:
                break
        return reports

    async def _run_code(self, ctx: Context[Any], code: str, language: Literal["python", "sh"] = "python") -> str:
        """Run a program, and get its exit code, what it printed and the files it made. Only files last between calls.

        Args:
            code: The whole program. It must print whatever you want to see.
        """
        with self._folder(ctx) as work_dir:
            if self.work_dir is None and await has_workspace(ctx):
                await move_into_workspace(ctx, Path(work_dir))
                execution = await run_on_a_copy(ctx, self.sandbox, code, language, self.timeout)
            else:
                execution = await self.sandbox.run(code, language, work_dir=work_dir, timeout=self.timeout)
        if not execution.ok:
            raise ToolError(str(execution))
        return str(execution)

    def _folder(self, ctx: Context[Any]) -> AbstractContextManager[Folder]:
        if self.work_dir is None:
            owner = (ctx.scope, ctx.conversation, None if ctx.conversation else ctx.run_id)
            return ctx.runtime.service(ScratchFolders).borrow(*owner)
        return nullcontext(self.work_dir(ctx) if callable(self.work_dir) else self.work_dir)
