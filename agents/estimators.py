"""Likelihood-ratio gradient estimators, as plain functions.

    ∇C = E Σₜ γᵗ·Ψₜ·∇log π(uₜ | yₜ)

Each function in `PSI` returns Ψ, of shape (episodes, steps), from recorded `Rollouts`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.signal import lfilter

from pgenvs.checks import Array
from pgenvs.envs.sampler import Rollouts

from .critics import Critic


def _sum_ahead(values: Array, factor: float) -> Array:
    """Return Σₖ factorᵏ·values[t + k]."""
    summed: Array = lfilter([1.0], [1.0, -factor], values[:, ::-1])[:, ::-1]
    return summed


def whole_trajectory(batch: Rollouts, gamma: float, critic: Any = None, lam: float = 1.0) -> Array:
    """V0: γᵗΨₜ = Σₖ γᵏcₖ, the whole episode's cost at every step."""
    discounts = np.maximum(gamma ** np.arange(batch.costs.shape[1]), 1e-200)
    psi: Array = (batch.costs @ discounts)[:, None] / discounts
    return psi


def cost_to_go(batch: Rollouts, gamma: float, critic: Any = None, lam: float = 1.0) -> Array:
    """V1: Ψₜ = Σₖ γᵏcₜ₊ₖ. An action cannot change the past."""
    return _sum_ahead(batch.costs, gamma)


def baselined(batch: Rollouts, gamma: float, critic: Critic, lam: float = 1.0) -> Array:
    """Ψₜ = cost-to-go − V(xₜ). Unbiased for any critic that was not fitted to this batch."""
    psi: Array = cost_to_go(batch, gamma) - critic.values(batch)[:, :-1]
    return psi


def q_function(batch: Rollouts, gamma: float, critic: Critic, lam: float = 1.0) -> Array:
    """Ψₜ = Q(xₜ, uₜ)."""
    return critic.q_values(batch)


def advantage(batch: Rollouts, gamma: float, critic: Critic, lam: float = 1.0) -> Array:
    """Ψₜ = Q(xₜ, uₜ) − V(xₜ)."""
    psi: Array = critic.q_values(batch) - critic.values(batch)[:, :-1]
    return psi


def td_residual(batch: Rollouts, gamma: float, critic: Critic, lam: float = 1.0) -> Array:
    """Ψₜ = δₜ = cₜ + γV(xₜ₊₁) − V(xₜ)."""
    values = critic.values(batch)
    psi: Array = (batch.costs + gamma * values[:, 1:] - values[:, :-1]) * batch.alive
    return psi


def gae(batch: Rollouts, gamma: float, critic: Critic, lam: float = 0.5) -> Array:
    """Ψₜ = Σₖ (γλ)ᵏδₜ₊ₖ. The larger λ, the less a wrong critic biases it."""
    return _sum_ahead(td_residual(batch, gamma, critic), gamma * lam)


PSI: dict[str, Callable[..., Array]] = {
    "trajectory": whole_trajectory,
    "cost-to-go": cost_to_go,
    "baseline": baselined,
    "q": q_function,
    "advantage": advantage,
    "td": td_residual,
    "gae": gae,
    "occupancy": advantage,
}
NO_CRITIC = ("trajectory", "cost-to-go")


def discounts(batch: Rollouts, gamma: float) -> Array:
    """Return each step's weight γᵗ, or 0 after its episode's end."""
    weights: Array = batch.alive * gamma ** np.arange(batch.costs.shape[1])
    return weights


def occupancy(batch: Rollouts, gamma: float, rng: np.random.Generator, samples: int = 1) -> Array:
    """Return weights that replace `discounts`: draw (s, a) from the discounted occupancy, `samples` per episode.

    Each draw counts Σₜ γᵗ, which is 1/(1 − γ) for a long episode.
    """
    chances = gamma ** np.arange(batch.costs.shape[1])
    weights: Array = rng.multinomial(samples, chances / chances.sum(), len(batch.cost)) * chances.sum() / samples
    return weights * batch.alive


def importance_weights(old_noise: Array, new_noise: Array, std: Array) -> Array:
    """Return Πₖ≤ₜ π(uₖ|yₖ) / π_old(uₖ|yₖ), given how far each action lies from the old and the new mean."""
    weights: Array = np.exp(np.cumsum(np.sum((old_noise**2 - new_noise**2) / (2 * std**2), axis=-1), axis=1))
    return weights


def reweighted(batch: Rollouts, new_noise: Array, std: Array, gamma: float, critic: Critic | None) -> Array:
    """Return Ψ for old episodes under a new policy: each cost counts by the weight of the steps that led to it."""
    weights = importance_weights(batch.exploration, new_noise, std)
    baseline = 0.0 if critic is None else weights * critic.values(batch)[:, :-1]
    psi: Array = _sum_ahead(weights * batch.costs, gamma) - baseline
    return psi


def gain_gradient(batch: Rollouts, weighted_psi: Array, std: Array, noise: Array | None = None) -> Array:
    """Return the mean over episodes of Σₜ weighted_psiₜ·∇log π, for u = −Ky + ε, where ∇log π = −εyᵀ/σ²."""
    scores = (batch.exploration if noise is None else noise) / std**2 * weighted_psi[..., None]
    gradient: Array = -np.tensordot(scores, batch.observations, ((0, 1), (0, 1))) / len(batch.cost)
    return gradient
