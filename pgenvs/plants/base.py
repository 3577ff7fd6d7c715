"""What the simulator needs of a plant."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..checks import Array, is_diagonal
from ..kernels.arrays import copy
from ..kernels.jit import address_of, call, kernel

MAX_STATES = 2000
REASONS = 16


@dataclass(frozen=True)
class Dynamics:
    """A plant as three lane functions, `function(parameters, x, u, z, out) -> status`.

    Every array but `parameters` has shape (rows, lanes). z holds this step's standard normals, the same for
    `observe` and for the `step` that follows it. A status other than 0 stops the simulation:
    it is a reason below `REASONS`, plus `REASONS` times the lane.

    Attributes:
        step: Writes the next state to `out[:states]` and the cost to `out[states]`. `scratch` more rows
            are free to use. On a nonlinear plant the cost's row first says which lanes have frozen.
        observe: Writes the measurement.
        scene: Writes five rows per shape: the two ends of a capsule (x, y, x, y) and its radius.
        noises: The rows of z.
        start: x₀ = start + start_factor·(normals) + start_spread·(uniform on [−1, 1]).
        action_limit: Actions are clipped to ± this; inf on linear plants.
        nanoseconds: A rough time per lane and step, to decide on threads.
        explain: Turns a reason and a place into the error to raise.
    """

    step: Callable[..., int]
    observe: Callable[..., int]
    scene: Callable[..., int]
    parameters: Array
    observations: int
    noises: int
    start: Array
    start_factor: Array
    start_spread: Array
    action_limit: Array
    scratch: int = 0
    nanoseconds: float = 10.0
    explain: Callable[[int, str], Exception] = RuntimeError

    def apply(self, name: str, x: Array, u: Array, z: Array) -> Array:
        """Run "step" or "observe" at given points, one a row. A step's last column is the cost."""
        rows = len(self.start) + 1 if name == "step" else self.observations
        out = np.zeros((rows + self.scratch * (name == "step"), len(x)))
        x_, u_, z_ = (np.array(points.T, float, order="C") for points in (x, u, z))
        if status := _call(address_of(getattr(self, name)), self.parameters, x_, u_, z_, out):
            raise self.explain(status % REASONS, f"at x = {x[status // REASONS]}")
        return out[:rows].T


@kernel
def _call(address: int, parameters: Array, x: Array, u: Array, z: Array, out: Array) -> int:
    status: int = call(address, parameters, x, u, z, out)
    return status


def observe_state(p: Array, x: Array, u: Array, z: Array, y: Array) -> int:
    """The sensor y = x."""
    copy(x, y)
    return 0


def root(covariance: Array) -> Array:
    """Return a square F with F·Fᵀ = covariance, accurate in each row's own units."""
    scale = np.sqrt(np.maximum(np.diag(covariance), 0))
    if is_diagonal(covariance):
        return np.diag(scale)
    safe = np.where(scale > 0, scale, 1)
    values, vectors = np.linalg.eigh(covariance / np.outer(safe, safe))
    values[values < len(values) * 1e-15] = 0
    # The symmetric root is unique, so a seed means the same episode whichever way LAPACK signs the vectors.
    factor: Array = scale[:, None] * (vectors * np.sqrt(values)) @ vectors.T
    return factor


def check_size(name: str, size: int) -> None:
    """Refuse a plant that would take hours to solve."""
    if size > MAX_STATES:
        raise ValueError(f"A plant can have at most {MAX_STATES:,} {name}; got {size:,}.")
