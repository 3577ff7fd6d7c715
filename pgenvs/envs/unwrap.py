"""See what stands between an agent and the plant, so that no fast path skips a user's wrapper."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from ..sensors.base import Sensor
from .single import PlantEnv
from .task import Task
from .vector import PlantVectorEnv

# Gymnasium's own checks, which change nothing.
_CHECKERS = (gym.wrappers.PassiveEnvChecker, gym.wrappers.OrderEnforcing)
# These must see every step, but change neither observations, actions nor rewards.
_SPECTATORS = ("RecordEpisodeStatistics", "Monitor", "RecordVideo", "RenderCollection", "HumanRendering")


@dataclass(frozen=True)
class Unwrapped:
    """An env, taken apart.

    Attributes:
        task: The task, if the innermost env is ours.
        sensors: Our sensor wrappers, innermost first.
        horizon: The shortest time limit, if there is one.
        unchanged: No other wrapper changes observations, actions or rewards.
        bare: There is no other wrapper at all, so rollouts may go straight to the simulator.
        own_rewards: No wrapper is of a kind that is known to change rewards.
    """

    task: Task | None
    sensors: tuple[Sensor, ...]
    horizon: int | None
    unchanged: bool
    bare: bool
    own_rewards: bool


def as_env(env: Any) -> Any:
    """Return the env for an id, or the env itself."""
    if isinstance(env, str):
        return gym.make(env)
    if not isinstance(env, gym.Env | gym.vector.VectorEnv):
        raise ValueError(f"env must be an id, a Gymnasium env or a Gymnasium vector env; got {env!r:.60}.")
    return env


@contextlib.contextmanager
def frozen_statistics(env: Any) -> Iterator[None]:
    """Keep Gymnasium's normalising wrappers from learning from episodes that only measure."""
    learning = []
    while env is not env.unwrapped:
        if "_update_running_mean" in vars(env) and env.update_running_mean:
            learning.append(env)
            env.update_running_mean = False
        env = env.env
    try:
        yield
    finally:
        for wrapper in learning:
            wrapper.update_running_mean = True


def unwrap(env: Any) -> Unwrapped:
    """Walk down the wrappers. A subclass may change anything, so only exact types are trusted."""
    sensors: list[Sensor] = []
    limits: list[Any] = []
    unchanged = bare = own_rewards = True
    while True:
        kind = type(env)
        if "step" in vars(env) or "reset" in vars(env):
            unchanged = bare = False
        if env is env.unwrapped:
            break
        if isinstance(env, gym.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        if kind.__module__ == f"{__package__}.wrappers":
            sensors.insert(0, env.sensor)
        elif kind is not gym.wrappers.TimeLimit and kind not in _CHECKERS:
            bare = False
            own_rewards &= not any("Reward" in base.__name__ for base in kind.__mro__)
            unchanged &= kind.__name__ in _SPECTATORS and kind.__module__.startswith(
                ("gymnasium.", "stable_baselines3.")
            )
        env = env.env
    if isinstance(env, gym.vector.SyncVectorEnv | gym.vector.AsyncVectorEnv):
        limits.append(getattr(env.get_attr("spec")[0], "max_episode_steps", None))
    elif isinstance(env, gym.vector.VectorEnv):
        limits.append(getattr(env, "max_episode_steps", None))
    ours = type(env) in (PlantEnv, PlantVectorEnv)
    task = env.task if isinstance(env, PlantEnv | PlantVectorEnv) else None
    return Unwrapped(
        task, tuple(sensors), min(filter(None, limits), default=None), unchanged and ours, bare and ours, own_rewards
    )
