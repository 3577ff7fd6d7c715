"""Value, Q and advantage functions of a linear Gaussian policy, as costs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import checks
from ..checks import Array
from ..plants.linear import LinearPlant
from .equations import close_loop, loop_noise, propagate


def _quadratic(x: Array, M: Array, y: Array) -> Array:
    result: Array = np.einsum("...i,...i->...", x @ M if M.ndim == 2 else np.einsum("...i,...ij->...j", x, M), y)
    return result


def _points(name: str, value: Any, size: int) -> Array:
    points = np.atleast_1d(checks.real_array(name, value))
    if points.shape[-1] != size:
        raise ValueError(f"{name} must have shape (..., {size}); got {points.shape}.")
    return points


@dataclass(frozen=True)
class Values:
    """V(x) = xᵀP[t]x + constant[t]. Over an infinite horizon there is one P, and t plays no part.

    Under the average criterion these are relative values: `average` is subtracted from each step's cost,
    and V has mean zero in the steady state. If the cost is infinite, so is every value.
    """

    plant: LinearPlant
    P: Array
    constant: Array
    average: float = 0.0

    def _index(self, t: Any) -> Any:
        if len(self.P) == 1:
            return 0
        if np.min(t) < 0 or np.max(t) >= len(self.P):
            raise ValueError(f"t must lie within the horizon of {len(self.P) - 1} steps.")
        return t

    def value(self, x: Any, t: Any = 0) -> Array:
        """Return V at states x of shape (..., states), with t steps already taken."""
        x, t = _points("x", x, self.plant.states), self._index(t)
        if not np.isfinite(self.constant[0]):
            return np.full(x.shape[:-1], np.inf)
        value: Array = _quadratic(x, self.P[t], x) + self.constant[t]
        return value

    def q_value(self, x: Any, u: Any, t: Any = 0) -> Array:
        """Return the cost of taking u at x and following the policy afterwards."""
        plant = self.plant
        x, u = _points("x", x, plant.states), _points("u", u, plant.inputs)
        cost = _quadratic(x, plant.Q, x) + _quadratic(u, plant.R, u) + 2 * _quadratic(x, plant.N, u)
        later = self.value(x @ plant.A.T + u @ plant.B.T, np.add(t, 1))
        if np.isfinite(self.constant[0]):
            later = later + np.sum(self.P * plant.W, axis=(1, 2))[self._index(np.add(t, 1))]
        q_value: Array = cost - self.average + plant.gamma * later
        return q_value

    def advantage(self, x: Any, u: Any, t: Any = 0) -> Array:
        """Return Q − V. Positive means that u costs more than the policy's own action."""
        q_value = self.q_value(x, u, t)
        return q_value - self.value(x, t) if np.isfinite(self.constant[0]) else q_value


def _noise_terms(plant: LinearPlant, K: Array, std: Array) -> tuple[float, Array]:
    """Return the cost per step of the noise in the action, and the noise that enters the state."""
    U, W_K = loop_noise(plant, K, np.diag(std**2))
    return float(np.sum(plant.R * U)), W_K


def stationary_values(plant: LinearPlant, K: Array, std: Array, P: Array, Sigma: Array, average: bool) -> Values:
    """Complete the value matrix P of an infinite horizon with its constant."""
    if not np.isfinite(P).all():
        return Values(plant, P[None], np.array([np.inf]))
    action_cost, noise = _noise_terms(plant, K, std)
    per_step = action_cost + plant.gamma * float(np.sum(P * noise))
    if average:
        return Values(plant, P[None], np.array([-np.sum(P * Sigma)]), per_step)
    return Values(plant, P[None], np.array([per_step / (1 - plant.gamma) if per_step else 0.0]))


def finite_values(plant: LinearPlant, K: Array, std: Array, horizon: int) -> Values:
    """Step the Bellman equation back from the end of the horizon."""
    action_cost, noise = _noise_terms(plant, K, std)
    L, Q_K = close_loop(plant, K @ plant.C)
    P, constant = np.zeros((horizon + 1, *L.shape)), np.zeros(horizon + 1)
    P[horizon] = plant.Qf * (horizon == plant.horizon)
    with np.errstate(over="ignore", invalid="ignore"):
        for t in reversed(range(horizon)):
            P[t] = propagate(Q_K, plant.gamma, L.T, P[t + 1])
            constant[t] = action_cost + plant.gamma * (np.sum(P[t + 1] * noise) + constant[t + 1])
    return Values(plant, P, constant if np.isfinite(P).all() else np.full_like(constant, np.inf))
