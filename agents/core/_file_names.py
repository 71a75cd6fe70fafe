"""The names that files in a workspace may have."""

from pathlib import PurePosixPath, PureWindowsPath

STATE = ".state/"
"""The folder in which middleware keeps what it must remember. No model, code or caller is shown it."""
RESULTS = "results/"
"""The folder for large tool results, which only a trusted caller may read over HTTP."""

LONGEST_PATH, LONGEST_PART, MOST_PARTS = 1000, 255, 16


def checked_path(name: object) -> str:
    """`name` in its plain form. It is safe to join to a folder on any system, or else this raises `PermissionError`."""
    if not isinstance(name, str) or not name.isprintable() or len(name.encode()) > LONGEST_PATH:
        raise PermissionError(f"A file's path is printable text of at most {LONGEST_PATH:,} bytes, not {name!r:.80}.")
    path = PurePosixPath(name)
    if not path.parts or ".." in path.parts or "\\" in name or PureWindowsPath(str(path)).anchor:
        raise PermissionError(f'"{name}" is not a path inside the workspace. Write one such as "notes/plan.md".')
    if len(path.parts) > MOST_PARTS or any(len(part.encode()) > LONGEST_PART for part in path.parts):
        raise PermissionError(f"A file's path has at most {MOST_PARTS} parts, each of at most {LONGEST_PART} bytes.")
    return str(path)


def is_state(name: str) -> bool:
    return f"{name}/".startswith(STATE)


def check_not_state(name: str) -> None:
    """For a name that a model or its code has chosen."""
    if is_state(name):
        raise PermissionError(f"The folder {STATE} is reserved. Use another name.")


def is_in(name: str, folder: str) -> bool:
    """Whether a file is in `folder`, or is the file of that name. Middleware's state is in no folder but its own."""
    return f"{name}/".startswith(f"{folder}/") if folder else not is_state(name)


def folders_of(name: str) -> list[str]:
    return [str(folder) for folder in PurePosixPath(name).parents[:-1]]
