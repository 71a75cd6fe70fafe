"""Skills on disk. A skill's files are the regular ones in its folder: nothing hidden, and nothing behind a link."""

import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from covey.agents.code._blocks import LANGUAGES, Language
from covey.agents.code._folder import MAX_READ, read_file, snapshot
from covey.agents.core._decoding import Unreadable, decode, normalised
from covey.agents.middleware._front_matter import InvalidSkill, parse_skill
from covey.runtime._errors import DefinitionError

MAIN = "SKILL.md"
MOST_SKILLS, MOST_FILES, MOST_BYTES = 500, 2000, 64 << 20

_SHEBANG = re.compile(rb"#!.*\b(python3?|bash|sh)\b")


class Skill:
    """Its SKILL.md and the names of its `files` are read at once, and the contents of those when they are needed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        sizes = {name: size for name, (_, size, _) in snapshot(folder).items() if _is_shown(name)}
        if MAIN not in sizes:
            raise InvalidSkill("It is a link, or cannot be read. Put the file itself there, or link the whole folder.")
        if len(sizes) > MOST_FILES or sum(sizes.values()) > MOST_BYTES or max(sizes.values()) > MAX_READ:
            raise InvalidSkill(
                f"Its folder is too large. A skill may have {MOST_FILES:,} files, of {MAX_READ >> 20} MB each "
                f"and {MOST_BYTES >> 20} MB in all."
            )
        self.files = sorted(sizes)
        self.scripts = {name: language for name in self.files if (language := self._language(name))}
        text = parse_skill(self.read(MAIN))
        self.name, self.description, self.body = text.name, text.description, text.body

    def read(self, name: str) -> str:
        try:
            text, doubt = decode(read_file(self.folder, name))
        except Unreadable:
            raise InvalidSkill("It is not text, or not in an encoding that is known. Save text as UTF-8.") from None
        if doubt:
            warnings.warn(f"{self.folder / name}: {doubt}", UnicodeWarning, stacklevel=2)
        return normalised(text)

    def contents(self, below: str) -> dict[str, bytes]:
        """A shell cannot run a script with the line endings of Windows, so scripts get plain ones."""
        files = {name: read_file(self.folder, name) for name in self.files}
        files |= {name: files[name].replace(b"\r\n", b"\n") for name in self.scripts}
        return {f"{below}/{name}": data for name, data in files.items()}

    def _language(self, name: str) -> Language | None:
        if suffix := PurePosixPath(name).suffix:
            return LANGUAGES.get(suffix[1:])
        shebang = _SHEBANG.match(read_file(self.folder, name)[:200])
        return LANGUAGES[shebang[1].decode()] if shebang else None


def load_skills(places: Sequence[Path]) -> dict[str, Skill]:
    """The skills by name. Each place is a skill's folder, or holds such folders."""
    folders = dict.fromkeys(folder.resolve() for place in places for folder in _folders_in(place))
    if len(folders) > MOST_SKILLS:
        raise DefinitionError(f"There are {len(folders):,} skills, and Skills takes at most {MOST_SKILLS}.")
    skills: dict[str, Skill] = {}
    for folder in folders:
        try:
            skill = Skill(folder)
        except (InvalidSkill, OSError) as error:
            raise DefinitionError(f"{folder / MAIN}: {error}") from None
        if (first := skills.setdefault(skill.name, skill)) is not skill:
            raise DefinitionError(f'{folder / MAIN}: The name "{skill.name}" is taken by {first.folder}. Change one.')
    return dict(sorted(skills.items()))


def _folders_in(place: Path) -> list[Path]:
    try:
        found = [place] if _is_skill(place) else list(filter(_is_skill, _subfolders(place)))
    except OSError as error:
        raise DefinitionError(
            f'Skills cannot read the folder "{error.filename}": {error.strerror}. '
            f"Give it a folder that has a {MAIN}, or that holds such folders."
        ) from None
    if not found:
        raise DefinitionError(f'There is no skill in "{place}". Put each in a folder of its own there: NAME/{MAIN}.')
    return found


def _subfolders(place: Path) -> Iterator[Path]:
    return (each for each in sorted(place.iterdir()) if each.is_dir() and _is_shown(each.name))


def _is_skill(folder: Path) -> bool:
    names = [each.name for each in folder.iterdir()]
    if MAIN not in names and (near := [name for name in names if name.lower() in ("skill.md", "skill.md.txt")]):
        raise DefinitionError(f"{folder / near[0]}: A skill's file is named exactly {MAIN}. Rename it.")
    return MAIN in names


def _is_shown(name: str) -> bool:
    """Hidden files are left out because they may hold secrets, as .env and .git do."""
    return not any(part.startswith(".") or part in ("__pycache__", "__MACOSX") for part in name.split("/"))
