"""Finding the citations in an answer, and checking them against sources."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from covey.agents.core._words import words
from covey.agents.memory._source import Source
from covey.runtime._errors import did_you_mean

Policy: TypeAlias = Literal["any", "trusted", "independent", "trusted_or_independent"] | Callable[[list[Source]], bool]

MIN_WORDS = 3

_OPENING = re.compile(r'\[([^\[\]"\u201c\u201d\n]{1,2000}?):\s*["\u201c]')
_REST = re.compile(r'(.{0,5000}?)["\u201d]\s*\]', re.DOTALL)
_BARE = re.compile(r"(?<!\w)\[([^\[\]\n]{1,2000})\]")
_LIKE_AN_ID = re.compile(r"https?://\S+|.*\S#\d+")
_BETWEEN = re.compile(r"(?:[\s,;]|and)*")
_SUPERSCRIPT = re.compile(r"(?<=\d)(?=[\u00b2\u00b3\u00b9\u2070-\u207b])")
_NEEDLESS_CARET = re.compile(r"(?<!\d)\^(?=\d)")
_TYPOGRAPHY = str.maketrans('\u2018\u2019\u201c\u201d"\u2010\u2013\u2014\u2212', "'''''----", "\u00ad\u200b*`\\")


@dataclass(frozen=True, slots=True)
class Citation:
    """A citation that passed: `quote` is in `source`."""

    source: Source
    quote: str


@dataclass(slots=True)
class Findings:
    """The result of checking an answer: its valid citations, and a sentence for each problem."""

    citations: list[Citation] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def _trusted(sources: Sequence[Source]) -> bool:
    return any(source.trust == "trusted" for source in sources)


def _independent(sources: Sequence[Source]) -> bool:
    """True if two sources differ in both origin and text. Sites that carry the same text count as one source."""
    kinds = {(source.origin.casefold(), comparable(source.text)) for source in sources}
    return any(a[0] != b[0] and a[1] != b[1] for a in kinds for b in kinds)


POLICIES: dict[str, tuple[Callable[[list[Source]], bool], str]] = {
    "any": (bool, "a source"),
    "trusted": (_trusted, "a trusted source"),
    "independent": (_independent, "two independent sources"),
    "trusted_or_independent": (
        lambda sources: _trusted(sources) or _independent(sources),
        "a trusted source or two independent ones",
    ),
}


def check_text(text: str, sources: Sequence[Source], policy: Policy) -> Findings:
    """Citations that stand side by side support one claim, and each claim must meet the policy."""
    meets, needs = (policy, "better sources") if callable(policy) else POLICIES[policy]
    findings, claims, rest = Findings(), list[list[Source]](), list[str]()
    end = 0
    for start, stop, id, quote in _citations(text):
        rest.append(text[end:start])
        if not claims or not _BETWEEN.fullmatch(rest[-1]):
            claims.append([])
        end = stop
        if isinstance(checked := _check(id, quote, sources), str):
            findings.problems.append(checked)
        else:
            findings.citations.append(checked)
            claims[-1].append(checked.source)
    known = {source.id for source in sources}
    for match in _BARE.finditer(" ".join([*rest, text[end:]])):
        if (id := re.split("[:,] ", match[1])[0].strip()) in known or _LIKE_AN_ID.fullmatch(id):
            findings.problems.append(f'The citation of {id} has no quote. Write it as [{id}: "exact words"].')
    for claim in claims:
        if claim and not meets(claim):
            cited = " and ".join(dict.fromkeys(source.id for source in claim))
            findings.problems.append(f"The claim that cites {cited} needs {needs}. Cite more beside it, or drop it.")
    return findings


def _citations(text: str) -> Iterator[tuple[int, int, str, str | None]]:
    """The start, end, id and quote of each. The quote is None if it is never closed."""
    position = 0
    while opening := _OPENING.search(text, position):
        rest = _REST.match(text, opening.end())
        position = (rest or opening).end()
        yield opening.start(), position, opening[1].strip(), rest[1] if rest else None


def _check(id: str, quote: str | None, sources: Sequence[Source]) -> Citation | str:
    # A search can return different extracts of one page.
    named = [source for source in sources if source.id == id]
    if not named:
        return f"No source {id} was retrieved in this run." + did_you_mean(id, {source.id for source in sources})
    if not any(source.text for source in named):
        return f"The text of {id} was not given, so no quote from it can be checked. Cite another source."
    if quote is None:
        return f'The citation of {id} is not closed. Write it as [{id}: "exact words"].'
    wanted = comparable(quote).strip(" .,;:")
    # Whole words and numbers only: "0 days" is not in "30 days", nor "costs 1" in "costs 1,500".
    pattern = re.compile(rf"(?<![a-z0-9])(?<!\d[.,](?=\d)){re.escape(wanted)}(?![a-z0-9])(?!(?<=\d)[.,]\d)")
    for source in named:
        if wanted and pattern.search(comparable(source.text)):
            if len(words(quote)) < min(MIN_WORDS, len(words(source.text))):
                return f'The quote "{quote}" from {id} is too short to show anything. Quote {MIN_WORDS} words or more.'
            return Citation(source, quote)
    return f'{id} does not contain "{quote[:200]}". Quote its exact words, with nothing left out in between.'


def comparable(text: str) -> str:
    """Normalise what a correct quote may change: case, spacing, emphasis, and the shapes of quotes and dashes."""
    text = text.replace("\\n", " ")  # a model is shown sources as JSON, and may copy its escapes
    # Documents write a superscript as ^2. Only after a digit does the mark matter: 40^2 is not 402.
    text = _NEEDLESS_CARET.sub("", _SUPERSCRIPT.sub("^", text))
    return " ".join(unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY).casefold().split())
