"""A whole team file: its version, the member that it holds, and its layout."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from covey.agents.files._errors import TeamFileError, Unsavable
from covey.agents.files._kinds import KINDS
from covey.agents.files._parts import MEMBER, NAMED, NUMBER
from covey.agents.files._reader import Reader, described, parse
from covey.agents.members._member import Member

VERSION = 1


def read_team(file: Path, trust: bool | Callable[[list[str]], bool]) -> Member[Any]:
    root, checker = parse(file), Reader(file, building=False)
    # At the top, a number is the version of the file's format. Anything else is the member's, as it is further down.
    if (version := checker.entries(root, MEMBER.what).get("version")) and NUMBER.takes(version[1]):
        if version[1].value != str(VERSION):
            raise checker.error(
                version[1],
                f"This Covey reads version {VERSION} of the format, and found {described(version[1])}. "
                f'For the version of the team, use quotes: version: "{version[1].value}".',
            )
        root.value = [pair for pair in root.value if pair[0] is not version[0]]
    MEMBER.read(root, checker)
    if (actions := list(checker.needs_trust)) and (trust(actions) if callable(trust) else trust) is not True:
        raise TeamFileError(
            file,
            min(checker.needs_trust.values()),
            f"The file asks to: {'; '.join(actions)}. To allow it, pass trust=True, or --trust on the command line.",
        )
    member: Member[Any] = MEMBER.read(root, Reader(file, building=True))
    return member


def team_text(team: Member[Any], file: Path) -> str:
    try:
        data = {"version": VERSION, **MEMBER.write(team, {})}
    except Unsavable as error:
        raise TeamFileError(file, 0, f"The team cannot be saved. {error}") from None
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=116)


def team_schema() -> dict[str, Any]:
    """The JSON schema of a team file."""
    kinds = {label: record.schema() for label, record in KINDS.items()}
    for kind in kinds.values():
        kind["properties"]["version"] = {"anyOf": [{"const": VERSION}, kind["properties"]["version"]]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A Covey team file",
        **MEMBER.schema(),
        "$defs": {codec.name: codec.definition() for codec in NAMED} | kinds,
    }


class _Dumper(yaml.SafeDumper):
    """Writes as a person would: indented lists, short ones on a line, and paragraphs as blocks."""

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def text(self, text: str) -> yaml.Node:
        style = "|" if "\n" in text else None
        # The parser would read these as line breaks, or a number, unless they are in quotes.
        if re.search(r"[\x85\u2028\u2029]|\A[-+.\d][\d._eE+-]*\Z|(?i:\A(yes|no|on|off|true|false)\Z)", text):
            style = '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def items(self, items: list[Any]) -> yaml.Node:
        short = all(isinstance(item, str) and ":" not in item and len(item) < 30 for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=short)


_Dumper.add_representer(str, _Dumper.text)
_Dumper.add_representer(list, _Dumper.items)
