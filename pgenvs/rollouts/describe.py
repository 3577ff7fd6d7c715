"""`describe(env)`: every fact about an env that rollouts, audits and agents need, found once."""

import contextlib
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from ..checks import Array
from ..engine.task import Task
from ..envs.single import PlantEnv
from ..envs.vector import PlantVectorEnv
from ..envs.wrappers import SensorVectorWrapper, SensorWrapper
from ..oracles.oracle import Oracle
from ..plants.compiling import rest_action
from ..sensors.base import Sensor
from ..sensors.history import History

# These change no step: Gymnasium's own checks, and the time limit, which rollouts apply themselves.
_TRANSPARENT = (gym.wrappers.PassiveEnvChecker, gym.wrappers.OrderEnforcing, gym.wrappers.TimeLimit)
# These must see every step, but change neither observations, actions nor rewards.
_SPECTATORS = (
    "RecordEpisodeStatistics",
    "Monitor",
    "RecordVideo",
    "RenderCollection",
    "HumanRendering",
    "DictInfoToList",
)


@dataclass(frozen=True, eq=False)
class Description:
    """An env, taken apart. Model-free agents read neither `task` nor `oracle`.

    Attributes:
        env: The env itself, with all its wrappers.
        base: The innermost env.
        observation_space, action_space: Those of one lane.
        time_limit: The shortest one, if there is any.
        gamma: The env's discount; 1 if it names none.
        criterion: "total", "discounted" or "average" on a linear plant, whose cost runs on past the time limit;
            "terminal" on one that has a horizon; "finite-horizon" on our other plants; None on anyone else's env.
        uncertain: Whether each episode is known to draw its plant.
        mask: Where a gain on the plant's own measurement may be non-zero, if that is restricted.
        partial_sensors: Whether the plant's own measurement is known to leave out part of the state.
        clips: Whether actions must stay within the action space. On our linear envs they need not, by default.
        task: What is simulated, if the innermost env is ours.
        sensors: Those of our sensor wrappers, innermost first.
        others: The wrappers that are neither those nor transparent, outermost first.
        unchanged: No other wrapper changes observations, actions or rewards.
        bare: There is no other wrapper at all, so rollouts may go straight to the simulator.
        own_rewards: No wrapper is of a kind that is known to change rewards.
    """

    env: Any
    base: Any
    observation_space: Box
    action_space: Box
    time_limit: int | None
    gamma: float
    criterion: str | None
    uncertain: bool
    mask: Array | None
    partial_sensors: bool
    clips: bool
    task: Task | None
    sensors: tuple[Sensor, ...]
    others: tuple[Any, ...]
    unchanged: bool
    bare: bool
    own_rewards: bool

    @functools.cached_property
    def observations(self) -> int:
        """The number of entries in an observation."""
        return math.prod(self.observation_space.shape)

    @functools.cached_property
    def actions(self) -> int:
        """The number of entries in an action."""
        return math.prod(self.action_space.shape)

    @property
    def is_linear(self) -> bool:
        """Whether the plant is one of our linear ones, behind whatever wrappers."""
        return self.criterion not in (None, "finite-horizon")

    @property
    def looks_linear(self) -> bool:
        """Whether the plant is linear, and seen through no camera or lidar."""
        return self.is_linear and self.history is not None

    @property
    def compromises(self) -> bool:
        """Whether a linear plant's best gain is a compromise: within a mask, among plants, or among steps.

        Then more noise, or a shorter view ahead, makes another gain the best.
        """
        return self.is_linear and (self.mask is not None or self.uncertain or self.criterion == "terminal")

    @property
    def is_image(self) -> bool:
        """Whether observations are images."""
        return len(self.observation_space.shape) == 3

    @functools.cached_property
    def history(self) -> int | None:
        """The number of the plant's own measurements in an observation; None with a camera or lidar."""
        match self.sensors:
            case ():
                return 1
            case (History(length=length),):
                return length
        return None

    @property
    def needs_memory(self) -> bool:
        """Whether one observation is known to leave out part of the state, with nothing stacked to make up for it."""
        if self.is_image or any(isinstance(sensor, History) for sensor in self.sensors):
            return False
        return bool(self.sensors or self.partial_sensors)

    @property
    def shows_state(self) -> bool:
        """Whether observations are exactly the state of one of our plants."""
        return self.task is not None and self.task.plant.sees_state and self.history == 1 and self.unchanged

    @property
    def linear_oracle(self) -> Oracle | None:
        """The oracle of a linear plant, which knows of no limits on the actions."""
        return self.task.truth.oracle if self.task is not None and self.task.truth.is_linear else None

    @property
    def oracle(self) -> Oracle | None:
        """The exact oracle of a linear plant that does not clip."""
        return self.linear_oracle if self.task is not None and self.task.truth.is_exact else None

    def require_oracle(self, caller: str) -> Oracle:
        """Return `oracle`, or say why there is none."""
        if self.oracle is None:
            raise ValueError(
                f"{caller} needs a linear pgenvs env that does not clip, single or from gym.make_vec; got {self.base}."
            )
        return self.oracle

    @functools.cached_property
    def limits(self) -> tuple[Array, Array] | None:
        """The lowest and the highest action, flat, if the env clips."""
        return (self.action_space.low.ravel(), self.action_space.high.ravel()) if self.clips else None

    @functools.cached_property
    def rest_action(self) -> Array:
        """The action of doing nothing: zero, unless that lies outside an input's limits."""
        return rest_action(*(end.astype(float).ravel() for end in (self.action_space.low, self.action_space.high)))

    @functools.cached_property
    def action_scale(self) -> Array:
        """The size of a large but ordinary action. A linear env's box is five times that; other boxes are limits."""
        half = (self.action_space.high.astype(float) - self.action_space.low).ravel() / 2
        return np.where(np.isfinite(half) & (half > 0), half / (1 if self.clips else 5), 1.0)


def as_env(env: Any) -> Any:
    """Return the env for an id, or the env itself."""
    if isinstance(env, str):
        return gym.make(env)
    if not isinstance(env, gym.Env | VectorEnv):
        raise ValueError(f"env must be an id, a Gymnasium env or a Gymnasium vector env; got {env!r:.60}.")
    return env


def wrappers_of(env: Any) -> list[Any]:
    """Return an env's wrappers, outermost first."""
    wrappers = []
    while env is not env.unwrapped:
        wrappers.append(env)
        env = env.env
    return wrappers


def describe(env: Any) -> Description:
    """Describe an id, an env or a vector env, ours or anyone's.

    A subclass may change anything, so only exact types are trusted to leave the steps alone.
    """
    env = as_env(env)
    base, wrappers = env.unwrapped, wrappers_of(env)
    sensing = [each for each in wrappers if type(each).__module__ == SensorWrapper.__module__]
    others = [each for each in wrappers if each not in sensing and type(each) not in _TRANSPARENT]
    patched = any("step" in vars(each) or "reset" in vars(each) for each in (*wrappers, base))
    trusted = type(base) in (PlantEnv, PlantVectorEnv) and not patched
    limit, task = _time_limit(wrappers, base), base.task if isinstance(base, PlantEnv | PlantVectorEnv) else None
    return Description(
        env,
        base,
        _box(env, "observation"),
        _box(env, "action"),
        task.time_limit(limit) if task else limit,
        gamma=env.metadata.get("gamma", 1.0),
        criterion=env.metadata.get("criterion"),
        uncertain=env.metadata.get("uncertain", False),
        mask=None if env.metadata.get("mask") is None else np.array(env.metadata["mask"]),
        partial_sensors=env.metadata.get("partial_sensors", False),
        clips=not env.metadata.get("unbounded_actions", False),
        task=task,
        sensors=tuple(each.sensor for each in reversed(sensing)),
        others=tuple(others),
        unchanged=trusted and all(_is_spectator(type(each)) for each in others),
        bare=trusted and not others,
        own_rewards=not any("Reward" in parent.__name__ for each in others for parent in type(each).__mro__),
    )


def _box(env: Any, name: str) -> Box:
    space = getattr(env, f"single_{name}_space" if isinstance(env, VectorEnv) else f"{name}_space")
    if not isinstance(space, Box):
        raise ValueError(f"The env's {name} space must be a Box; got {space}.")
    return space


def _is_spectator(kind: type) -> bool:
    return kind.__name__ in _SPECTATORS and kind.__module__.startswith(("gymnasium.", "stable_baselines3."))


def _time_limit(wrappers: list[Any], base: Any) -> int | None:
    limits: list[Any] = [each._max_episode_steps for each in wrappers if isinstance(each, gym.wrappers.TimeLimit)]
    if isinstance(base, SyncVectorEnv | AsyncVectorEnv):
        limits.append(getattr(base.get_attr("spec")[0], "max_episode_steps", None))
    elif isinstance(base, VectorEnv):
        limits.append(getattr(base, "max_episode_steps", None))
    return min(filter(None, limits), default=None)


def vectorised(facts: Description, lanes: int) -> Any:
    """Return a native vector env like a bare env, with the same sensors and time limit, and no oracle."""
    assert facts.task is not None and facts.bare
    envs: Any = PlantVectorEnv(facts.task, lanes, facts.time_limit, oracle="off")
    for sensor in facts.sensors:
        envs = SensorVectorWrapper(envs, sensor)
    return envs


@contextlib.contextmanager
def frozen_statistics(env: Any) -> Iterator[None]:
    """Keep Gymnasium's normalising wrappers from learning from episodes that only measure."""
    learning = [each for each in wrappers_of(env) if vars(each).get("_update_running_mean")]
    for wrapper in learning:
        wrapper.update_running_mean = False
    try:
        yield
    finally:
        for wrapper in learning:
            wrapper.update_running_mean = True
