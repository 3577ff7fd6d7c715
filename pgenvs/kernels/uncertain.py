"""The block functions of a set of linear plants. A lane's first parameter says which of them it runs.

Each function has `linear.py` apply the entries that all the plants share, and then looks up the others.
"""

from typing import Any, NamedTuple

import numpy as np

from ..checks import Array
from .intrinsics import arguments, call, unpack
from .jit import helper
from .table import Entry


class Terms(NamedTuple):
    """The entries of a matrix that differ between the plants. `values` is (entries, plants), flat.

    If `first` is above 0, each lane has a copy of its own values, from that row of p on. That is five times as fast.
    """

    rows: Array
    columns: Array
    values: Array
    first: int = 0

    @classmethod
    def split(cls, stack: Array) -> tuple[Array, "Terms"]:
        """Return what the matrices (plants, rows, columns) share, and the rest."""
        differs = np.any(stack != stack[0], axis=0)
        rows, columns = np.nonzero(differs)
        return np.where(differs, 0.0, stack[0]), cls(rows, columns, stack[:, differs].T)


class StepTerms(NamedTuple):
    """As `linear.StepMatrices`."""

    shared: Entry
    A: Terms
    B: Terms
    process: Terms
    Q: Terms
    R: Terms
    cross: Terms


class SensorTerms(NamedTuple):
    """As `linear.SensorMatrices`."""

    shared: Entry
    C: Terms
    noise: Terms


class StepBackTerms(NamedTuple):
    """As `linear.StepBackMatrices`."""

    shared: Entry
    A_T: Terms
    B_T: Terms
    xx: Terms
    xu: Terms
    ux: Terms
    uu: Terms


@helper
def _add(M: Terms, p: Array, X: Array, out: Array) -> None:
    """Add M·X to out."""
    for k in range(len(M.rows)):
        values, x, total = M.values[k * (len(M.values) // len(M.rows)) :], X[int(M.columns[k])], out[int(M.rows[k])]
        own = p[M.first + k if M.first else 0]
        if M.first:
            for i in range(len(x)):
                total[i] += own[i] * x[i]
        else:
            for i in range(len(x)):
                total[i] += values[np.uint64(own[i])] * x[i]


@helper
def _add_products(M: Terms, p: Array, X: Array, Y: Array, out: Array) -> None:
    """Add each entry of M times its rows of X and Y to its row of out. A single row of Y or out serves for all."""
    for k in range(len(M.rows)):
        values, row = M.values[k * (len(M.values) // len(M.rows)) :], int(M.rows[k])
        x, y, total = X[int(M.columns[k])], Y[min(row, len(Y) - 1)], out[min(row, len(out) - 1)]
        own = p[M.first + k if M.first else 0]
        if M.first:
            for i in range(len(x)):
                total[i] += own[i] * x[i] * y[i]
        else:
            for i in range(len(x)):
                total[i] += values[np.uint64(own[i])] * x[i] * y[i]


def step(table: Any) -> int:
    """As `linear.step`."""
    data, p, x, u, z, out = arguments(table, 6)
    M, n = unpack(data, StepTerms), len(x)
    call(M.shared.address, M.shared.data, p, x, u, z, out)
    after, cost = out[:n], out[n : n + 1]
    _add(M.A, p, x, after)
    _add(M.B, p, u, after)
    _add(M.process, p, z, after)
    _add_products(M.Q, p, x, x, cost)
    _add_products(M.R, p, u, u, cost)
    _add_products(M.cross, p, x, u, cost)
    return 0


def sense(table: Any) -> int:
    """As `linear.sense`."""
    data, p, x, u, z, y = arguments(table, 6)
    M = unpack(data, SensorTerms)
    call(M.shared.address, M.shared.data, p, x, u, z, y)
    _add(M.C, p, x, y)
    _add(M.noise, p, z, y)
    return 0


def step_back(table: Any) -> int:
    """As `linear.step_back`."""
    data, p, x, u, z, out, weights = arguments(table, 7)
    M, n, m = unpack(data, StepBackTerms), len(x), len(u)
    call(M.shared.address, M.shared.data, p, x, u, z, out, weights)
    in_x, in_u, of_cost = out[:n], out[n : n + m], weights[n : n + 1]
    _add(M.A_T, p, weights, in_x)
    _add(M.B_T, p, weights, in_u)
    _add_products(M.xx, p, x, of_cost, in_x)
    _add_products(M.xu, p, u, of_cost, in_x)
    _add_products(M.ux, p, x, of_cost, in_u)
    _add_products(M.uu, p, u, of_cost, in_u)
    return 0


def sense_back(table: Any) -> int:
    """As `linear.sense_back`."""
    data, p, x, u, z, out, weights = arguments(table, 7)
    M = unpack(data, SensorTerms)
    call(M.shared.address, M.shared.data, p, x, u, z, out, weights)
    _add(M.C, p, weights, out)
    return 0
