"""Multilinear interpolation in a table of three axes, and the sweep of dynamic programming that is built on it."""

import numpy as np

from ..checks import Array
from .jit import inline, kernel

# In place of a cell: the point lies off the grid; or the episode has ended there.
OUTSIDE, ENDED = -1, -2


@kernel
def locate(first: int, last: int, points: Array, axes: Array, shape: Array, cells: Array, shares: Array) -> int:
    """Find each point's cell, as the flat index of its lowest corner, and how far into the cell it lies.

    Args:
        first, last: The points to do.
        points: (count, states).
        axes: (states, longest) The grid's coordinates, in rising order.
        shape: The length of each axis.
        cells: (count,) The result.
        shares: (count, states) The result.
    """
    for i in range(first, last):
        cell, inside = 0, True
        for d in range(len(shape)):
            x, low, high = points[i, d], 0, shape[d] - 1
            inside &= (x >= axes[d, low]) & (x <= axes[d, high])
            while high - low > 1:
                middle = (low + high) >> 1
                above = x >= axes[d, middle]
                low = middle if above else low
                high = high if above else middle
            cell = cell * shape[d] + low
            shares[i, d] = (x - axes[d, low]) / (axes[d, low + 1] - axes[d, low])
        cells[i] = cell if inside else OUTSIDE
    return 0


@inline
def _along_last(table: Array, cell: int, share: float) -> float:
    low: float = table[np.uint64(cell)]
    return low + share * (float(table[np.uint64(cell + 1)]) - low)


@inline
def _along_last_two(table: Array, cell: int, stride: int, second: float, last: float) -> float:
    low = _along_last(table, cell, last)
    return low + second * (_along_last(table, cell + stride, last) - low)


@inline
def _value(table: Array, shape: Array, outside: float, cell: int, shares: Array, i: np.uint64) -> float:
    if cell < 0:
        return outside if cell == OUTSIDE else 0.0
    if len(shape) == 1:
        return _along_last(table, cell, shares[i, 0])
    if len(shape) == 2:
        return _along_last_two(table, cell, shape[1], shares[i, 0], shares[i, 1])
    low = _along_last_two(table, cell, shape[2], shares[i, 1], shares[i, 2])
    high = _along_last_two(table, cell + shape[1] * shape[2], shape[2], shares[i, 1], shares[i, 2])
    return float(low + shares[i, 0] * (high - low))


@kernel
def sweep(
    first: int,
    last: int,
    table: Array,
    shape: Array,
    outside: float,
    gamma: float,
    costs: Array,
    cells: Array,
    shares: Array,
    out: Array,
) -> int:
    """Set out[state] to the least, over actions, of cost + γ·(the table's mean at the next states).

    Args:
        first, last: The states to do.
        table: Flat values on the grid.
        shape: The grid's.
        outside: The value off the grid.
        gamma: The discount.
        costs: (states, actions).
        cells, shares: From `locate`, for each state, action and noise in that order.
        out: The result.
    """
    actions, noises = costs.shape[1], len(cells) // costs.size
    weight = gamma / noises
    for state in range(first, last):
        best, i = np.inf, state * actions * noises
        for action in range(actions):
            total = 0.0
            for _ in range(noises):
                total += _value(table, shape, outside, cells[np.uint64(i)], shares, np.uint64(i))
                i += 1
            best = min(best, costs[state, action] + weight * total)
        out[state] = best
    return 0
