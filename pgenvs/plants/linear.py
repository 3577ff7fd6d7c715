"""Linear plants with quadratic cost."""

import functools
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from .. import checks
from ..checks import Array
from ..kernels import linear
from ..kernels.blas import compress
from .base import Dynamics, Start, check_size, root
from .continuous import sample

# From so many states and inputs on, BLAS starts threads of its own.
_BLAS_THREADS = 41


@dataclass(frozen=True, init=False, eq=False, repr=False)
class LinearPlant:
    """x⁺ = Ax + Bu + w and y = Cx + v, with stage cost xᵀQx + uᵀRu + 2xᵀNu.

    Args:
        A: (states, states).
        B: (states, inputs).
        Q: State weight; I by default. Here and for every weight and covariance, a number means number·I.
        R: Input weight; I by default.
        N: Cross weight (states, inputs); zero by default.
        W: Covariance of w; zero by default.
        Sigma0: Covariance of x₀; I by default.
        x0_mean: Mean of x₀; zero by default.
        gamma: Discount per step, in (0, 1].
        C: (outputs, states). Without C and V the controller sees the state.
        V: Covariance of v; zero by default.
        S: E[wₜvₜᵀ] (states, outputs); zero by default.
        dt: Says that the matrices are continuous-time, and gives the sampling period. The input is held,
            W, V and S are spectral densities, and the cost is the integral over each period. The
            attributes then show the sampled plant.
    """

    A: Array
    B: Array
    Q: Array
    R: Array
    N: Array
    W: Array
    Sigma0: Array
    x0_mean: Array
    gamma: float
    C: Array
    V: Array
    S: Array

    def __init__(
        self,
        A: Any,
        B: Any,
        Q: Any = 1.0,
        R: Any = 1.0,
        *,
        N: Any = None,
        W: Any = 0.0,
        Sigma0: Any = 1.0,
        x0_mean: Any = 0.0,
        gamma: float = 1.0,
        C: Any = None,
        V: Any = 0.0,
        S: Any = None,
        dt: float | None = None,
    ) -> None:
        # Single-precision matrices are symmetric and semidefinite only to their own round-off.
        single = any(getattr(M, "dtype", None) == np.float32 for M in (Q, R, N, W, V, S, Sigma0))
        tolerance = 1e-6 if single else checks.ROUND_OFF
        check_size("states", len(A) if isinstance(A, list | tuple) else max(np.shape(A), default=1))
        A, B = np.atleast_2d(checks.real_array("A", A)), checks.real_array("B", B)
        n = len(A)
        C = np.eye(n) if C is None else checks.real_array("C", C)
        if 0 in (A.size, B.size, C.size):
            raise ValueError(f"A, B and C cannot be empty; got shapes {A.shape}, {B.shape} and {C.shape}.")
        if A.shape != (n, n):
            raise ValueError(f"A must be square; got shape {A.shape}.")
        m, p = _other_side(B, n, 0), _other_side(C, n, 1)
        check_size("inputs or outputs", max(m, p))

        def square(name: str, value: Any, size: int, unit: str) -> Array:
            return checks.semidefinite(name, value, size, f"one row and column per {unit}", tolerance)

        def oblong(name: str, value: Any, shape: tuple[int, int], why: str) -> Array:
            return np.zeros(shape) if value is None else checks.matrix(name, value, shape, why)

        found = {
            "A": A,
            "B": oblong("B", B, (n, m), "one row per state"),
            "C": oblong("C", C, (p, n), "one column per state"),
            "Q": square("Q", Q, n, "state"),
            "R": square("R", R, m, "input"),
            "N": oblong("N", N, (n, m), "like B"),
            "W": square("W", W, n, "state"),
            "V": square("V", V, p, "output"),
            "S": oblong("S", S, (n, p), "one row per state and column per output"),
            "Sigma0": square("Sigma0", Sigma0, n, "state"),
            "x0_mean": checks.vector("x0_mean", x0_mean, n),
        }
        for first, cross, second in ("QNR", "WSV"):
            if found[cross].any():
                joint = np.block([[found[first], found[cross]], [found[cross].T, found[second]]])
                square(f"[[{first}, {cross}], [{cross}.T, {second}]]", joint, len(joint), "entry")
        if dt is not None:
            found |= sample(found, checks.number("dt", dt, above=True))
        for name, value in found.items():
            value.flags.writeable = False
            object.__setattr__(self, name, value)
        object.__setattr__(self, "gamma", checks.number("gamma", gamma, 0, 1, above=True))

    def __repr__(self) -> str:
        return f"LinearPlant(states={self.states}, inputs={self.inputs}, outputs={self.outputs}, {self.criterion} cost)"

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(LinearPlant, **self.arguments()), ()

    @property
    def states(self) -> int:
        """The length of x."""
        return len(self.A)

    @property
    def inputs(self) -> int:
        """The length of u."""
        return len(self.R)

    @property
    def outputs(self) -> int:
        """The length of y."""
        return len(self.C)

    @functools.cached_property
    def sees_state(self) -> bool:
        """Whether y = x."""
        return np.array_equal(self.C, np.eye(self.states)) and not self.V.any()

    @functools.cached_property
    def criterion(self) -> str:
        """ "discounted" if gamma < 1; else "average" with noise and "total" without."""
        if self.gamma < 1:
            return "discounted"
        return "average" if self.W.any() or self.V.any() else "total"

    def arguments(self) -> dict[str, Any]:
        """Return the keywords that build this plant again, less the sensor if it is the whole state."""
        skipped = ("C", "V", "S") if self.sees_state else ()
        return {field.name: getattr(self, field.name) for field in fields(self) if field.name not in skipped}

    def replace(self, **changes: Any) -> "LinearPlant":
        """Return a copy with some arguments changed."""
        return LinearPlant(**(self.arguments() | changes))

    def with_full_state(self) -> "LinearPlant":
        """Return the same plant with y = x."""
        return self if self.sees_state else self.replace(C=None, V=0.0, S=None)

    @functools.cached_property
    def dynamics(self) -> Dynamics:
        """The compiled form."""
        n, m = self.B.shape
        noise = root(np.block([[self.W, self.S], [self.S.T, self.V]])) if self.V.any() else root(self.W)
        noise = noise[:, noise.any(axis=0)]
        step = linear.StepMatrices(*map(compress, (self.A, self.B, noise[:n], self.Q, self.R, 2 * self.N.T)))
        sensor = linear.SensorMatrices(compress(self.C), compress(noise[n:]))
        transposed = self.A.T, self.B.T, 2 * self.Q, 2 * self.N, 2 * self.N.T, 2 * self.R
        step_back = linear.Kernel(linear.step_back, linear.StepBackMatrices(*map(compress, transposed)))
        sense_back = linear.Kernel(linear.sense_back, sensor._replace(C=compress(self.C.T)))
        return Dynamics(
            step=linear.Kernel(linear.step, step, step_back),
            sense=None if self.sees_state else linear.Kernel(linear.sense, sensor, sense_back),
            start=Start(mean=self.x0_mean, factor=root(self.Sigma0), half_width=np.zeros(n)),
            inputs=m,
            outputs=self.outputs,
            noises=noise.shape[1],
            noises_read=frozenset(range(noise.shape[1])),
            scratch=max(n, m),
            nanoseconds=n + (n + m) ** 2 / 15,
            uses_blas=n + m >= _BLAS_THREADS,
        )


def _other_side(M: Array, states: int, axis: int) -> int:
    """Count the inputs of B or the outputs of C, such that a transposed matrix is named as one."""
    if M.ndim < 2:
        return M.size if states == 1 else 1
    return int(M.shape[axis] if M.shape[axis] != states == M.shape[1 - axis] else M.shape[1 - axis])
