"""Comparing actual values with expected ones."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from covey.agents.evals._numbers import ends_with_number, has_number, readings
from covey.agents.memory._quotes import comparable

ONE_OF, OPTIONAL = "$one_of", "$optional"

_AMOUNT = re.compile(r"(.*\d) ?(\D+)")
_LONGEST_NUMBER = 60


def loosely(text: str) -> str:
    """`text` normalised for comparison: in letter case, spacing and width of letters, and with no final full stop."""
    return comparable(text).removesuffix(".")


def mentions(text: str, expected: Any) -> bool:
    """Whether `text` has `expected` as whole words, or as a number however it is written, or all of a list of them."""
    if isinstance(expected, dict):
        return any(mentions(text, option) for option in expected.get(ONE_OF, ()))
    if isinstance(expected, list | tuple):
        return bool(expected) and all(mentions(text, part) for part in expected)
    if not (wanted := loosely(str(expected))):
        return str(expected) in text
    if numbers := readings(wanted):
        return has_number(text, numbers[0])
    # Scripts that put no space between words have no word boundaries to match.
    edge = r"[0-9a-z\u00c0-\u052f]"
    start = rf"(?<!{edge})" if re.match(edge, wanted) else ""
    end = rf"(?!{edge})(?!(?<=\d)[.,]\d)" if re.match(edge, wanted[-1:]) else ""
    if wanted[0].isdigit():
        start += r"(?<!\d[.,])(?<!(?<![\w)-])-)"  # 12 € is in neither 3,12 € nor -12 €
    text = comparable(text)
    if re.search(start + re.escape(wanted) + end, text):
        return True
    if not (amount := _AMOUNT.fullmatch(wanted)) or len(numbers := readings(amount[1])) != 1:
        return False
    units = (unit.start() for unit in re.finditer(rf"(?<=\d) ?{re.escape(amount[2])}{end}", text))
    return any(ends_with_number(text[max(0, at - _LONGEST_NUMBER) : at], numbers[0]) for at in units)


def matches(expected: Any, actual: Any) -> bool:
    """Equality of plain data, but for letter case, spacing, and the fields that `expected` does not name."""
    if isinstance(expected, dict):
        if ONE_OF in expected:
            return any(matches(option, actual) for option in expected[ONE_OF])
        return isinstance(actual, dict) and all(
            matches(value, actual[name]) if name in actual else isinstance(value, dict) and value.get(OPTIONAL, False)
            for name, value in expected.items()
        )
    if isinstance(expected, list | tuple):
        return isinstance(actual, list | tuple) and len(expected) == len(actual) and all(map(matches, expected, actual))
    if isinstance(expected, str) and isinstance(actual, str):
        return expected.casefold().split() == actual.casefold().split()
    return isinstance(expected, bool) == isinstance(actual, bool) and bool(expected == actual)


def unpaired(wanted: Sequence[Any], offered: Sequence[Any], fits: Callable[[Any, Any], bool]) -> list[Any]:
    """The items of `wanted` that a maximum one-to-one matching with `offered` leaves out."""
    taker: dict[int, int] = {}

    def place(at: int, tried: set[int]) -> bool:
        fitting = [offer for offer in range(len(offered)) if fits(wanted[at], offered[offer])]
        for offer in sorted(fitting, key=taker.__contains__):
            if offer not in tried:
                tried.add(offer)
                if offer not in taker or place(taker[offer], tried):
                    taker[offer] = at
                    return True
        return False

    return [item for at, item in enumerate(wanted) if not place(at, set())]


def in_order(wanted: Sequence[Any], offered: Sequence[Any], fits: Callable[[Any, Any], bool]) -> int:
    """The length of the longest common subsequence."""
    best = [0] * (len(wanted) + 1)
    for offer in offered:
        before = best.copy()
        for at, item in enumerate(wanted, 1):
            best[at] = before[at - 1] + 1 if fits(item, offer) else max(before[at], best[at - 1])
    return best[-1]
