"""Zeroth-order gradient estimators, as plain functions and as an agent.

Each estimates the gradient of the smoothed cost E C(θ + σv), v ~ N(0, I), which tends to ∇C as σ → 0. They
call `cost(thetas, noise)` with a stack of parameters and a whole number for each: evaluations with the same
number should share their noise. The cost need not be a sum over steps.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pgenvs import checks
from pgenvs.checks import Array
from pgenvs.envs.sampler import Rollouts

from .black_box import BlackBox
from .policy_agent import GradientAgent

Cost = Callable[[Array, Array], Array]


def one_point(cost: Cost, theta: Array, sigma: float, directions: int, rng: np.random.Generator) -> Array:
    """Return the mean of C(θ + σv)·v / σ."""
    v = rng.standard_normal((directions, *theta.shape))
    return np.tensordot(cost(theta + sigma * v, np.arange(directions)), v, 1) / (directions * sigma)


def _paired(cost: Cost, theta: Array, sigma: float, directions: int, rng: np.random.Generator, other: float) -> Array:
    v = rng.standard_normal((directions, *theta.shape))
    ahead, behind = cost(
        theta + sigma * np.concatenate([v, other * v]), np.arange(2 * directions) % directions
    ).reshape(2, -1)
    return np.tensordot(ahead - behind, v, 1) / (directions * sigma * (1 - other))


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


@dataclass(eq=False, repr=False, kw_only=True)
class ZerothOrder(BlackBox, GradientAgent):
    """θ ← θ − α·ĝ/|C|, with ĝ from one of this module's estimators and |C| the mean size of the costs.

    Attributes:
        estimator: "one-point", "shifted" or "two-point".
        directions: Per update. One-point estimates are far noisier, so they get more by default.
        perturbation: σ, as a share of a brisk action.
    """

    estimator: str = "two-point"
    directions: int | None = None
    perturbation: float | None = None
    step_size: float = 0.03

    def _update(self) -> None:
        self._warm_up()
        size = self.model.size
        gradient = ZEROTH_ORDER[self.estimator](self._costs, np.zeros(size), self._sigma, self._directions, self.rng)
        self._descend(gradient / self._typical, longest=0.5 * self._sigma * math.sqrt(size))
        self._observe(self._batch)

    def _costs(self, steps: Array, noise: Array) -> Array:
        costs, self._batch = self._try(steps, noise, record=True)
        self._typical = np.abs(costs).mean() or 1.0
        return costs

    def _setup(self) -> None:
        super()._setup()
        single = checks.choice("estimator", self.estimator, ZEROTH_ORDER) == "one-point"
        default = (0.2, 64) if single else (0.03, max(8, min(self.model.size // 2, 32)))
        self._sigma = checks.number(
            "perturbation", default[0] if self.perturbation is None else self.perturbation, above=True
        )
        self._directions = checks.count("directions", default[1] if self.directions is None else self.directions)
