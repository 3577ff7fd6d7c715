"""The table of all envs and agents, as a paper needs it: in Markdown and in LaTeX."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from . import tables
from .aggregate import Aggregate
from .statistics import Summary

LEFT_OUT = "left out"
EFFICIENCY = (
    "Efficiency is 1/(1 + gap), so 1 is optimal. Its IQM leaves out the best and the worst quarter of all runs."
)
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": "$<$", ">": "$>$"}
_LATEX |= {"|": "$|$", "[": "{[}", "]": "{]}", "*": "{*}", "∞": r"$\infty$", "–": "--"} | {
    c: "\\" + c for c in "&%$#_{}"
}


class Table(NamedTuple):
    """Plain text."""

    title: str
    heading: list[str]
    rows: list[list[str]]
    notes: list[str]


def overview(
    title: str,
    summaries: Sequence[Summary],
    groups: list[list[Aggregate]],
    left_out: set[tuple[str, str]],
    seeds: int,
    conditions: list[str],
) -> Table:
    """Return each agent's median on each env, and its aggregates. Whichever there are more of get the rows.

    `seeds` is how many each should have, and `conditions` are sentences for the notes.
    """
    cells = {(s.env, s.agent): _cell(s, seeds) for s in summaries} | dict.fromkeys(left_out, LEFT_OUT)
    names = {s.env: s.env + _kind(s) for s in summaries if s.against or s.metric != "gap"}
    envs, agents = list(dict.fromkeys(s.env for s in summaries)), list(dict.fromkeys(s.agent for s in summaries))
    for group in groups:
        over = f"efficiency on {'all' if group is groups[0] else 'the shared'} {len(group[0].envs)}"
        envs += [f"IQM {over}", f"mean {over}"]
        cells |= {(f"IQM {over}", each.agent): _efficiency(*each.iqm) for each in group}
        cells |= {(f"mean {over}", each.agent): _efficiency(*each.mean) for each in group}
    marked = [agent + tables.marks([s for s in summaries if s.agent == agent], tables.AGENT_MARKS) for agent in agents]
    grid = [["", *marked]]
    grid += [[names.get(env, env), *(cells.get((env, agent), "–") for agent in agents)] for env in envs]
    heading, *rows = grid if len(envs) >= len(agents) else map(list, zip(*grid, strict=True))
    what = f"The median gap over {seeds} seeds, with its 95% bootstrap interval" if seeds > 1 else "One seed's gap"
    notes = [f"{what}; lower is better.", *conditions, *_explanations(summaries, groups)]
    notes += ["A baseline is left out where a run would take over 10 minutes."] * bool(left_out)
    return Table(title, heading, rows, notes)


def _cell(s: Summary, seeds: int) -> str:
    """Return a result, with whatever a reader must know about it."""
    if s.failed == s.runs:
        return "failed"
    cell = tables.interval(s.median, s.median_low, s.median_high, s.metric) + tables.marks([s], tables.RESULT_MARKS)
    return cell + f" ({s.failed} failed)" * bool(s.failed) + f" ({s.runs} of {seeds} seeds)" * (s.runs < seeds)


def _explanations(summaries: Sequence[Summary], groups: list[list[Aggregate]]) -> list[str]:
    """Return a sentence for each term and mark that the table uses."""
    notes = [EFFICIENCY] if groups else []
    if len(groups) > 1:
        others = [env for env in groups[0][0].envs if env not in groups[1][0].envs]
        notes.append(f"The shared envs are all but {', '.join(others)}.")
    if any(s.diverged for s in summaries):
        notes.append("A run that ends unstable has a gap of ∞.")
    if any(s.failed for s in summaries):
        notes.append("A failed run raised an error, and counts as the worst.")
    return notes + [f"{note}." for note in tables.mark_notes(summaries)]


def _kind(s: Summary) -> str:
    return against([s]) if s.metric == "gap" else f" ({s.metric})"


def against(summaries: Sequence[Summary]) -> str:
    """Return what follows an env's name if its gaps are not to the optimum. Runs that all failed do not know."""
    known = next((s.against for s in summaries if s.against), "")
    return {"bound": " (against a bound)", "best known": " (against the best known)"}.get(known, "")


def _efficiency(value: float, low: float, high: float) -> str:
    return f"{value:.3f}" + ("" if math.isnan(low) else f" [{low:.3f}, {high:.3f}]")


def markdown(table: Table) -> str:
    """Return a table in which no text can act as markup."""

    def plain(text: str) -> str:
        return re.sub(r"[\\`*_<>|&~$!#]|\](?=[(\[:])|:(?=//)", r"\\\g<0>", " ".join(text.split()))

    heading, *rows = (f"| {' | '.join(map(plain, row))} |" for row in (table.heading, *table.rows))
    notes = plain(" ".join(table.notes))
    return "\n".join(
        [f"**{plain(table.title)}**", "", heading, "|---" * len(table.heading) + "|", *rows, "", notes, ""]
    )


def latex(table: Table) -> str:
    """Return a table for the booktabs and graphicx packages, in which no text can act as a command."""

    def plain(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))

    heading, *rows = (" & ".join(map(plain, row)) + r" \\" for row in (table.heading, *table.rows))
    lines = [r"\begin{table}", r"\centering", rf"\caption{{{plain('. '.join([table.title, ' '.join(table.notes)]))}}}"]
    lines += [r"\label{tab:pgenvs}", r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]
    lines += [rf"\begin{{tabular}}{{l{'r' * (len(table.heading) - 1)}}}", r"\toprule", heading, r"\midrule", *rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}}", r"\end{table}", ""])
