"""Reading and writing files of cases."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError

from covey.agents.core._decoding import Unreadable, decode
from covey.agents.core._saving import replace_text
from covey.agents.evals._case import Case, identified
from covey.agents.evals._numbers import ambiguity, readings
from covey.agents.evals._rows import BadRow, Row, is_json, json_rows, table_rows, unfenced
from covey.runtime._errors import DefinitionError, did_you_mean

File = str | os.PathLike[str]

MAX_BYTES = 200_000_000
_FORMULA_ERRORS = ("#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#ERROR!", "#SPILL!")
_SYNONYMS = {
    "id": ("case_id",),
    "task": ("input", "question", "prompt", "query", "message", "text"),
    "expected": ("answer", "expected_answer", "expected_output", "reference", "ground_truth"),
    "agent": ("expected_agent", "route"),
    "tools": ("tool", "expected_tool", "expected_tools"),
    "trajectory": ("expected_trajectory",),
    "status": ("expected_status",),
    "sources": ("source",),
}


def read_cases(path: File, *, columns: Mapping[str, str] | None = None, encoding: str | None = None) -> list[Case]:
    """The cases in a JSON Lines or CSV file.

    `columns` says which column holds a field, as in `{"agent": "category"}`. `encoding` is for a file that is not
    Unicode, whose encoding is otherwise guessed, with a warning.
    """
    names, text = _Columns(columns or {}), unfenced(_read_text(Path(path), encoding))
    doubts: list[str] = []
    try:
        rows = json_rows(text) if is_json(text) else table_rows(text, names.rate)
        if rows is None and text.strip():
            raise DefinitionError(
                f'{path} is not JSON Lines, and has no CSV header with a column named "task". It starts with '
                f"{text.strip()[:80]!r}. Name the column so, or say which it is: --column task=NAME."
            )
        cases = identified(_cases(rows or (), names, doubts))
    except BadRow as error:
        raise DefinitionError(f"{path}, {error}") from None
    if not cases:
        raise DefinitionError(f"{path} has no cases.")
    if unseen := [column for column in names.chosen.values() if _key(column) not in map(_key, names.seen)]:
        raise DefinitionError(f'{path} has no column "{unseen[0]}".{did_you_mean(unseen[0], names.seen)}')
    if doubts:
        more = f" {len(doubts) - 1:,} more are like it." if doubts[1:] else ""
        warnings.warn(f"{path}, {doubts[0]}{more}", stacklevel=2)
    return cases


def add_cases(path: File, cases: Iterable[Case]) -> None:
    """Append cases to a JSON Lines file, which is made if it is missing."""
    file, new = Path(path), identified(cases)
    before = _read_text(file, None) if file.exists() else ""
    if file.suffix.lower() in (".csv", ".tsv") or (before.strip() and not before.lstrip().startswith(("{", "#", "//"))):
        raise DefinitionError(f"Cases are added to JSON Lines, which {path} is not. Name a file such as cases.jsonl.")
    if before.strip() and (taken := {case.id for case in read_cases(file)} & {case.id for case in new}):
        raise DefinitionError(f'{path} already has a case "{min(taken)}".')
    lines = [before.rstrip("\n")] if before.strip() else []
    write_whole(file, "\n".join([*lines, *(case.model_dump_json(exclude_defaults=True) for case in new), ""]))


def write_whole(file: Path, text: str) -> None:
    try:
        replace_text(file, text)
    except OSError as error:
        raise DefinitionError(f"{file} cannot be written: {error.strerror}.") from None


def _read_text(file: Path, encoding: str | None) -> str:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise DefinitionError(f"{file} cannot be read: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise DefinitionError(f"{file} is over {MAX_BYTES // 10**6} MB, which is the most. Split it up.")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1")):
        raise DefinitionError(f"{file} is a workbook or an archive. Save it as CSV or JSON Lines.")
    try:
        text, doubt = decode(data, encoding)
    except Unreadable as error:
        raise DefinitionError(f"{file}: {error}") from None
    if doubt:
        warnings.warn(f"{file}: {doubt} Or name its encoding with --encoding.", UnicodeWarning, stacklevel=3)
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _cases(rows: Iterable[Row], names: "_Columns", doubts: list[str]) -> Iterator[Case]:
    """Adds to `doubts` a sentence for each expected number that has two readings."""
    for line, pairs in rows:
        try:
            fields = names.fields_of(tuple(name for name, _ in pairs))
        except ValueError as error:
            raise BadRow(line, str(error)) from None
        given = [(field, *pair) for field, pair in zip(fields, pairs, strict=True) if pair[1] not in (None, "")]
        for field, name, value in given:
            if field and isinstance(value, str) and value in _FORMULA_ERRORS:
                raise BadRow(line, f'"{name}" is {value}, the error of a spreadsheet formula. Write the value itself.')
            if field == "expected" and (doubt := ambiguity(value)):
                doubts.append(f"line {line}: {doubt} It is read as {readings(value)[0].normalize():f}.")
        data: dict[str, Any] = {field: value for field, _, value in given if field}
        # "group" is no field, but role drift reads it, so its name matches as loosely as theirs.
        if extra := {"group" if _key(name) == "group" else name: value for field, name, value in given if not field}:
            data["extra"] = extra | own if isinstance(own := data.get("extra", {}), dict) else own
        try:
            if given:
                (case := Case.model_validate(data)).model_dump_json()
                yield case
        except PydanticSerializationError as error:
            raise BadRow(line, f"it cannot be stored, as when it has half of a character. {error}.") from None
        except ValidationError as error:
            fault = error.errors()[0]
            what = f'"{fault["loc"][0]}" is {fault["input"]!r:.60}: ' if fault["loc"] else ""
            raise BadRow(line, f"{what}{fault['msg'].removeprefix('Value error, ').rstrip('.')}.") from None


def _key(name: str) -> str:
    """A column's name for comparison: without letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


class _Columns:
    """Maps columns to the fields of a case. A `chosen` column wins, then one with the field's name, then a synonym."""

    def __init__(self, chosen: Mapping[str, str]) -> None:
        for field in chosen.keys() - {*Case.model_fields}:
            raise DefinitionError(f'A case has no field "{field}".{did_you_mean(field, Case.model_fields)}')
        self.chosen, self.seen = chosen, set[str]()
        self._ranked = {_key(name): (2, field) for field, names in _SYNONYMS.items() for name in names}
        self._ranked |= {_key(field): (1, field) for field in Case.model_fields}
        self._ranked |= {_key(column): (0, field) for field, column in chosen.items()}
        self.fields_of = lru_cache(self._fields_of)

    def rate(self, header: list[str]) -> int:
        """A score for how much a row looks like the header, or 0 if it cannot be."""
        fields = {found[1] for name in header if (found := self._ranked.get(_key(name)))}
        return len(fields) + min(len(list(filter(None, header))), 2) if fields & {"task", "goal"} else 0

    def _fields_of(self, names: tuple[str, ...]) -> list[str | None]:
        self.seen.update(names)
        claims = [self._ranked.get(_key(name)) for name in names]
        best_rank = {field: rank for rank, field in sorted(filter(None, claims), reverse=True)}
        winners = {(rank, field): field for field, rank in best_rank.items()}
        for name, claim in zip(names, claims, strict=True):
            if claim is None:
                self._refuse_misspelling(name, {*best_rank})
            elif (field := winners.get(claim)) and claims.count(claim) > 1:
                rivals = " and ".join(f'"{other}"' for other, each in zip(names, claims, strict=True) if each == claim)
                raise ValueError(f"{rivals} could each be the {field}. Rename one, or give --column {field}=NAME.")
        return [winners.get(claim) if claim else None for claim in claims]

    def _refuse_misspelling(self, name: str, present: set[str]) -> None:
        """Raise for a name that is close to a field's. If it were ignored, its check would never run."""
        for close in get_close_matches(_key(name), self._ranked, n=1, cutoff=0.85):
            if (field := self._ranked[close][1]) not in present:
                raise ValueError(f'"{name}" is not a field of a case. Did you mean "{field}"? If not, rename it.')
