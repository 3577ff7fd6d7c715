"""The optimal output-feedback controller: a Kalman filter that uses the current measurement, and LQR.

With x̂ the prediction of x from earlier measurements and e = y − Cx̂ the innovation:

    u  = −Kx̂ − Je
    x̂⁺ = Ax̂ + Bu + Le

J acts on what e reveals of x and, when the noises are correlated, of the coming process noise.
"""

import contextlib
from dataclasses import dataclass

import numpy as np

from ..checks import Array
from ..plants.linear import LinearPlant
from . import riccati
from .riccati import Solution, solve_scaled

_MAX_TABLE = 200_000_000


@dataclass(frozen=True)
class KalmanFilter:
    """Gains for each step; the last ones hold from then on.

    Attributes:
        filter_gain: (steps, states, outputs). E[x | y so far] = x̂ + filter_gain·e.
        predictor_gain: (steps, states, outputs), the L above.
        noise_gain: (steps, states, outputs). E[w | y so far] = noise_gain·e.
        start: The first x̂.
    """

    filter_gain: Array
    predictor_gain: Array
    noise_gain: Array
    start: Array

    def innovation_gain(self, plant: LinearPlant, control: Solution, t: int | slice) -> Array:
        """Return J at step t, for this step's LQR solution."""
        feedforward = solve_scaled(control.H, plant.gamma * plant.B.T @ control.P)
        J: Array = control.K @ self.filter_gain[t] + feedforward @ self.noise_gain[t]
        return J

    def block(self, plant: LinearPlant, control: Solution, t: int) -> Array:
        """Return the controller at step t as [[D, C], [B, A]]."""
        t = min(t, len(self.filter_gain) - 1)
        J, L = self.innovation_gain(plant, control, t), self.predictor_gain[t]
        action = np.hstack([-J, J @ plant.C - control.K])
        return np.vstack([action, np.hstack([L, plant.A - L @ plant.C]) + plant.B @ action])


def _gains(plant: LinearPlant, covariance: Array) -> Array:
    """Return the filter, predictor and noise gains, for a prediction error of this covariance."""
    seen = plant.C @ covariance
    state, noise = np.split(solve_scaled(seen @ plant.C.T + plant.V, np.hstack([seen, plant.S.T])).T, 2)
    return np.stack([state, plant.A @ state + noise, noise])


def steady_state(plant: LinearPlant) -> KalmanFilter:
    """Return the filter that is optimal for the average cost."""
    dual = riccati.solve(plant.A.T, plant.C.T, plant.W, plant.V, plant.S, wording=riccati.FILTER)
    state, predictor, noise = _gains(plant, dual.P)[:, None]
    return KalmanFilter(state, predictor, noise, np.zeros(plant.states))


def time_varying(plant: LinearPlant, horizon: int | None) -> KalmanFilter:
    """Return the filter that starts from the distribution of x₀, up to where it no longer changes."""
    A, C, n = plant.A, plant.C, plant.states
    if horizon is None:
        _observer(plant)  # Names an undetectable mode.
    covariance, peak, weight = plant.Sigma0, np.diag(plant.Sigma0), 1.0
    table: list[Array] = []
    while len(table) != horizon:
        if (len(table) + 1) * (n + len(C)) * (n + plant.inputs) > _MAX_TABLE or len(table) > 1_000_000:
            raise ValueError(
                f"The time-varying Kalman filter has not settled after {len(table):,} steps, and its gains "
                "would not fit in memory. Use gamma=1 with noise, whose filter is steady-state."
            )
        table.append(_gains(plant, covariance))
        stage, loop = riccati.stage_and_loop(A.T, C.T, plant.W, plant.V, plant.S, table[-1][1].T)
        following = stage + loop.T @ covariance @ loop
        peak = np.maximum(peak, np.diag(following))
        # What a noise-free sensor has pinned down is known exactly; round-off must not pass for news.
        known = np.diag(following) <= 1e-20 * peak
        following[known] = following[:, known] = 0
        weight *= plant.gamma
        units = np.sqrt(np.outer(peak, peak))
        settled = np.all(np.abs(following - covariance) <= 1e-15 * np.minimum(units, np.abs(following).max()))
        if settled or (horizon is None and np.all(weight * np.diag(following) <= 1e-18 * peak) and plant.gamma < 1):
            break
        covariance = (following + following.T) / 2
    if len(table) != horizon and np.abs(np.linalg.eigvals(A - table[-1][1] @ C)).max() ** 2 * plant.gamma >= 1 - 1e-9:
        if not (C @ covariance @ C.T + plant.V).any():
            # The innovations are zero from here on, so any gain is optimal. This one keeps round-off from growing.
            with contextlib.suppress(ValueError):
                table.append(np.stack([table[-1][0], _observer(plant), table[-1][2]]))
        elif horizon is None:
            raise ValueError(
                "There is no stable Kalman filter: an unstable mode is known exactly and no noise drives it. "
                "Give it noise in W or Sigma0."
            )
    state, predictor, noise = np.stack(table, axis=1)
    return KalmanFilter(state, predictor, noise, plant.x0_mean)


def _observer(plant: LinearPlant) -> Array:
    """Return some predictor gain that makes the estimation error fade."""
    weights = np.eye(plant.states), np.eye(plant.outputs), 0 * plant.S
    return riccati.solve(plant.A.T, plant.C.T, *weights, plant.gamma, riccati.FILTER).K.T
