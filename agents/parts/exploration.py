"""How loudly to explore."""

from dataclasses import dataclass

import numpy as np

from pgenvs import checks
from pgenvs.checks import Array
from pgenvs.rollouts.batch import Rollouts

from .critics import Critic
from .part import AUTO, Part


@dataclass(kw_only=True)
class AdaptiveNoise(Part):
    """Explores harder while the plant's own noise drowns the exploration. A linear plant's best gain stays the same.

    Attributes:
        drowned: The noise grows while the critic leaves more than this share of the TD errors unexplained, and
            shrinks otherwise.
        rate: The factor by which it does so in one update.
        least, most: The range of the factor on `action_std`.
    """

    drowned: float = 0.7
    rate: float = 1.07
    least: float = AUTO
    most: float = AUTO

    saved = ("factor",)

    def __post_init__(self) -> None:
        checks.number("drowned", self.drowned, 0, 1)
        checks.number("rate", self.rate, 1)
        self.factor = self.least

    def fit(self, batch: Rollouts, counted: Array, critic: Critic) -> None:
        """Adapt the factor to the TD errors δ = c + γV⁺ − V of the counted steps. The actions explain Q − V of them."""
        values = critic.values(batch)
        outcomes = batch.costs + critic.gamma * values[:, 1:]
        errors, unexplained = outcomes - values[:, :-1], outcomes - critic.q_values(batch)
        louder = np.sum(np.abs(unexplained) * counted) > self.drowned * np.sum(np.abs(errors) * counted)
        self.factor = min(max(self.factor * self.rate if louder else self.factor / self.rate, self.least), self.most)
