"""Any kind of policy, as a function from a batch of observations to actions."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ..checks import Array
from .network_policy import NetworkPolicy


class Actor:
    """A policy during one batch of episodes, with whatever memory it has."""

    def __init__(self, function: Callable[[Array], Any]) -> None:
        self._function = function

    def __call__(self, observations: Array) -> Any:
        return self._function(observations)

    def remember(self, actions: Array) -> None:
        """Hear which actions were applied, with their exploration noise and after clipping."""


def start_actor(policy: Any, episodes: slice, lanes: int) -> Actor:
    """Return the actor for these episodes of a plan."""
    if isinstance(policy, NetworkPolicy):
        return _NetworkActor(policy, episodes, lanes)
    if hasattr(policy, "predict"):
        actor = _PredictActor(policy.predict)
        # An SB3 model expects what its VecNormalize showed it, and `predict` does not apply that.
        normaliser = getattr(policy, "get_vec_normalize_env", lambda: None)()
        return actor if normaliser is None else Actor(lambda seen: actor(normaliser.normalize_obs(seen)))
    if getattr(policy, "__name__", "") == "predict" and hasattr(policy, "__self__"):
        return start_actor(policy.__self__, episodes, lanes)
    return Actor(policy)


class _NetworkActor(Actor):
    def __init__(self, policy: NetworkPolicy, episodes: slice, lanes: int) -> None:
        self._policy = policy
        self._episodes = episodes
        self._inputs = policy.first_inputs(lanes)
        self._step = -1

    def __call__(self, observations: Array) -> Array:
        self._step += 1
        self._policy.network.window.see(self._inputs, observations, first=self._step == 0)
        return self._policy.act(self._inputs, self._step, self._episodes)

    def remember(self, actions: Array) -> None:
        self._policy.network.window.remember(self._inputs, actions)


class _PredictActor(Actor):
    """Calls `predict` as SB3's `evaluate_policy` does, with those of its keywords that it takes.

    A hand-written `predict` often takes one observation only, and on a batch may even return nonsense of the
    right shape. So a batch is used only if it gives the first lane what that lane gets alone.
    """

    def __init__(self, predict: Callable[..., Any]) -> None:
        self._predict, self._accepted = predict, inspect.signature(predict).parameters
        self._states: list[Any] = []
        self._batched = True

    def _call(self, observation: Array, state: Any, first: bool, lanes: int) -> tuple[Array, Any]:
        offered = {"state": state, "episode_start": np.full(lanes, first), "deterministic": True}
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in self._accepted.values())
        result = self._predict(observation, **{k: v for k, v in offered.items() if takes_any or k in self._accepted})
        action, state = result if isinstance(result, tuple) else (result, None)
        return np.asarray(action), state

    def _takes_batches(self, observations: Array) -> bool:
        try:
            alone = self._call(observations[0], None, True, 1)[0].ravel()
        except (ValueError, IndexError, TypeError, RuntimeError):
            return True
        try:
            together = self._call(observations, None, True, len(observations))[0]
            return np.allclose(together.reshape(len(observations), len(alone))[0], alone, rtol=1e-3, atol=1e-5)
        except (ValueError, IndexError, TypeError, RuntimeError):
            return False

    def __call__(self, observations: Array) -> Array:
        first = not self._states
        if first:
            self._batched = self._takes_batches(observations)
            self._states = [None] * len(observations)
        if self._batched:
            actions, self._states[0] = self._call(observations, self._states[0], first, len(observations))
            return actions
        results = [self._call(row, state, first, 1) for row, state in zip(observations, self._states, strict=True)]
        self._states = [state for _, state in results]
        return np.array([action.ravel() for action, _ in results])
