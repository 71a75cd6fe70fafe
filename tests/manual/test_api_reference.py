"""The API reference shows what is promised, as the source has it."""

import re

from support.api.pages import FOLDER, pages
from support.interface import REACHED, SNAPSHOT, exported


def sections():
    """The text under each name's heading, in the committed pages."""
    text = "".join(page.read_text(encoding="utf-8") for page in FOLDER.glob("*.md"))
    found = re.findall(r"^## (?:`\w+`, the type of )?`(?:covey\.)?(\S+)`(.*?)(?=^##? |\Z)", text, re.M | re.S)
    return {f"covey.{name}": body for name, body in found}


def test_the_committed_pages_are_up_to_date():
    committed, written = {page.name: page.read_text(encoding="utf-8") for page in FOLDER.glob("*.md")}, pages()
    stale = sorted(name for name in committed | written if committed.get(name) != written.get(name))
    assert stale == [], "Run `uv run --directory tests python -m support.api`."


def test_every_public_name_is_on_a_page():
    shown = sections()
    for name in exported().keys() - shown.keys():
        module, _, short = name.rpartition(".")
        assert module.startswith("covey.classic") and f"`{short}`" in shown[module], name


def test_every_promised_attribute_and_argument_is_shown_under_its_name():
    shown, missing = sections(), []
    longest_first = sorted(shown, key=len, reverse=True)
    for line in SNAPSHOT.read_text().splitlines():
        if line.startswith("covey.") and not line.startswith("covey.classic"):
            owner = next(name for name in longest_first if line.startswith(name))
            rest = re.sub(r"\[\w+\]|\d+: |=.*| is .*", "", line.removeprefix(owner))
            missing += [line for word in re.findall(r"\w+", rest) if not re.search(rf"\b{word}\b", shown[owner])]
    assert missing == [] and REACHED.keys() <= shown.keys()


def test_no_page_names_a_private_module():
    assert [name for name, text in sections().items() if re.search(r"covey\.(\w+\.)*_", text)] == []
