"""Splitting text into keywords. The databases index and search only these, so they never parse a user's text."""

import re
import unicodedata

MAX_KEYWORDS = 32
_MAX_WORD = 64

_ACCENTS = re.compile("[\u0300-\u036f]")
# Kana, Han and Thai are written without spaces, so they are indexed as overlapping pairs of characters.
_UNSPACED = "\u0e01-\u0e5b\u3040-\u30ff\u3400-\u9fff"
# `\w` leaves out the vowel signs of the Indic scripts.
_WORD = re.compile(f"([{_UNSPACED}]+)|(?:[^\\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+")

COMMON = frozenset(
    """a about after all also am an and any are as at be because been before being both but by can could d did do does
    each for from had has have he her here him his how i if in into is it its just ll m me more most my no nor not of
    on only or other our out over re s she should so some such t than that the their them then there these they this
    those to too under until up ve very was we were what when where which while who whom whose why will with would you
    your""".split()  # noqa: SIM905
)


def words(text: str) -> list[str]:
    """The words of a text, without case or accents."""
    plain = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text))).casefold()
    found: list[str] = []
    for match in _WORD.finditer(plain):
        if run := match[1]:
            found += [run[i : i + 2] for i in range(max(1, len(run) - 1))]
        else:
            found.append(match[0][:_MAX_WORD])
    return found


def keywords(query: str) -> list[str]:
    """The first distinct words of a query that are worth looking up."""
    return [word for word in dict.fromkeys(words(query)) if word not in COMMON][:MAX_KEYWORDS]


def codes(query: str) -> list[str]:
    """The words of a query that look like identifiers: four characters or more, with a digit."""
    return [word for word in words(query) if len(word) >= 4 and any(map(str.isdigit, word))][:MAX_KEYWORDS]
