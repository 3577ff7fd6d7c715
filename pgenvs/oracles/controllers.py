"""Linear controllers. Each is static output feedback on an augmented plant."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from .. import checks
from ..checks import Array
from ..plants.base import MAX_STATES
from ..plants.linear import LinearPlant
from ..plants.sources import is_system


@dataclass(frozen=True, init=False, eq=False)
class DynamicController:
    """ξ⁺ = Aξ + By and u = Cξ + Dy, from ξ₀ = 0. A static gain K is D = −K."""

    A: Array
    B: Array
    C: Array
    D: Array

    def __init__(self, A: Any, B: Any, C: Any, D: Any) -> None:
        A, D = np.atleast_2d(checks.real_array("A", A), checks.real_array("D", D))
        k, (m, p) = len(A), D.shape[-2:]
        self.__dict__.update(
            A=checks.matrix("A", A, (k, k), "square"),
            B=checks.matrix("B", B, (k, p), "one row per row of A and column per column of D"),
            C=checks.matrix("C", C, (m, k), "one row per row of D and column per row of A"),
            D=checks.matrix("D", D, (m, p), "one row per input"),
        )

    @property
    def block(self) -> Array:
        """The matrix [[D, C], [B, A]], which maps [y; ξ] to [u; ξ⁺]."""
        return np.block([[self.D, self.C], [self.B, self.A]])

    @classmethod
    def from_block(cls, block: Array, order: int) -> "DynamicController":
        """Split [[D, C], [B, A]], where A is (order, order). A gradient may hold inf."""
        controller = object.__new__(cls)
        m, p = len(block) - order, block.shape[1] - order
        controller.__dict__.update(A=block[m:, p:], B=block[m:, :p], C=block[:m, p:], D=block[:m, :p])
        return controller


@dataclass(frozen=True, eq=False)
class HistoryController:
    """u = −K·[yₜ; yₜ₋₁; …] over `length` measurements, with zeros before the first. K may be a stack."""

    K: Any
    length: int


@dataclass(frozen=True, eq=False)
class TimeVaryingGain:
    """u = −gains[t]·y. The last gain holds from then on.

    With `start`, the controller has a state: [u; ξ⁺] = −gains[t]·[y; ξ] from ξ₀ = start.
    """

    gains: Any
    start: Any = ()

    def __getitem__(self, t: int) -> Array:
        gain: Array = self.gains[t]
        return gain

    def at(self, t: int) -> Any:
        """Return the gain of one step; or if there is a state, its `DynamicController`, which starts from rest."""
        gain = np.asarray(self.gains[t], float)
        return DynamicController.from_block(-gain, len(self.start)) if len(self.start) else gain

    def __len__(self) -> int:
        return len(self.gains)


ONE_CONTROLLER = (
    "This needs one controller that does not vary with time, and starts from rest. Of a TimeVaryingGain K, "
    "K.at(0) is that of the first step, and K.at(-1) that of the last."
)
CONTROLLERS = (DynamicController, HistoryController, TimeVaryingGain)


class Feedback(NamedTuple):
    """Any linear controller as [u; ξ⁺] = −gain·[yₜ; …; yₜ₋ₕ₊₁; ξ], from ξ₀ = start.

    `gain` is a matrix or a stack, whose first axis is time if `by_time`.
    """

    gain: Array
    history: int = 1
    start: Array = np.zeros(0)
    by_time: bool = False


def is_dynamic(controller: Any) -> bool:
    """Say whether a controller is given as a system from y to u, and so without the minus of u = −Ky."""
    return isinstance(controller, DynamicController) or is_system(controller)


def from_system(controller: Any, dt: float | None) -> Any:
    """Return a model from y to u as a `DynamicController` for a plant with this dt, and anything else as it is."""
    if not is_system(controller):
        return controller
    model, own = controller if hasattr(controller, "A") else controller.to_ss(), controller.dt
    if np.size(model.A):
        if own == 0 or (own is None and type(model).__module__.startswith("scipy")):
            raise ValueError(
                f"This controller is continuous-time. Sample it first: control.c2d(controller, {dt or 'dt'})."
            )
        if dt and own is not None and own is not True and not math.isclose(own, dt, rel_tol=1e-6):
            raise ValueError(f"This controller is sampled every {own:g}, and the plant every {dt:g}.")
    block = checks.real_array("The controller", np.block([[model.D, model.C], [model.B, model.A]]))
    return DynamicController.from_block(block, len(model.A))


def as_feedback(controller: Any, inputs: int, outputs: int) -> Feedback:
    """Check a controller against a plant's sizes."""
    why = "one row per input"
    if isinstance(controller, Feedback):
        return controller
    if not isinstance(controller, CONTROLLERS):
        return Feedback(checks.matrix("K", controller, (inputs, outputs), why, stack=True))
    if isinstance(controller, HistoryController):
        length = checks.count("length", controller.length)
        return Feedback(checks.matrix("K", controller.K, (inputs, length * outputs), why, stack=True), length)
    if isinstance(controller, DynamicController):
        checks.matrix("D", controller.D, (inputs, outputs), why)
        return Feedback(-checks.real_array("The controller", controller.block), start=np.zeros(len(controller.A)))
    start = checks.real_array("start", controller.start).ravel()
    shape = (inputs + len(start), outputs + len(start))
    gains = checks.matrix("gains", controller.gains, shape, why, stack=True)
    if gains.ndim != 3 or not len(gains):
        raise ValueError(f"gains must have shape (steps, {shape[0]}, {shape[1]}); got {gains.shape}.")
    return Feedback(gains, start=start, by_time=True)


class System(NamedTuple):
    """The matrices of a plant, unchecked. M0 is the second moment of x₀."""

    A: Array
    B: Array
    C: Array
    Q: Array
    R: Array
    N: Array
    W: Array
    V: Array
    S: Array
    M0: Array


def without(states: Any, M: Array) -> Array:
    """Return square matrices (..., n, n) less the rows and columns of some states."""
    return np.delete(np.delete(M, states, -1), states, -2) if len(states) else M


def augment(plant: LinearPlant, history: int = 1, start: Array = Feedback._field_defaults["start"]) -> System:
    """Return the plant on which a `Feedback` is the static gain u = −Ky.

    Its state is [x; past measurements; ξ], its input [u; ξ⁺], and its output [y; past measurements; ξ].
    """
    (n, m), p, k = plant.B.shape, plant.outputs, len(start)
    past = (history - 1) * p
    extra = past + k
    if extra > MAX_STATES:
        raise ValueError(
            f"The oracle takes controllers that remember at most {MAX_STATES:,} numbers; this one has {extra:,}."
        )
    A, B = np.pad(plant.A, (0, extra)), np.pad(plant.B, ((0, extra), (0, k)))
    C = block_diag(plant.C, np.eye(extra))
    A[n : n + past] = C[:past]
    B[n + past :, m:] = np.eye(k)
    # Sensor noise enters the stored measurement, so it is also process noise.
    mixing = np.eye(n + extra, n + p) * (np.arange(n + extra) < n + past)[:, None]
    noise = np.block([[plant.W, plant.S], [plant.S.T, plant.V]])
    mean = np.concatenate([plant.x0_mean, np.zeros(past), start])
    matrices = (
        A,
        B,
        C,
        np.pad(plant.Q, (0, extra)),
        np.pad(plant.R, (0, k)),
        np.pad(plant.N, ((0, extra), (0, k))),
        mixing @ noise @ mixing.T if past else np.pad(plant.W, (0, extra)),
        np.pad(plant.V, (0, extra)),
        np.pad(mixing @ noise[:, n:] if past else np.pad(plant.S, ((0, extra), (0, 0))), ((0, 0), (0, extra))),
        np.pad(plant.Sigma0, (0, extra)) + np.outer(mean, mean),
    )
    return System(*(np.array(M, order="C") for M in matrices))
