"""Giving an agent skills: folders of instructions, references and scripts that it opens when a task calls for them."""

import math
import os
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import anyio

from covey.agents.calls._middleware import Middleware
from covey.agents.code._choice import resolve_sandbox
from covey.agents.code._sandbox import DEFAULT_TIMEOUT, Sandbox, check_timeout
from covey.agents.code._workspace_folder import run_on_a_copy
from covey.agents.core._durations import Duration, seconds_of
from covey.agents.core._errors import ToolError
from covey.agents.core._transcript import text_size
from covey.agents.engine._context import Context
from covey.agents.middleware._front_matter import InvalidSkill
from covey.agents.middleware._skill_folder import MAIN, Skill, load_skills
from covey.agents.tools._tool import ApprovalRule, Tool, tool
from covey.runtime._errors import DefinitionError, did_you_mean

PART = 18_000
"""Characters that are read at a time. It is less than a workspace's page, so that a part is not saved as a file."""
LONGEST_ARGUMENTS = 100_000
_COPIES = ".skills"
_BRIEF = "You have these skills. When a task fits one, call read_skill first, and follow the instructions it gives."
_LAUNCHER = """\
import os, sys
home, scripts, is_python, command = {}
for script in scripts:
    os.chmod(os.path.join(home, script), 0o755)
os.environ["PYTHONPATH"] = os.pathsep.join([os.path.abspath(home), os.environ.get("PYTHONPATH", ".")])
program = sys.executable if is_python else "bash"
os.execvp(program, [program, *command])
"""
"""Runs in the sandbox. What the model wrote is put in as a literal, and no shell ever reads it."""


class Skills(Middleware):
    """Lists skills by name and description, and offers tools that read them and run their scripts.

    Each of `folders` has a SKILL.md, or holds folders that do. A script runs in `sandbox` for at most `timeout`
    seconds, after any `approval`. No sandbox is needed unless a skill has scripts.
    """

    def __init__(
        self,
        *folders: str | os.PathLike[str],
        sandbox: Sandbox | str | None = None,
        timeout: Duration = DEFAULT_TIMEOUT,
        approval: ApprovalRule = False,
    ) -> None:
        if not folders or not all(isinstance(each, str | os.PathLike) for each in folders):
            raise DefinitionError(f'Skills takes folders, as in Skills("ours", "theirs"), and got {folders!r:.80}.')
        check_timeout(timeout := seconds_of(timeout, "timeout"))
        self._sandbox, self._timeout = resolve_sandbox(sandbox), timeout
        self._skills = load_skills([Path(each).expanduser().absolute() for each in folders])
        listing = (f"- {name}: {skill.description}" for name, skill in self._skills.items())
        self._instructions = "\n".join([_BRIEF, *listing])
        self._tools: list[Tool] = [tool(self._read_skill, name="read_skill", idempotent=True)]
        if any(len(skill.files) > 1 for skill in self._skills.values()):
            self._tools.append(tool(self._read_file, name="read_skill_file", idempotent=True))
        # The sandbox enforces the timeout, not the tool, so that a stopped script's output is kept.
        runner = tool(self._run_script, name="run_skill_script", approval=approval, timeout=None)
        self._must_check_sandbox = any(skill.scripts for skill in self._skills.values())
        if self._must_check_sandbox:
            self._tools.append(runner)

    async def instructions(self, ctx: Context[Any]) -> str:
        return self._instructions

    async def tools(self) -> Sequence[Tool]:
        if self._must_check_sandbox:  # before a model is paid to plan around scripts that cannot run
            await anyio.to_thread.run_sync(self._sandbox.check)
            self._must_check_sandbox = False
        return tuple(self._tools)

    async def _read_skill(self, skill: str, part: int = 1) -> str:
        """Read a skill's instructions, and the names of its files.

        Args:
            skill: The skill's name.
            part: Which part of a long text to read.
        """
        found = self._skill(skill)
        paragraphs = [found.body or found.description]
        if others := [name for name in found.files if name != MAIN and name not in found.scripts]:
            paragraphs.append("\n".join(["This skill's files, for read_skill_file:", *others]))
        if found.scripts:
            paragraphs.append("\n".join(["This skill's scripts, for run_skill_script:", *found.scripts]))
        return _part_of("\n\n".join(paragraphs), part)

    async def _read_file(self, skill: str, path: str, part: int = 1) -> str:
        """Read one of a skill's files.

        Args:
            skill: The skill's name.
            path: The file's path within the skill, such as references/forms.md.
            part: Which part of a long text to read.
        """
        found = self._skill(skill)
        name = _among(found.files, path, found, "file")
        try:
            text = await anyio.to_thread.run_sync(found.read, name)
        except (InvalidSkill, OSError) as error:
            raise ToolError(f'"{name}" cannot be read. {getattr(error, "strerror", None) or error}') from None
        return _part_of(text or "The file is empty.", part)

    async def _run_script(self, ctx: Context[Any], skill: str, script: str, arguments: tuple[str, ...] = ()) -> str:
        """Run one of a skill's scripts, and get its exit code and what it printed.

        Args:
            skill: The skill's name.
            script: The script's path within the skill, such as scripts/convert.py.
            arguments: One item for each argument, with no shell quoting. The skill's own files are in .skills/NAME/.
        """
        found = self._skill(skill)
        name, home = _among(found.scripts, script, found, "Python or shell script"), f"{_COPIES}/{found.name}"
        if sum(text_size(each) + 1 for each in arguments) > LONGEST_ARGUMENTS or "\0" in "".join(arguments):
            raise ToolError(f"Arguments may have {LONGEST_ARGUMENTS:,} bytes in all, and no NUL character.")
        values = (home, list(found.scripts), found.scripts[name] == "python", [f"{home}/{name}", *arguments])
        copies = await anyio.to_thread.run_sync(found.contents, home)
        launcher = _LAUNCHER.format(ascii(values))
        execution = await run_on_a_copy(ctx, self._sandbox, launcher, "python", self._timeout, copies)
        if not execution.ok:
            raise ToolError(str(execution))
        return str(execution)

    def _skill(self, name: str) -> Skill:
        if name not in self._skills:
            hint = did_you_mean(name[:200], self._skills) or " Use a name from your list of skills."
            raise ToolError(f'There is no skill "{name:.200}".{hint}')
        return self._skills[name]

    def __repr__(self) -> str:
        return "Skills(...)"


def _among(names: Collection[str], path: str, skill: Skill, kind: str) -> str:
    """The one of `names` that a model means by `path`. Only those are ever opened, so no path can lead elsewhere."""
    if (name := str(PurePosixPath(path)).removeprefix(f"{_COPIES}/{skill.name}/")) not in names:
        hint = did_you_mean(name[:200], names) or " read_skill lists those that it has."
        raise ToolError(f'Skill "{skill.name}" has no {kind} "{path:.200}".{hint}')
    return name


def _part_of(text: str, part: int) -> str:
    parts = math.ceil(len(text) / PART)
    if not 1 <= part <= parts:
        raise ToolError(f"There is no part {part}. The first is 1, and the last is {parts}.")
    more = f"\n[This is part {part} of {parts}. Call again with part={part + 1} for more.]" if part < parts else ""
    return text[(part - 1) * PART : part * PART] + more
