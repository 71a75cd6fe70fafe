"""The manual's pages, and the programs in them.

A code block whose first line names a file, such as `# orders.py`, is that whole file. A `text` block that comes next is
what the program prints.
"""

import os
import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

from support.providers import Provider

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "examples" / "README.md", *sorted(DOCS.rglob("*.md"))]


def blocks(page):
    """The language and the text of each code block."""
    return [(token.info, token.content) for token in MarkdownIt().parse(page.read_text()) if token.type == "fence"]


def file_name(code):
    named = re.match(r"# ([\w/-]+\.\w+)\n", code)
    return named and named[1]


def run(script, folder, environment):
    done = subprocess.run(
        [sys.executable, script], cwd=folder, env=os.environ | environment, capture_output=True, text=True, input=""
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_page(page, folder, script=(), environment=None):
    """Write a page's files to `folder`, run its programs in order, and return what each printed.

    A loopback server answers for the hosted models, from `script`.
    """
    printed = {}
    with Provider(script) as server:
        for (language, code), (next_language, shown) in pairwise([*blocks(DOCS / page), ("", "")]):
            if not (name := file_name(code)):
                continue
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(code)
            if language == "python":
                printed[name] = run(name, folder, server.env | (environment or {}))
                assert next_language != "text" or printed[name] == shown, printed[name]
    assert printed, f"{page} has no whole program."
    return printed


def anchor(heading):
    """The anchor that GitHub and the site give a heading."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
