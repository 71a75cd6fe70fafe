"""What `covey eval` shows. Whatever a model or a dataset wrote is `Text`, so that it is never read as markup."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from covey.cli._output import count, money, one_line
from covey.evals import Case, Comparison, Cost, Outcome, Report, Sweep

_SHOWN = 10


@contextmanager
def progress(total: int) -> Iterator[Callable[[Outcome], None]]:
    """A bar on standard error or, in a log, a line for each tenth."""
    console, done, failed = Console(stderr=True), 0, 0
    columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}"), TimeRemainingColumn()
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False)
    task = bar.add_task("", total=total)

    def advance(outcome: Outcome) -> None:
        nonlocal done, failed
        done, failed = done + 1, failed + (not outcome.passed)
        bar.update(task, completed=done, description=f"{failed} failed")
        if bar.disable and done * 10 // total > (done - 1) * 10 // total:
            console.print(Text(f"{done}/{total} done, {failed} failed"))

    if bar.disable:
        yield advance
    else:
        with bar:
            yield advance


def show_report(report: Report, comparison: Comparison | None, cases: Sequence[Case]) -> None:
    console, broke = Console(), set(comparison.broke if comparison else ())
    failures = sorted((each for each in report.outcomes if not each.passed), key=lambda each: each.id not in broke)
    for outcome in failures[:_SHOWN]:
        label = Text("broke " if outcome.id in broke else "failed ", "red")
        console.print(label + _text(f"{outcome.id}  {outcome.task}", 160))
        for fault in outcome.faults:
            console.print(Text("  ") + _text(fault, 400, "dim"))
    if len(failures) > _SHOWN:
        console.print(Text(f"and {len(failures) - _SHOWN} more, which --json or --save lists"))
    table = _table("metric", "score", "cases", *(("baseline", "change") if comparison else ()), "scored by")
    for name, metric in report.metrics.items():
        cells = [f"{metric.mean:.1%}", str(metric.cases)]
        if comparison:
            was, now = comparison.before.get(name), comparison.after.get(name)
            cells += [f"{was.mean:.1%}", f"{100 * (now.mean - was.mean):+.1f}"] if was and now else ["", ""]
        by = (f"model: {metric.judge}" if metric.judge else "code") + (", advisory" if metric.advisory else "")
        table.add_row(_text(name), *cells, _text(by))
    console.print(table)
    notes = [f"critic:{each.name}: {each.description}" for each in report.criteria]
    if comparison:
        counts = f"{len(comparison.broke)} broke, {len(comparison.fixed)} fixed"
        notes.append(f"{comparison.cases} of {len(report.outcomes)} cases are in the baseline: {counts}.")
    if unread := dict.fromkeys(name for case in cases for name in case.extra if name != "group"):
        notes.append(f"No built-in check reads: {', '.join(unread)}. If one should, give --column FIELD=NAME.")
    for each in [each for each in report.role_drift if each.drift][:_SHOWN]:
        roles = ", ".join(f"{role} ({runs})" for role, runs in each.roles.items())
        notes.append(f'Role drift of {each.drift:.0%} over {each.runs} cases of "{each.group:.80}": {roles}.')
    notes.append(f"The team used {_spent(report.cost)}.")
    if report.overhead.model_calls:
        notes.append(f"Judges and simulated users used {_spent(report.overhead)}.")
    for note in notes:
        console.print(_text(note, 400))


def show_sweep(sweep: Sweep, cases: int) -> None:
    console, table = Console(), _table("settings", sweep.metric, f"{sweep.unit} per case", "")
    for variant in sweep.variants:
        table.add_row(
            _text(" ".join(f"{name}={value}" for name, value in variant.settings.items())),
            "" if variant.quality is None else f"{variant.quality:.1%}",
            f"{variant.cost:.6f}" if sweep.unit == "usd" else f"{variant.cost:,.0f}",
            "best for its cost" if variant.best else "",
        )
    console.print(table)
    reports = [variant.report for variant in sweep.variants]
    notes = [f"Measured on the {sweep.cases} of {cases} cases that every variant was scored on."]
    notes += [outcome.error for report in reports for outcome in report.outcomes if outcome.error][:1]
    if (metric := reports[0].metrics.get(sweep.metric)) and metric.judge:
        notes.append(f"Quality was judged by a model: {metric.judge}.")
    notes.append(f"In all it used {_spent(sum((report.cost + report.overhead for report in reports), Cost()))}.")
    for note in notes:
        console.print(_text(note, 400))


def _table(first: str, *others: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for at, title in enumerate((first, *others)):
        table.add_column(_text(title), justify="right" if 0 < at < len(others) else "left", overflow="fold")
    return table


def _text(text: str, most: int = 200, style: str = "") -> Text:
    line = one_line(text[: 4 * most])
    return Text(line if len(line) <= most else f"{line[: most - 3]}...", style)


def _spent(cost: Cost) -> str:
    dollars = money(cost.usd) if cost.priced else "an unknown price"
    return f"{count(cost.model_calls, 'model call')} and {cost.tokens:,} tokens, at {dollars}"
