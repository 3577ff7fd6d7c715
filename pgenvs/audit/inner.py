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
    """Episodes of equal length, unless the plant itself ended them.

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
    ended = out.terminated & facts.task.dynamics.may_terminate
    return Inner(out.cost, out.regrets, out.diverged, _steps(out.lengths, ended, plan))


def _overheard(facts: Description, policy: Any, plan: Plan) -> Inner:
    episodes: list[list[tuple[float, float, bool, bool]]] = []

    def on_step(_: Any, result: Any) -> None:
        episodes[-1].append((-result[1], result[4].get("regret", np.nan), bool(result[4]["diverged"]), result[2]))

    with tapped(facts.base, reset=lambda *_: episodes.append([]), step=on_step):
        run_episodes(facts, policy, replace(plan, regret=False))
    episodes = [episode for episode in episodes if episode]
    lengths, ended = np.array([(len(episode), episode[-1][-1]) for episode in episodes]).T
    steps = _steps(lengths, ended > 0, plan)
    padded = [episode + [(0.0, 0.0, False, True)] * (steps - len(episode)) for episode in episodes]
    costs, regrets, diverged, _ = np.moveaxis(np.array(padded, float), 2, 0)
    if plan.regret and np.isnan(regrets).any():
        raise ValueError(NO_REGRET)
    return Inner(costs @ plan.gamma ** np.arange(costs.shape[1]), regrets, diverged.any(axis=1), costs.shape[1])


def _steps(lengths: Array, ended: Array, plan: Plan) -> int:
    """Return the length of the episodes that the plant did not end."""
    steps = max(plan.horizon * ended.all(), lengths.max())
    if np.any(lengths[~ended] != steps):
        raise ValueError(
            "A wrapper ends some episodes early, and the cost that they would still have had is unknown. "
            "Measure on the env without it."
        )
    return int(steps)
