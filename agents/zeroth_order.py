"""Zeroth-order gradient estimators, as plain functions and as an agent.

Each estimates the gradient of the smoothed cost E C(θ + σv), v ~ N(0, I), which tends to ∇C as σ → 0. They
call `cost(thetas, noise)` with a stack of parameters and a whole number for each: evaluations with the same
number should share their noise. The cost need not be a sum over steps.
"""

import math
from collections.abc import Callable

import numpy as np

from pgenvs import checks
from pgenvs.checks import Array
from pgenvs.rollouts.batch import Rollouts

from .black_box import BlackBox
from .descent import Descent, Steps
from .parts.part import AUTO

Cost = Callable[[Array, Array], Array]


def paired_differences(ahead: Array, behind: Array, v: Array, distance: float) -> Array:
    """Return the mean of (ahead − behind)·v / distance, over directions v (count, ...)."""
    mean: Array = (ahead - behind) @ v.reshape(len(v), -1) / (len(v) * distance)
    return mean.reshape(v.shape[1:])


def one_point(cost: Cost, theta: Array, sigma: float, directions: int, rng: np.random.Generator) -> Array:
    """Return the mean of C(θ + σv)·v / σ."""
    v = rng.standard_normal((directions, *theta.shape))
    return np.tensordot(cost(theta + sigma * v, np.arange(directions)), v, 1) / (directions * sigma)


def _paired(cost: Cost, theta: Array, sigma: float, directions: int, rng: np.random.Generator, other: float) -> Array:
    v = rng.standard_normal((directions, *theta.shape))
    thetas = theta + sigma * np.concatenate([v, other * v])
    ahead, behind = cost(thetas, np.arange(2 * directions) % directions).reshape(2, -1)
    return paired_differences(ahead, behind, v, sigma * (1 - other))


def shifted(cost: Cost, theta: Array, sigma: float, directions: int, rng: np.random.Generator) -> Array:
    """Return the mean of (C(θ + σv) − C(θ))·v / σ."""
    return _paired(cost, theta, sigma, directions, rng, 0.0)


def two_point(cost: Cost, theta: Array, sigma: float, directions: int, rng: np.random.Generator) -> Array:
    """Return the mean of (C(θ + σv) − C(θ − σv))·v / 2σ."""
    return _paired(cost, theta, sigma, directions, rng, -1.0)


ZEROTH_ORDER = {"one-point": one_point, "shifted": shifted, "two-point": two_point}


def peak_overshoot(batch: Rollouts) -> Array:
    """An objective that is no sum over steps: the largest ‖observation‖ of each episode, over its first."""
    sizes = np.linalg.norm(batch.path, axis=-1)
    ratios: Array = sizes[:, 1:].max(axis=1) / sizes[:, 0]
    return ratios


class ZerothOrder(BlackBox, Descent):
    """θ ← θ − α·ĝ/|C|, with ĝ from one of this module's estimators and |C| the mean size of the costs.

    Attributes:
        estimator: "one-point", "shifted" or "two-point".
        directions: Per update. One-point estimates are far noisier, so they get more by default.
        perturbation: σ, as a share of the action scale.
    """

    estimator: str = "two-point"
    directions: int = AUTO
    perturbation: float = AUTO

    def update(self) -> None:
        size, sigma = self.policy.size, self.perturbation * self.fading
        directions = self.directions * self.batch_factor(2 * self.directions)
        gradient = ZEROTH_ORDER[self.estimator](self._costs, np.zeros(size), sigma, directions, self.rng)
        self.descend(gradient / self._typical, explored=sigma * math.sqrt(size))

    def _costs(self, steps: Array, episodes: Array) -> Array:
        costs = self.try_steps(steps, episodes)
        self._typical = np.abs(costs).mean() or 1.0
        return costs

    def setup(self) -> None:
        single = checks.choice("estimator", self.estimator, ZEROTH_ORDER) == "one-point"
        self.choose_steps(Steps(step_size=0.03, trust=0.5, learning_rate=0.025 if self.policy.hidden else None))
        sigma = self.choose("perturbation", 0.2 if single else 0.03)
        self.perturbation = checks.number("perturbation", sigma, above=True)
        usual = 64 if single else int(np.clip(self.policy.size // 2, 8, 32))
        self.directions = checks.count("directions", self.choose("directions", usual))
