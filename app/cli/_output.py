"""Writing to a terminal. Nothing that a model wrote can move the cursor or pass for a line of the report."""

import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from textwrap import indent
from typing import Any

from rich.cells import cell_len, set_cell_size

from covey._json import to_json
from covey.agents.members._human import printable
from covey.runtime._errors import DefinitionError


def say(text: str) -> None:
    encoding = sys.stdout.encoding
    try:
        print(printable(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)


def complain(error: Exception) -> None:
    print(f"covey: {printable(str(error))}", file=sys.stderr)


def say_json(data: Any, indent: int | None = 2) -> None:
    say(to_json(data, indent))


def prints_aside(json: bool) -> AbstractContextManager[object]:
    """With --json, what the user's own code prints goes to standard error, so that the output stays JSON."""
    return redirect_stdout(sys.stderr) if json else nullcontext()


def check_writable(file: Path) -> None:
    """Refuse now what would lose the results once they have been paid for."""
    if file.is_dir() or not file.parent.is_dir() or not os.access(file.parent, os.W_OK):
        raise DefinitionError(f"{file} cannot be written. Name a file in a folder that exists.")


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def block(text: str) -> str:
    return indent(printable(text), "    ")


def money(usd: Decimal) -> str:
    return f"${usd:.4f}" if usd >= Decimal("0.00005") or not usd else "<$0.0001"


def clock(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def table(rows: Sequence[Sequence[str]], *, fit: bool = False) -> str:
    """A line for each row. To `fit` the terminal, the last column is cut."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)][:-1]
    room = max(24, shutil.get_terminal_size((140, 0)).columns - sum(widths) - 2 * len(widths))
    lines = []
    for *fixed, last in cells:
        shown = set_cell_size(last, room - 3) + "..." if fit and cell_len(last) > room else last
        lines.append("  ".join([*map(set_cell_size, fixed, widths), shown]).rstrip())
    return "\n".join(lines)
