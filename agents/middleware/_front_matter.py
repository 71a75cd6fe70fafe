"""The text of a SKILL.md, by the Agent Skills specification: YAML front matter, and then instructions."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from covey.runtime._errors import MissingExtra, did_you_mean

if TYPE_CHECKING:
    from yaml import Node

LONGEST_NAME, LONGEST_DESCRIPTION, LONGEST_FRONT_MATTER = 64, 4096, 65_536
"""The specification allows a description 1,024 characters, which published skills exceed."""

_PARTS = re.compile(r"(\s*---[ \t]*\n.*?)^---[ \t]*$(.*)", re.DOTALL | re.MULTILINE)
_FORM = 'Start the file with a line "---", the lines "name: ..." and "description: ...", and another "---".'


class InvalidSkill(ValueError):
    """The message says what is wrong with a skill, and what to do."""


@dataclass(frozen=True, slots=True)
class SkillText:
    name: str
    description: str
    body: str


def parse_skill(text: str) -> SkillText:
    if (parts := _PARTS.match(text)) is None:
        is_open = re.match(r"\s*---[ \t]*$", text, re.MULTILINE)
        raise InvalidSkill(f"{'Its front matter is never closed' if is_open else 'It has no front matter'}. {_FORM}")
    if len(parts[1]) > LONGEST_FRONT_MATTER:
        raise InvalidSkill(f"Its front matter has over {LONGEST_FRONT_MATTER:,} characters. Move text below it.")
    fields = _fields(parts[1])
    name, description = _text(fields, "name", LONGEST_NAME), _text(fields, "description", LONGEST_DESCRIPTION)
    if name != name.lower() or not all(word.isalnum() for word in name.split("-")):
        raise InvalidSkill(
            f'Its name is "{name}". Use lower-case letters and digits with single hyphens between, as in "pdf-forms".'
        )
    return SkillText(name, description, parts[2].strip())


def _fields(front_matter: str) -> "dict[str, Node]":
    """Values stay as they are written, so that `name: 007` is a name and no tag builds an object."""
    try:
        import yaml
    except ImportError:
        raise MissingExtra("Skills", "yaml") from None
    try:
        root = yaml.compose(front_matter, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        where = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        fix = "Put quotes around a value that has a colon or starts with a symbol, and indent with spaces."
        if "\xa0" in front_matter:
            fix = "It has no-break spaces, as pasted text often does. Use plain ones."
        raise InvalidSkill(f"Its front matter is not valid YAML{where}: {error.problem}. {fix}") from None
    except (yaml.YAMLError, RecursionError):
        raise InvalidSkill("Its front matter has a control character, or is nested too deeply.") from None
    if not isinstance(root, yaml.MappingNode):
        raise InvalidSkill(f"Its front matter has no fields. {_FORM} A plain space follows each colon.")
    fields: dict[str, Node] = {}
    for key, value in root.value:
        if isinstance(key.value, str) and fields.setdefault(key.value, value) is not value:
            raise InvalidSkill(f'It has a second "{key.value:.80}" at line {key.start_mark.line + 1}. Remove one.')
    return fields


def _text(fields: "dict[str, Node]", key: str, longest: int) -> str:
    if key not in fields:
        near = next((each for each in fields if did_you_mean(each.lower(), [key])), None)
        fix = f'Write "{key}" in place of "{near}".' if near else f'Add a line "{key}: ...".'
        raise InvalidSkill(f'Its front matter has no "{key}". {fix}')
    if not isinstance(written := fields[key].value, str):
        raise InvalidSkill(f"Its {key} is a list or a mapping, and must be text. Put quotes around it.")
    if not 0 < len(text := " ".join(written.split())) <= longest:
        raise InvalidSkill(f"Its {key} has {len(text):,} characters. Give it from 1 to {longest:,}.")
    return text
