"""Running code under limits: the part that all sandboxes share."""

import json
import os
import signal
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
from anyio.abc import Process

from covey.agents.code._blocks import LANGUAGES, Language
from covey.agents.code._execution import Execution, Limit
from covey.agents.code._folder import changed_since, snapshot
from covey.runtime._errors import DefinitionError

DEFAULT_TIMEOUT = 60.0

_MONITOR = str(Path(__file__).with_name("_monitor.py"))
_TO_START_PYTHON = ("HOME", "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE")


class SandboxUnavailable(DefinitionError):
    """The sandbox cannot run on this machine. The message says what to install."""


@dataclass(frozen=True, slots=True)
class Job:
    """One piece of code to run. `script` is the only file in a folder that isolated code cannot write to."""

    language: Language
    script: Path
    work_dir: Path
    timeout: float


@dataclass(frozen=True, slots=True)
class Launch:
    """The command that starts a job on the host, all of its environment variables, and the limits it runs under."""

    command: list[str]
    env: dict[str, str]
    memory: int
    processes: int
    file_size: int


@dataclass(frozen=True, kw_only=True)
class Sandbox(ABC):
    """A place to run code. Sizes are in bytes, and `env` adds to the few variables that the code is given."""

    memory: int = 2 << 30
    """The most memory that the code's processes may use together."""
    output: int = 1 << 20
    """The most that the code may print before it is stopped."""
    file_size: int = 1 << 30
    """The largest file that it may write."""
    processes: int = 128
    """The most processes that it may have at once."""
    env: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        for name in ("memory", "output", "file_size", "processes"):
            if not isinstance(value := getattr(self, name), int) or value <= 0:
                raise DefinitionError(f"A sandbox's {name} must be a whole number above 0, not {value!r}.")

    @abstractmethod
    def check(self) -> None:
        """Raise `SandboxUnavailable` if code cannot run here. The first call may block while it finds out."""

    @abstractmethod
    def launch(self, job: Job) -> AbstractAsyncContextManager[Launch]:
        """The command that runs `job`. Leaving the context removes whatever would outlive that command."""

    def check_folder(self, work_dir: Path) -> None:
        """Raise `DefinitionError` if giving code access to `work_dir` would defeat the isolation."""
        for what, path in (("your home folder", Path.home()), ("the Python that runs Covey", Path(sys.prefix))):
            if path.resolve().is_relative_to(work_dir):
                raise DefinitionError(
                    f'The work folder "{work_dir}" holds {what}, which code could then read and change. '
                    'Give the code a folder of its own, such as work_dir="coding".'
                )

    async def run(
        self,
        code: str,
        language: str = "python",
        *,
        work_dir: str | os.PathLike[str] | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Execution:
        """Run code in `work_dir`, or in a folder that is removed afterwards. No process of it outlives the call."""
        if (known := LANGUAGES.get(language.lower())) is None:
            raise DefinitionError(f'Code in "{language}" cannot be run. The languages are python and sh.')
        check_timeout(timeout)
        await anyio.to_thread.run_sync(self.check)
        private = TemporaryDirectory(prefix="covey-code-", ignore_cleanup_errors=True)
        try:
            root = Path(private.name).resolve()
            script = root / "code" / ("main.py" if known == "python" else "main.sh")
            job = Job(known, script, Path(root / "work" if work_dir is None else work_dir).resolve(), timeout)
            self.check_folder(job.work_dir)
            job.work_dir.mkdir(parents=True, exist_ok=True)
            script.parent.mkdir()
            script.write_bytes(code.encode(errors="replace"))
            before = await anyio.to_thread.run_sync(snapshot, job.work_dir)
            async with self.launch(job) as launch:
                execution = await self._supervise(launch, job)
            return replace(execution, files=await anyio.to_thread.run_sync(changed_since, before, job.work_dir))
        finally:
            # Before Python 3.12, a tree that is deep enough overflows the stack of whatever removes it.
            with anyio.CancelScope(shield=True), suppress(RecursionError):
                await anyio.to_thread.run_sync(private.cleanup)

    def _environment(self, *, path: str, home: str) -> dict[str, str]:
        return {
            "PATH": path,
            "HOME": home,
            "LANG": "C.UTF-8",
            "PYTHONUNBUFFERED": "1",  # Output keeps its order, and survives a kill.
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONPATH": ".",
            "MPLBACKEND": "Agg",
            "OMP_NUM_THREADS": "2",  # Numeric libraries would take memory for a thread on each core.
            **self.env,
        }

    async def _supervise(self, launch: Launch, job: Job) -> Execution:
        spec = {**asdict(launch), "cwd": str(job.work_dir)}
        # The monitor finds its libraries as this Python does. -P and its cwd keep the work folder off its path.
        env = {name: os.environ[name] for name in _TO_START_PYTHON if name in os.environ}
        process = await anyio.open_process([sys.executable, "-P", _MONITOR], env=env, cwd="/", start_new_session=True)
        assert process.stdin and process.stdout and process.stderr
        output, report = bytearray(), bytearray()
        stopped: Limit | None = "time"
        try:
            with anyio.move_on_after(job.timeout):
                await process.stdin.send(json.dumps(spec).encode() + b"\n")
                async for chunk in process.stdout:
                    output += chunk
                    if len(output) > self.output:
                        stopped = "output"
                        break
                else:
                    async for chunk in process.stderr:
                        report += chunk
                    await process.wait()
                    stopped = _exceeded_limit(report.decode(errors="replace"))
        finally:
            await _end(process)
        text = output[: self.output].decode(errors="replace").replace("\0", "\ufffd")
        if stopped:
            return Execution(124 if stopped == "time" else 137, text, stopped=stopped)
        code = process.returncode or 0
        return Execution(code if code >= 0 else 128 - code, text)


def check_timeout(timeout: float) -> None:
    if not isinstance(timeout, int | float) or not 0 < timeout < float("inf"):
        raise DefinitionError(f"timeout must be a number of seconds above 0, not {timeout!r}.")


def _exceeded_limit(report: str) -> Limit | None:
    match report:
        case "":
            return None
        case "memory" | "processes":
            return report
    raise SandboxUnavailable(f"The code could not be run: {report.strip().splitlines()[-1]}")


async def _end(process: Process) -> None:
    assert process.stdin and process.stdout
    with anyio.CancelScope(shield=True):
        try:
            with anyio.move_on_after(6):
                await process.stdin.aclose()
                async for _ in process.stdout:
                    pass
                await process.wait()
        finally:
            # The monitor misses orphans outside Linux, and the code may have killed it. So kill its group too.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.aclose()
