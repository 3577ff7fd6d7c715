"""Stein variational policy gradient (Liu, Ramachandran, Liu and Peng)."""

from dataclasses import dataclass

import numpy as np

from pgenvs import checks
from pgenvs.checks import Array
from pgenvs.envs.network import Weighted

from .reinforce import REINFORCE


@dataclass(eq=False, repr=False, kw_only=True)
class SVPG(REINFORCE):
    """θᵢ ← θᵢ − α·Σⱼ [k(θⱼ, θᵢ)·ĝⱼ − T·∇ⱼk(θⱼ, θᵢ)] / Σⱼ k(θⱼ, θᵢ), with a Gaussian kernel k.

    Particles share their gradients with their neighbours and repel them. They also share one critic and
    one adapted step size. The agent acts as the particle that did best on the same episodes.

    Attributes:
        particles: How many policies.
        temperature: T, which falls like 1/updates so that the particles gather in the end.
    """

    particles: int = 4
    temperature: float = 1e-3

    def _update(self) -> None:
        self._warm_up()
        model, count = self.model, len(self._offsets)
        seed, gradients, costs = self._new_seed(), np.zeros_like(self._offsets), np.zeros(count)
        for i, weights in enumerate(model.weights + model.unfold(self._offsets)):
            batch = self._run(
                np.arange(max(self._episodes // 2, 1)), weights[None], seed=seed, std=self.std, record=True
            )
            gradients[i] = model.gradient(batch, self._psi(batch)[..., None] * self._scores(batch.exploration), weights)
            costs[i] = batch.cost.mean()
            self._learn_from(batch)
        apart = self._offsets[:, None] - self._offsets
        distances = np.sum(apart**2, axis=-1)
        width = np.median(distances[distances > 0]) / np.log(count + 1)
        kernel = np.exp(-distances / width)
        repulsion = 2 / width * np.einsum("ij,ijk->ik", kernel, apart)
        stein: Array = (kernel @ gradients - self.temperature / (1 + self.updates) * repulsion) / kernel.sum(
            axis=1, keepdims=True
        )
        # Offsets are measured from the best particle, whose step is the model's.
        best = np.argmin(costs)
        model.move(self._offsets[best])
        self._descend(stein[best], self._longest_step())
        self._offsets -= self._offsets[best] + self.step_size * min(self.pace.factor, 1) * (stein - stein[best])

    def _setup(self) -> None:
        super()._setup()
        checks.number("temperature", self.temperature)
        if not isinstance(self.model.runnable(), Weighted) or self.reuse or self.critic == "exact":
            raise ValueError("SVPG takes no torch module, reuse or exact critic.")
        self._offsets = 0.02 * self.rng.standard_normal((checks.count("particles", self.particles, 2), self.model.size))
