"""What holds for every page of the manual."""

import ast
import re
import tomllib
from itertools import pairwise
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from support.manual import DOCS, PAGES, ROOT, anchor, blocks, file_name

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda path: path.relative_to(ROOT).as_posix())
MANUAL = {page for page in PAGES if page.is_relative_to(DOCS)}


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def inline(page):
    return [child for token in tokens(page) for child in token.children or ()]


def links(page):
    """The file and the anchor of each link or image that stays in the repository."""
    for token in inline(page):
        if (target := token.attrs.get("href") or token.attrs.get("src")) and not re.match(r"https?:", target):
            path, _, fragment = target.partition("#")
            yield (page.parent / path).resolve() if path else page, fragment


def anchors(page):
    headings = [text for opening, text in pairwise(tokens(page)) if opening.type == "heading_open"]
    return [anchor("".join(part.content for part in heading.children)) for heading in headings]


def navigation(entry):
    if isinstance(entry, str):
        return [ROOT / entry]
    return [page for each in (entry.values() if isinstance(entry, dict) else entry) for page in navigation(each)]


@each_page
def test_a_pages_links_lead_somewhere(page):
    targets = set(links(page))
    assert sorted(str(file) for file, _ in targets if not file.exists()) == []
    known = {file: anchors(file) for file in {file for file, fragment in targets if fragment}}
    assert (
        sorted(f"{file.name}#{fragment}" for file, fragment in targets if fragment not in ["", *known.get(file, ())])
        == []
    )


@each_page
def test_a_page_reads_the_same_in_the_repository_and_on_the_site(page):
    found, lines = anchors(page), page.read_text(encoding="utf-8").splitlines()
    assert sorted({each for each in found if found.count(each) > 1}) == [], "They number a repeated anchor differently."
    assert [token.content for token in tokens(page) + inline(page) if token.type.startswith("html")] == []
    for token in tokens(page):
        if token.type in ("bullet_list_open", "ordered_list_open", "table_open") and token.level == 0:
            assert not lines[token.map[0] - 1], f"The site needs a blank line before line {token.map[0] + 1}."
        elif token.type in ("bullet_list_open", "ordered_list_open", "fence") and token.level:
            assert lines[token.map[0]].startswith("    "), f"The site needs line {token.map[0] + 1} indented by four."


@each_page
def test_a_pages_python_parses_and_imports_names_that_exist(page):
    for code in (code for language, code in blocks(page) if language == "python"):
        for node in ast.walk(ast.parse(code)):  # The parser allows `await` at the top level.
            if isinstance(node, ast.Import | ast.ImportFrom) and re.match(r"\w+ covey\b", line := ast.unparse(node)):
                exec(line, {})


def test_every_page_is_in_the_index():
    listed = {file for index in (DOCS / "README.md", DOCS / "api" / "README.md") for file, _ in links(index)}
    assert sorted(MANUAL - listed) == []


def test_the_navigation_has_every_page_and_no_other():
    listed = set(navigation(tomllib.loads((ROOT / "zensical.toml").read_text())["project"]["nav"]))
    assert sorted(set(PAGES) - listed) == []
    assert sorted(page for page in listed if not page.exists()) == []


def test_every_page_with_a_whole_program_has_a_test():
    """A file of tests counts if it names the page by its path within docs/, whole or in parts."""
    tests = [ast.parse(file.read_text()) for file in Path(__file__).parent.glob("test_*.py") if file != Path(__file__)]
    texts = [[str(node.value) for node in ast.walk(test) if isinstance(node, ast.Constant)] for test in tests]
    named = [{part for text in each for part in text.split("/")} for each in texts]
    programs = [page for page in MANUAL if any(kind == "python" and file_name(code) for kind, code in blocks(page))]
    assert programs
    assert [page for page in programs if not any(set(page.relative_to(DOCS).parts) <= each for each in named)] == []
