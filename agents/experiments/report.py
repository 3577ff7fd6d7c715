"""From a folder of runs to CSV files, figures and one HTML page. One agent's runs are in memory at a time."""

import contextlib
import dataclasses
import importlib.resources
import itertools
import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from pgenvs import checks
from pgenvs.checks import Array
from pgenvs.rollouts.describe import describe

from ..model_based import GradientDescent
from . import fairness, figures, paper, statistics, sweeps, tables
from .aggregate import Aggregate
from .folder import Folder, as_run
from .overview import save_figure, stored_label, write_overview
from .run import Run, train
from .statistics import Summary
from .study import AgentChoice, EnvChoice, stored_env

_RESULTS = (
    "env", "agent", "seed", "status", "metric", "value", "steps", "seconds", "steps_to_target", "seconds_to_target",
    "stable", "exact", "settled", "uses_model", "given_start", "error", "against", "return",
    "hinf_norm", "disk_margin", "lowest_gain", "highest_gain", "phase_margin",
)  # fmt: skip
_CURVES = ("env", "agent", "seed", "steps", "seconds", "metric", "value")
# Exact gradient descent is drawn beside the agents where it takes moments.
_REFERENCE_STATES = 100
_REFERENCE_UPDATES = 2000

Writer = Callable[..., Any]


@dataclass(frozen=True)
class Comparison:
    """The outcome: a `Summary` per env and agent, the folder that holds everything, and any `Aggregate`s."""

    summaries: list[Summary]
    folder: Path
    aggregates: list[Aggregate]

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
    gaps: dict[str, Array] = field(default_factory=dict)
    sweeps: list[dict[str, Any]] = field(default_factory=list)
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
    keys = sweeps.swept_keys(folder.sweeps)
    swept = [f"swept_{key}" for key in keys]
    with (
        tables.csv_file(folder.path / "results.csv", [*_RESULTS, *swept]) as results,
        tables.csv_file(folder.path / "curves.csv", _CURVES) as curves,
    ):
        sections = [_read_section(folder, e, results, curves) for e in range(len(envs))]
    for e, (section, env) in enumerate(zip(sections, envs, strict=True)):
        if section.summaries:
            _draw(folder, e, section, env)
    summaries = list(itertools.chain.from_iterable(section.summaries for section in sections))
    heading = [*(each.name for each in dataclasses.fields(Summary)), *swept]
    with tables.csv_file(folder.path / "summary.csv", heading) as write:
        for section in sections:
            for summary, sweep in zip(section.summaries, section.sweeps, strict=True):
                write(*dataclasses.astuple(summary), *_swept(folder, sweep))
    unlike = [section.title for section in sections if not fairness.see_alike(section.help)]
    overview, groups, images = write_overview(folder, {s.title: s.gaps for s in sections}, summaries, unlike)
    source = importlib.resources.files(__package__).joinpath("report.html").read_text("utf-8")
    shown = {key: folder.settings[key] for key in ("agents", "defaults") if key in folder.settings}
    page = jinja2.Template(source, autoescape=True).render(
        overview=overview,
        images=images,
        sections=sections,
        folder=folder,
        margins_heading=tables.MARGINS,
        help_heading=fairness.HEADING,
        settings=json.dumps(shown, indent=1, ensure_ascii=False),
    )
    folder.write("report.html", page.encode())
    if not quiet:
        for section in [] if folder.suite else sections:
            tables.show(section.title, *section.table(folder.target))
            if section.margins:
                tables.show("Median margins", tables.MARGINS, section.margins)
        if len(sections) > 1:
            tables.show(*overview)
        print(f"Report: {folder.path / 'report.html'}")
    return Comparison(summaries, folder.path, [each for group in groups for each in group])


def _swept(folder: Folder, sweep: dict[str, Any]) -> list[Any]:
    return [sweeps.cell(sweep["values"].get(key)) for key in sweeps.swept_keys(folder.sweeps)]


def _entries(folder: Folder, e: int) -> Iterator[tuple[str, dict[str, Any], list[str] | None, dict[int, Run]]]:
    """Yield each agent's label, sweep, help, and runs on an env by their seeds; and then each stored baseline's."""
    seeds = folder.settings["seeds"]
    for a, agent in enumerate(folder.agents):
        runs = {seed: run for seed in seeds if (run := folder.load((e, a), seed)) is not None}
        yield agent, folder.sweeps[a], None if folder.help is None else folder.help[e][a], runs
    for name, baseline in folder.baselines.items():
        if own := baseline["envs"].get(folder.envs[e]):
            yield (
                stored_label(name),
                {"values": {}},
                own["help"],
                dict(zip(seeds, map(as_run, own["runs"]), strict=True)),
            )


def _metric(folder: Folder, e: int) -> str:
    """Return an env's metric, from any run that got as far as measuring."""
    runs = (folder.load((e, a), seed) for a in range(len(folder.agents)) for seed in folder.settings["seeds"])
    return next((run.metric for run in runs if run is not None and run.steps), "gap")


def _read_section(folder: Folder, e: int, results: Writer, curves: Writer) -> _Section:
    """Summarise an env's runs, and write their rows."""
    section, metric, seeds = _Section(folder.envs[e]), _metric(folder, e), folder.settings["seeds"]
    helps: dict[str, list[str]] = {}
    for agent, sweep, cells, found in _entries(folder, e):
        helps |= {agent: cells} if cells else {}
        if len(found) < len(seeds):
            section.notes.append(f"{agent}: only {len(found)} of {len(seeds)} runs have been done.")
        for seed, run in found.items():
            results(section.title, agent, seed, *_result(run, metric, folder.target), *_swept(folder, sweep))
            for steps, seconds, value in zip(run.steps, run.seconds, run.values, strict=True):
                curves(section.title, agent, seed, steps, seconds, metric, value)
        if runs := list(found.values()):
            summary = statistics.summarise(section.title, agent, metric, runs, folder.target)
            section.summaries.append(summary)
            section.sweeps.append(sweep)
            if metric == "gap":
                section.gaps[agent] = np.array([statistics.final_value(run, metric) for run in runs])
            label = agent + tables.marks([summary], tables.AGENT_MARKS) + " (failed)" * (summary.failed == summary.runs)
            section.traces.append(_trace(label, runs, metric))
            if margins := [run.margins for run in runs if run.margins]:
                section.margins.append(tables.margins_row(agent, margins))
            section.errors += [(agent, run.error) for run in runs if run.error][:1]
            if advice := [run.advice for run in runs if run.status == "diverged"]:
                remedy = "" if folder.suite else advice[0]  # A suite's budgets and baselines are fixed.
                section.notes.append(f"{agent} ended unstable on {len(advice)} of {len(runs)} seeds. {remedy}".strip())
    if helps:
        section.help, verdict = fairness.layout(list(helps), list(helps.values()))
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
    against = run.against if metric == "gap" and run.status != "failed" else ""
    margins: list[Any] = [""] * 5 if run.margins is None else list(run.margins)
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
        if oracle.plant.states <= _REFERENCE_STATES and not folder.suite:
            steps = min(env.steps or folder.settings["steps"], _REFERENCE_UPDATES * (facts.time_limit or 1))
            reference = _reference(env, facts.env, steps)
        if plane := figures.landscape(section.title, oracle, section.traces):
            drawn["landscape"] = plane
    title = section.title + paper.against(section.summaries)
    drawn = {"curves": figures.curves(title, metric, section.traces, reference, folder.target)} | drawn
    if figure := sweeps.sensitivity(title, list(zip(section.sweeps, section.summaries, strict=True))):
        drawn["sensitivity"] = figure
    section.images = [save_figure(folder, kind, f"-{e + 1}", figure) for kind, figure in drawn.items()]


def _reference(env: EnvChoice, made: Any, steps: int) -> figures.Trace | None:
    """Return exact gradient descent's curve, where it can run."""
    run = Run()
    with contextlib.suppress(ValueError):
        train(env, AgentChoice("", GradientDescent, {}), 0, steps, run, made)
        return _trace("exact gradient descent (one gradient = one episode)", [run], "gap")
    return None
