"""The model-based reference controller of a nonlinear plant: an extended Kalman filter and a control law."""

from typing import Any

import numpy as np

from ..checks import Array
from ..plants.nonlinear import NonlinearPlant
from .oracle import Oracle


class ReferenceController:
    """Estimates the state from the env's default observations, and applies the plant's `steer` law to it.

    Near a smooth goal that law is the LQR of the linearisation.
    """

    def __init__(self, plant: NonlinearPlant) -> None:
        self.plant = plant
        self._equilibrium = plant.equilibrium
        if self._equilibrium is not None:
            self._K = Oracle(plant.linearise()).riccati.K
        elif not plant.writes("steer"):
            raise ValueError("This plant has no reference controller. Give it an equilibrium as goal=.")

    def predict(
        self, observation: Array, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Array, Any]:
        """Return actions and the filter's state, which the next call needs, for one observation or a batch."""
        d, y = self.plant.dynamics, np.atleast_2d(observation)
        mean, covariance = np.tile(d.start.mean, (len(y), 1)), np.tile(d.start.covariance, (len(y), 1, 1))
        fresh = np.ones(len(y), bool) if state is None else np.zeros(len(y), bool) | np.asarray(episode_start, bool)
        if state is not None:
            mean[~fresh], covariance[~fresh] = state[0][~fresh], state[1][~fresh]
        # The first guess can be far off, so the first measurement is linearised again and again.
        mean, covariance = self._correct(mean, covariance, y, 12 if fresh.any() else 1)
        local = np.zeros((len(y), d.inputs))
        if self._equilibrium is not None:
            local = self._equilibrium[1] - self.plant.error(mean) @ self._K.T
        action = np.clip(self.plant.steer(mean, local), *d.limits or (None, None))
        mean, A, noise = self._expand("step", mean, action)
        limit = self.plant.state_limit
        ahead = np.clip(mean, -limit, limit), np.clip(A @ covariance @ A.mT + noise, -1e30, 1e30)
        return action[0] if np.ndim(observation) == 1 else action, ahead

    def _expand(self, name: str, x: Array, u: Array) -> tuple[Array, Array, Array]:
        """Return the value of "step" or "sense" at x, its Jacobian, and the covariance that noise adds."""
        d, (episodes, n) = self.plant.dynamics, x.shape
        nudges = 1e-6 * np.eye(1 + n + d.noises, n + d.noises, k=-1)
        points = (np.pad(x, ((0, 0), (0, d.noises)))[:, None] + nudges).reshape(-1, n + d.noises)
        values = d.apply(name, points[:, :n], np.repeat(u, len(nudges), axis=0), points[:, n:])
        values = (values[:, :n] if name == "step" else values).reshape(episodes, len(nudges), -1)
        # A difference across a jump, such as a puck breaking loose, is no slope.
        slopes = np.clip((values[:, 1:] - values[:, :1]).mT / 1e-6, -100, 100)
        noise = slopes[..., n:] @ slopes[..., n:].mT + 1e-10 * np.eye(slopes.shape[1])
        return values[:, 0], slopes[..., :n], noise

    def _correct(self, prior: Array, covariance: Array, y: Array, rounds: int) -> tuple[Array, Array]:
        mean, idle = prior, np.zeros((len(y), self.plant.dynamics.inputs))
        for _ in range(rounds):
            expected, C, noise = self._expand("sense", mean, idle)
            noise = noise + 1e-12 * (C @ covariance @ C.mT) * np.eye(len(noise[0]))
            gain = np.linalg.solve(C @ covariance @ C.mT + noise, C @ covariance).mT
            mean = prior + (gain @ ((y - expected)[..., None] + C @ (mean - prior)[..., None]))[..., 0]
        kept = np.eye(mean.shape[1]) - gain @ C
        return mean, kept @ covariance @ kept.mT + gain @ noise @ gain.mT
