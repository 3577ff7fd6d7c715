"""The model-based reference controller of a nonlinear plant: an extended Kalman filter and a control law."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..checks import Array
from ..plants.nonlinear import NonlinearPlant
from .oracle import Oracle

STEEPEST = 1e4
# Added to each variance, so that the filter never stops listening.
LEAST_NOISE = 1e-10
# The first guess can be far off, so the first measurement is linearised again so many times.
FIRST_ROUNDS = 12

# From states (episodes, states) and the number of steps taken, to actions.
Law = Callable[[Array, int], Array]


def local_law(plant: NonlinearPlant, oracle: Oracle | None) -> Law:
    """Return the plant's `steer`, which near a smooth goal is the LQR of this oracle."""
    return functools.partial(_steer, plant, None if oracle is None else oracle.riccati.K)


def _steer(plant: NonlinearPlant, K: Array | None, x: Array, t: int) -> Array:
    idle = np.tile(plant.idle_action, (len(x), 1))
    return plant.steer(x, idle if K is None else idle - plant.error(x) @ K.T)


class ReferenceController:
    """Applies a control law to the state, which it reads or estimates from the plant's own observations."""

    def __init__(self, plant: NonlinearPlant, law: Law) -> None:
        self.plant, self.law = plant, law

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Array, Any]:
        """Return actions, and the state that the next call needs, for one observation or a batch."""
        d, y = self.plant.dynamics, np.atleast_2d(np.asarray(observation, float))
        if y.ndim != 2 or y.shape[1] != d.outputs:
            raise ValueError(
                f"observation must be the plant's own, of length {d.outputs}; got shape {np.shape(observation)}."
            )
        fresh = np.ones(len(y), bool) if state is None else np.zeros(len(y), bool) | np.asarray(episode_start, bool)
        steps = np.zeros(len(y), int) if state is None else np.where(fresh, 0, state[0])
        x: Any = self.plant.read_state(y) if self.plant.sees_state else None
        if filters := x is None:
            x, covariance = self._estimate(y, fresh, state)
        action = np.empty((len(y), d.inputs))
        for t in np.unique(steps).tolist():
            action[steps == t] = d.clipped(self.law(x[steps == t], t))
        ahead = self._predict(x, covariance, action) if filters else ()
        return action[0] if np.ndim(observation) == 1 else action, (steps + 1, *ahead)

    def _estimate(self, y: Array, fresh: Array, state: Any) -> tuple[Array, Array]:
        start = self.plant.dynamics.start
        mean, covariance = np.tile(start.mean, (len(y), 1)), np.tile(start.covariance, (len(y), 1, 1))
        if state is not None:
            mean[~fresh], covariance[~fresh] = state[1][~fresh], state[2][~fresh]
        return self._correct(mean, covariance, y, FIRST_ROUNDS if fresh.any() else 1)

    def _predict(self, mean: Array, covariance: Array, action: Array) -> tuple[Array, Array]:
        (mean, A, noise), limit = self._expand("step", mean, action), self.plant.state_limit
        return np.clip(mean, -limit, limit), np.clip(A @ covariance @ A.mT + noise, -1e30, 1e30)

    def _expand(self, name: str, x: Array, u: Array) -> tuple[Array, Array, Array]:
        """Return the value of "step" or "sense" at x, its Jacobian, and the covariance that noise adds."""
        d, n = self.plant.dynamics, x.shape[1]
        z, rows = np.zeros((len(x), d.noises)), slice(n if name == "step" else None)
        # A slope can be huge just where a contact is made.
        in_x, _, in_z = (np.clip(np.nan_to_num(M[:, rows]), -STEEPEST, STEEPEST) for M in d.jacobians(name, x, u, z))
        return d.apply(name, x, u, z)[:, rows], in_x, in_z @ in_z.mT + LEAST_NOISE * np.eye(in_x.shape[1])

    def _correct(self, prior: Array, covariance: Array, y: Array, rounds: int) -> tuple[Array, Array]:
        mean, idle = prior, np.zeros((len(y), self.plant.dynamics.inputs))
        for _ in range(rounds):
            expected, C, noise = self._expand("sense", mean, idle)
            noise = noise + 1e-12 * (C @ covariance @ C.mT) * np.eye(len(noise[0]))
            gain = np.linalg.solve(C @ covariance @ C.mT + noise, C @ covariance).mT
            mean = prior + (gain @ ((y - expected)[..., None] + C @ (mean - prior)[..., None]))[..., 0]
        kept = np.eye(mean.shape[1]) - gain @ C
        return mean, kept @ covariance @ kept.mT + gain @ noise @ gain.mT
