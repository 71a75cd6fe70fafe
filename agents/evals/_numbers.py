"""Numbers as people and spreadsheets write them, with a decimal point or a decimal comma."""

import re
from decimal import Decimal

_IN_PROSE = re.compile(r"(?:(?<![\w)-])-\$?)?(?<![\w.])(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?", re.ASCII)
_SPACES = "[ '\u2019\u00a0\u202f]"
_EXPONENT = r"(?:[eE][-+]\d{1,3})?"
_WITH_POINT = re.compile(rf"(?:[1-9]\d{{0,2}}(?:(?:,|{_SPACES})\d{{3}})+|0|[1-9]\d*)(?:\.\d+)?{_EXPONENT}", re.ASCII)
_WITH_COMMA = re.compile(rf"(?:[1-9]\d{{0,2}}(?:(?:\.|{_SPACES})\d{{3}})+|0|[1-9]\d*)(?:,\d+)?{_EXPONENT}", re.ASCII)
# Not in a list such as 1,2,3 or [1,2].
_FIGURE = re.compile(rf"(?<![\w.,\[(])(?:\d{{1,3}}(?:{_SPACES}\d{{3}}(?!\d))+|\d+)(?:[.,]\d+)*+(?![\]\w])", re.ASCII)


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

    def plain(figure: re.Match[str]) -> str:
        return f"{found[0]:f}" if (found := readings(figure[0])) else figure[0]

    # 3 100 may be one number or two.
    return number in numbers_in(_FIGURE.sub(plain, text)) + numbers_in(_FIGURE.sub(plain, text.replace(" ", "  ")))
