"""Samples into Markdown tables and a chart."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from html import escape
from statistics import median

from plan import GROWTH_TARGET, PEERS, WORKLOADS, Row


@dataclass
class Samples:
    """One contestant's figures on one workload, a dict for each repeat, and why it stopped if it did."""

    repeats: list[dict[str, float]] = field(default_factory=list)
    problem: str = ""

    def median(self, row: Row) -> float:
        return median(figures[row.figure] for figures in self.repeats)

    def describe(self, row: Row) -> str:
        if not self.repeats:
            return self.problem
        values = [figures[row.figure] for figures in self.repeats]
        spread = f"{number(min(values))} to {number(max(values))}" if len(values) > 1 else "once"
        return f"{number(self.median(row))} ({spread}{', then ' + self.problem if self.problem else ''})"


Results = dict[str, dict[str, Samples]]
"""By workload, then by contestant."""


@dataclass
class Comparison:
    workload: str
    row: Row
    samples: dict[str, Samples]

    @property
    def best(self) -> str | None:
        medians = {
            name: found.median(self.row) for name, found in self.samples.items() if name in PEERS and found.repeats
        }
        return (max if self.row.higher_is_better else min)(medians, key=medians.__getitem__, default=None)

    def ratio(self, name: str = "covey") -> float | None:
        """How many times better a contestant is than the best peer."""
        if self.best is None or not self.samples[name].repeats:
            return None
        return self.row.ratio(self.samples[name].median(self.row), self.samples[self.best].median(self.row))

    @property
    def met(self) -> bool | None:
        ratio = self.ratio()
        return None if ratio is None or self.row.target is None else ratio >= self.row.target


def comparisons(results: Results) -> Iterator[Comparison]:
    return (Comparison(name, row, samples) for name, samples in results.items() for row in WORKLOADS[name].rows)


def number(value: float) -> str:
    """Three significant digits."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:g}"


def table(*lines: list[str]) -> str:
    head, *rows = lines
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [head, ["---"] * len(head), *rows])


def speed_tables(results: Results) -> str:
    summary = [["workload", "figure", "Covey", "best peer", "ratio", "target", "met"]]
    others = [["workload", "figure", "other peers", "no runtime at all"]]
    for found in comparisons(results):
        row, best, ratio = found.row, found.best, found.ratio()
        texts = {name: samples.describe(row) for name, samples in found.samples.items()}
        start = [f"`{found.workload}`", row.label]
        verdict = [
            number(ratio) if ratio else "",
            f"{row.target or ''}",
            {True: "yes", False: "**no**", None: ""}[found.met],
        ]
        summary.append([*start, texts["covey"], f"{best}: {texts[best]}" if best else "", *verdict])
        rest = [f"{name}: {text}" for name, text in texts.items() if name in PEERS and name != best]
        others.append([*start, "; ".join(rest), texts.get("floor", "")])
    legend = "Each figure is a median, with the range of its repeats. The ratio is how many times better Covey is."
    return f"{legend}\n\n{table(*summary)}\n{table(*others)}"


def chart(results: Results) -> str:
    """Each ratio as a bar from 1 on a logarithmic scale, with a mark at its target."""
    rows = [(found, ratio) for found in comparisons(results) if (ratio := found.ratio()) and math.isfinite(ratio)]
    values = [1, 10, *(ratio for _, ratio in rows), *(found.row.target or 1 for found, _ in rows)]
    low, high, bottom = math.log(min(values) / 1.2), math.log(max(values) * 1.05), 60 + 24 * len(rows)

    def x(value: float) -> float:
        return round(310 + 370 * (math.log(value) - low) / (high - low), 1)

    parts = [
        '<text x="12" y="26" font-size="15" font-weight="bold">How many times better Covey is than the best peer</text>'
    ]
    parts.append('<text x="12" y="44" fill="#555">The scale is logarithmic. A black mark is the target.</text>')
    for tick in (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500):
        if low <= math.log(tick) <= high:
            parts.append(f'<path d="M{x(tick)} 56V{bottom}" stroke="{"#777" if tick == 1 else "#ddd"}"/>')
            parts.append(f'<text x="{x(tick)}" y="{bottom + 16}" text-anchor="middle" fill="#555">{tick}</text>')
    for index, (found, ratio) in enumerate(rows):
        y, colour = 72 + 24 * index, {True: "#2a7ab0", False: "#d9822b", None: "#999"}[found.met]
        label = escape(f"{found.workload}: {found.row.label}")
        parts.append(f'<text x="300" y="{y + 4}" text-anchor="end">{label}</text>')
        parts.append(f'<path d="M{x(1)} {y}H{x(ratio)}" stroke="{colour}" stroke-width="14"/>')
        if found.row.target:
            parts.append(f'<path d="M{x(found.row.target)} {y - 10}v20" stroke="#000" stroke-width="2"/>')
        parts.append(
            f'<text x="692" y="{y + 4}"><tspan font-weight="bold">{number(ratio)}</tspan> ({found.best})</text>'
        )
    size = f'width="870" height="{bottom + 28}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])


def scale_table(checks: dict[str, Samples]) -> str:
    lines = [["check", "figures"]]
    for command, samples in checks.items():
        rows = [Row(words, words, None) for words in (samples.repeats[0] if samples.repeats else ())]
        figures = [f"{samples.describe(row)} {row.label}" for row in rows]
        lines.append([f"`{command}`", "; ".join(figures) or samples.problem])
    return table(*lines)


def growth_table(results: Results) -> str:
    """Each cell has the median at the smaller size, that at the larger, and their ratio."""
    rows = [Row("cpu_s", "s of CPU", None), Row("disk_mb", "MB on disk", None), Row("memory_mb", "MB of memory", None)]
    lines = [["workload", *(row.label for row in rows), f"within {GROWTH_TARGET} times"]]
    for work, sizes in results.items():
        small, large = sizes.values()
        if problem := small.problem or large.problem:
            lines.append([f"`{work}`", *[problem] * len(rows), "**no**"])
            continue
        pairs = [(small.median(row), large.median(row)) for row in rows]
        ratios = [more / less if less > 0 else math.inf for less, more in pairs]
        cells = [f"{number(a)} to {number(b)}: {ratio:.1f} times" for (a, b), ratio in zip(pairs, ratios, strict=True)]
        lines.append([f"`{work}`", *cells, "yes" if max(ratios) <= GROWTH_TARGET else "**no**"])
    return table(*lines)
