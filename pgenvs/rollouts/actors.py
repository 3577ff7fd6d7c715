"""Any kind of policy, as a function from a batch of observations to actions."""

import copy
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from ..checks import Array
from . import sb3_models
from .network_policy import NetworkPolicy

# How a `predict` is called: with a batch, with each lane in turn, or for one episode from start to end.
BATCHED, IN_TURNS, ALONE = "batched", "in turns", "alone"
# To find out which, it is tried on so many lanes for so many steps.
_PROBE_LANES = 3
_PROBE_STEPS = 12


class Actor:
    """A policy during one batch of episodes, with whatever memory it has."""

    def __init__(self, function: Callable[[Array], Any]) -> None:
        self._function = function

    def __call__(self, observations: Array) -> Any:
        return self._function(observations)

    def remember(self, actions: Array) -> None:
        """Hear which actions were applied, with their exploration noise and after clipping."""


class Actors:
    """Starts an actor for each group of a plan's episodes.

    Attributes:
        alone: Whether the policy keeps the state of one episode within itself, so that it cannot serve several.
    """

    def __init__(self, policy: Any, space: Box) -> None:
        self._policy = policy
        self._manner = _manner(policy, space) if hasattr(policy, "predict") else BATCHED
        self.alone = self._manner == ALONE

    def start(self, episodes: slice, lanes: int) -> Actor:
        """Return the actor for these episodes."""
        policy = self._policy
        if isinstance(policy, NetworkPolicy):
            return _NetworkActor(policy, episodes, lanes)
        if sb3_models.is_model(policy):
            actor, prepare = _PredictActor(policy, BATCHED), sb3_models.preparation(policy, lanes)
            return Actor(lambda observations: actor(prepare(observations)))
        if hasattr(policy, "predict"):
            return _PredictActor(policy, self._manner)
        return Actor(lambda observations: _call_module(policy, observations)) if _is_module(policy) else Actor(policy)


def _is_module(policy: Any) -> bool:
    return "torch" in sys.modules and isinstance(policy, sys.modules["torch"].nn.Module)


def module_input(module: Any, observations: Array) -> Any:
    """Return a batch as a torch module takes it. Images become floats in [0, 1], channels first."""
    torch = sys.modules["torch"]
    x = torch.tensor(observations).to(next(module.parameters(), torch.zeros(0)))
    return x.permute(0, 3, 1, 2) / (255 if observations.dtype == np.uint8 else 1) if x.ndim == 4 else x


def _call_module(module: Any, observations: Array) -> Any:
    """Call a torch module as for evaluation: without dropout, and leaving its batch statistics alone."""
    training = [each for each in module.modules() if each.training]
    module.eval()
    try:
        with sys.modules["torch"].no_grad():
            return module(module_input(module, observations))
    finally:
        for each in training:
            each.training = True


def as_array(actions: Any) -> Array:
    """Return what a policy returned as floats. It may be a tensor."""
    return np.array(actions.detach().cpu().numpy() if hasattr(actions, "detach") else actions, float)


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
    """Calls `predict` as SB3's `evaluate_policy` does, with those of its keywords that it takes."""

    def __init__(self, policy: Any, manner: str) -> None:
        self._predict = policy.predict
        self._batched = manner == BATCHED
        parameters = inspect.signature(self._predict).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        self._accepted = [
            name for name in ("state", "episode_start", "deterministic") if takes_any or name in parameters
        ]
        self._states: list[Any] = []

    def _call(self, observation: Array, lane: int, first: Array) -> Array:
        offered = {"state": self._states[lane], "episode_start": first, "deterministic": True}
        result = self._predict(observation, **{name: offered[name] for name in self._accepted})
        action, self._states[lane] = result if isinstance(result, tuple) else (result, None)
        return as_array(action)

    def __call__(self, observations: Array) -> Array:
        first = np.full(len(observations), not self._states)
        self._states = self._states or [None] * len(observations)
        if self._batched:
            return self._call(observations, 0, first)
        return np.array([self._call(row, lane, first[:1]).ravel() for lane, row in enumerate(observations)])


def _manner(policy: Any, space: Box) -> str:
    """Return the fastest way to call `predict` that gives each lane what it would get alone.

    A hand-written one often takes one observation only, may return nonsense of the right shape for a batch, and may
    keep its own state. Each trial is on a copy, so that a failed one leaves no trace.
    """
    if sb3_models.is_model(policy) or getattr(policy.predict, "__module__", "").startswith("pgenvs."):
        return BATCHED
    rng = np.random.default_rng(0)
    low, high = (space.low, space.high) if space.is_bounded() and space.dtype.kind != "f" else (-1, 1)
    shape = (_PROBE_STEPS, _PROBE_LANES, *space.shape)
    path = np.clip(rng.uniform(low, high, shape), space.low, space.high).astype(space.dtype)

    def trial(manner: str) -> Array | None:
        try:
            subject = copy.deepcopy(policy)
        except Exception:  # It holds something that cannot be copied.
            subject = policy
        groups = np.split(path, _PROBE_LANES, axis=1) if manner == ALONE else [path]
        try:
            runs = [list(map(_PredictActor(subject, manner), group.copy())) for group in groups]
            return np.concatenate([np.reshape(run, (*groups[0].shape[:2], -1)) for run in runs], axis=1)
        except Exception:  # Whatever it raises, it cannot be called in this way.
            return None

    alone = trial(ALONE)
    if alone is None:
        return BATCHED
    for manner in (BATCHED, IN_TURNS):
        found = trial(manner)
        comparable = found is not None and found.shape == alone.shape
        if comparable and np.allclose(np.asarray(found), alone, rtol=1e-3, atol=1e-5 * np.abs(alone).max()):
            return manner
    return ALONE
