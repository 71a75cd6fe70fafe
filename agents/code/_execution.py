"""The result of running code."""

import json
from dataclasses import dataclass
from typing import Literal

Limit = Literal["time", "output", "memory", "processes"]

SHOWN_CHARACTERS = 10_000
SHOWN_FILES = 50


@dataclass(frozen=True, slots=True)
class Execution:
    """The result of running code in a `Sandbox`.

    `output` is standard output and standard error together. `files` were made or changed in the work folder. `stopped`
    names the limit that ended the code, if one did. The exit code is then 124 for time and 137 for the rest.
    """

    exit_code: int
    output: str
    files: tuple[str, ...] = ()
    stopped: Limit | None = None

    @property
    def ok(self) -> bool:
        """Whether the exit code is 0."""
        return self.exit_code == 0

    def __str__(self) -> str:
        """The report that a model reads."""
        lines = [f"Exit code: {self.exit_code}"]
        if self.stopped:
            lines.append(f"The code was stopped at its limit on {self.stopped}.")
        if self.files:
            names = ", ".join(json.dumps(name[:200], ensure_ascii=False) for name in self.files[:SHOWN_FILES])
            more = len(self.files) - SHOWN_FILES
            lines.append(f"Files: {names}" + (f" and {more} more" if more > 0 else ""))
        lines.append(f"Output:\n{shorten(self.output)}" if self.output else "There was no output.")
        return "\n".join(lines)


def shorten(output: str) -> str:
    """Cut the middle out of long output. The end is kept because a traceback comes last."""
    if len(output) <= SHOWN_CHARACTERS:
        return output
    half = SHOWN_CHARACTERS // 2
    return f"{output[:half]}\n[{len(output) - 2 * half:,} characters cut]\n{output[-half:]}"
