"""Linear plants with quadratic cost."""

import functools
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from .. import checks
from ..checks import Array
from .base import Dynamics, check_size
from .continuous import sample
from .linear_dynamics import linear_dynamics
from .wiring import Wiring

MAX_HORIZON = 1_000_000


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
        sampled: Says that the matrices are discrete-time after all, so that `dt` is only remembered.
        horizon: Episodes terminate after so many steps, and the cost is the sum over those.
        Qf: The weight of the state after the last of them; zero by default.
        mask: (inputs, outputs) True where a gain may be non-zero.
        wiring: `load_plant` sets this, if it has added states.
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
    dt: float | None
    horizon: int | None
    Qf: Array
    mask: Array | None
    wiring: Wiring | None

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
        sampled: bool = False,
        horizon: int | None = None,
        Qf: Any = None,
        mask: Any = None,
        wiring: Wiring | None = None,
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
            "Qf": np.zeros((n, n)) if Qf is None else square("Qf", Qf, n, "state"),
            "x0_mean": checks.vector("x0_mean", x0_mean, n),
        }
        for first, cross, second in ("QNR", "WSV"):
            if found[cross].any():
                joint = np.block([[found[first], found[cross]], [found[cross].T, found[second]]])
                square(f"[[{first}, {cross}], [{cross}.T, {second}]]", joint, len(joint), "entry")
        if Qf is not None and horizon is None:
            raise ValueError("Qf weights the state in which an episode ends, so it needs horizon=.")
        dt = None if dt is None else checks.number("dt", dt, above=True)
        if dt is not None and not sampled:
            found |= sample(found, dt)
        if mask is not None:
            found["mask"] = _checked_mask(mask, (m, p))
        for value in found.values():
            value.flags.writeable = False
        horizon = None if horizon is None else checks.count("horizon", horizon, 1, MAX_HORIZON)
        gamma = checks.number("gamma", gamma, 0, 1, above=True)
        self.__dict__.update({"mask": None} | found, gamma=gamma, dt=dt, horizon=horizon, wiring=wiring)

    def __repr__(self) -> str:
        return f"LinearPlant(states={self.states}, inputs={self.inputs}, outputs={self.outputs}, {self.criterion} cost)"

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(LinearPlant, **self.arguments(), dt=self.dt, sampled=True), ()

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
        """ "finite-horizon" with a horizon; else "discounted" if gamma < 1, "average" with noise, or "total"."""
        if self.horizon:
            return "finite-horizon"
        if self.gamma < 1:
            return "discounted"
        return "average" if self.W.any() or self.V.any() else "total"

    def arguments(self) -> dict[str, Any]:
        """Return the keywords that build this plant again, less `dt`, and the sensor if it is the whole state."""
        skipped = ("dt",) + ("C", "V", "S") * self.sees_state + ("Qf",) * (not self.Qf.any())
        values = {field.name: getattr(self, field.name) for field in fields(self) if field.name not in skipped}
        return {name: value for name, value in values.items() if value is not None}

    def recipe(self) -> dict[str, Any]:
        """Return what `load_plant` takes to build this plant again."""
        if self.wiring and self.wiring.recipe:
            return self.wiring.recipe
        return self.arguments() | ({"dt": self.dt, "time": "discrete"} if self.dt else {})

    @property
    def members(self) -> tuple["LinearPlant"]:
        """The plant alone, so that it can be treated as a `PlantSet`."""
        return (self,)

    def replace(self, **changes: Any) -> "LinearPlant":
        """Return a copy with some arguments changed."""
        arguments: dict[str, Any] = self.arguments() | ({"dt": self.dt, "sampled": True} if self.dt else {})
        if self.dt and "dt" in changes:
            raise ValueError(f"This plant has been sampled every {self.dt:g}, so it cannot take another dt.")
        if self.wiring:
            arguments["wiring"] = self.wiring._replace(recipe=None, front=None if "C" in changes else self.wiring.front)
        return LinearPlant(**(arguments | changes))

    def with_full_state(self) -> "LinearPlant":
        """Return the same plant with y = x."""
        return self if self.sees_state else self.replace(C=None, V=0.0, S=None, mask=None)

    @property
    def signals(self) -> list[int]:
        """The states of a reference or a disturbance."""
        return self.wiring.signals.tolist() if self.wiring else []

    def bare_loop(self) -> "LinearPlant":
        """Return what robustness is about: no signals, discount, horizon or sensor noise, and W = I if it was 0."""
        kept = np.delete(np.arange(self.states), self.signals)
        A, Q, W = (M[np.ix_(kept, kept)] for M in (self.A, self.Q, self.W))
        rest: Any = {"N": self.N[kept], "W": W if W.any() else 1.0, "C": self.C[:, kept], "mask": self.mask}
        return LinearPlant(A, self.B[kept], Q, self.R, **rest, dt=self.dt, sampled=True)

    @functools.cached_property
    def dynamics(self) -> Dynamics:
        """The compiled form."""
        return linear_dynamics(self.members)


def _checked_mask(mask: Any, shape: tuple[int, int]) -> Array:
    found = checks.matrix("mask", mask, shape, "like the gain: one row per input and column per observation")
    if not np.isin(found, (0, 1)).all() or not found.any():
        raise ValueError("mask must hold only True and False, and at least one True.")
    return found.astype(bool)


def _other_side(M: Array, states: int, axis: int) -> int:
    """Count the inputs of B or the outputs of C, such that a transposed matrix is named as one."""
    if M.ndim < 2:
        return M.size if states == 1 else 1
    return int(M.shape[axis] if M.shape[axis] != states == M.shape[1 - axis] else M.shape[1 - axis])
