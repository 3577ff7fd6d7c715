"""The base of agents that see only each episode's total: they search among policies, not actions."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from pgenvs import checks
from pgenvs.checks import Array
from pgenvs.rollouts.batch import Rollouts

from .base import Agent
from .parts.part import AUTO
from .parts.policy import USUAL_INPUTS
from .parts.quadratic_critic import QuadraticCritic

# An episode has died out once the mean square of each observation is below this share of its peak.
DIED_OUT = 1e-3
# While the loop is stable, the parts learn only from every so many updates, since that takes longer than the update.
LONGEST_PAUSE = 8
# The default of `action_noise`, where there is any.
ACTION_NOISE = 0.5


class BlackBox(Agent):
    """An agent that needs only a cost per episode. A subclass writes `update` around `try_steps`.

    Attributes:
        objective: A function from recorded `Rollouts` to one cost per episode. It need not be a sum over
            steps. By default it is Σ γᵗ·cost.
        tail_cost: A `QuadraticCritic` that adds the cost past the end of each episode; by default on linear envs.
            Without it, the gain that is best for a short episode can be poor, or unstable.
        action_noise: Noise on the actions, as a share of the action scale. A policy that sees its past actions
            gets some by default, since without it they would tell nothing that its past measurements do not.
    """

    objective: Callable[[Rollouts], Any] | None = None
    tail_cost: QuadraticCritic | Literal[False] = AUTO
    action_noise: float = AUTO

    def try_steps(self, steps: Array, episodes: Any, seed: int | None = None) -> Array:
        """Return the cost of one episode for each step (count, size) away from the policy, in search coordinates.

        `episodes` and `seed` are those of `collect`.
        """
        weights = self.policy.weights + self.coordinates.to_weights(steps)
        std = self.action_noise * self.coordinates.scale if self.action_noise else None
        record = self._lingers or self.objective is not None or self.updates >= self._next_look
        return self.episode_costs(self.collect(episodes, action_std=std, weights=weights, seed=seed, record=record))

    def episode_costs(self, batch: Rollouts) -> Array:
        """Return Σ γᵗ·cost over the steps after the burn-in, plus the value at their end, less that at their start.

        While episodes die out within the time limit, there is no such value and no steady state: it is the plain sum.
        """
        if self.objective is not None:
            costs = checks.real_array("What objective returns", self.objective(batch))
            if costs.shape != batch.cost.shape:
                raise ValueError(f"objective must return one cost per episode, {batch.cost.shape}; got {costs.shape}.")
            return costs
        if not self._lingers:
            return batch.cost
        first, last = self.first_counted(batch), batch.costs.shape[1]
        weights = self.discount ** np.arange(last + 1)
        total: Array = batch.costs[:, first:] @ weights[first:-1]
        if self.tail_cost:
            before, after = (self.tail_cost.values_at(batch, [first, last]) * weights[[first, last]]).T
            total += after - before if first else after
        return total

    def adapt(self, batch: Rollouts) -> None:
        """Let the parts learn, if a pause has passed or the loop is not stable."""
        if self.updates < self._next_look and self.discount == self.gamma and self.episode_steps >= self._steps:
            return
        self._steps: int = self.episode_steps
        super().adapt(batch)
        if self.tail_cost or self.burn_in:
            sizes = np.mean(batch.path**2, axis=0)
            self._lingers = bool(np.any(sizes[-1] > DIED_OUT * sizes.max(axis=0)) and np.ptp(batch.costs) > 0)
        pause = min(2 + self.updates // LONGEST_PAUSE, LONGEST_PAUSE)
        if self.tail_cost and self._lingers:
            pause = min(pause, 1 + self.policy.window.size // 4)  # A small critic is cheap to keep fresh.
            self.tail_cost.fit(batch, self.counted(batch), self.action_noise * self.coordinates.scale, self.discount)
        self._next_look: int = self.updates + pause

    def ignored(self) -> dict[str, str]:
        names = [] if self.objective is None else ["tail_cost", "grow_horizon", "burn_in", "grow_discount"]
        return super().ignored() | dict.fromkeys(names, "objective scores whole episodes as they are")

    def choose_parts(self) -> None:
        super().choose_parts()
        facts = self.facts
        blind = facts.mask is not None and facts.needs_memory  # Its values are then rough, and mislead more than help.
        fits = facts.looks_linear and self.policy.window.size <= USUAL_INPUTS
        self.tail_cost = self.choose_part("tail_cost", QuadraticCritic, fits and not blind)
        if self.tail_cost:
            self.tail_cost.setup(facts, self.policy, self.gamma, self.horizon, self.rng)
        usual = ACTION_NOISE if self.policy.averages and facts.looks_linear else 0.0
        self.action_noise = checks.number("action_noise", self.choose("action_noise", usual))
        self._lingers = False  # Whether episodes still have a cost to tell apart when the time limit comes.
        self._next_look = 0
        self._steps = 0  # Per episode, at the last look.
