"""Statistics over seeds. A diverged or failed run counts as the worst possible, and is never dropped."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.stats

from pgenvs.checks import Array

from .run import Run

# Stands in for inf, which interpolation would turn into NaN.
_HUGE = 1e290


@dataclass(frozen=True)
class Summary:
    """One agent on one env. Each `_low` and `_high` pair is a 95% bootstrap interval over seeds.

    Attributes:
        metric: "gap", "score" or "return"; see `Run`.
        iqm: The interquartile mean.
        steps, seconds: Medians of what training took.
        steps_to_target, seconds_to_target: Medians of when a run reached the target for good; inf if half never did.
        reached, stable: Shares of the runs. `stable` is None where the env cannot tell.
        against, episode_return: What a gap is measured from, and the median of the raw return; see `Run`.
        unsettled: Runs whose sampled gap leaves out a tail, so that the true gap is larger.
    """

    env: str
    agent: str
    metric: str
    runs: int
    median: float
    median_low: float
    median_high: float
    iqm: float
    iqm_low: float
    iqm_high: float
    steps: float
    seconds: float
    steps_to_target: float
    seconds_to_target: float
    reached: float
    stable: float | None
    diverged: int
    failed: int
    unsettled: int
    exact: bool
    uses_model: bool
    given_start: bool
    against: str
    episode_return: float | None


def worst(metric: str) -> float:
    """Return the value of a run that has none."""
    return math.inf if metric == "gap" else -math.inf


def final_value(run: Run, metric: str) -> float:
    """Return a run's result."""
    return worst(metric) if run.status == "failed" else run.values[-1]


def crossing(run: Run, metric: str, target: float) -> tuple[float, float]:
    """Return the steps and seconds from which a run stayed within `target` of the best until its end."""
    found = math.inf, math.inf
    if run.status != "failed" and metric != "return":
        for steps, seconds, value in reversed(list(zip(run.steps, run.seconds, run.values, strict=True))):
            if not (value if metric == "gap" else 1 - value) <= target:
                break
            found = steps, seconds
    return found


def _with_infinities(statistic: Callable[[Array], Any], values: Any) -> Any:
    result = np.asarray(statistic(np.clip(values, -_HUGE, _HUGE)))
    return np.where(np.abs(result) > 1e-20 * _HUGE, np.copysign(np.inf, result), result)


def _interquartile_mean(values: Array, axis: int = -1) -> Any:
    return scipy.stats.trim_mean(values, 0.25, axis)


def _estimate(statistic: Callable[..., Any], values: list[float]) -> list[float]:
    """Return a statistic and its interval. One seed gives no interval."""

    def with_interval(sample: Array) -> list[float]:
        if len(sample) < 2:
            return [statistic(sample), math.nan, math.nan]
        with np.errstate(over="ignore"):
            found = scipy.stats.bootstrap((sample,), statistic, n_resamples=2000, batch=100, method="percentile", rng=0)
        return [statistic(sample), *found.confidence_interval]

    estimate: list[float] = _with_infinities(with_interval, values).tolist()
    return estimate


def summarise(env: str, agent: str, metric: str, runs: list[Run], target: float) -> Summary:
    """Reduce one agent's runs on one env."""
    values, finished = ([final_value(run, metric) for run in runs], [run for run in runs if run.status != "failed"])
    crossings = np.array([crossing(run, metric, target) for run in runs])
    spent = np.median([(run.steps[-1], run.seconds[-1]) for run in finished] or [(0, 0)], axis=0).tolist()
    to_target = np.median(crossings, axis=0).tolist()
    returns = [run.episode_return for run in finished if run.episode_return is not None]
    verdicts = [run.stable for run in finished if run.stable is not None]
    median, iqm = _estimate(np.median, values), _estimate(_interquartile_mean, values)
    return Summary(
        env, agent, metric, len(runs), median[0], median[1], median[2], iqm[0], iqm[1], iqm[2],
        steps=spent[0],
        seconds=spent[1],
        steps_to_target=to_target[0],
        seconds_to_target=to_target[1],
        reached=float(np.isfinite(crossings[:, 0]).mean()),
        stable=sum(verdicts) / len(runs) if verdicts else None,
        diverged=sum(run.status == "diverged" for run in runs),
        failed=len(runs) - len(finished),
        unsettled=sum(not run.settled for run in finished),
        exact=bool(finished) and all(run.exact for run in finished),
        uses_model=any(run.uses_model for run in runs),
        given_start=any(run.given_start for run in runs),
        against=next((run.against for run in finished), "") if metric == "gap" else "",
        episode_return=float(np.median(returns)) if returns else None,
    )  # fmt: skip


def quartile_curves(runs: list[Run], metric: str, axis: str) -> tuple[Array, Array]:
    """Return points along "steps" or "seconds", and the three quartiles of the latest evaluation there."""
    measured = [
        [x for x, steps in zip(getattr(run, axis), run.steps, strict=True) if steps and not math.isnan(x)]
        for run in runs
    ]
    measured = [xs for xs in measured if xs]  # A stored baseline's seconds are NaN.
    if not measured:
        return np.zeros(0), np.zeros((3, 0))
    grid = np.unique(np.concatenate(measured))
    grid = grid[grid >= np.median([xs[0] for xs in measured])]
    grid = grid if len(grid) <= 200 else np.geomspace(grid[0], grid[-1], 200)
    values = np.full((len(runs), len(grid)), worst(metric))
    for row, run in zip(values, runs, strict=True):
        if run.status != "failed":
            latest = np.searchsorted(getattr(run, axis), grid, side="right") - 1
            latest = np.maximum(latest, 0 if run.steps[0] == 0 else -1)  # The starting policy holds from the outset.
            row[latest >= 0] = np.array(run.values)[latest[latest >= 0]]
    return grid, _with_infinities(lambda clipped: np.quantile(clipped, [0.25, 0.5, 0.75], axis=0), values)
