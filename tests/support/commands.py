"""The `covey` command in this process, which spares a test the start of an interpreter."""

import json
import sys
from dataclasses import dataclass
from typing import Any

import pytest

from covey.cli import main


@dataclass
class Printed:
    code: int
    out: str
    err: str

    @property
    def json(self) -> Any:
        return json.loads(self.out)


def invoke(capsys: pytest.CaptureFixture[str], *words: str) -> Printed:
    """It runs an event loop of its own, so an async test calls it in a thread."""
    code = 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["covey", *words])
        patch.setattr(sys, "path", [*sys.path])
        try:
            main()
        except SystemExit as exit:
            code = int(exit.code or 0)
    return Printed(code, *capsys.readouterr())
