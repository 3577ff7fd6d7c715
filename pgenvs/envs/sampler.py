"""Episodes of a policy on any env, by the fastest path that skips nothing."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import VectorEnv

from ..checks import Array
from ..kernels.noise import EXPLORATION, normals
from ..sensors.history import History, windows
from .actors import start_actor
from .episodes import run_compiled
from .network import Weighted
from .steppers import EnvStepper, SimulatorStepper, VectorStepper
from .unwrap import as_env, unwrap

_NONE = np.zeros(0)


@dataclass(frozen=True, eq=False)
class Rollouts:
    """A batch of episodes. From `path` on, the fields are None unless they were recorded.

    After an episode that ended early, its recorded steps are zero.

    Attributes:
        cost: (episodes,) Σ γᵗ·cost.
        diverged: (episodes,) Whether the lane froze.
        terminated: (episodes,) Whether the env ended the episode by itself. Ours never do.
        lengths: (episodes,) Steps in each episode.
        steps: Steps simulated in all.
        path: (episodes, steps + 1, ...) Every observation, with the one after the last action.
        actions: (episodes, steps, inputs) What the policy chose, before any clipping.
        costs: (episodes, steps) Undiscounted.
        exploration: (episodes, steps, inputs) The noise within `actions`, if there was any.
        regrets: (episodes, steps) If asked for.
    """

    cost: Array
    diverged: Array
    terminated: Array
    lengths: Array
    steps: int
    path: Any = None
    actions: Any = None
    costs: Any = None
    exploration: Any = None
    regrets: Any = None

    @property
    def observations(self) -> Any:
        """(episodes, steps, ...) The observation on which each action was chosen."""
        return None if self.path is None else self.path[:, :-1]

    @property
    def alive(self) -> Array:
        """(episodes, steps) Whether each recorded step took place."""
        return np.arange(self.costs.shape[1]) < self.lengths[:, None]


class Sampler:
    """Runs episodes on an id, an env or a vector env, ours or anyone's.

    Attributes:
        horizon: The env's time limit, if it has one.
        gamma: The env's discount; 1 if it names none.
        clips: Whether actions must stay within the action space. On our linear envs they need not.
    """

    def __init__(self, env: Any) -> None:
        self.env = as_env(env)
        self.unwrapped = unwrap(self.env)
        single = "single_" if isinstance(self.env, VectorEnv) else ""
        self.observation_space: Box = getattr(self.env, f"{single}observation_space")
        self.action_space: Box = getattr(self.env, f"{single}action_space")
        for name, space in (("observation", self.observation_space), ("action", self.action_space)):
            if not isinstance(space, Box):
                raise ValueError(f"The env's {name} space must be a Box; got {space}.")
        self.observations, self.actions = (math.prod(self.observation_space.shape), math.prod(self.action_space.shape))
        self.horizon = self.unwrapped.horizon
        self.gamma: float = self.env.metadata.get("gamma", 1.0)
        self.clips = not self.env.metadata.get("unbounded_actions", False)

    @property
    def history(self) -> int | None:
        """The number of the plant's own measurements in an observation; None with a camera or lidar."""
        sensors = self.unwrapped.sensors
        return (
            1 if not sensors else sensors[0].length if len(sensors) == 1 and isinstance(sensors[0], History) else None
        )

    def run(
        self,
        policy: Any,
        keys: Array,
        horizon: int,
        *,
        gamma: float = 1.0,
        std: Array = _NONE,
        x0: Any = None,
        record: bool = False,
        regret: bool = False,
        encode: Callable[[Array], Array] | None = None,
    ) -> Rollouts:
        """Run an episode per key; equal keys share their noise.

        Args:
            policy: A `Weighted` network, something with `predict`, or a function of a batch.
            keys: From `episode_keys`.
            horizon: The most steps per episode.
            gamma: The discount in `cost`.
            std: The exploration noise of each input, or empty for none.
            x0: One start state, or one per episode.
            record: Whether to keep every step.
            regret: Whether to keep every step's cost and regret.
            encode: Applied to each batch of observations, before the policy and the record see them.
        """
        task, history = self.unwrapped.task, self.history
        if not (task and self.unwrapped.bare and isinstance(policy, Weighted) and encode is None) or not (
            history == 1 or (history and policy.network.history == 1)
        ):
            return self._stepped(policy, keys, horizon, gamma, std, x0, record, regret, encode or _same)
        if history > 1:
            policy = replace(policy, network=replace(policy.network, observations=task.outputs, history=history))
        episodes, p, m = len(keys), task.outputs, task.inputs
        totals, kept = run_compiled(
            task, policy, keys, task.starts(x0, episodes), std, horizon, gamma, record or regret, regret
        )
        task.simulated += episodes * horizon
        summary = (totals[0], totals[1] > 0, np.zeros(episodes, bool), np.full(episodes, horizon), episodes * horizon)
        if not len(kept):
            return Rollouts(*summary)
        path, rest = windows(kept[:p].T, history), kept[p:, :-1].T
        noise = rest[..., m + 2 :] if len(std) else None
        return Rollouts(*summary, path, rest[..., :m], rest[..., m], noise, rest[..., m + 1] if regret else None)

    def _stepped(
        self,
        policy: Any,
        keys: Array,
        horizon: int,
        gamma: float,
        std: Array,
        x0: Any,
        record: bool,
        regret: bool,
        encode: Callable[[Array], Array],
    ) -> Rollouts:
        episodes, task, m = len(keys), self.unwrapped.task, self.actions
        stepper: SimulatorStepper | EnvStepper | VectorStepper
        if task and self.unwrapped.bare:
            stepper = SimulatorStepper(task, self.unwrapped.sensors, episodes, regret)
        else:
            stepper = VectorStepper(self.env) if isinstance(self.env, VectorEnv) else EnvStepper(self.env)
        if x0 is not None:
            x0 = task.starts(x0, episodes) if task else np.atleast_2d(x0)
        cost, lengths = np.zeros(episodes), np.zeros(episodes, int)
        diverged, terminated, steps = np.zeros(episodes, bool), np.zeros(episodes, bool), 0
        path: Any = None
        actions, noises = (np.zeros((episodes, horizon if record else 0, m)) for _ in range(2))
        costs, regrets = (np.zeros((episodes, horizon if record or regret else 0)) for _ in range(2))
        for first in range(0, episodes, stepper.lanes):
            # A vector env may have more lanes than there are episodes left. The spare ones repeat these.
            rows, used = slice(first, first + stepper.lanes), min(stepper.lanes, episodes - first)
            lanes = first + np.arange(stepper.lanes) % used
            seen = encode(stepper.reset(keys[lanes], None if x0 is None else x0[lanes % len(x0)])[:used])
            actor, alive = start_actor(policy, rows, used), np.ones(used, bool)
            if record:
                path = np.zeros((episodes, horizon + 1, *seen.shape[1:]), seen.dtype) if path is None else path
                path[rows, 0] = seen
            for t in range(horizon):
                chosen = self._checked(actor(seen), used, t)
                noise = std * normals(keys[rows], t, EXPLORATION, m) if len(std) else 0.0
                chosen = chosen + noise
                result = stepper.step(self._applied(chosen if used == stepper.lanes else chosen[lanes - first]))
                seen, steps = encode(result.observations[:used]), steps + stepper.lanes
                paid = -_first(result.rewards, used) * alive
                cost[rows] += gamma**t * paid
                lengths[rows] += alive
                diverged[rows] |= _first(result.info.get("diverged", False), used) & alive
                terminated[rows] |= _first(result.terminated, used) & alive
                if costs.size:
                    costs[rows, t] = paid
                if regret:
                    if "regret" not in result.info:
                        raise ValueError('The env\'s info has no "regret". Make a linear env without oracle="off".')
                    regrets[rows, t] = _first(result.info["regret"], used) * alive
                if record:
                    path[rows, t + 1][alive] = seen[alive]
                    actions[rows, t], noises[rows, t] = chosen * alive[:, None], noise * alive[:, None]
                alive = alive & ~_first(result.done, used)
                if not alive.any():
                    break
        if not np.isfinite(cost).all():
            raise ValueError("The env returned a reward that is not finite.")
        longest = lengths.max()
        return Rollouts(
            *(cost, diverged, terminated, lengths, steps),
            path=path[:, : longest + 1] if record else None,
            actions=actions[:, :longest] if record else None,
            costs=costs[:, :longest] if costs.size else None,
            exploration=noises[:, :longest] if record and len(std) else None,
            regrets=regrets[:, :longest] if regret else None,
        )

    def _checked(self, actions: Any, lanes: int, step: int) -> Array:
        found, shape = np.asarray(actions, float), (lanes, *self.action_space.shape)
        if found.shape not in (shape, (lanes, self.actions)) and not (self.actions == 1 and found.shape == (lanes,)):
            raise ValueError(
                f"The policy gets a batch of {lanes} observations, and must return actions of shape {shape}; "
                f"got {found.shape}."
            )
        if not np.isfinite(found).all():
            raise ValueError(f"The policy's actions must be finite; got NaN or inf at step {step}.")
        return found.reshape(lanes, self.actions)

    def _applied(self, actions: Array) -> Array:
        if not self.clips or self.unwrapped.bare:
            return actions
        space = self.action_space
        return np.minimum(np.maximum(actions, space.low.ravel()), space.high.ravel()).astype(space.dtype)


def _same(observations: Array) -> Array:
    return observations


def _first(values: Any, lanes: int) -> Any:
    """Return the first lanes of an array, or a scalar as NumPy's."""
    values = np.asarray(values)
    return values[:lanes] if values.ndim else values
