"""What the engine needs of a plant."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..checks import Array, is_diagonal
from ..kernels.lanewise import LaneFunction
from ..kernels.linear import Kernel
from ..kernels.pullback import Pullback

MAX_STATES = 2000


@dataclass(frozen=True, eq=False, kw_only=True)
class Start:
    """x₀ = mean + factor·(standard normals) + half_width·(uniform on [−1, 1])."""

    mean: Array
    factor: Array
    half_width: Array

    @property
    def covariance(self) -> Array:
        """That of x₀."""
        covariance: Array = self.factor @ self.factor.T + np.diag(self.half_width**2 / 3)
        return covariance

    @property
    def typical(self) -> Array:
        """The root mean square of each state, or of the largest where that is zero."""
        size = np.sqrt(self.mean**2 + np.diag(self.covariance))
        return np.where(size > 0, size, size.max() or 1)

    def sample(self, rng: np.random.Generator, count: int) -> Array:
        """Return states (count, states)."""
        shape = count, len(self.mean)
        states: Array = self.mean + rng.standard_normal(shape) @ self.factor.T
        return states + self.half_width * rng.uniform(-1, 1, shape)


@dataclass(frozen=True, eq=False, kw_only=True)
class Dynamics:
    """A plant as block functions (see `kernels/table.py`).

    z holds this step's standard normals, the same for `sense` and for the `step` that follows it.

    Attributes:
        step: Gives the next state and then the cost. It may use `scratch` more rows.
        sense: Gives the observation. None if that is the state.
        terminates: Gives 1 where the episode ends.
        start_box: Gives the mean and the half-width of x₀, if they depend on p.
        lazy: More functions for `apply`, which compile on first use.
        noises: The rows of z.
        noises_read: Those of them that the functions use.
        box: The lowest and the highest action. A linear plant has none of its own.
        clips: Whether actions are clipped to it.
        ranges: For each row of p, the parameter's name and the range that it is drawn from.
        whole_parameters: Whether only the whole part of a parameter counts.
        own_entries: More rows of p, for each value of the first parameter.
        own_means, own_factors: If not empty, these replace those of `start`, for each value of the first parameter.
        last_step: If above 0, episodes terminate after so many steps, and then pay xᵀ·weight·x.
        final_weights: That weight, for each value of the first parameter.
        termination_cost: Added to the cost of the step that ends an episode.
        nanoseconds: A rough time per lane and step, to decide on threads; 0 if it runs in Python.
        uses_blas: Whether its products are large enough for BLAS to start threads.
    """

    step: LaneFunction | Kernel
    sense: LaneFunction | Kernel | None
    terminates: LaneFunction | None = None
    start_box: LaneFunction | None = None
    lazy: dict[str, Callable[[], LaneFunction]] = field(default_factory=dict)
    start: Start
    inputs: int
    outputs: int
    noises: int
    noises_read: frozenset[int]
    box: tuple[Array, Array] = (np.zeros(0), np.zeros(0))
    clips: bool = False
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    whole_parameters: bool = False
    own_entries: Array = field(default_factory=lambda: np.zeros((1, 0)))
    own_means: Array = field(default_factory=lambda: np.zeros(0))
    own_factors: Array = field(default_factory=lambda: np.zeros(0))
    last_step: int = 0
    final_weights: Array = field(default_factory=lambda: np.zeros(0))
    termination_cost: float = 0.0
    scratch: int = 0
    nanoseconds: float
    uses_blas: bool = False

    @property
    def states(self) -> int:
        """The length of x."""
        return len(self.start.mean)

    @property
    def may_terminate(self) -> bool:
        """Whether the plant itself can end an episode."""
        return self.terminates is not None or self.last_step > 0

    @property
    def nominal(self) -> Array:
        """The middle of each range."""
        return np.array([(low + high) / 2 for low, high in self.ranges.values()])

    def apply(self, name: str, x: Array, u: Array, z: Array, p: Array | None = None) -> Array:
        """Run a function of a nonlinear plant at given points, one a row. A step's last column is the cost."""
        function = self.lazy[name]() if name in self.lazy else getattr(self, name)
        p = np.tile(self.nominal, (len(x), 1)) if p is None else p
        results: Array = x.copy() if function is None else function(p, x, u, z)
        return results

    def clipped(self, u: Array) -> Array:
        """Return actions as they are applied."""
        return np.clip(u, *self.box) if self.clips else u

    @functools.cached_property
    def derivatives(self) -> dict[str, Any]:
        """For "step" and "sense", the block function that gives its derivative, or None."""
        functions = {"step": self.step, "sense": self.sense}
        return {k: Pullback(f) if isinstance(f, LaneFunction) else f and f.derivative for k, f in functions.items()}

    def jacobians(self, name: str, x: Array, u: Array, z: Array) -> list[Array]:
        """Return the derivatives of `apply` in x, in u and in z, each with shape (points, results, entries)."""
        n, m, pullback = self.states, self.inputs, self.derivatives[name]
        if pullback is None:
            whole = np.tile(np.eye(n, n + m + self.noises), (len(x), 1, 1))
        else:
            whole = pullback.jacobian(np.tile(self.nominal, (len(x), 1)), x, u, z)
        return np.split(whole, [n, n + m], axis=2)

    def explain(self, place: str) -> BaseException | None:
        """Return the error of a function that failed when compiled code asked it in Python, if one did."""
        functions = [self.step, self.sense, self.terminates, self.start_box]
        errors = [each.explain(place) for each in functions if isinstance(each, LaneFunction)]
        return next(filter(None, errors), None)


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
