"""The plant's own costs and regrets, step by step, whatever wrappers repeat its steps or rewrite its `info`."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import VectorEnv

from ..checks import Array
from ..rollouts.describe import Description, frozen_statistics
from ..rollouts.plan import Plan
from ..rollouts.routes import run_episodes
from ..rollouts.stepped import NO_REGRET
from ..rollouts.tap import tapped


class Inner(NamedTuple):
    """Episodes of equal length.

    Attributes:
        cost: (episodes,) Σ γᵗ·cost.
        regrets: (episodes, steps), if the plan asked for them.
        diverged: (episodes,).
        steps: Of the plant, in each episode.
    """

    cost: Array
    regrets: Any
    diverged: Array
    steps: int


def run_inner(facts: Description, policy: Any, plan: Plan) -> Inner:
    """Run a plan on one of our envs, through all its wrappers."""
    assert facts.task is not None
    with frozen_statistics(facts.env):
        if not facts.bare and not isinstance(facts.env, VectorEnv):
            return _overheard(facts, policy, plan)
        before = facts.task.simulated
        out = run_episodes(facts, policy, plan)
    if facts.task.simulated - before != out.steps:
        raise ValueError("A wrapper of this vector env repeats or skips steps. Wrap a single env in that way instead.")
    _check_lengths(out.lengths)
    return Inner(out.cost, out.regrets, out.diverged, int(out.lengths[0]))


def _overheard(facts: Description, policy: Any, plan: Plan) -> Inner:
    episodes: list[list[tuple[float, float, bool]]] = []

    def on_step(_: Any, result: Any) -> None:
        episodes[-1].append((-result[1], result[4].get("regret", np.nan), bool(result[4]["diverged"])))

    with tapped(facts.base, reset=lambda *_: episodes.append([]), step=on_step):
        run_episodes(facts, policy, replace(plan, regret=False))
    episodes = [episode for episode in episodes if episode]
    _check_lengths(np.array([len(episode) for episode in episodes]))
    costs, regrets, diverged = np.moveaxis(np.array(episodes, float), 2, 0)
    if plan.regret and np.isnan(regrets).any():
        raise ValueError(NO_REGRET)
    return Inner(costs @ plan.gamma ** np.arange(costs.shape[1]), regrets, diverged.any(axis=1), costs.shape[1])


def _check_lengths(lengths: Array) -> None:
    if np.ptp(lengths):
        raise ValueError(
            "A wrapper ends some episodes early, and the cost that they would still have had is unknown. "
            "Measure on the env without it."
        )
