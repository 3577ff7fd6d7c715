"""A grid over a plant's states, which is finest around the goal."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..checks import Array
from ..kernels.interpolation import locate
from ..kernels.threads import split

# The density of points is 1 + FOCUS / (distance from the goal + CORE), with distances in half-widths of the axis.
# Near the goal values are small, and an even grid would blur them more than any noise does.
FOCUS, CORE = 0.04, 0.001


@dataclass(frozen=True, eq=False)
class Grid:
    """Points along each axis, from `low` to `high`.

    Attributes:
        focus: Where they are closest.
        periodic: Which states repeat, with the period high − low.
        points: How many per axis.
    """

    low: Array
    high: Array
    focus: Array
    periodic: Array
    points: int

    @cached_property
    def axes(self) -> Array:
        """(states, points). The focus is one of them, if it lies within."""
        axes = []
        for low, high, focus in zip(self.low, self.high, np.clip(self.focus, self.low, self.high), strict=True):
            half = (high - low) / 2
            distances = np.concatenate([[0], np.geomspace(1e-6, 2, 4000)])
            counts = distances + FOCUS * np.log1p(distances / CORE)
            below, above = np.interp([(focus - low) / half, (high - focus) / half], distances, counts)
            before = round((self.points - 1) * below / (below + above))
            left = np.interp(np.linspace(below, 0, before + 1), counts, distances)
            right = np.interp(np.linspace(0, above, self.points - before), counts, distances)
            axes.append(np.concatenate([focus - half * left[:-1], focus + half * right]))
            axes[-1][[0, -1]] = low, high
        return np.array(axes)

    @property
    def shape(self) -> Array:
        """The length of each axis."""
        return np.full(len(self.low), self.points)

    def states(self) -> Array:
        """Return every point (count, states), in the order of a flat table."""
        return np.stack(np.meshgrid(*self.axes, indexing="ij"), axis=-1).reshape(-1, len(self.low))

    def wrapped(self, x: Array) -> Array:
        """Return states (count, states) with the periodic ones brought within the grid."""
        x = np.array(x, order="C")
        for d in np.flatnonzero(self.periodic):
            period = self.high[d] - self.low[d]
            with np.errstate(invalid="ignore"):
                turned = x[:, d] - period * np.floor((x[:, d] - self.low[d]) / period)
            x[:, d] = np.clip(turned, self.low[d], self.high[d])
        return x

    def locate(self, x: Array) -> tuple[Array, Array]:
        """Return the cells and shares of `interpolation.locate`."""
        cells, shares = np.empty(len(x), np.int32), np.empty(x.shape, np.float32)
        split(locate, len(x), 15.0 * x.size, self.wrapped(x), self.axes, self.shape, cells, shares)
        return cells, shares
