"""Stein variational policy gradient (Liu, Ramachandran, Liu and Peng)."""

import numpy as np

from pgenvs import checks
from pgenvs.checks import Array

from .descent import Steps
from .reinforce import REINFORCE

# How far from the first policy the particles start, in search coordinates.
FIRST_SPREAD = 0.02


def stein_directions(particles: Array, gradients: Array, temperature: float) -> Array:
    """Return Σⱼ [k(θⱼ, θᵢ)·ĝⱼ − T·∇ⱼk(θⱼ, θᵢ)] / Σⱼ k(θⱼ, θᵢ) for each particle θᵢ, one a row.

    The kernel is k = exp(−‖θᵢ − θⱼ‖²/h), with h the median of those squares over log(particles + 1).
    """
    apart = particles[:, None] - particles
    squares = np.sum(apart**2, axis=-1)
    h = np.median(squares[squares > 0]) / np.log(len(particles) + 1)
    kernel = np.exp(-squares / h)
    repulsion = 2 / h * np.einsum("ij,ijk->ik", kernel, apart)
    directions: Array = (kernel @ gradients - temperature * repulsion) / kernel.sum(axis=1, keepdims=True)
    return directions


class SVPG(REINFORCE):
    """θᵢ ← θᵢ − α·(its Stein direction): particles share their gradients with their neighbours, and repel them.

    They also share one critic and one adapted step size. The agent acts as the particle that did best on the
    same episodes.

    Attributes:
        particles: How many policies.
        temperature: T, which falls like 1/updates so that the particles gather in the end.
    """

    particles: int = 4
    temperature: float = 1e-3

    def update(self) -> None:
        seed, centre = self.new_seed(), self.policy.weights
        gradients, costs = np.zeros_like(self.offsets), np.zeros(self.particles)
        for i, change in enumerate(self.coordinates.to_weights(self.offsets)):
            self.policy.weights = centre + change
            batch = self.collect(max(self.batch_size // 2, 1), action_std=self.std, seed=seed)
            gradients[i], costs[i] = self.direction(batch, self.psi(batch)), batch.cost.mean() / batch.lengths.max()
        stein = stein_directions(self.offsets, gradients, self.temperature / (1 + self.updates))
        best = np.argmin(costs)
        self.policy.weights = centre + self.coordinates.to_weights(self.offsets[best])
        self.descend(stein[best], self.explored)
        # The offsets are measured from the best particle, whose step is the policy's.
        pace = self.step_size * min(self.adapt_step.factor if self.adapt_step else 1.0, 1.0)
        self.offsets -= self.offsets[best] + pace * (stein - stein[best])

    def ignored(self) -> dict[str, str]:
        return super().ignored() | {"learning_rate": "its particles take plain steps"}

    def usual_steps(self, share: float) -> Steps:
        return super().usual_steps(share)._replace(learning_rate=None)

    def setup(self) -> None:
        super().setup()
        checks.number("temperature", self.temperature)
        if self.coordinates.network is None or self.reuse or self.uses_model:
            raise ValueError("SVPG takes no torch module, reuse or exact critic.")
        shape = (checks.count("particles", self.particles, 2), self.policy.size)
        self.offsets: Array = FIRST_SPREAD * self.rng.standard_normal(shape)
