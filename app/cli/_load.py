"""Finding what a command names: MODULE:NAME, or a team file."""

import inspect
import sys
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Any

from covey.agents.members._human import printable
from covey.agents.members._member import Member
from covey.runtime._errors import DefinitionError, did_you_mean


def load(target: str) -> Any:
    """The object that `package.module:name` or `path/to/file.py:name` stands for, seen from the working folder."""
    source, _, name = target.rpartition(":")
    folder, file = Path.cwd(), None
    if source.endswith(".py"):
        if not (file := Path(source).resolve()).is_file():
            raise DefinitionError(f'There is no file "{source}".')
        folder, source = file.parent, file.stem
    if not source or not name or source.startswith("."):
        raise DefinitionError(f'"{target}" is not of the form MODULE:NAME, as in "support:team" or "support.py:team".')
    sys.path.insert(0, str(folder))
    try:
        module = import_module(source)
    except ModuleNotFoundError as error:
        if not f"{source}.".startswith(f"{error.name}."):
            raise
        raise DefinitionError(f'There is no module "{source}" in {folder} or among the installed ones.') from None
    if file and Path(getattr(module, "__file__", None) or "").resolve() != file:
        raise DefinitionError(f'{file} cannot be imported, because another module is named "{source}". Rename it.')
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        raise DefinitionError(f'Module "{source}" has no "{name}".{did_you_mean(name, dir(module))}') from None


def load_target(target: str, trust: bool) -> Any:
    """As `load`, or the team in a file. Without `trust`, a file that would run code needs a yes on the terminal."""
    path = Path(target)
    if path.suffix.lower() in (".yaml", ".yml", ".json") or (path.suffix != ".py" and path.is_file()):
        from covey.agents.files._team_file import load_team

        return load_team(target, trust=trust or _ask_for_trust)
    return load(target)


def load_all(target: str, trust: bool) -> list[Any]:
    """As `load_target`, for a name that may stand for a list of several things."""
    found = load_target(target, trust)
    return list(found) if isinstance(found, list | tuple) else [found]


def load_member(target: str, trust: bool) -> Member[Any]:
    if not isinstance(member := load_target(target, trust), Member):
        raise DefinitionError(f'"{target}" is a {type(member).__name__}, not an agent or a team.')
    return member


async def load_deps(target: str | None) -> Any:
    """What `--deps` names, or what that makes if it is an async function."""
    deps = load(target) if target else None
    return await deps() if inspect.iscoroutinefunction(deps) else deps


def _ask_for_trust(actions: list[str]) -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        return False
    listed = "".join(f"  {action}\n" for action in actions)
    print(printable(f"The file asks to:\n{listed}Allow that? [y/N] "), end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
