"""The last few measurements, side by side."""

from typing import Any

import numpy as np

from .. import checks
from ..checks import Array
from .base import Moment


class History:
    """Reads [yₜ; yₜ₋₁; …], with zeros for the time before the episode."""

    dtype: Any = np.float64
    low: Any = -np.inf
    high: Any = np.inf
    remembers = True

    def __init__(self, inner: tuple[int, ...], length: int) -> None:
        if len(inner) != 1:
            raise ValueError(f"History needs flat observations; got shape {inner}. Stack images with frames=.")
        self.length = checks.count("length", length, 1, 1000)
        self.shape: tuple[int, ...] = (inner[0] * self.length,)

    def read(self, observations: Array, moment: Moment, previous: Array | None) -> Array:
        """Return the stacked measurements."""
        size = observations.shape[1]
        stacked = np.zeros((len(observations), *self.shape))
        stacked[:, :size] = observations
        if previous is not None:
            np.copyto(stacked[:, size:], previous[:, :-size], where=moment.steps[:, None] > 0)
        return stacked
