"""Preparing the data of the charts in a Word or PowerPoint file, which the converter lists as it is stored."""

import re
from html import escape, unescape

from covey.agents.core._decoding import Unreadable
from covey.agents.memory._document import Document
from covey.agents.memory._number_formats import formatted, with_english_general, written_time

_MAX_GAPS = 100_000
_SERIES_OR_POINT = re.compile(rb'<c:(ptCount|lvl)\b|<c:pt\s[^<>]*?\bidx="(\d{1,10})"')
_NUMBERS = re.compile(r"<c:num(?:Cache|Lit)>.*?(?:</c:num(?:Cache|Lit)>|\Z)", re.DOTALL)
_FORMAT = re.compile(r"<c:formatCode>([^<]{1,255})<")
_NUMBER = re.compile(r"(<c:pt\s[^<>]*>\s*<c:v>)(-?\d+(?:\.\d+)?(?:[Ee][-+]?\d+)?)(?=<)")
_POINT_FORMAT = re.compile(r'formatCode="([^"]{1,255})"')
_PERCENT_LABELS = re.compile(r'<c:numFmt\s[^<>]*?formatCode="[^"<>%]*%')
_SHARES = re.compile(r'"percentStacked"|<c:showPercent val="(?:1|true)"')


def prepare_charts(parts: dict[str, bytes], document: Document) -> None:
    charts = [name for name in parts if re.search(r"/charts/chart[^/]*\.xml$", name)]
    unformatted = 0
    for name in charts:
        chart = parts[name].decode(errors="surrogateescape")
        # Where the chart works out shares, its percent signs are not those of the data.
        has_percent_labels = _PERCENT_LABELS.search(chart) and not _SHARES.search(chart)
        unformatted += bool(has_percent_labels) and not any("%" in format for format in _FORMAT.findall(chart))
        parts[name] = _with_formats(chart).encode(errors="surrogateescape")
    document.warn_count("Charts were read without the percent signs of their labels, so 10% may be 0.1", unformatted)
    _fill_gaps(parts, charts)


def _with_formats(chart: str) -> str:
    """A chart stores 10% as 0.1, and a date as a count of days."""
    from openpyxl.styles.numbers import is_date_format, is_timedelta_format
    from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel

    epoch = MAC_EPOCH if re.search(r'<c:date1904(?: val="(?:1|true)")?\s*/>', chart) else WINDOWS_EPOCH

    def point(found: re.Match[str], series_format: str) -> str:
        number = float(found[2])
        format = with_english_general(unescape(own[1] if (own := _POINT_FORMAT.search(found[1])) else series_format))
        if is_date_format(format) and 0 <= number < 2_000_000:
            return found[1] + written_time(from_excel(number, epoch, is_timedelta_format(format)))
        text = formatted(number, format)
        return found[1] + (escape(text) if re.search(r"\d", text) else found[2])

    def series(found: re.Match[str]) -> str:
        format = code[1] if (code := _FORMAT.search(found[0])) else "General"
        return _NUMBER.sub(lambda each: point(each, format), found[0])

    return _NUMBERS.sub(series, chart)


def _fill_gaps(parts: dict[str, bytes], charts: list[str]) -> None:
    """A chart stores no point for an empty cell, and the converter would give later values to the wrong categories."""
    following = gaps = 0

    def filled(found: re.Match[bytes]) -> bytes:
        nonlocal following, gaps
        if found[1]:
            following = 0
            return found[0]
        missing = range(following, int(found[2]))
        following, gaps = missing.stop + 1, gaps + len(missing)
        if gaps > _MAX_GAPS:
            raise Unreadable(f"Its charts have over {_MAX_GAPS:,} empty points, which is the limit. Remove them.")
        return b"".join(b'<c:pt idx="%d"><c:v>[empty]</c:v></c:pt>' % index for index in missing) + found[0]

    for name in charts:
        parts[name] = _SERIES_OR_POINT.sub(filled, parts[name])
