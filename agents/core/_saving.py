"""Saving a file that the user names."""

import os
from pathlib import Path


def replace_text(file: Path, text: str) -> None:
    """Write `file` atomically, so that a failure leaves the old one. A link is followed, and permissions are kept."""
    file = file.resolve()
    draft = file.with_name(f".{file.name}.{os.urandom(4).hex()}")
    try:
        draft.write_text(text, encoding="utf-8")
        if file.exists():
            draft.chmod(file.stat().st_mode)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
