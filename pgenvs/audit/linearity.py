"""Notice when a policy that is code acts as a plain gain, on every step that it is seen to take."""

from typing import Any

import numpy as np

from ..checks import Array
from ..rollouts.describe import describe
from ..rollouts.rollout import rollout

# Single precision passes for linear.
_TOLERANCE = 2e-6
# A gain is fitted to the first steps of so many episodes, or of twice as many as there are observations.
_EPISODES = 64
_STEPS = 10


def fitted_gain(env: Any, policy: Any) -> Array:
    """Return the K for which −K·obs plus a constant best fits a policy's actions, early in its own episodes."""
    x, u = _early_steps(env, policy)
    gain: Array = -np.linalg.lstsq(x - x.mean(axis=0), u)[0].T
    return gain


def _early_steps(env: Any, policy: Any) -> tuple[Array, Array]:
    facts = describe(env)
    episodes, steps = max(_EPISODES, 2 * facts.observations // _STEPS), min(facts.time_limit or _STEPS, _STEPS)
    out = rollout(env, policy, episodes, seed=0, horizon=steps, record=True)
    return out.observations.reshape(out.costs.size, -1), out.actions.reshape(out.costs.size, -1)


class LinearityWatch:
    """Fits a gain to a policy's first steps, and then holds every later action against it.

    Attributes:
        K: The gain, for as long as no action has differed from it; then None.
    """

    def __init__(self, env: Any, policy: Any) -> None:
        x, u = _early_steps(env, policy)
        units = np.abs(x).max(axis=0) + np.finfo(float).tiny
        rows = np.abs(x / units).max(axis=1, keepdims=True) + np.finfo(float).tiny  # Each step counts the same.
        gain, _, rank, _ = np.linalg.lstsq(x / units / rows, -u / rows, rcond=1e-4)
        self.K: Array | None = gain.T / units if rank == x.shape[1] else None
        self._units = units
        self(x, u)

    def __call__(self, observations: Array, actions: Array) -> None:
        if self.K is not None:
            sizes = np.abs(observations / self._units).max(axis=1, keepdims=True) * (np.abs(self.K) @ self._units)
            if np.any(np.abs(actions + observations @ self.K.T) > _TOLERANCE * sizes + np.finfo(np.float32).tiny):
                self.K = None
