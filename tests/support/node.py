"""The programs in `tests/clients`, which drive clients from npm."""

import asyncio
import json
import shutil
import subprocess
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
from filelock import FileLock

CLIENTS = Path(__file__).parents[1] / "clients"


@cache
def _why_not_installed():
    if not (shutil.which("node") and (npm := shutil.which("npm"))):
        return "Node.js and npm are not on PATH"
    (CLIENTS / "node_modules").mkdir(exist_ok=True)
    install = [npm, "install", "--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts", "--prefer-offline"]
    with FileLock(CLIENTS / "node_modules" / ".installing"):
        done = subprocess.run(
            [*install, "--fetch-retries=0", "--fetch-timeout=30000"], cwd=CLIENTS, capture_output=True, text=True
        )
    return f"npm could not install the clients: {done.stderr[:200]}" if done.returncode else ""


@asynccontextmanager
async def node_client(program, **settings):
    """Gives a function that sends the program one request, and returns its reply."""
    if reason := await asyncio.to_thread(_why_not_installed):
        pytest.skip(reason)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "limit": 1 << 26}
    process = await asyncio.create_subprocess_exec("node", CLIENTS / program, json.dumps(settings), **pipes)

    async def call(**request):
        process.stdin.write(json.dumps(request).encode() + b"\n")
        return SimpleNamespace(**json.loads(await process.stdout.readline()))

    try:
        yield call
    finally:
        process.kill()
        await process.communicate()
