"""The base of agents that see only each episode's total: they search among policies, not actions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgenvs import checks
from pgenvs.checks import Array
from pgenvs.envs.sampler import Rollouts

from .policy_agent import PolicyAgent

FLOOR = 0.01


@dataclass(eq=False, repr=False, kw_only=True)
class BlackBox(PolicyAgent):
    """An agent that needs only a cost per episode.

    Attributes:
        objective: A function from recorded `Rollouts` to one cost per episode. It need not be a sum over
            steps. By default it is Σ γᵗ·cost.
    """

    objective: Callable[[Rollouts], Any] | None = None

    def _warm_up(self, normalise: bool = True) -> None:
        """Before the first update, watch the starting policy with some noise, to learn the observations' scale."""
        if self.updates:
            return
        self._fit_encoder(0.3 * self.model.scale)
        if normalise:
            episodes = 8 if self.model.network.size < 32 else 32
            self._observe(self._run(np.arange(episodes), std=0.1 * self.model.scale, record=True))
        self.model.randomise(self.rng)

    def _observe(self, batch: Rollouts) -> None:
        self.model.observe(batch, self.discount, FLOOR, peak=True)

    def _try(
        self, steps: Array, noise: Any, *, seed: int | None = None, record: bool = False
    ) -> tuple[Array, Rollouts]:
        """Return the cost of an episode for each step away from the current policy, in search coordinates."""
        weights = self.model.weights + self.model.unfold(steps)
        batch = self._run(noise, weights, seed=seed, record=record or self.objective is not None)
        if self.objective is None:
            return batch.cost, batch
        costs = checks.real_array("What objective returns", self.objective(batch))
        if costs.shape != batch.cost.shape:
            raise ValueError(f"objective must return one cost per episode, {batch.cost.shape}; got {costs.shape}.")
        return costs, batch

    def _mean_costs(self, steps: Array, episodes: int, seed: int | None = None) -> Array:
        """Return each candidate's mean cost over the same few episodes."""
        costs, _ = self._try(np.repeat(steps, episodes, axis=0), np.tile(np.arange(episodes), len(steps)), seed=seed)
        means: Array = costs.reshape(len(steps), episodes).mean(axis=1)
        return means
