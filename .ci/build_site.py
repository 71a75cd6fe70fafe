"""Builds the manual as a site in build/site, and fails on a broken link or anchor.

Pages link to files outside docs/ by relative paths, which work in the repository. So that they work on the site too,
it is built from a copy that has the repository's layout, in which each linked source file is a page of its own.
"""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[1]
COPY = ROOT / tomllib.loads((ROOT / "zensical.toml").read_text(encoding="utf-8"))["project"]["docs_dir"]
LANGUAGES = {".py": "python", ".yaml": "yaml", ".toml": "toml", ".txt": "text", "": "text"}
"""A browser would download these files, so they are shown as pages. Others, such as images, are copied."""


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def links(text: str) -> set[str]:
    """The relative paths that a page's links and images have."""
    tokens = [child for token in MarkdownIt().parse(text) for child in token.children or ()]
    targets = (str(token.attrs.get("href") or token.attrs.get("src") or "") for token in tokens)
    return {target.partition("#")[0] for target in targets if ":" not in target} - {""}


def copy(file: Path, copied: set[Path]) -> None:
    """Copy a file, and all that it links to."""
    if file in copied:
        return
    copied.add(file)
    name = file.relative_to(ROOT)
    if file.suffix == ".md":
        text = file.read_text(encoding="utf-8")
        for link in links(text):
            target, ending = (file.parent / link).resolve(), ""
            if target.is_dir():
                target, ending = target / "README.md", "README.md" if link.endswith("/") else "/README.md"
            elif target.suffix in LANGUAGES:
                ending = ".md"
            if not target.is_file():
                sys.exit(f"{name} links to {link}, but there is no file {target}.")
            text = re.sub(rf"(?<=\]\(){re.escape(link)}(?=[)#])", link + ending, text)
            copy(target, copied)
        write(COPY / name, text)
    elif file.suffix in LANGUAGES:
        source = f"``````{LANGUAGES[file.suffix]}\n{file.read_text(encoding='utf-8')}``````"
        write(COPY / f"{name}.md", f"---\nsearch:\n  exclude: true\n---\n\n# {name.as_posix()}\n\n{source}\n")
    else:
        (COPY / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, COPY / name)


if __name__ == "__main__":
    shutil.rmtree(COPY, ignore_errors=True)
    copied: set[Path] = set()
    for file in [ROOT / "README.md", ROOT / "docs" / "site.css", *(ROOT / "docs").rglob("*.md")]:
        copy(file, copied)
    sys.exit(subprocess.call([sys.executable, "-m", "zensical", "build", "--clean", "--strict"], cwd=ROOT))
