"""Relatives of REINFORCE that differ only in Ψ or in how they scale its gradient."""

from dataclasses import dataclass

import numpy as np

from pgenvs import checks
from pgenvs.checks import Array
from pgenvs.envs.network import Weighted
from pgenvs.envs.sampler import Rollouts

from . import estimators
from .reinforce import REINFORCE


@dataclass(eq=False, repr=False, kw_only=True)
class ActorCritic(REINFORCE):
    """θ ← θ − α·mean(γᵗ·δₜ·∇log π), with δₜ the critic's TD residual."""

    estimator: str = "td"


@dataclass(eq=False, repr=False, kw_only=True)
class NaturalPolicyGradient(REINFORCE):
    """θ ← θ − α·(F + λI)⁻¹·ĝ, with F = mean(γᵗ·∇log π·∇log πᵀ) from the same samples (Kakade).

    Attributes:
        damping: λ, relative to F's mean eigenvalue.
    """

    step_size: float = 0.5
    damping: float = 0.01

    def _direction(self, batch: Rollouts, psi: Array) -> Array:
        weights = estimators.discounts(batch, self.discount).reshape(-1, 1)
        factors = self.model.factors(batch, batch.exploration / self.std**2)
        return self._solve(factors, psi.reshape(-1, 1), weights / weights.sum())

    def _solve(self, factors: list[tuple[Array, Array]], psi: Array, weights: Array) -> Array:
        scores = np.hstack([(delta[:, :, None] * x[:, None]).reshape(len(x), -1) for delta, x in factors])
        return np.linalg.solve(self._damped(scores.T @ (weights * scores)), scores.T @ psi[:, 0])

    def _damped(self, F: Array) -> Array:
        damped: Array = F + (self.damping * np.trace(F) / len(F) or 1.0) * np.eye(len(F))
        return damped

    def _setup(self) -> None:
        super()._setup()
        checks.number("damping", self.damping, above=True)
        if not isinstance(self.model.runnable(), Weighted) or self.model.network.memory or self.reuse:
            raise ValueError(f"{type(self).__name__} needs each step's own score: no torch module, memory or reuse.")
        if type(self) is NaturalPolicyGradient and self.model.size > 2000:
            raise ValueError(f"The Fisher matrix of {self.model.size:,} weights is too large (limit 2,000). Use ACKTR.")


@dataclass(eq=False, repr=False, kw_only=True)
class ACKTR(NaturalPolicyGradient):
    """The natural gradient with each layer's F ≈ E[δδᵀ] ⊗ E[aaᵀ], for inputs a and backpropagated δ (Wu et al.)."""

    def _solve(self, factors: list[tuple[Array, Array]], psi: Array, weights: Array) -> Array:
        layers = []
        for delta, a in factors:
            left = np.linalg.solve(self._damped(delta.T @ (weights * delta)), (psi * delta).T @ a)
            layers.append(np.linalg.solve(self._damped(a.T @ (weights * a)), left.T).T.ravel())
        return np.concatenate(layers)
