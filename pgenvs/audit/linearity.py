"""Notice when a policy that is code acts as a plain gain, on every step that it is seen to take."""

from typing import Any

import numpy as np

from ..checks import Array
from ..rollouts.describe import describe
from ..rollouts.rollout import rollout

# Single precision passes for linear.
_TOLERANCE = 2e-6
# A gain is fitted to the first steps of so many episodes.
_EPISODES = 64
_STEPS = 10


def fitted_gain(env: Any, policy: Any) -> Array:
    """Return the K for which −K·obs plus a constant best fits a policy's actions, early in its own episodes."""
    out = rollout(env, policy, _EPISODES, seed=0, horizon=min(describe(env).time_limit or _STEPS, _STEPS), record=True)
    x, u = (each.reshape(out.costs.size, -1) for each in (out.observations, out.actions))
    gain: Array = -np.linalg.lstsq(x - x.mean(axis=0), u)[0].T
    return gain


class LinearityWatch:
    """Fits a gain to the first steps that it sees, and then holds every action against it.

    Attributes:
        fit: That gain, once the steps determine it.
        agrees: Whether there is one, and no action has differed from it.
    """

    def __init__(self) -> None:
        self.fit: Array | None = None
        self.agrees = False
        self._early: list[tuple[Array, Array]] | None = []
        self._rows = 0

    def __call__(self, observations: Array, actions: Array) -> None:
        if self._early is not None:
            self._early.append((observations.copy(), actions))
            self._rows += len(actions)
            if len(self._early) >= _STEPS and self._rows >= max(_EPISODES, 4 * observations.shape[1]):
                self._fit(*(np.concatenate(each) for each in zip(*self._early, strict=True)))
        elif self.agrees and self.fit is not None:
            sizes = np.abs(observations / self._units).max(axis=1, keepdims=True) * (np.abs(self.fit) @ self._units)
            misses = np.abs(actions + observations @ self.fit.T)
            self.agrees = not np.any(misses > _TOLERANCE * sizes + np.finfo(np.float32).tiny)

    def _fit(self, x: Array, u: Array) -> None:
        self._early = None
        self._units: Array = np.abs(x).max(axis=0) + np.finfo(float).tiny
        rows = np.abs(x / self._units).max(axis=1, keepdims=True) + np.finfo(float).tiny  # Each step counts the same.
        gain, _, rank, _ = np.linalg.lstsq(x / self._units / rows, -u / rows, rcond=1e-4)
        if rank == x.shape[1]:
            self.fit, self.agrees = gain.T / self._units, True
            self(x, u)
