"""Running code on a run's workspace, which is copied to a work folder and back."""

import asyncio
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import anyio

from covey.agents.code._execution import Execution
from covey.agents.code._folder import is_file, read_file, snapshot, write_file
from covey.agents.code._sandbox import Sandbox
from covey.agents.core._file_history import LARGEST_FILE
from covey.agents.core._file_names import check_not_state
from covey.agents.engine._context import Context

_MOST_PROBLEMS = 5


async def has_workspace(ctx: Context[Any]) -> bool:
    """Whether the run uses one. If not, what code makes stays out of the store."""
    turn = ctx._turn
    return (
        turn.run.has_workspace or turn.member._has_workspace or bool((await turn.run.steps.list_files("", None)).sizes)
    )


async def run_on_a_copy(
    ctx: Context[Any],
    sandbox: Sandbox,
    code: str,
    language: str,
    timeout: float,
    lent: Mapping[str, bytes] | None = None,
) -> Execution:
    """Run code in a fresh folder. If the run has a workspace, that is copied there, and what changes is stored.

    `lent` files are there too. Nothing in their top folders is stored or reported.
    """
    is_kept, lent = await has_workspace(ctx), lent or {}
    before, apart = await ctx.files.read_all() if is_kept else {}, tuple({f"{name.split('/')[0]}/" for name in lent})
    scratch = TemporaryDirectory(prefix="covey-work-", ignore_cleanup_errors=True)
    try:
        folder = Path(scratch.name)
        await asyncio.to_thread(_fill, folder, {**before, **lent})
        execution = await sandbox.run(code, language, work_dir=folder, timeout=timeout)
        changed = tuple(name for name in execution.files if not name.startswith(apart))
        problems = await _keep(ctx, folder, before, changed) if is_kept else []
    finally:
        with anyio.CancelScope(shield=True), suppress(RecursionError):  # as in `Sandbox.run`
            await anyio.to_thread.run_sync(scratch.cleanup)
    if len(problems) > _MOST_PROBLEMS:
        problems[_MOST_PROBLEMS:] = [f"[Nor were {len(problems) - _MOST_PROBLEMS} more files.]"]
    return replace(execution, files=changed, output="\n".join([execution.output, *problems]))


async def move_into_workspace(ctx: Context[Any], folder: Path) -> None:
    """Take over what code had made in `folder` before the run had a workspace."""
    if made := await asyncio.to_thread(snapshot, folder):
        await _keep(ctx, folder, {}, sorted(made.keys() - await ctx.files.list()))
        with suppress(RecursionError):
            await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)


def _fill(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        write_file(folder, name, data)


async def _keep(ctx: Context[Any], folder: Path, before: Mapping[str, bytes], changed: Sequence[str]) -> list[str]:
    """Store what the code has changed. Return a note on each file that the workspace could not take."""
    gone = await asyncio.to_thread(lambda: [name for name in before if not is_file(folder, name)])
    for name in gone:
        with suppress(FileNotFoundError):  # Another call may have deleted it meanwhile.
            await ctx.files.delete(name)
    problems = []
    for name in changed:
        try:
            check_not_state(name)
            if (data := await asyncio.to_thread(read_file, folder, name, limit=LARGEST_FILE)) != before.get(name):
                await ctx.files.write(name, data)
        except OSError as error:
            problems.append(f"[The file {name!r:.200} was not kept. {error}]")
    return problems
