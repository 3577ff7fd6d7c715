"""The optimal output-feedback controller: a Kalman filter that uses the current measurement, and LQR.

With x̂ the prediction of x from earlier measurements and e = y − Cx̂ the innovation:

    u  = −Kx̂ − Je
    x̂⁺ = Ax̂ + Bu + Le

J acts on what e reveals of x and, when the noises are correlated, of the coming process noise.
"""

from dataclasses import dataclass

import numpy as np

from ..checks import Array
from ..plants.linear import LinearPlant
from . import riccati
from .equations import close_loop, propagate
from .riccati import Problem, Solution, solve_scaled

_MAX_TABLE = 200_000_000
_TRACE = 1e-12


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


def _gains(plant: LinearPlant, covariance: Array, V: Array) -> Array:
    """Return the filter, predictor and noise gains, for a prediction error of this covariance."""
    seen = plant.C @ covariance
    state, noise = np.split(solve_scaled(seen @ plant.C.T + V, np.hstack([seen, plant.S.T])).T, 2)
    return np.stack([state, plant.A @ state + noise, noise])


def _padded(covariance: Array, sizes: Array) -> Array:
    """Add a trace of noise to a singular covariance, relative to these variances.

    What a noise-free sensor has pinned down leaves part of the gain free, and most choices make round-off
    grow. The trace picks a stable one. The controller's cost is then evaluated on the true plant.
    """
    sizes = np.where(sizes > 0, sizes, sizes.max() or 1)
    scale = np.sqrt(np.where(np.diag(covariance) > 0, np.diag(covariance), 1))
    singular = np.linalg.eigvalsh(covariance / np.outer(scale, scale))[0] < _TRACE
    return np.asarray(covariance + _TRACE * singular * np.diag(sizes))


def steady_state(plant: LinearPlant) -> KalmanFilter:
    """Return the filter that is optimal for the average cost."""
    A, C = plant.A, plant.C
    V = _padded(plant.V, np.diag(C @ (plant.W + A @ plant.W @ A.T) @ C.T + plant.V))
    dual = riccati.solve(Problem.of_filtering(plant)._replace(R=V), wording=riccati.FILTER)
    state, predictor, noise = _gains(plant, dual.P, V)[:, None]
    return KalmanFilter(state, predictor, noise, np.zeros(plant.states))


def time_varying(plant: LinearPlant, horizon: int | None) -> KalmanFilter:
    """Return the filter that starts from the distribution of x₀, up to where a change no longer matters."""
    A, C, n, gamma = plant.A, plant.C, plant.states, plant.gamma
    if horizon is None:  # Solving for any observer names an undetectable mode.
        riccati.solve(Problem(A.T, C.T, np.eye(n), np.eye(len(C)), 0 * C.T), gamma, riccati.FILTER)
    spread = plant.Sigma0 + plant.W + np.diag(plant.x0_mean**2)
    V = _padded(plant.V, np.diag(C @ spread @ C.T + plant.V))
    covariance = _padded(plant.Sigma0, np.diag(spread))
    peak, weight, most = np.diag(covariance), 1.0, min(_MAX_TABLE // ((n + len(C)) * (n + plant.inputs)), 100_000)
    table: list[Array] = []
    while len(table) != horizon:
        if len(table) == most:
            raise ValueError(
                f"The time-varying Kalman filter has not settled after {most:,} steps. Give the plant process "
                "noise in W, a smaller gamma, or gamma=1 with noise, whose filter is steady-state."
            )
        table.append(_gains(plant, covariance, V))
        loop, noise = close_loop(Problem.of_filtering(plant)._replace(R=V), table[-1][1].T)
        following = propagate(noise, 1, loop.T, covariance)
        peak, weight = np.maximum(peak, np.diag(following)), weight * gamma
        settled = np.all(np.abs(following - covariance) <= 1e-14 * np.sqrt(np.abs(np.outer(*[np.diag(following)] * 2))))
        negligible = np.all(weight * np.diag(following) <= 100 * _TRACE * peak)
        if (settled or negligible) and np.abs(np.linalg.eigvals(loop)).max() ** 2 * gamma < 1 - 1e-9:
            break
        covariance = (following + following.T) / 2
    state, predictor, noise = np.stack(table, axis=1)
    return KalmanFilter(state, predictor, noise, plant.x0_mean)
