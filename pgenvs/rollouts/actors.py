"""Any kind of policy, as a function from a batch of observations to actions."""

import copy
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

from ..checks import Array
from . import sb3_models
from .network_policy import NetworkPolicy

# How a `predict` is called: with a batch, with each lane in turn, or for one episode from start to end.
BATCHED, IN_TURNS, ALONE = "batched", "in turns", "alone"
# To find out which, it is tried on so many lanes: first for a few made-up steps, and then along real episodes.
_TRIAL_LANES = 4
_TRIAL_STEPS = 3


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

    A hand-written `predict` often takes one observation only, may return nonsense of the right shape for a batch, and
    may keep its own state. So it is called in the fastest manner that gives each lane what it would get alone.
    """

    def __init__(self, policy: Any, space: Box) -> None:
        self._policy = policy
        ours = getattr(getattr(policy, "predict", None), "__module__", "").startswith("pgenvs.")
        self._doubted = hasattr(policy, "predict") and not ours and not sb3_models.is_model(policy)
        self._pristine = _copy(policy) if self._doubted else policy
        self._manners = self._possible_manners(space) if self._doubted else [BATCHED]
        self._witnesses: list[_Witnessed] = []

    @property
    def alone(self) -> bool:
        """Whether the policy can serve only one episode at a time."""
        return self._manners[0] == ALONE

    def start(self, episodes: slice, lanes: int) -> Actor:
        """Return the actor for these episodes."""
        policy = self._policy
        if isinstance(policy, NetworkPolicy):
            return _NetworkActor(policy, episodes, lanes)
        if sb3_models.is_model(policy):
            actor, prepare = _PredictActor(policy, BATCHED), sb3_models.preparation(policy, lanes)
            return Actor(lambda observations: actor(prepare(observations)))
        if not hasattr(policy, "predict"):
            return Actor(functools.partial(_call_module if is_module(policy) else _call_function, policy))
        actor = _PredictActor(policy, self._manners[0])
        if self._doubted and "episode_start" not in actor.accepted:  # Only a fresh copy can begin an episode.
            actor = _PredictActor(_copy(self._pristine), self._manners[0])
        if self._doubted and lanes > 1 and len(self._manners) > 1 and not self._witnesses:
            self._witnesses.append(_Witnessed(actor))
            return self._witnesses[0]
        return actor

    def confirm(self) -> bool:
        """Replay some lanes of the last run alone. If they differ, fall back on a slower manner, and return False."""
        if not self._witnesses:
            return True
        witness = self._witnesses.pop()
        if _agree(np.array(witness.actions), self._trial(ALONE, np.array(witness.observations))):
            return True
        del self._manners[0]
        return False

    def _trial(self, manner: str, path: Array) -> Array | None:
        """Return the actions along a path (steps, lanes, ...), or None if it fails. Copies leave no trace."""
        groups = np.split(path, path.shape[1], axis=1) if manner == ALONE else [path]
        try:
            runs = [list(map(_PredictActor(_copy(self._pristine), manner), group.copy())) for group in groups]
            return np.concatenate([np.reshape(run, (*groups[0].shape[:2], -1)) for run in runs], axis=1)
        except Exception:  # Whatever it raises, it cannot be called in this way.
            return None

    def _possible_manners(self, space: Box) -> list[str]:
        """Return the manners that a short trial on made-up observations does not rule out, fastest first."""
        low, high = (space.low, space.high) if space.is_bounded() and space.dtype.kind != "f" else (-1, 1)
        made_up = np.random.default_rng(0).uniform(low, high, (_TRIAL_STEPS, _TRIAL_LANES, *space.shape))
        path = np.clip(made_up, space.low, space.high).astype(space.dtype)
        alone = self._trial(ALONE, path)
        if alone is None:
            return [BATCHED]
        return [*(manner for manner in (BATCHED, IN_TURNS) if _agree(self._trial(manner, path), alone)), ALONE]


def _agree(found: Array | None, alone: Array | None) -> bool:
    if found is None or alone is None or found.shape != alone.shape:
        return False
    return np.allclose(found, alone, rtol=1e-3, atol=1e-5 * np.abs(alone).max(), equal_nan=True)


def _copy(policy: Any) -> Any:
    """Copy a policy's own state. Its env and its random generators stay shared."""
    kinds = gym.Env, gym.vector.VectorEnv, np.random.Generator, np.random.RandomState
    shared = {id(each): each for each in getattr(policy, "__dict__", {}).values() if isinstance(each, kinds)}
    try:
        return copy.deepcopy(policy, shared)
    except Exception:  # It holds something that cannot be copied.
        return policy


class _Witnessed(Actor):
    """Keeps what the last few lanes of an actor saw and did."""

    def __init__(self, actor: Actor) -> None:
        super().__init__(actor)
        self.observations: list[Array] = []
        self.actions: list[Array] = []

    def __call__(self, observations: Array) -> Array:
        self.observations.append(observations[-_TRIAL_LANES:].copy())
        actions: Array = super().__call__(observations)
        fits = actions.size % len(observations) == 0
        self.actions.append(actions.reshape(len(observations) if fits else 1, -1)[-_TRIAL_LANES:])
        return actions


def is_module(policy: Any) -> bool:
    """Say whether a policy is a torch module."""
    return "torch" in sys.modules and isinstance(policy, sys.modules["torch"].nn.Module)


def module_input(module: Any, observations: Array) -> Any:
    """Return a batch as a torch module takes it. Images become floats in [0, 1], channels first."""
    torch = sys.modules["torch"]
    x = torch.tensor(observations).to(next(module.parameters(), torch.zeros(0)))
    return x.permute(0, 3, 1, 2) / (255 if observations.dtype == np.uint8 else 1) if x.ndim == 4 else x


def _call_function(function: Callable[[Array], Any], observations: Array) -> Any:
    try:
        return function(observations)
    except ValueError as error:
        error.add_note(f"A policy gets a batch, here of shape {observations.shape}. So u = -Kx is written -x @ K.T.")
        raise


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
        self.accepted = [
            name for name in ("state", "episode_start", "deterministic") if takes_any or name in parameters
        ]
        self._states: list[Any] = []

    def _call(self, observation: Array, lane: int, first: Array) -> Array:
        offered = {"state": self._states[lane], "episode_start": first, "deterministic": True}
        result = self._predict(observation, **{name: offered[name] for name in self.accepted})
        action, self._states[lane] = result if isinstance(result, tuple) else (result, None)
        return as_array(action)

    def __call__(self, observations: Array) -> Array:
        first = np.full(len(observations), not self._states)
        self._states = self._states or [None] * len(observations)
        if self._batched:
            return self._call(observations, 0, first)
        return np.array([self._call(row, lane, first[:1]).ravel() for lane, row in enumerate(observations)])
