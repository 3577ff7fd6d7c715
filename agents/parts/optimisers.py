"""Rules that turn a gradient into a step downhill."""

import math
from dataclasses import dataclass

import numpy as np

from pgenvs import checks
from pgenvs.checks import Array

from .part import AUTO, Part


@dataclass(kw_only=True)
class AdaptiveStep(Part):
    """Lengthens steps while they agree with the recent ones, and shortens them when they undo them.

    Near an optimum that makes the step size fall like 1/updates, which averages the noise out. Far from
    one it cannot stall, as a fixed schedule would.

    Attributes:
        rate: The factor on the step is multiplied by exp(rate·trend·direction).
        memory: trend ← memory·trend + (1 − memory)·direction, for the unit vector along each step.
        least, most: The range of the factor.
        trust: A step goes at most this share as far as the agent explored.
    """

    rate: float = 1.2
    memory: float = 0.9
    least: float = 1e-3
    most: float = AUTO
    trust: float = AUTO

    saved = ("factor", "trend")

    def __post_init__(self) -> None:
        checks.number("rate", self.rate)
        checks.number("memory", self.memory, 0, 1)
        checks.number("least", self.least, above=True)
        self.factor = 1.0 if self.most is AUTO else min(1.0, checks.number("most", self.most, self.least))
        self.trend: Array | None = None

    def __call__(self, step: Array, explored: float) -> Array:
        """Return the step at the adapted length, given how far the agent explored."""
        length = math.sqrt(step @ step)
        if length == 0:
            return step
        direction = step / length
        trend = np.zeros(len(step)) if self.trend is None else self.trend
        self.factor = min(max(self.factor * math.exp(self.rate * (trend @ direction)), self.least), self.most)
        self.trend = self.memory * trend + (1 - self.memory) * direction
        return min(self.factor, self.trust * explored / length) * step


@dataclass(kw_only=True)
class Adam(Part):
    """Kingma and Ba's rule: the gradient's running mean over the root of its running mean square.

    Attributes:
        momentum, smoothing: β₁ and β₂.
        spike: A gradient is cut to this many times the usual length, so that one crash cannot wreck a network.
    """

    momentum: float = 0.9
    smoothing: float = 0.99
    spike: float = 2.0

    def __post_init__(self) -> None:
        self._mean: Array | float = 0.0
        self._square: Array | float = 0.0
        self._count = 0

    def __call__(self, gradient: Array) -> Array:
        """Return a direction uphill, whose entries are at most about 1."""
        usual = math.sqrt(np.sum(self._square) / (1 - self.smoothing**self._count)) if self._count else 0.0
        length = math.sqrt(gradient @ gradient)
        if length > self.spike * usual > 0:
            gradient = gradient * (self.spike * usual / length)
        self._count += 1
        self._mean = self.momentum * self._mean + (1 - self.momentum) * gradient
        self._square = self.smoothing * self._square + (1 - self.smoothing) * gradient * gradient
        mean = self._mean / (1 - self.momentum**self._count)
        size = np.sqrt(self._square / (1 - self.smoothing**self._count))
        direction: Array = mean / (size + np.finfo(gradient.dtype).tiny)
        return direction
