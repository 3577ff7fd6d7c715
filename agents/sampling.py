"""Sampling-based maximisation of a plain function: the likelihood ratio without any env.

f(θ) = E h(x) for x ~ P_θ,    ∇f(θ) = E ∇log P_θ(x)·h(x)
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from pgenvs import checks
from pgenvs.checks import Array


class Family(Protocol):
    """Distributions P_θ."""

    def sample(self, theta: Array, count: int, rng: np.random.Generator) -> Array:
        """Return so many x ~ P_θ, along the first axis."""

    def score(self, theta: Array, x: Array) -> Array:
        """Return ∇log P_θ(x) for each of them: (count, *theta.shape)."""


@dataclass(frozen=True)
class Gaussian:
    """P_θ = N(θ, std²·I)."""

    std: float = 0.1

    def __post_init__(self) -> None:
        checks.number("std", self.std, above=True)

    def sample(self, theta: Array, count: int, rng: np.random.Generator) -> Array:
        x: Array = theta + self.std * rng.standard_normal((count, *theta.shape))
        return x

    def score(self, theta: Array, x: Array) -> Array:
        scores: Array = (x - theta) / self.std**2
        return scores


def sampling_gradient(scores: Array, values: Array, baseline: bool = False) -> Array:
    """Return 1/N · Σᵢ ∇log P_θ(xᵢ)·h(xᵢ). The baseline of each h(xᵢ) is the mean of the others, so it adds no bias."""
    if baseline:
        values = (values - values.mean()) * len(values) / (len(values) - 1)
    gradient: Array = np.tensordot(values, scores, 1) / len(values)
    return gradient


def maximise(
    h: Callable[[Array], float],
    theta: Any,
    *,
    family: Family | None = None,
    step_size: float = 0.05,
    samples: int = 32,
    updates: int = 200,
    baseline: bool = True,
    seed: int | None = None,
) -> Array:
    """Ascend θ ← θ + α/N · Σᵢ ∇log P_θ(xᵢ)·h(xᵢ), and return every θ on the way: (updates + 1, *theta.shape).

    Args:
        h: A function of one x. It is only ever evaluated.
        theta: Where to start.
        family: P_θ; `Gaussian()` by default, which makes θ an estimate of the best x.
        step_size: α.
        samples: N.
        updates: How many steps to take.
        baseline: Whether to subtract the mean of h. False is the lecture's plain rule, which is far noisier.
        seed: Fixes the result.
    """
    family, rng = family or Gaussian(), np.random.default_rng(seed)
    step_size = checks.number("step_size", step_size, above=True)
    samples = checks.count("samples", samples, 2 if baseline else 1)
    path = [checks.real_array("theta", theta)]
    for update in range(checks.count("updates", updates, 0)):
        x = family.sample(path[-1], samples, rng)
        values = checks.real_array(f"What h returns at update {update + 1}", [h(each) for each in x])
        if values.size != samples:
            raise ValueError(f"h must return one number; got shape {values.shape[1:]}.")
        path.append(path[-1] + step_size * sampling_gradient(family.score(path[-1], x), values.ravel(), baseline))
    return np.array(path)
