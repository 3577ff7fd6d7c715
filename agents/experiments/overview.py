"""The part of a report that is about all its envs at once."""

import base64
import itertools
from collections import defaultdict
from typing import Any

from pgenvs.checks import Array

from . import figures, paper, tables
from .aggregate import Aggregate, aggregates
from .folder import Folder
from .statistics import Summary

_AGGREGATES = ("agent", "envs", "iqm", "iqm_low", "iqm_high", "mean", "mean_low", "mean_high")
_CAPTIONS = {
    "curves": "Median over seeds, with the band between the quartiles. The thin line is the target. "
    "Gaps that are off the scale run along a shaded strip.",
    "sensitivity": "The median result against each swept setting, with its 95% interval.",
    "profile": "The share of all runs that end within each gap, with its 95% band. Higher is better.",
    "landscape": "The gap on a plane through K*, and the path of each agent's median run, projected on that plane. "
    "A network is drawn as the gain that fits it best. The black outline bounds the stabilising set.",
}


def write_overview(
    folder: Folder, gaps: dict[str, dict[str, Array]], summaries: list[Summary], unlike: list[str]
) -> tuple[paper.Table, list[list[Aggregate]], list[tuple[str, str]]]:
    """Write it, and return the table, the aggregates, and the page's images.

    `gaps` has each env's and agent's final gaps, and `unlike` the envs on which the agents' observations differ.
    """
    agents = dict.fromkeys(agent for each in gaps.values() for agent in each)
    groups = aggregates({agent: {env: each[agent] for env, each in gaps.items() if agent in each} for agent in agents})
    title = _title(folder, summaries)
    left_out = {
        (env, stored_label(name))
        for name, each in folder.baselines.items()
        for env in set(folder.envs) - each["envs"].keys()
    }
    conditions = [f"Steps per run: {_budgets(folder)}."]
    conditions += [f"The agents did not all see the same on {', '.join(unlike)}."] * bool(unlike)
    table = paper.overview(title, summaries, groups, left_out, len(folder.settings["seeds"]), conditions)
    folder.write("table.md", paper.markdown(table).encode())
    folder.write("table.tex", paper.latex(table).encode())
    if not groups:
        return table, [], []
    with tables.csv_file(folder.path / "aggregate.csv", _AGGREGATES) as write:
        for each in itertools.chain.from_iterable(groups):
            write(each.agent, len(each.envs), *each.iqm, *each.mean)
    return table, groups, [save_figure(folder, "profile", "", figures.profiles(title, groups))]


def _title(folder: Folder, summaries: list[Summary]) -> str:
    """Return what the study is, so that an unfinished one cannot pass for whole."""
    suite = folder.suite
    title = f"The {suite['name']} suite of pgenvs, version {suite['version']}" if suite else "pgenvs comparison"
    done = sum(s.runs for s in summaries if s.agent in folder.agents)
    planned = len(folder.envs) * len(folder.agents) * len(folder.settings["seeds"])
    return title + f" (unfinished: {done} of {planned} runs)" * (done < planned)


def _budgets(folder: Folder) -> str:
    """Return the steps of a run, in words. An agent's own budget overrides an env's."""
    settings, labels = folder.settings, defaultdict(list)
    for env in settings["envs"]:
        labels[env.get("steps") or settings["steps"]].append(env["label"])
    parts = [f"{steps:,}" + f" on {', '.join(envs)}" * (len(labels) > 1) for steps, envs in sorted(labels.items())]
    own = [f"{agent['steps']:,} for {agent['label']}" for agent in settings["agents"] if agent.get("steps")]
    return "; ".join(parts + own)


def stored_label(name: str) -> str:
    """Return the label of a stored baseline."""
    return f"{name} (stored)"


def save_figure(folder: Folder, kind: str, suffix: str, figure: Any) -> tuple[str, str]:
    """Write a figure, and return it with its caption as the page takes them."""
    png = figures.encoded(figure, "png")
    folder.write(f"{kind}{suffix}.png", png)
    folder.write(f"{kind}{suffix}.pdf", figures.encoded(figure, "pdf"))
    return base64.b64encode(png).decode(), _CAPTIONS[kind]
