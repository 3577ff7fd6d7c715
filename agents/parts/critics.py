"""Critics: estimates of the cost still to come, at every step of a batch."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pgenvs.checks import Array
from pgenvs.oracles.oracle import Oracle
from pgenvs.rollouts.batch import Rollouts
from pgenvs.rollouts.describe import Description

from .part import Part
from .policy import Policy, usual_averages


@dataclass(kw_only=True)
class Critic(Part):
    """The cost to come under a policy. It is fitted to earlier batches only, so it biases no baseline.

    Attributes:
        gamma: The discount of its values.
        window: What it sees: what the policy does, and the averages that partial sensors call for.
    """

    def setup(self, facts: Description, policy: Policy, gamma: float, horizon: int, rng: np.random.Generator) -> None:
        """Attach the critic to a policy."""
        self.policy = policy
        self.gamma = gamma
        self.horizon = horizon
        averages = usual_averages(facts, policy.window.observations)
        self.window = replace(policy.window, averages=policy.window.averages or averages)
        self._latest: tuple[Rollouts, Array] | None = None

    def fit(self, batch: Rollouts, counted: Array, std: Any, gamma: float) -> None:
        """Learn from the `counted` (episodes, steps) steps, for the policy with this noise and discount."""
        self._fit(batch, counted, std, gamma)
        self._latest = None

    def values(self, batch: Rollouts) -> Array:
        """Return V at each observation, (episodes, steps + 1). It is 0 once an episode has terminated."""
        if self._latest is None or self._latest[0] is not batch:
            self._latest = batch, self._values(batch)
        return self._latest[1]

    def _fit(self, batch: Rollouts, counted: Array, std: Any, gamma: float) -> None:
        raise NotImplementedError

    def _values(self, batch: Rollouts) -> Array:
        raise NotImplementedError

    def q_values(self, batch: Rollouts) -> Array:
        """Return Q at each observation and action, (episodes, steps)."""
        raise NotImplementedError


def going(batch: Rollouts) -> Array:
    """Return (episodes, steps + 1): whether there is cost to come. A time limit does not end it; termination does."""
    mask: Array = (np.arange(batch.path.shape[1])[:, None] < batch.lengths + ~batch.terminated).T
    return mask


@dataclass(kw_only=True)
class ExactCritic(Critic):
    """The oracle's V and Q over one episode, for a linear policy on an env that shows its state. It uses the model."""

    def setup(self, facts: Description, policy: Policy, gamma: float, horizon: int, rng: np.random.Generator) -> None:
        super().setup(facts, policy, gamma, horizon, rng)
        plant = facts.require_oracle('critic="exact"').plant
        if not (facts.shows_state and policy.is_linear and policy.size == plant.inputs * plant.states):
            raise ValueError('critic="exact" needs a linear policy on an env that shows its state.')
        self._oracle = Oracle(plant.replace(gamma=gamma))
        self._oracle.values(np.zeros((plant.inputs, plant.states)), horizon=1)  # It refuses a set of plants.

    def _fit(self, batch: Rollouts, counted: Array, std: Any, gamma: float) -> None:
        if gamma != self.gamma:
            self.gamma, self._oracle = gamma, Oracle(self._oracle.plant.replace(gamma=gamma))
        K = -self.policy.network.layers(self.policy.weights)[0]
        self._exact = self._oracle.values(K, action_std=std, horizon=self.horizon)

    def _values(self, batch: Rollouts) -> Array:
        return self._exact.value(batch.path, np.arange(batch.path.shape[1]))

    def q_values(self, batch: Rollouts) -> Array:
        return self._exact.q_value(batch.observations, batch.actions, np.arange(batch.costs.shape[1]))
