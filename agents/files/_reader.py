"""Parsing a team file into YAML nodes with line numbers, and the state of one pass over them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode

from covey.agents.core._decoding import Unreadable, decode
from covey.agents.files._errors import TeamFileError

LARGEST_FILE = 1_000_000
MOST_VALUES = 200_000
DEEPEST = 60


class Reader:
    """One pass over a file. The first only finds mistakes and what `needs_trust`, and the second is `building`."""

    def __init__(self, path: Path, *, building: bool) -> None:
        self.path, self.building = path, building
        self.needs_trust: dict[str, int] = {}
        """The actions that need the user's permission, each with the line that asks for it."""
        self.built: dict[Node, Any] = {}
        self._values = self._depth = 0

    def error(self, node: Node, problem: str) -> TeamFileError:
        return TeamFileError(self.path, node.start_mark.line + 1, problem)

    def ask_trust(self, node: Node, action: str) -> None:
        self.needs_trust.setdefault(action, node.start_mark.line + 1)

    @contextmanager
    def inside(self, node: Node) -> Iterator[None]:
        """Check the limits on size and depth. A value counts at each use, since aliases can make a small file huge."""
        self._values, self._depth = self._values + 1, self._depth + 1
        if self._values > MOST_VALUES:
            raise self.error(node, f"With its aliases written out, the file has over {MOST_VALUES:,} values.")
        if self._depth > DEEPEST:
            raise self.error(node, f"This is nested over {DEEPEST} deep, or contains itself.")
        if not node.tag.startswith("tag:yaml.org,2002:") or "python" in node.tag:
            raise self.error(node, f"Team files have no tags such as {node.tag}. If this is text, put it in quotes.")
        yield
        self._depth -= 1

    def entries(self, node: Node, what: str) -> dict[str, tuple[Node, Node]]:
        """A mapping's key and value nodes by key, with those that `<<` merges in."""
        if not isinstance(node, MappingNode):
            raise self.error(node, f"Expected {what}, as lines of key: value, and found {described(node)}.")
        own: dict[str, tuple[Node, Node]] = {}
        merged: dict[str, tuple[Node, Node]] = {}
        for key, value in node.value:
            with self.inside(key):
                if not isinstance(key, ScalarNode):
                    raise self.error(
                        key, f"Expected a key, and found {described(key)}. Put text with braces in quotes."
                    )
                if key.tag.endswith(":merge"):
                    for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                        merged = self.entries(source, what) | merged
                elif key.value in own:
                    raise self.error(key, f'"{key.value}" is also on line {own[key.value][0].start_mark.line + 1}.')
                else:
                    own[key.value] = key, value
        return merged | own


def described(node: Node) -> str:
    if isinstance(node, ScalarNode):
        quoted = "the quoted text " if node.style in ("'", '"') else ""
        return f'{quoted}"{node.value:.60}"' if node.value else "nothing"
    return "keys and values" if isinstance(node, MappingNode) else "a list"


def is_null(node: Node) -> bool:
    return node.tag.endswith(":null")


def parse(path: Path) -> Node:
    text = _text_of(path)
    try:
        documents = [node for node in yaml.compose_all(text, yaml.SafeLoader) if node and not is_null(node)]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        problem = " ".join(filter(None, [error.context, error.problem]))
        if error.context_mark and mark and error.context_mark.line != mark.line:
            problem = f"{error.problem}, {error.context} from line {error.context_mark.line + 1}"
        advice = _advice(problem, text)
        raise TeamFileError(path, mark.line + 1 if mark else 0, f"This is not valid YAML: {problem}.{advice}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise TeamFileError(path, line, "There is a control character here. Remove it, and save as UTF-8.") from None
    except RecursionError:
        raise TeamFileError(path, 0, f"It is nested over {DEEPEST} deep.") from None
    if not documents:
        raise TeamFileError(path, 0, "It is empty. A team file starts with a line such as `kind: agent`.")
    if len(documents) > 1:
        raise TeamFileError(path, documents[1].start_mark.line + 1, "A second document starts. A file has one team.")
    node: Node = documents[0]
    return node


def _advice(problem: str, text: str) -> str:
    likely = {
        " Indent with spaces, not tabs.": "\\t" in problem,
        " Remove the lines of backticks around it.": "`" in problem and text.lstrip().startswith("```"),
        " It has no-break spaces, as pasted text often does. Use plain ones.": re.search("(?m)(:|^ *)\xa0", text),
        " Put text that has a colon in quotes.": "mapping values" in problem,
    }
    return next((advice for advice, applies in likely.items() if applies), "")


def _text_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise TeamFileError(path, 0, f"It cannot be read: {error.strerror}.") from None
    if len(data) > LARGEST_FILE:
        raise TeamFileError(path, 0, f"It is larger than {LARGEST_FILE:,} bytes.")
    try:
        text, doubt = decode(data)
    except Unreadable as error:
        raise TeamFileError(path, 0, str(error)) from None
    if doubt:  # YAML allows only Unicode
        line = data.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
        raise TeamFileError(path, line, "This is not UTF-8. Save the file as UTF-8.")
    return text.lstrip("\ufeff")
