"""A step size that finds itself."""

import math

import numpy as np

from pgenvs.checks import Array

_RATE = 0.4


class Pace:
    """Lengthens steps while they agree with the recent ones, and shortens them when they undo them.

    Near an optimum that makes the step size fall like 1/updates, which averages the noise out. Far from
    one it cannot stall, as a fixed schedule would.

    Args:
        size: The length of a step.
        least, most: The range of the factor.
    """

    def __init__(self, size: int, least: float, most: float) -> None:
        self.least, self.most, self.factor, self.trend = least, most, 1.0, np.zeros(size)

    def __call__(self, step: Array, longest: float) -> Array:
        """Return the step at the adapted length, which is at most `longest`."""
        length = math.sqrt(step @ step)
        if length == 0:
            return step
        self.factor = min(max(self.factor * math.exp(_RATE * (self.trend @ step) / length), self.least), self.most)
        self.trend = 0.9 * self.trend + step * (0.3 / length)
        return min(self.factor, longest / length) * step
