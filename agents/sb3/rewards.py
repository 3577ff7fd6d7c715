"""The scale of rewards, as an SB3 critic needs it."""

import math
from dataclasses import dataclass

import numpy as np

from pgenvs.rollouts.batch import Rollouts

from ..estimators import sum_ahead
from ..parts.part import Part


@dataclass(kw_only=True)
class RewardScale(Part):
    """SB3 sees (reward − centre) / scale, so that its values are about 1 in any units.

    Attributes:
        centred: Whether to subtract the reward of a calm step. That is harmless if no episode terminates, and
            keeps a constant of 1/(1 − γ) steps' worth from drowning the rest of the value.
    """

    centred: bool

    saved = ("centre", "scale", "fitted")

    def __post_init__(self) -> None:
        self.centre = 0.0
        self.scale = 1.0
        self.fitted = False

    def fit(self, batch: Rollouts, first: int, gamma: float) -> None:
        """Measure the steps from `first` on. The scale moves half way, in ratio, to the discounted returns' peak."""
        costs, alive = batch.costs[:, first:], batch.alive[:, first:]
        if self.centred:
            self.centre = -float(np.quantile(costs.sum(axis=0) / alive.sum(axis=0), 0.25))
        returns = sum_ahead((costs + self.centre) * alive, gamma)
        size = math.sqrt(np.max(np.mean((returns * gamma ** np.arange(costs.shape[1])) ** 2, axis=0))) or self.scale
        self.scale = math.sqrt(self.scale * size) if self.fitted else size
        self.fitted = True
