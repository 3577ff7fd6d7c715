"""Relatives of REINFORCE that differ only in Ψ or in how they scale its gradient."""

import numpy as np

from pgenvs import checks
from pgenvs.checks import Array
from pgenvs.rollouts.batch import Rollouts, rows

from .descent import Steps
from .estimators import discounts
from .reinforce import REINFORCE

# The Fisher matrix has this many rows at most.
MOST_WEIGHTS = 2000

# For each layer, the derivative of log π in its sums, and its inputs, with a row per step.
Factors = list[tuple[Array, Array]]


def _damped(F: Array, damping: float) -> Array:
    damped: Array = F + (damping * np.trace(F) / len(F) or 1.0) * np.eye(len(F))
    return damped


def natural_direction(gradient: Array, factors: Factors, weights: Array, damping: float) -> Array:
    """Return (F + λI)⁻¹·ĝ, with F = Σ weight·∇log π·∇log πᵀ, and λ as a share of F's mean eigenvalue."""
    scores = np.hstack([(delta[:, :, None] * inputs[:, None]).reshape(len(inputs), -1) for delta, inputs in factors])
    return np.linalg.solve(_damped(scores.T @ (weights[:, None] * scores), damping), gradient)


def kronecker_direction(gradient: Array, factors: Factors, weights: Array, damping: float) -> Array:
    """Return G⁻¹·ĝ·A⁻¹ for each layer, where its block of F is about G ⊗ A = E[δδᵀ] ⊗ E[aaᵀ]."""
    layers, first = [], 0
    for delta, inputs in factors:
        G, A = (_damped(each.T @ (weights[:, None] * each), damping) for each in (delta, inputs))
        layer = gradient[first : first + len(G) * len(A)].reshape(len(G), len(A))
        layers.append(np.linalg.solve(A, np.linalg.solve(G, layer).T).T.ravel())
        first += layer.size
    return np.concatenate(layers)


class ActorCritic(REINFORCE):
    """θ ← θ − α·mean(γᵗ·δₜ·∇log π), with δₜ the critic's TD residual."""

    estimator: str = "td"


class NaturalPolicyGradient(REINFORCE):
    """θ ← θ − α·(F + λI)⁻¹·ĝ, with F = mean(γᵗ·∇log π·∇log πᵀ) from the same samples (Kakade).

    Attributes:
        damping: λ, relative to F's mean eigenvalue.
    """

    damping: float = 0.01

    solve = staticmethod(natural_direction)

    def direction(self, batch: Rollouts, psi: Array) -> Array:
        gradient = self.gradient(batch, psi, self.std)
        weights = rows(discounts(batch, self.discount) * self.counted(batch))
        return self.solve(gradient, self.factors(batch), weights / weights.sum(), self.damping)

    def factors(self, batch: Rollouts) -> Factors:
        """Return the factors of each step's ∇log π, in search coordinates."""
        inputs, deltas = self.policy.backpropagate(batch, batch.exploration / self.std**2)
        inputs[0] = self.coordinates.whiten(inputs[0])
        deltas[-1] = deltas[-1] * self.coordinates.scale
        if self.policy.bias:
            inputs = [np.pad(each, ((0, 0), (0, 1)), constant_values=1) for each in inputs]
        return list(zip(deltas, inputs, strict=True))

    def usual_steps(self, share: float) -> Steps:
        """Adam would undo the Fisher matrix's scaling, so the steps are plain."""
        return super().usual_steps(share)._replace(step_size=0.5 * share, learning_rate=None)

    def setup(self) -> None:
        super().setup()
        checks.number("damping", self.damping, above=True)
        if self.coordinates.network is None or self.policy.memory or self.reuse:
            raise ValueError(f"{type(self).__name__} needs each step's own score: no torch module, memory or reuse.")
        if self.solve is natural_direction and self.policy.size > MOST_WEIGHTS:
            raise ValueError(
                f"The Fisher matrix of {self.policy.size:,} weights is too large (limit {MOST_WEIGHTS:,}). Use ACKTR."
            )


class ACKTR(NaturalPolicyGradient):
    """The natural gradient with each layer's F ≈ E[δδᵀ] ⊗ E[aaᵀ], for inputs a and backpropagated δ (Wu et al.)."""

    solve = staticmethod(kronecker_direction)
