"""Summaries as rows of text, for the terminal and the report, and as CSV."""

import contextlib
import csv
import io
import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from .. import storage
from .statistics import Summary

MARKS = {
    "M": "uses the model; each exact update is charged one episode",
    "K0": "starts from a given gain",
    "~": "gap sampled, not exact",
    "+": "in some runs the regret had not died out when the episode ended, so the true gap is larger",
}
AGENT_MARKS, RESULT_MARKS = ("M", "K0"), ("~", "+")
MARGINS = ["agent", "H∞ norm", "disk margin", "lowest gain", "highest gain", "phase margin, °"]
AGAINST = {
    "bound": "Gaps are against a bound: the optimum with the state in view, or no limits. True gaps are no larger.",
    "best known": "Gaps are against the best known controller, which may not be optimal, so they can be negative.",
}


def _figure(value: float, metric: str) -> str:
    if not math.isfinite(value):
        return str(value).replace("inf", "∞").replace("nan", "–")
    if metric != "gap":
        return f"{value:.3g}" if metric == "seconds" else f"{value:.4g}"
    value = value if abs(value) > 1e-12 else 0.0  # Else it is round-off.
    return f"{100 * value:,.0f}%" if 9.99 <= value < 1e4 else f"{100 * value:.3g}%"


def interval(value: float, low: float, high: float, metric: str) -> str:
    return _figure(value, metric) + ("" if math.isnan(low) else f" [{_figure(low, metric)}, {_figure(high, metric)}]")


def _applying(s: Summary) -> list[str]:
    """Return the keys of `MARKS` that apply."""
    applies = (s.uses_model, s.given_start, s.metric == "gap" and not s.exact and s.failed < s.runs, s.unsettled)
    return [mark for mark, yes in zip(MARKS, applies, strict=True) if yes]


def marks(summaries: Sequence[Summary], among: Iterable[str] = MARKS) -> str:
    """Return the marks that apply to any of these, as they follow a name or a result."""
    return "".join(f" [{mark}]" for mark in among if any(mark in _applying(s) for s in summaries))


def mark_notes(summaries: Sequence[Summary]) -> list[str]:
    """Return what each of those marks means."""
    return [f"[{mark}] {note}" for mark, note in MARKS.items() if marks(summaries, [mark])]


def layout(summaries: Sequence[Summary], target: float) -> tuple[list[str], list[list[str]], list[str]]:
    """Return the heading, the rows and the footnotes for one env."""
    metric = summaries[0].metric
    goal = f"{100 * target:g}%" if metric == "gap" else f"{1 - target:g}"
    heading = [
        "agent",
        f"median {metric}",
        "interquartile mean",
        "return",
        "steps",
        "seconds",
        f"steps to {goal}",
        f"seconds to {goal}",
    ]
    heading += ["stable", "diverged", "failed"]
    rows = []
    for s in summaries:
        crossed, missed = math.isfinite(s.steps_to_target), "–" if metric == "return" else "not reached"
        rows.append(
            [
                s.agent + marks([s]),
                interval(s.median, s.median_low, s.median_high, metric),
                interval(s.iqm, s.iqm_low, s.iqm_high, metric),
                "–" if s.episode_return is None else f"{s.episode_return:.4g}",
                f"{s.steps:,.0f}",
                _figure(s.seconds, "seconds"),
                f"{s.steps_to_target:,.0f}" if crossed else missed,
                _figure(s.seconds_to_target, "seconds") if crossed else missed,
                "–" if s.stable is None else f"{s.stable:.0%}",
                str(s.diverged),
                str(s.failed),
            ]
        )
    seeds = summaries[0].runs
    notes = [
        f"{seeds} seeds; brackets are 95% bootstrap intervals. Diverged and failed runs count as the worst."
        if seeds > 1
        else "One seed, so there are no intervals."
    ]
    if metric == "gap":
        notes += ["The return is a mean over sampled episodes, up to the time limit, so it is rougher than the gap."]
    notes += [note for against, note in AGAINST.items() if any(s.against == against for s in summaries)]
    return heading, rows, notes + mark_notes(summaries)


def margins_row(agent: str, margins: Sequence[Sequence[float]]) -> list[str]:
    """Return the medians of some runs' margins, as a row under `MARGINS`."""
    return [agent, *(f"{statistics.median(column):.4g}" for column in zip(*margins, strict=True))]


def show(title: str, heading: Sequence[str], rows: Sequence[Sequence[str]], notes: Sequence[str] = ()) -> None:
    """Print a table. Every cell is plain text, never markup, and none is cut short."""
    table = Table(
        title=Text(title, "bold"), title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1, 0, 0)
    )
    for name in heading:
        table.add_column(Text(name), overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    console = Console()
    console.width = console.width if console.is_terminal else 200
    console.print(table, *(Text(note, "dim") for note in notes), sep="\n")


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r\n")) else value


@contextlib.contextmanager
def csv_file(path: Path, heading: Sequence[str]) -> Iterator[Callable[..., Any]]:
    """Yield a function that writes one row."""
    with storage.atomic(path) as raw:
        file = io.TextIOWrapper(raw, "utf-8", newline="")
        writer = csv.writer(file)
        writer.writerow(heading)
        yield lambda *row: writer.writerow(map(_cell, row))
        file.detach()
