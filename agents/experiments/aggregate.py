"""One figure and one curve for each agent over all envs (Agarwal et al., 2021).

Gaps range from 0 to infinity, so they are aggregated as the efficiency C*/C = 1/(1 + gap), which ranges from 1 to 0.
"""

from dataclasses import dataclass

import numpy as np

from pgenvs.checks import Array

RESAMPLES = 2000
# The gaps at which a performance profile is drawn.
THRESHOLDS = np.geomspace(1e-4, 1e2, 241)

# For each agent and env, the final gap of each run.
Gaps = dict[str, dict[str, Array]]


@dataclass(frozen=True, eq=False)
class Aggregate:
    """An agent over some envs. Intervals are 95%, from drawing each env's runs again.

    Attributes:
        mean, iqm: Of the efficiency, each with the ends of its interval; NaN where some env has one run.
        profile: (3, thresholds) The share of the runs whose gap is at most each of `THRESHOLDS`, and its interval.
    """

    agent: str
    envs: tuple[str, ...]
    mean: list[float]
    iqm: list[float]
    profile: Array


def aggregates(gaps: Gaps) -> list[list[Aggregate]]:
    """Aggregate over all the envs, for the agents that ran them all; and over the envs that every agent ran."""
    every = tuple(dict.fromkeys(env for each in gaps.values() for env in each))
    shared = tuple(env for env in every if all(env in each for each in gaps.values()))
    groups = [
        [
            _aggregate(agent, envs, [each[env] for env in envs])
            for agent, each in gaps.items()
            if each.keys() >= set(envs)
        ]
        for envs in dict.fromkeys([every, shared])
        if len(envs) > 1
    ]
    return [group for group in groups if group]


def _aggregate(agent: str, envs: tuple[str, ...], gaps: list[Array]) -> Aggregate:
    rng, runs = np.random.default_rng(0), min(map(len, gaps))
    gaps = [each[:runs] for each in gaps]  # In an unfinished study, each env still counts the same.
    draws = (np.concatenate([rng.choice(each, runs) for each in gaps]) for _ in range(RESAMPLES))
    found, drawn = _statistics(np.concatenate(gaps)), np.array([_statistics(draw) for draw in draws])
    table = np.vstack([found, np.quantile(drawn, [0.025, 0.975], axis=0) * (1 if runs > 1 else np.nan)])
    return Aggregate(agent, envs, table[:, 0].tolist(), table[:, 1].tolist(), table[:, 2:])


def _statistics(gaps: Array) -> Array:
    gaps = np.sort(gaps)
    efficiency, quarter = 1 / (1 + np.maximum(gaps, 0)), len(gaps) // 4
    middle = efficiency[quarter : len(gaps) - quarter]
    return np.concatenate([[efficiency.mean(), middle.mean()], np.searchsorted(gaps, THRESHOLDS, "right") / len(gaps)])
