"""Running code in Linux namespaces, through bubblewrap."""

import os
import shutil
import site
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from covey.agents.code._sandbox import Job, Launch, Sandbox, SandboxUnavailable
from covey.agents.code._subprocess import interpreter

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
_SETTINGS = ("/etc/alternatives", "/etc/fonts", "/etc/ld.so.cache", "/etc/localtime")
_OWN_PROCESSES = 2
"""bubblewrap itself, and the init process that it puts in the namespace."""


@dataclass(frozen=True, kw_only=True)
class Bubblewrap(Sandbox):
    """No network, and none of the host's files but its programs, this Python's packages and the `readable` paths.

    The work folder is at /workspace. The only other places to write are in memory, and vanish with the code.
    """

    readable: Sequence[str | os.PathLike[str]] = ()

    def check(self) -> None:
        _isolation(_program())

    @asynccontextmanager
    async def launch(self, job: Job) -> AsyncIterator[Launch]:
        command = [*_isolation(_program())]
        for scratch in ("/tmp", "/dev/shm"):
            command += ["--size", str(self.memory // 4), "--tmpfs", scratch]
        for path in _editable_paths():  # They stay empty. Python 3.15 would warn of each that is missing.
            command += ["--dir", path]
        for path in _python_paths():
            command += ["--ro-bind-try", path, path]
        for path in map(os.path.abspath, self.readable):
            command += ["--ro-bind", path, path]
        command += ["--ro-bind", str(job.script.parent), "/code", "--bind", str(job.work_dir), "/workspace"]
        command += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/workspace", "--"]
        if prlimit := shutil.which("prlimit", path=os.defpath):
            # The kernel's process limit stops a fork bomb between two of the monitor's checks. It includes threads.
            command += [prlimit, f"--nproc={self.processes * 4}", "--"]
        command += [interpreter(job.language), f"/code/{job.script.name}"]
        env = self._environment(path=f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin", home="/tmp")
        yield Launch(command, env, self.memory, self.processes + _OWN_PROCESSES, self.file_size)


def _program() -> str:
    if program := shutil.which("bwrap"):
        return program
    raise SandboxUnavailable(
        'bubblewrap is not installed. On Linux, install the package "bubblewrap", as in: apt install bubblewrap'
    )


@cache
def _isolation(program: str) -> tuple[str, ...]:
    """The arguments that start every command. They are tested once, since a kernel may forbid the namespaces."""
    command = [program, "--unshare-all", "--unshare-user", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    command += ["--hostname", "sandbox", "--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"]
    for path in (*_SYSTEM, *_SETTINGS):
        if path in _SYSTEM and Path(path).is_symlink():
            command += ["--symlink", str(Path(path).readlink()), path]
        else:
            command += ["--ro-bind-try", path, path]
    command.append("--disable-userns")
    trial = subprocess.run(
        [*command, "/bin/sh", "-c", ":"], stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    if trial.returncode:
        raise SandboxUnavailable(
            f"bubblewrap cannot make a sandbox here ({trial.stderr.strip()}). "
            "It must be version 0.8 or later, and be allowed to create user namespaces."
        )
    return tuple(command)


@cache
def _python_paths() -> list[str]:
    """The interpreter and its libraries, but not the rest of their prefixes, one of which may be the home folder."""
    prefixes = {Path(sys.prefix), Path(sys.base_prefix), *(link.parent.parent for link in _links(Path(sys.executable)))}
    paths = (prefix / part for prefix in prefixes for part in ("bin", "lib", "lib64", "pyvenv.cfg"))
    return sorted(str(path) for path in paths if not any(path.is_relative_to(system) for system in _SYSTEM))


@cache
def _editable_paths() -> list[str]:
    """The folders that .pth files add to this Python's path, as for a project that is installed as editable."""
    files = [file for folder in site.getsitepackages() for file in Path(folder).glob("*.pth")]
    lines = set[str]()
    for file in files:
        with suppress(OSError):  # Python also skips a file that it cannot read.
            lines.update(line.strip() for line in os.fsdecode(file.read_bytes()).splitlines())
    return sorted(path for path in lines.intersection(sys.path) if Path(path).is_absolute() and Path(path).is_dir())


def _links(path: Path) -> Iterator[Path]:
    yield path
    while path.is_symlink():
        path = Path(os.path.normpath(path.parent / path.readlink()))
        yield path
