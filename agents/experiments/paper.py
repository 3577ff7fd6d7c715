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
    budgets: str,
) -> Table:
    """Return each agent's median on each env, and its aggregates. Whichever there are more of get the rows."""
    cells = {(s.env, s.agent): tables.interval(s.median, s.median_low, s.median_high, s.metric) for s in summaries}
    cells |= dict.fromkeys(left_out, LEFT_OUT)
    names = {s.env: s.env + _kind(s) for s in summaries if s.against or s.metric != "gap"}
    envs, agents = list(dict.fromkeys(s.env for s in summaries)), list(dict.fromkeys(s.agent for s in summaries))
    for group in groups:
        every = len(group[0].envs) == len(groups[0][0].envs) and group is groups[0]
        over = f"efficiency on {'all' if every else 'the shared'} {len(group[0].envs)}"
        envs += [f"IQM {over}", f"mean {over}"]
        cells |= {(f"IQM {over}", each.agent): _efficiency(*each.iqm) for each in group}
        cells |= {(f"mean {over}", each.agent): _efficiency(*each.mean) for each in group}
    grid = [["", *(agent + " [M]" * any(s.uses_model for s in summaries if s.agent == agent) for agent in agents)]]
    grid += [[names.get(env, env), *(cells.get((env, agent), "–") for agent in agents)] for env in envs]
    heading, *rows = grid if len(envs) >= len(agents) else map(list, zip(*grid, strict=True))
    seeds = max((s.runs for s in summaries), default=0)
    notes = [f"The median gap over {seeds} seeds, with its 95% bootstrap interval." if seeds > 1 else "One seed's gap."]
    notes += [f"Steps per run: {budgets}."]
    notes += [EFFICIENCY] * bool(groups)
    notes += ["A baseline is left out where a run would take over 10 minutes."] * bool(left_out)
    notes += [f"[M] {tables.MARKS['M']}."] * any(s.uses_model for s in summaries)
    return Table(title, heading, rows, notes)


def _kind(s: Summary) -> str:
    if s.metric != "gap":
        return f" ({s.metric})"
    return {"bound": " (against a bound)", "best known": " (against the best known)"}.get(s.against, "")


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
    lines += [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]
    lines += [rf"\begin{{tabular}}{{l{'r' * (len(table.heading) - 1)}}}", r"\toprule", heading, r"\midrule", *rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}}", r"\end{table}", ""])
