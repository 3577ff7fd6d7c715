"""What the nonlinear plants share: checked parameters, a goal, an integrator and the linearisation."""

import functools
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from .. import checks
from ..checks import Array
from ..kernels.arrays import copy
from ..kernels.jit import helper, inline
from .base import Dynamics
from .linear import LinearPlant
from .scenes import Look


@dataclass(frozen=True, kw_only=True, eq=False)
class NonlinearPlant:
    """x⁺ = f(x, u, w) and y = g(x, e).

    Attributes:
        observe: "sensors" for the noisy partial measurement, or "state" for the whole state without noise.
        noise: Scales every process and sensor noise; 0 turns them off.
        gamma: Discount per step.
    """

    observe: str = "sensors"
    noise: float = 1.0
    gamma: float = 1.0

    # Parameters that must be above zero; the other numbers may be zero.
    positive: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        checks.choice("observe", self.observe, ("sensors", "state"))
        checks.number("gamma", self.gamma, 0, 1, above=True)
        for field in fields(self):
            if field.type is float:
                value = checks.number(field.name, getattr(self, field.name), above=field.name in self.positive)
                object.__setattr__(self, field.name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @functools.cached_property
    def dynamics(self) -> Dynamics:
        """The compiled form."""
        return self._build()

    def _build(self) -> Dynamics:
        raise NotImplementedError

    @property
    def sees_state(self) -> bool:
        """Whether the observation tells the whole state."""
        return self.observe == "state"

    @property
    def look(self) -> Look:
        """How it is drawn."""
        raise NotImplementedError

    @property
    def state_limit(self) -> Array:
        """A lane freezes beyond this."""
        return np.full(len(self.dynamics.start), 1e5)

    @property
    def equilibrium(self) -> tuple[Array, Array] | None:
        """The goal state and the action that holds it, if the plant is smooth there."""
        return np.zeros(len(self.dynamics.start)), np.zeros(len(self.dynamics.action_limit))

    def error(self, x: Array) -> Array:
        """Return x (episodes, states) less the goal, with angles wrapped."""
        return x

    def steer(self, x: Array, local: Array) -> Array:
        """Return the reference controller's action at states x, given the action of the local LQR."""
        return local

    def linearise(self, *, sensors: bool = False) -> LinearPlant:
        """Return the linear-quadratic problem in x − goal, by central differences of the simulator.

        Args:
            sensors: Whether to include C and V. Without them the controller sees the state.
        """
        if self.equilibrium is None:
            raise ValueError("This plant has no smooth goal to linearise at.")
        d = self.dynamics
        n, m = len(d.start), len(d.action_limit)
        centre = np.concatenate([*self.equilibrium, np.zeros(d.noises)])
        spread = d.start_factor @ d.start_factor.T + np.diag(d.start_spread**2 / 3)
        units = np.concatenate([np.sqrt(np.diag(spread)), d.action_limit, np.ones(d.noises)])
        steps = np.diag(1e-3 * np.where(units > 0, np.minimum(units, 1), 1))

        def slopes(name: str, points: Array, along: Array) -> Array:
            """Fourth-order differences: shape (points, along, outputs)."""
            grid = points[:, None] + np.multiply.outer([-2, -1, 1, 2], along)[:, None]
            values = d.apply(name, *np.hsplit(grid.reshape(-1, len(centre)), [n, n + m]))
            a, b, c, e = values.reshape(*grid.shape[:3], -1)
            result: Array = (8 * (c - b) - (e - a)) / (12 * along.sum(axis=1, keepdims=True))
            return result

        A, B, F = np.hsplit(slopes("step", centre[None], steps)[0, :, :n].T, [n, n + m])
        C, _, G = np.hsplit(slopes("observe", centre[None], steps)[0].T, [n, n + m])
        moves = steps[: n + m]
        ahead, behind = (slopes("step", centre + sign * moves / 10, moves / 10)[..., n] for sign in (1, -1))
        hessian = (ahead - behind) / (moves.sum(axis=1, keepdims=True) / 5)
        values, vectors = np.linalg.eigh((hessian + hessian.T) / 4)
        if values[0] < -1e-6 * values[-1]:
            raise ValueError("The goal is not a minimum of the cost, so it has no local oracle.")
        weight = (vectors * np.maximum(values, 0)) @ vectors.T
        weight[np.abs(weight) < 1e-12 * values[-1]] = 0
        sensor: dict[str, Any] = {"C": C, "V": G @ G.T, "S": F @ G.T} if sensors else {}
        start: dict[str, Any] = {"Sigma0": spread, "x0_mean": self.error(d.start[None])[0]}
        Q, R, N = weight[:n, :n], weight[n:, n:], weight[:n, n:]
        return LinearPlant(A, B, Q, R, N=N, W=F @ F.T, gamma=self.gamma, **start, **sensor)


def box_start(middle: Any, spread: Any) -> dict[str, Any]:
    """The start fields of `Dynamics`, for x₀ uniform within middle ± spread."""
    n = len(spread)
    return {"start": np.zeros(n) + middle, "start_spread": np.array(spread, float), "start_factor": np.zeros((n, n))}


def wrapped(x: Array, angle: int) -> Array:
    """Return a copy of x (episodes, states) with one column wrapped into [−π, π)."""
    x = x.copy()
    x[:, angle] = (x[:, angle] + np.pi) % (2 * np.pi) - np.pi
    return x


@inline
def soft_square(square: float) -> float:
    """Return e² for small e and 2|e| for large e, so that a far-off episode does not drown the others."""
    return 2 * square / (float(np.sqrt(1 + square)) + 1)


@helper
def runge_kutta(stage: int, dt: float, x: Array, slope: Array, probe: Array, after: Array) -> None:
    """One of the four stages of RK4: add the `slope` at `probe` to `after`, and move the probe."""
    if stage == 0:
        copy(x, after)
    weight, reach = dt / 6 if stage % 3 == 0 else dt / 3, dt if stage == 2 else dt / 2
    for i in range(x.size):
        after.flat[i] += weight * slope.flat[i]
    for i in range(x.size):
        probe.flat[i] = x.flat[i] + reach * slope.flat[i]
