"""Saving a team as YAML, and loading it."""

import os
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from covey.agents.core._saving import replace_text
from covey.agents.files._errors import TeamFileError
from covey.agents.members._member import Member
from covey.runtime._errors import MissingExtra


def load_team(path: str | os.PathLike[str], *, trust: bool | Callable[[list[str]], bool] = False) -> Member[Any]:
    """The agent or team in a YAML file.

    A file that imports code, or would run code outside a sandbox, loads only with `trust`: True, or a function that
    gets the list of those actions and returns True to allow them. Nothing is imported before that.
    """
    check_installed()
    from covey.agents.files._document import read_team

    return read_team(Path(path), trust)


def save_team(team: Member[Any], path: str | os.PathLike[str]) -> None:
    """Write an agent or team to a YAML file. Functions, types and model objects are written as import paths."""
    check_installed()
    from covey.agents.files._document import team_text

    file = Path(path)
    text = team_text(team, file)
    try:
        replace_text(file, text)
    except OSError as error:
        raise TeamFileError(file, 0, f"It cannot be written: {error.strerror}.") from None


def check_installed() -> None:
    if find_spec("yaml") is None:
        raise MissingExtra("A team file", "yaml")
