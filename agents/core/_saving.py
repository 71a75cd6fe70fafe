"""Writing a file atomically, so that a failure leaves the old one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """The path of a draft to write, which takes the place of `file` if the block ends without an error."""
    draft = file.with_name(f".{file.name}.{os.urandom(4).hex()}")
    try:
        yield draft
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def replace_text(file: Path, text: str) -> None:
    """Save a file that the user names. A link is followed, and permissions are kept."""
    with replacing(file := file.resolve()) as draft:
        draft.write_text(text, encoding="utf-8")
        if file.exists():
            draft.chmod(file.stat().st_mode)
