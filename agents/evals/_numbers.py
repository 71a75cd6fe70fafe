"""Numbers as people and spreadsheets write them, with a decimal point or a decimal comma."""

import re
from decimal import Decimal

_IN_PROSE = re.compile(r"(?:(?<![\w)-])-\$?)?(?<![\w.])(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?", re.ASCII)
_SPACES = "[ '\u2019\u00a0\u202f]"
_EXPONENT = r"(?:[eE][-+]\d{1,3})?"
_WITH_POINT = re.compile(rf"(?:[1-9]\d{{0,2}}(?:(?:,|{_SPACES})\d{{3}})+|0|[1-9]\d*)(?:\.\d+)?{_EXPONENT}", re.ASCII)
_WITH_COMMA = re.compile(rf"(?:[1-9]\d{{0,2}}(?:(?:\.|{_SPACES})\d{{3}})+|0|[1-9]\d*)(?:,\d+)?{_EXPONENT}", re.ASCII)
# Not in a list such as 1,2,3 or [1,2] or (1,2).
_OUTSIDE_LIST = r"(?<![\w.,\[])(?!(?<=\()[\d,]+\))"
_FIGURE = re.compile(rf"{_OUTSIDE_LIST}(?:\d{{1,3}}(?:{_SPACES}\d{{3}}(?!\d))+|\d+)(?:[.,]\d+)*+(?![\]\w])", re.ASCII)


def readings(text: str) -> list[Decimal]:
    """The values that `text` can have if it is one number. 1,250 has two, and that with a decimal point is first."""
    sign, digits = re.findall(r"(?s)\A([-\u2212]?)\$?(.*)", text.strip())[0]
    found = [
        Decimal(("-" if sign else "") + re.sub(f"[{group}]|{_SPACES}", "", digits).replace(",", "."))
        for pattern, group in ((_WITH_POINT, ","), (_WITH_COMMA, "."))
        if pattern.fullmatch(digits)
    ]
    return list(dict.fromkeys(found))


def ambiguity(value: object) -> str:
    """A sentence for the user if `value` is text that could be either of two numbers, and otherwise empty."""
    if not isinstance(value, str) or len(found := readings(value)) < 2:
        return ""
    small, large = sorted(found, key=abs)
    return f"{value} could be {large:f} or {small.normalize():f}. Write it as {large:f} or as {small:.4f}."


def numbers_in(text: str) -> list[Decimal]:
    """The numbers in prose that has decimal points."""
    return [Decimal(re.sub("[,$]", "", found)) for found in _IN_PROSE.findall(text.replace("\u2212", "-"))]


def has_number(text: str, number: Decimal) -> bool:
    """Whether prose has the number, with either decimal mark."""
    return any(number in numbers for numbers in _ways_to_read(text))


def ends_with_number(text: str, number: Decimal) -> bool:
    return text[-1:].isdigit() and any(numbers[-1:] == [number] for numbers in _ways_to_read(text))


def _ways_to_read(text: str) -> list[list[Decimal]]:
    """The numbers in prose, twice over, because 3 100 may be one number or two."""

    def plain(figure: re.Match[str]) -> str:
        if found := readings(figure[0]):
            return f"{found[0]:f}"
        # A date such as 12.05.2024 does not hold the number 12.05.
        return figure[0].replace(".", " ") if figure[0].count(".") > 1 else figure[0]

    return [numbers_in(_FIGURE.sub(plain, each)) for each in (text, text.replace(" ", "  "))]
