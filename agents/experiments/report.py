"""From a folder of runs to CSV files, figures and one HTML page. One agent's runs are in memory at a time."""

import base64
import contextlib
import dataclasses
import importlib.resources
import itertools
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from pgenvs import checks
from pgenvs.rollouts.describe import describe

from ..model_based import GradientDescent
from . import fairness, figures, statistics, tables
from .folder import Folder
from .run import Run, train
from .statistics import Summary
from .study import AgentChoice, EnvChoice, stored_env

_RESULTS = (
    "env", "agent", "seed", "status", "metric", "value", "steps", "seconds", "steps_to_target", "seconds_to_target",
    "stable", "exact", "settled", "uses_model", "given_start", "error", "against", "return",
    "hinf_norm", "disk_margin", "lowest_gain", "highest_gain", "phase_margin",
)  # fmt: skip
_CURVES = ("env", "agent", "seed", "steps", "seconds", "metric", "value")
_CAPTIONS = {
    "curves": "Median over seeds, with the band between the quartiles. The thin line is the target. "
    "An infinite gap runs along the top.",
    "landscape": "The gap on a plane through K*, and the path of each agent's median run, projected on that plane. "
    "A network is drawn as the gain that fits it best. The black outline bounds the stabilising set.",
}
# Exact gradient descent is drawn beside the agents where it takes moments.
_REFERENCE_STATES = 100
_REFERENCE_UPDATES = 2000

Writer = Callable[..., Any]


@dataclass(frozen=True)
class Comparison:
    """The outcome: a `Summary` per env and agent, and the folder that holds everything."""

    summaries: list[Summary]
    folder: Path

    @property
    def failed(self) -> int:
        """How many runs raised an exception."""
        return sum(summary.failed for summary in self.summaries)


@dataclass
class _Section:
    """One env's part of the report."""

    title: str
    summaries: list[Summary] = field(default_factory=list)
    traces: list[figures.Trace] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    errors: list[tuple[str, str]] = field(default_factory=list)
    help: list[list[str]] = field(default_factory=list)
    margins: list[list[str]] = field(default_factory=list)
    images: list[tuple[str, str]] = field(default_factory=list)

    def table(self, target: float) -> tuple[list[str], list[list[str]], list[str]]:
        """Return the heading, the rows and the notes."""
        heading, rows, notes = tables.layout(self.summaries, target) if self.summaries else ([], [], [])
        return heading, rows, notes + self.notes


def report(folder: str | os.PathLike[str], *, target: float | None = None, quiet: bool = False) -> Comparison:
    """Rebuild the tables, figures and page of a stored study, finished or not, without training any agent.

    Args:
        folder: What `compare` wrote, in this release or an earlier one.
        target: The gap at which to report steps and seconds; the study's own by default.
        quiet: Print nothing.
    """
    stored = Folder(Path(folder))
    if target is not None:
        stored.target = checks.number("target (a share, such as 0.05)", target, 0, 1, above=True)
    return write_report(stored, [stored_env(each) for each in stored.settings["envs"]], quiet)


def write_report(folder: Folder, envs: Sequence[EnvChoice | None], quiet: bool) -> Comparison:
    """Write everything but the runs, and print the tables. An env that is None gets no figure that needs its oracle."""
    with (
        tables.csv_file(folder.path / "results.csv", _RESULTS) as results,
        tables.csv_file(folder.path / "curves.csv", _CURVES) as curves,
    ):
        sections = [_read_section(folder, e, results, curves) for e in range(len(envs))]
    for e, (section, env) in enumerate(zip(sections, envs, strict=True)):
        if section.summaries:
            _draw(folder, e, section, env)
    summaries = list(itertools.chain.from_iterable(section.summaries for section in sections))
    with tables.csv_file(folder.path / "summary.csv", [each.name for each in dataclasses.fields(Summary)]) as write:
        for summary in summaries:
            write(*dataclasses.astuple(summary))
    source = importlib.resources.files(__package__).joinpath("report.html").read_text("utf-8")
    shown = {key: folder.settings[key] for key in ("agents", "defaults") if key in folder.settings}
    page = jinja2.Template(source, autoescape=True).render(
        sections=sections,
        folder=folder,
        margins_heading=tables.MARGINS,
        help_heading=fairness.HEADING,
        settings=json.dumps(shown, indent=1, ensure_ascii=False),
    )
    folder.write("report.html", page.encode())
    if not quiet:
        for section in sections:
            tables.show(section.title, *section.table(folder.target))
            if section.margins:
                tables.show("Median margins", tables.MARGINS, section.margins)
        print(f"Report: {folder.path / 'report.html'}")
    return Comparison(summaries, folder.path)


def _metric(folder: Folder, e: int) -> str:
    """Return an env's metric, from any run that got as far as measuring."""
    runs = (folder.load((e, a), seed) for a in range(len(folder.agents)) for seed in folder.settings["seeds"])
    return next((run.metric for run in runs if run is not None and run.steps), "gap")


def _read_section(folder: Folder, e: int, results: Writer, curves: Writer) -> _Section:
    """Summarise an env's runs, and write their rows."""
    section, metric, seeds = _Section(folder.envs[e]), _metric(folder, e), folder.settings["seeds"]
    for a, agent in enumerate(folder.agents):
        found = {seed: run for seed in seeds if (run := folder.load((e, a), seed)) is not None}
        if len(found) < len(seeds):
            section.notes.append(f"{agent}: only {len(found)} of {len(seeds)} runs have been done.")
        for seed, run in found.items():
            results(section.title, agent, seed, *_result(run, metric, folder.target))
            for steps, seconds, value in zip(run.steps, run.seconds, run.values, strict=True):
                curves(section.title, agent, seed, steps, seconds, metric, value)
        if runs := list(found.values()):
            section.summaries.append(statistics.summarise(section.title, agent, metric, runs, folder.target))
            marks = [f"[{mark}]" for mark in tables.marks(section.summaries[-1]) if mark in ("M", "K0")]
            section.traces.append(_trace(" ".join([agent, *marks]), runs, metric))
            if margins := [run.margins for run in runs if run.margins]:
                section.margins.append(tables.margins_row(agent, margins))
            section.errors += [(agent, run.error) for run in runs if run.error][:1]
            section.notes += [f"{agent} ended unstable. {run.advice}" for run in runs if run.advice][:1]
    if folder.help is not None:
        section.help, verdict = fairness.layout(folder.agents, folder.help[e])
        section.notes.insert(0, verdict)
    return section


def _result(run: Run, metric: str, target: float) -> list[Any]:
    """Return a run's cells of results.csv, from its status on."""
    spent = (run.steps[-1], run.seconds[-1]) if run.steps else (0, 0.0)
    outcome = [
        run.status,
        metric,
        statistics.final_value(run, metric),
        *spent,
        *statistics.crossing(run, metric, target),
    ]
    marks = [run.stable, run.exact, run.settled, run.uses_model, run.given_start]
    against, margins = run.against if metric == "gap" else "", run.margins or [""] * 5
    return [*outcome, *marks, last_line(run.error), against, run.episode_return, *margins]


def last_line(error: str) -> str:
    """Return the message at the end of a traceback."""
    return error.strip().rpartition("\n")[2]


def _trace(label: str, runs: list[Run], metric: str) -> figures.Trace:
    middle = sorted(runs, key=lambda run: statistics.final_value(run, metric))[(len(runs) - 1) // 2]
    curves = [statistics.quartile_curves(runs, metric, axis) for axis in ("steps", "seconds")]
    return figures.Trace(label, curves, np.array(middle.gains))


def _draw(folder: Folder, e: int, section: _Section, env: EnvChoice | None) -> None:
    """Write an env's figures, and add them to its section."""
    metric, reference, drawn = section.summaries[0].metric, None, {}
    facts = describe(env.make()) if env is not None and metric == "gap" else None
    if env is None and any(len(trace.gains) for trace in section.traces):
        section.notes.append("This env is made by code that the folder does not hold, so its landscape is not drawn.")
    if env is not None and facts is not None and (oracle := facts.oracle) is not None:
        if oracle.plant.states <= _REFERENCE_STATES:
            steps = min(folder.settings["steps"], _REFERENCE_UPDATES * (facts.time_limit or 1))
            reference = _reference(env, facts.env, steps)
        if plane := figures.landscape(section.title, oracle, section.traces):
            drawn["landscape"] = plane
    drawn = {"curves": figures.curves(section.title, metric, section.traces, reference, folder.target)} | drawn
    for name, figure in drawn.items():
        png = figures.encoded(figure, "png")
        folder.write(f"{name}-{e + 1}.png", png)
        folder.write(f"{name}-{e + 1}.pdf", figures.encoded(figure, "pdf"))
        section.images.append((base64.b64encode(png).decode(), _CAPTIONS[name]))


def _reference(env: EnvChoice, made: Any, steps: int) -> figures.Trace | None:
    """Return exact gradient descent's curve, where it can run."""
    run = Run()
    with contextlib.suppress(ValueError):
        train(env, AgentChoice("", GradientDescent, {}), 0, steps, run, made)
        return _trace("exact gradient descent (one gradient = one episode)", [run], "gap")
    return None
