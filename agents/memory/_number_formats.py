"""Writing a number as its Excel format means it, for cells and charts."""

import operator
import re
from datetime import datetime, time, timedelta
from decimal import Decimal
from typing import NamedTuple, TypeAlias

_PART = re.compile(
    r"""
    "(?P<quoted>[^"]*)" | \\(?P<escaped>.) | \[\$(?P<currency>[^-\]]*)[^\]]*\]
    | \[(?P<condition>(?:[<>]=?|<>|=)\s*-?\d*\.?\d+)\]
    | [_*]. | \[[^\]]*\]  # these only pad or colour
    | (?P<digits>General|@|\.?[#0?][#0?,./ ]*(?:E[-+]0+)?)
    | (?P<percent>%) | (?P<end>;) | (?P<other>.)
    """,
    re.VERBOSE | re.IGNORECASE,
)
_LOCAL_GENERAL = re.compile(
    r"""
    (?P<literal>"[^"]*" | \\. | \[[^\]]*\])
    | G/(?:표준|標準|通用格式) | Standardowy | Standaa?rd | Estándar | Generale | Geral | Genel | Allmänt | Yleinen
    | Általános | Všeobecný | Основной
    """,
    re.VERBOSE | re.IGNORECASE,
)
_NOTHING = "-\u2013\u2014$€£¥#?,. "
"""What formats for accounts write in the place of zero."""
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "<>": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}


class _Part(NamedTuple):
    kind: str
    text: str


_Section: TypeAlias = list[_Part]


def with_english_general(format: str) -> str:
    """Excel in other languages may store its own word for "General", whose letters can be taken for a date's."""
    return _LOCAL_GENERAL.sub(lambda found: found["literal"] or "General", format)


def formatted(number: float, format: str) -> str:
    """With the format's currency, unit, words, percent sign and zeros. Empty if the format hides the number.

    It is never rounded. A negative number has a minus, unless the format has words for that, such as "CR".
    """
    value = Decimal(f"{number:.15g}" if isinstance(number, float) else number)
    section, first, is_chosen = _section_for(value, format)
    has_own_words = bool(set(_words(section)) - set(_words(first)))
    text = "".join(part.text for part in section).strip()
    if not text and (value or not first):
        return ""
    if value == 0 and not text.strip(_NOTHING):
        section = first
    elif not any(part.kind == "digits" for part in section):
        return text
    sign = "-" if value < 0 and not has_own_words else ""
    if sign and is_chosen:  # the minus takes the place of the section's own minus or brackets
        section = [_Part(kind, re.sub("[-\u2212()]", "", text) if kind != "digits" else text) for kind, text in section]
    filled = _filled(abs(value), section)
    return sign + filled if filled else f"{value:f}"


def written_time(value: object) -> str:
    """A date, time or duration. A date is written as 2024-02-01, which no reader can take for another day."""
    match value:
        case datetime():
            return value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
        case time():
            return value.isoformat("seconds")
        case timedelta():
            minutes, seconds = divmod(round(abs(value).total_seconds()), 60)
            return f"{'-' if value.days < 0 else ''}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(value)


def _section_for(value: Decimal, format: str) -> tuple[_Section, _Section, bool]:
    """The section that applies, the one for positive numbers, which is the first, and whether a condition chose it.

    The second is for negative numbers and the third for zero. In a format with conditions, each stands alone.
    """
    sections: list[_Section] = [[]]
    conditions = dict[int, str]()
    for found in _PART.finditer(format or "General"):
        if found.lastgroup == "end":
            sections.append([])
        elif found.lastgroup == "condition":
            conditions[len(sections) - 1] = found["condition"]
        elif found.lastgroup:
            sections[-1].append(_Part(found.lastgroup, found[found.lastgroup]))
    if len(sections) > 1 and _Part("digits", "@") in sections[-1]:  # a number uses the one for text only if it is alone
        sections.pop()
    sections = sections[:3]  # the fourth is for text
    usual = {1: {}, 2: {0: ">=0"}, 3: {0: ">0", 1: "<0"}}[len(sections)]
    for index, section in enumerate(sections):
        condition = conditions.get(index) or usual.get(index)
        limit = (condition or "").lstrip("<>=")
        if not condition or _COMPARISONS[condition.removesuffix(limit)](value, Decimal(limit)):
            return section, section if conditions else sections[0], bool(conditions or usual)
    general = [_Part("digits", "General")]
    return general, general, False


def _filled(value: Decimal, section: _Section) -> str | None:
    """The section with the digits of `value`, which is not negative. None if that would give a wrong number."""
    patterns = [part.text for part in section if part.kind == "digits"]
    # A format that scales by thousands has a unit that is wrong for the whole number.
    if not patterns or patterns[0].rstrip().endswith(","):
        return None
    if any(part.kind == "percent" for part in section):
        value = (value * 100).normalize()
    if len(patterns) > 1:  # such as 000-0000, for a telephone number
        places = sum(len(re.findall("[#0?]", pattern)) for pattern in patterns)
        if value % 1 or value >= 10**places or re.search("[^#0? ]", "".join(patterns)):
            return None
        digits = iter(f"{value:0{places}.0f}")
        figures = iter([re.sub("[#0?]", lambda _: next(digits), pattern) for pattern in patterns])
    else:
        figures = iter([_figure(value, patterns[0])])
    return "".join(next(figures) if part.kind == "digits" else part.text for part in section).strip()


def _figure(value: Decimal, pattern: str) -> str:
    whole, _, fraction = f"{value:f}".partition(".")
    before, _, after = pattern.upper().partition("E")[0].partition(".")
    whole = f"{int(whole):,}" if "," in before else whole.zfill(before.count("0"))
    return f"{whole}.{fraction.ljust(after.count('0'), '0')}".rstrip(".") + " " * pattern.endswith(" ")


def _words(section: _Section) -> list[str]:
    return re.findall(r"[^\W\d]+", "".join(part.text for part in section if part.kind != "digits"))
