"""Which steps of an episode count, and how much. Each schedule reads only recorded episodes."""

import math
from dataclasses import dataclass

import numpy as np

from pgenvs import checks
from pgenvs.checks import Array
from pgenvs.rollouts.batch import Rollouts, rows

from .part import AUTO, Part

# So many steps always count as the start of an episode, in which a cost may rise from nothing.
OPENING = 3
# Keeps a regression solvable when some input never varies.
RIDGE = 1e-10


@dataclass(kw_only=True)
class GrowingHorizon(Part):
    """Cuts episodes short while they run away, and lets them grow as the policy tames the plant.

    Attributes:
        runaway: Episodes end once their mean cost is this many times the largest in their first half. Only
            exponential growth gets there, whatever the units.
        growth: The factor on the horizon after a batch that did not run away.
        ramp: If above 0, the horizon also starts short, and reaches the whole after so many steps. That is for
            plants whose cost levels off: whole episodes from the start trap a pendulum in spinning, and hide a
            pole's first wobble behind its fall.
        start: The share at which a ramp starts. It starts sooner if the first episodes' cost has by then risen
            `runaway` times.
    """

    runaway: float = 20.0
    growth: float = 1.25
    ramp: int = AUTO
    start: float = 0.3

    saved = ("limit", "first")

    def __post_init__(self) -> None:
        checks.number("runaway", self.runaway, 1, above=True)
        checks.number("growth", self.growth, 1, above=True)
        checks.number("start", self.start, 0, 1, above=True)
        if self.ramp is not AUTO:
            checks.count("ramp", self.ramp, 0)
        if self.ramp == 0 and self.start != GrowingHorizon.start:
            raise ValueError("GrowingHorizon would ignore start: there is no ramp. Give ramp too.")
        self.limit = math.inf
        self.first: float | None = None  # The steps at which the ramp starts, once a batch has been seen.

    def steps(self, longest: int, num_timesteps: int) -> int:
        """Return the length of the next episodes."""
        steps = min(longest, self.limit)
        if self.ramp and self.first is not None:
            first = min(self.first, self.start * longest)
            steps = min(steps, first + (longest - first) * num_timesteps / self.ramp)
        return math.ceil(steps)

    def cut(self, batch: Rollouts, gamma: float) -> Rollouts:
        """Return the batch up to where it ran away, and choose the next limit."""
        costs = np.abs(batch.costs).mean(axis=0)
        steps, largest = np.arange(len(costs)), np.maximum.accumulate(costs)
        if self.first is None:
            self.first = _first_beyond(costs, self.runaway * largest[np.minimum(steps, OPENING - 1)])
        earlier = largest[np.minimum(np.maximum(steps // 2, OPENING - 1), steps)]
        away = _first_beyond(costs, self.runaway * earlier)
        self.limit = min(away, self.growth * len(costs))
        return batch.first(math.ceil(self.limit), gamma)


def _first_beyond(costs: Array, bounds: Array) -> float:
    """Return the first step whose cost is beyond its bound, or inf. A bound of 0 says nothing."""
    beyond = (costs > bounds) & (bounds > 0)
    return float(beyond.argmax()) if beyond.any() else math.inf


@dataclass(kw_only=True)
class GrowingBatch(Part):
    """Makes batches larger as training goes on, since a gradient fades into its noise near an optimum.

    Attributes:
        share: A batch takes this share of all the steps so far, once that is more than it began with.
        most: The largest factor on the batch.
    """

    share: float = AUTO
    most: int = 32

    def __post_init__(self) -> None:
        if self.share is not AUTO:
            checks.number("share", self.share, 0, 1)
        checks.count("most", self.most)

    def factor(self, first_batch: int, num_timesteps: int) -> int:
        """Return the factor on a batch that began with so many steps."""
        return min(max(int(self.share * num_timesteps / first_batch), 1), self.most)


@dataclass(kw_only=True)
class GrowingDiscount(Part):
    """A discount that suits the loop, from the slowest rate ρ at which what the policy sees dies out or grows.

    While ρ > 1 it is 1/ρ², the weakest that keeps the cost from growing (Perdomo, Umenberger and Simchowitz).
    After that it is 1 − margin·(1 − ρ²), so that it looks 1/margin times as far ahead as the loop remembers.

    Attributes:
        margin: As above.
        most: The largest discount.
        weight: That of the newest batch in the running mean of ρ².
        rise: If given, 1/(1 − γ) grows by at most this factor a batch, so that a slow critic can keep up.
    """

    margin: float = AUTO
    most: float = AUTO
    weight: float = 0.5
    rise: float = AUTO

    saved = ("rate", "gamma")

    def __post_init__(self) -> None:
        for name in ("margin", "most", "weight"):
            if getattr(self, name) is not AUTO:
                checks.number(name, getattr(self, name), 0, 1)
        if self.rise is not AUTO:
            checks.number("rise", self.rise, 1, above=True)
        self.rate: float | None = None
        self.gamma = self.most

    def fit(self, windows: Array, batch: Rollouts) -> None:
        """Measure ρ², by regressing windows (episodes, steps + 1, size) on those a step before and on the noise."""
        before = windows[:, :-1] * batch.alive[..., None]
        causes = rows(before if batch.exploration is None else np.concatenate([before, batch.exploration], axis=2))
        gram, effects = causes.T @ causes, causes.T @ rows(windows[:, 1:])
        scale = np.sqrt(gram.diagonal())[:, None] + np.finfo(float).tiny
        loop = np.linalg.solve(gram / scale / scale.T + RIDGE * np.eye(len(gram)), effects / scale) / scale
        rate = float(np.abs(np.linalg.eigvals(loop[: windows.shape[2]])).max() ** 2)
        highest = self.most
        if self.rate is not None:
            rate = self.rate + self.weight * (rate - self.rate)
            highest = min(highest, 1 - (1 - self.gamma) / (self.rise or math.inf))
        self.rate = rate
        self.gamma = min(1 / rate if rate > 1 else 1 - self.margin * (1 - rate), highest)


@dataclass(kw_only=True)
class GrowingWindow(Part):
    """Cuts back-propagation every so many steps. Short windows are myopic, and long ones can explode.

    Attributes:
        start: The shortest window, and the first, as a share of the episode.
        growth: The factor on the window after an update in which nothing exploded.
        shrinkage: That after one in which something did.
        explosion: A gradient has exploded if it is this many times as long as the median group's.
    """

    start: float = 0.2
    growth: float = 1.002
    shrinkage: float = 0.98
    explosion: float = 10.0

    saved = ("share",)

    def __post_init__(self) -> None:
        self.share = checks.number("start", self.start, 0, 1, above=True)
        checks.number("growth", self.growth, 1)
        checks.number("shrinkage", self.shrinkage, 0, 1, above=True)
        checks.number("explosion", self.explosion, 1)

    def steps(self, horizon: int) -> int:
        """Return the length of the next windows. An action needs a few steps to show its effect."""
        return max(math.ceil(self.share * horizon), 2 * OPENING)

    def fit(self, lengths: Array) -> None:
        """Choose the next window, given the length of each group's gradient."""
        calm = lengths.max() <= self.explosion * np.median(lengths)
        self.share = min(max(self.share * (self.growth if calm else self.shrinkage), self.start), 1.0)
