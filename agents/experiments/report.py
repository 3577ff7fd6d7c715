"""From a folder of runs to CSV files, figures and one HTML page. One agent's runs are in memory at a time."""

import base64
import contextlib
import dataclasses
import importlib.resources
import json
from collections.abc import Callable
from typing import Any

import jinja2
import numpy as np

from ..model_based import GradientDescent
from . import figures, statistics, tables
from .folder import Folder
from .run import Run, metric_of, train
from .statistics import Summary
from .study import AgentChoice, EnvChoice, Study

_RESULTS = (
    "env", "agent", "seed", "status", "metric", "value", "steps", "seconds", "steps_to_target", "seconds_to_target",
    "stable", "exact", "settled", "uses_model", "given_start", "error",
)  # fmt: skip
_CURVES = ("env", "agent", "seed", "steps", "seconds", "metric", "value")
_CAPTIONS = {
    "curves": "Median over seeds, with the band between the quartiles. The thin line is the target. "
    "An infinite gap runs along the top.",
    "landscape": "The gap on a plane through K*, and the path of each agent's median run, projected on that plane. "
    "A network is drawn as the gain that fits it best. The black outline bounds the stabilising set.",
}


def _trace(label: str, runs: list[Run], metric: str) -> figures.Trace:
    middle = sorted(runs, key=lambda run: statistics.final_value(run, metric))[(len(runs) - 1) // 2]
    curves = [statistics.quartile_curves(runs, metric, axis) for axis in ("steps", "seconds")]
    return figures.Trace(label, curves, np.array(middle.gains))


def _reference(env: EnvChoice, made: Any, steps: int) -> figures.Trace | None:
    """Return exact gradient descent's curve, where it can run and takes moments."""
    run, size = Run(), made.unwrapped.plant.states
    with contextlib.suppress(ValueError):
        if size <= 100:
            choice = AgentChoice("", GradientDescent, {})
            train(env, choice, 0, min(steps, 2000 * made.spec.max_episode_steps if made.spec else steps), run, made)
            return _trace("exact gradient descent (one gradient = one episode)", [run], "gap")
    return None


def _write_rows(
    env: str,
    agent: str,
    seed: int,
    run: Run,
    metric: str,
    target: float,
    result: Callable[..., Any],
    curve: Callable[..., Any],
) -> None:
    spent = (run.steps[-1], run.seconds[-1]) if run.steps else (0, 0.0)
    outcome = (
        run.status,
        metric,
        statistics.final_value(run, metric),
        *spent,
        *statistics.crossing(run, metric, target),
    )
    result(
        env,
        agent,
        seed,
        *outcome,
        run.stable,
        run.exact,
        run.settled,
        run.uses_model,
        run.given_start,
        last_line(run.error),
    )
    for steps, seconds, value in zip(run.steps, run.seconds, run.values, strict=True):
        curve(env, agent, seed, steps, seconds, metric, value)


def last_line(error: str) -> str:
    """Return the message at the end of a traceback."""
    return error.strip().rpartition("\n")[2]


def write_report(study: Study, folder: Folder) -> list[Summary]:
    """Write everything but the runs, and return a summary per env and agent."""
    summaries, sections = [], []
    with (
        tables.csv_file(folder.path / "results.csv", _RESULTS) as result,
        tables.csv_file(folder.path / "curves.csv", _CURVES) as curve,
    ):
        for e, env in enumerate(study.envs):
            made, traces, errors = env.make(), [], []
            metric = metric_of(made)
            for a, agent in enumerate(study.agents):
                runs = [
                    folder.load((e, a), seed) or Run(status="failed", error="Its file is missing.")
                    for seed in study.seeds
                ]
                for seed, run in zip(study.seeds, runs, strict=True):
                    _write_rows(env.label, agent.label, seed, run, metric, study.target, result, curve)
                summaries.append(statistics.summarise(env.label, agent.label, metric, runs, study.target))
                marked = [f"[{mark}]" for mark in tables.marks(summaries[-1]) if mark in ("M", "K0")]
                traces.append(_trace(" ".join([agent.label, *marked]), runs, metric))
                errors += [(agent.label, run.error) for run in runs if run.error][:1]
            reference = _reference(env, made, study.steps) if metric == "gap" else None
            drawn = {"curves": figures.curves(env.label, metric, traces, reference, study.target)}
            if metric == "gap" and (plane := figures.landscape(env.label, made.unwrapped.oracle, traces)):
                drawn["landscape"] = plane
            images = []
            for name, figure in drawn.items():
                png = figures.encoded(figure, "png")
                folder.write(f"{name}-{e + 1}.png", png)
                folder.write(f"{name}-{e + 1}.pdf", figures.encoded(figure, "pdf"))
                images.append((base64.b64encode(png).decode(), _CAPTIONS[name]))
            heading, rows, notes = tables.layout(summaries[-len(traces) :], study.target)
            sections.append(
                {
                    "title": env.label,
                    "heading": heading,
                    "rows": rows,
                    "notes": notes,
                    "figures": images,
                    "errors": errors,
                }
            )
    with tables.csv_file(folder.path / "summary.csv", [field.name for field in dataclasses.fields(Summary)]) as write:
        for summary in summaries:
            write(*dataclasses.astuple(summary))
    template = jinja2.Template(
        importlib.resources.files(__package__).joinpath("report.html").read_text("utf-8"), autoescape=True
    )
    settings = json.dumps(folder.record["settings"]["agents"], indent=1, ensure_ascii=False)
    page = template.render(sections=sections, steps=study.steps, versions=folder.record["versions"], settings=settings)
    folder.write("report.html", page.encode())
    return summaries
