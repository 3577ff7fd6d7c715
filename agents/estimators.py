"""Likelihood-ratio gradient estimators, as plain functions.

    ∇C = E Σₜ γᵗ·Ψₜ·∇log π(uₜ | yₜ)

`policy_gradient` is that sum. Each function in `PSI` returns Ψ, of shape (episodes, steps), from recorded `Rollouts`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.signal import lfilter

from pgenvs.checks import Array
from pgenvs.rollouts.batch import Rollouts

if TYPE_CHECKING:
    from .parts.critics import Critic
    from .parts.policy import Policy

# γᵗ is kept above this where it is divided by.
SMALLEST_DISCOUNT = 1e-200


def policy_gradient(policy: Policy, batch: Rollouts, psi: Array, std: Array, gamma: float) -> Array:
    """Return ĝ = the mean over episodes of Σₜ γᵗ·Ψₜ·∇log π(uₜ | yₜ), in the policy's weights.

    For u = policy(y) + ε with ε ~ N(0, σ²), the derivative of log π in the policy's output is ε/σ².
    """
    score = batch.exploration / std**2
    return policy.backward(batch, (discounts(batch, gamma) * psi)[..., None] * score) / len(batch.cost)


def sum_ahead(values: Array, factor: float) -> Array:
    """Return Σₖ factorᵏ·values[t + k]."""
    summed: Array = lfilter([1.0], [1.0, -factor], values[:, ::-1])[:, ::-1]
    return summed


def _divisible_discounts(batch: Rollouts, gamma: float) -> Array:
    powers: Array = np.maximum(gamma ** np.arange(batch.costs.shape[1]), SMALLEST_DISCOUNT)
    return powers


def whole_trajectory(batch: Rollouts, gamma: float, critic: Any = None, lam: float = 1.0) -> Array:
    """V0: γᵗΨₜ = Σₖ γᵏcₖ, the whole episode's cost at every step."""
    discounts = _divisible_discounts(batch, gamma)
    psi: Array = (batch.costs @ discounts)[:, None] / discounts
    return psi


def cost_to_go(batch: Rollouts, gamma: float, critic: Any = None, lam: float = 1.0) -> Array:
    """V1: Ψₜ = Σₖ γᵏcₜ₊ₖ. An action cannot change the past."""
    return sum_ahead(batch.costs, gamma)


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
    return sum_ahead(td_residual(batch, gamma, critic), gamma * lam)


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
NEED_Q = ("q", "advantage", "occupancy")


def discounts(batch: Rollouts, gamma: float) -> Array:
    """Return each step's weight γᵗ, or 0 after its episode's end."""
    weights: Array = (gamma ** np.arange(batch.costs.shape[1])[:, None] * batch.alive.T).T
    return weights


def occupancy(batch: Rollouts, gamma: float, rng: np.random.Generator, samples: int = 1) -> Array:
    """Return factors on Ψ that draw (s, a) from the discounted occupancy, `samples` times per episode.

    With its γᵗ, each draw counts Σₜ γᵗ, which is 1/(1 − γ) for a long episode.
    """
    chances = _divisible_discounts(batch, gamma)
    chances /= chances.sum()
    factors: Array = rng.multinomial(samples, chances, len(batch.cost)) / (samples * chances)
    return factors


def importance_weights(old_noise: Array, new_noise: Array, std: Array) -> Array:
    """Return Πₖ≤ₜ π(uₖ|yₖ) / π_old(uₖ|yₖ), given how far each action lies from the old and the new mean."""
    weights: Array = np.exp(np.cumsum(np.sum((old_noise**2 - new_noise**2) / (2 * std**2), axis=-1), axis=1))
    return weights


def reweighted(
    policy: Policy, old: Rollouts, std: Array, gamma: float, critic: Critic | None
) -> tuple[Rollouts, Array]:
    """Return episodes of an earlier policy as this one sees them, and their Ψ.

    Each cost counts by the importance weight of the steps that led to it.
    """
    batch = replace(old, exploration=(old.actions - policy.means(old)) * old.alive[..., None])
    weights = importance_weights(old.exploration, batch.exploration, std)
    baseline = 0.0 if critic is None else weights * critic.values(old)[:, :-1]
    return batch, sum_ahead(weights * old.costs, gamma) - baseline
