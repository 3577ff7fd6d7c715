"""Time responses of states, outputs and inputs, for several controllers on one episode."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

import pgenvs
from pgenvs.audit.gap import has_gap
from pgenvs.audit.reference import bare_env, our_task
from pgenvs.checks import Array
from pgenvs.engine.simulator import Simulator
from pgenvs.engine.task import Task
from pgenvs.kernels.noise import episode_keys
from pgenvs.rollouts.describe import describe
from pgenvs.rollouts.rollout import episode_length

from .figures import text

MOST_CHANNELS = 8
# The best controller's lines must show where another's lie on top.
_BEHIND = {"linewidth": 3.5, "alpha": 0.35}
_LINES: tuple[Any, ...] = ("-", "--", "-.", (0, (5, 1, 1, 1, 1, 1)))


class Episode(NamedTuple):
    """Each has a row per step."""

    states: Array
    observations: Array
    actions: Array


def _episode(task: Task, env: Any, policy: Any, seed: int, steps: int) -> Episode:
    """Run a policy, and replay its actions to see the states. It ends where a lane has stopped."""
    actions = pgenvs.rollout(env, policy, 1, seed=seed, horizon=steps, record=True).applied[0]
    simulator = Simulator(task, 1, regret=False)
    reports = [simulator.report(simulator.restart(episode_keys(seed)))]
    for action in actions:
        if not reports[-1].statuses[0]:
            reports.append(simulator.report(simulator.step(action[None])))
    states, observations = (np.concatenate([each[k] for each in reports]) for k in (1, 0))
    return Episode(states, observations, np.vstack([actions[: len(states) - 1], actions[len(states) - 2]]))


def plot_responses(
    env: Any, policies: dict[str, Any] | None = None, *, seed: int = 0, steps: int | None = None
) -> Figure:
    """Draw one episode of each labelled policy, beside that of the reference controller on the same start and noise."""
    facts = describe(env)
    task, steps = our_task(facts, "plot_responses"), episode_length(facts, steps)
    if not facts.unchanged or len(policies or {}) >= len(_LINES):
        raise ValueError(f"plot_responses takes up to {len(_LINES) - 1} policies, and no wrapper that changes steps.")
    runs = {label: _episode(task, facts.env, policy, seed, steps) for label, policy in (policies or {}).items()}
    best = None
    if has_gap(facts.env) or not runs:
        optimal = facts.oracle is not None and facts.oracle.against == "optimum"
        label = "optimal" if optimal else "optimal without limits, clipped" if task.truth.saturates else "best known"
        best = runs[label] = _episode(
            task, bare_env(task, steps).env, pgenvs.reference_controller(facts.env), seed, steps
        )
    wiring, dt = getattr(task.plant, "wiring", None), getattr(task.plant, "dt", None)
    own, tracks = wiring.core.states if wiring else task.states, bool(wiring and len(wiring.tracked))
    panels: dict[str, Callable[[Episode], Array]] = {"state x": lambda run: run.states[:, :own]}
    if wiring and tracks:
        panels["tracked output"] = lambda run: run.states @ wiring.tracked.T
    elif not (wiring.core if wiring else task.plant).sees_state:
        panels["measurement y"] = lambda run: run.observations[:, : (wiring.core if wiring else task).outputs]
    panels["input u"] = lambda run: run.actions
    figure = Figure(figsize=(7.5, 0.8 + 2.1 * len(panels)), layout="constrained")
    for axes, (name, values) in zip(figure.subplots(len(panels), sharex=True), panels.items(), strict=True):
        for run, line in zip(runs.values(), _LINES, strict=False):
            time, rows = (dt or 1) * np.arange(len(run.states)), values(run).T
            style = {"linestyle": line, "drawstyle": "steps-post" if name == "input u" else "default"}
            style |= _BEHIND if run is best and policies else {}
            for index, row in enumerate(rows[:MOST_CHANNELS]):
                axes.plot(time, row, color=f"C{index}", label=f"[{index}]" if line == "-" else None, **style)
        if wiring and name == "tracked output":
            axes.plot(time, (run.states @ wiring.reference.T)[:, :MOST_CHANNELS], "k:", linewidth=1)
        if len(rows) > 1:
            axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize="small")
        axes.set_ylabel(name + f" (first {MOST_CHANNELS})" * (len(rows) > MOST_CHANNELS))
        axes.grid(alpha=0.3)
    axes.set_xlabel("time" if dt else "step")
    lines, labels = [*_LINES[: len(runs)], *":" * tracks], [*map(text, runs), *["reference"] * tracks]
    handles = [Line2D([], [], color="k", linestyle=line) for line in lines]
    figure.legend(handles, labels, loc="outside upper center", ncols=len(labels), frameon=False)
    return figure
