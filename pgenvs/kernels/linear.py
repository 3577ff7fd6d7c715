"""The block functions of linear plants. They take matrices of any size, so they compile once for all of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..checks import Array
from .arrays import fill, flush, pack
from .blas import apply, each_product
from .intrinsics import arguments, as_whole_numbers, copy, unpack
from .jit import address_of, helper, inline
from .table import Entry


@dataclass(frozen=True)
class Kernel:
    """One of these functions, with its matrices, and the function that gives its derivative."""

    function: Callable[..., int]
    matrices: Any
    derivative: "Kernel | None" = None

    @property
    def entry(self) -> Entry:
        """How the engine calls it."""
        return Entry(address_of(self.function), data=pack(self.matrices))


class StepMatrices(NamedTuple):
    """x⁺ = Ax + Bu + process·z, with cost xᵀQx + uᵀRu + uᵀ·cross·x. Each is from `compress`."""

    A: Array
    B: Array
    process: Array
    Q: Array
    R: Array
    cross: Array


class SensorMatrices(NamedTuple):
    """y = Cx + noise·z. Each is from `compress`."""

    C: Array
    noise: Array


class StepBackMatrices(NamedTuple):
    """Aᵀ and Bᵀ, and the blocks of the cost's Hessian in (x, u). Each is from `compress`."""

    A_T: Array
    B_T: Array
    xx: Array
    xu: Array
    ux: Array
    uu: Array


class RegretMatrices(NamedTuple):
    """Regret = ‖√H·(u + K·x̂ + J·e)‖², with e = y − Cx̂ and x̂⁺ = Ax̂ + Bu + Le. If there is no filter, x̂ = x.

    `root_H_J` and `L` have a matrix per step, and the others are from `compress`.
    """

    root_H: Array
    root_H_K: Array
    A: Array
    B: Array
    minus_C: Array
    root_H_J: Array
    L: Array


@inline
def _add_form(M: Array, X: Array, Y: Array, spare: Array, cost: Array) -> None:
    """Add each lane's YᵀMX to its cost."""
    if len(M) == len(X) == len(Y):
        for r in range(len(M)):
            weight = M[r]
            for i in range(X.shape[1]):
                cost[0, i] += weight * X[r, i] * Y[r, i]
    elif len(M):
        apply(M, X, spare[: len(Y)], 0.0)
        each_product(Y, spare[: len(Y)], cost, 1.0)


def step(table: Any) -> int:
    """Write the next state and the cost. It needs max(states, inputs) more rows of `out`."""
    data, _, x, u, z, out = arguments(table, 6)
    M, n = unpack(data, StepMatrices), len(x)
    after, cost, spare = out[:n], out[n : n + 1], out[n + 1 :]
    apply(M.A, x, after, 0.0)
    apply(M.B, u, after, 1.0)
    if len(z):
        apply(M.process, z, after, 1.0)
    fill(cost, 0.0)
    _add_form(M.Q, x, x, spare, cost)
    _add_form(M.R, u, u, spare, cost)
    _add_form(M.cross, x, u, spare, cost)
    return 0


def sense(table: Any) -> int:
    """Write the measurement."""
    data, _, x, _, z, y = arguments(table, 6)
    M = unpack(data, SensorMatrices)
    apply(M.C, x, y, 0.0)
    apply(M.noise, z, y, 1.0)
    return 0


def step_back(table: Any) -> int:
    """Write the derivatives in x and u of the weighted next state and cost."""
    data, _, x, u, _, out, weights = arguments(table, 7)
    M, n, m = unpack(data, StepBackMatrices), len(x), len(u)
    in_x, in_u = out[:n], out[n : n + m]
    apply(M.xx, x, in_x, 0.0)
    apply(M.xu, u, in_x, 1.0)
    apply(M.ux, x, in_u, 0.0)
    apply(M.uu, u, in_u, 1.0)
    for r in range(n + m):
        for i in range(x.shape[1]):
            out[r, i] *= weights[n, i]
    apply(M.A_T, weights[:n], in_x, 1.0)
    apply(M.B_T, weights[:n], in_u, 1.0)
    return 0


def sense_back(table: Any) -> int:
    """Write the derivative in x of the weighted measurement. Its matrices are `SensorMatrices` with Cᵀ."""
    data, _, x, _, _, out, weights = arguments(table, 7)
    return apply(unpack(data, SensorMatrices).C, weights, out[: len(x)], 0.0)


@helper
def _add_scheduled(matrices: Array, steps: Array, X: Array, out: Array) -> None:
    """Add matrices[step]·X to out, where each lane has its own step and the last matrix holds."""
    rows, columns = len(out), len(X)
    length = len(matrices) // (rows * columns)
    if length == 1:
        apply(matrices, X, out, 1.0)
        return
    for i in range(len(steps)):
        first = min(steps[i], length - 1) * rows * columns
        for r in range(rows):
            total = out[r, i]
            for k in range(columns):
                total += matrices[first + r * columns + k] * X[k, i]
            out[r, i] = total


def regret(table: Any) -> int:
    """Write the regret, and move the estimate. It needs inputs + outputs + states rows of `spare`."""
    data, _, x, u, y, out, steps, estimate, spare = arguments(table, 9)
    M, m, p = unpack(data, RegretMatrices), len(u), len(y)
    miss, innovation, following = spare[:m], spare[m : m + p], spare[m + p : m + p + len(estimate)]
    apply(M.root_H, u, miss, 0.0)
    apply(M.root_H_K, estimate if len(estimate) else x, miss, 1.0)
    if len(estimate):
        copy(y, innovation)
        apply(M.minus_C, estimate, innovation, 1.0)
        _add_scheduled(M.root_H_J, as_whole_numbers(steps), innovation, miss)
        apply(M.A, estimate, following, 0.0)
        apply(M.B, u, following, 1.0)
        _add_scheduled(M.L, as_whole_numbers(steps), innovation, following)
        for i in range(following.size):
            estimate.flat[i] = flush(following.flat[i])
    return each_product(miss, miss, out, 0.0)
