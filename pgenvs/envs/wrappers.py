"""Wrappers that change the sensor. Each takes a single env or a native vector env."""

import inspect
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from ..checks import Array
from ..sensors.base import Moment, Sensor
from ..sensors.camera import Camera
from ..sensors.history import History
from ..sensors.lidar import Lidar
from ..sensors.raster import FACTORS
from .base import METADATA, EnvBase
from .single import PlantEnv
from .vector import PlantVectorEnv, per_lane


def _base(env: Any) -> EnvBase:
    if not isinstance(env.unwrapped, EnvBase):
        raise ValueError(
            f"This wrapper needs a pgenvs env or native vector env; got {env.unwrapped}. "
            "Inside SyncVectorEnv or AsyncVectorEnv, wrap each single env."
        )
    return env.unwrapped


def _space(sensor: Sensor) -> Box:
    return Box(sensor.low, sensor.high, sensor.shape, sensor.dtype)


class SensorVectorWrapper(VectorWrapper):
    """What each wrapper below returns for a vector env."""

    def __init__(self, env: Any, sensor: Sensor) -> None:
        super().__init__(env)
        self.sensor, self._simulator = sensor, _base(env).simulator
        self.single_observation_space = _space(sensor)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self._last: Array | None = None

    def _read(self, observations: Array, info: dict[str, Any]) -> Array:
        return self.sensor.read(observations, self._simulator.moment(info["state"]), self._last)

    def _keep(self, reading: Array) -> Array:
        self._last = reading.copy() if self.sensor.remembers else None
        return reading

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        """Start episodes, and read the sensor."""
        mask = (options or {}).get("reset_mask")
        observations, info = self.env.reset(seed=seed, options=options)
        reading = self._read(observations, info)
        if mask is not None and self._last is not None:
            reading[~np.asarray(mask)] = self._last[~np.asarray(mask)]
        return self._keep(reading), info

    def step(self, actions: Any) -> tuple[Array, Any, Any, Any, dict[str, Any]]:
        """Apply actions, and read the sensor."""
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        if "final_obs" in info:
            base: Any = self.unwrapped
            done = info["_final_obs"]
            moment = Moment(*(part[done] for part in base.final))
            before = None if self._last is None else self._last[done]
            info["final_obs"] = per_lane(self.sensor.read(np.stack(info["final_obs"][done]), moment, before), done)
        return self._keep(self._read(observations, info)), rewards, terminated, truncated, info


class SensorWrapper(gym.Wrapper[Array, Array, Array, Array], gym.utils.RecordConstructorArgs):
    """Replaces observations by a sensor's readings. A subclass says how to build the sensor."""

    def __new__(cls, env: Any = None, *args: Any, **kwargs: Any) -> Any:
        if isinstance(env, VectorEnv):
            return SensorVectorWrapper(env, cls.build(env, *args, **kwargs))
        return super().__new__(cls)

    def __init__(self, env: Any, *args: Any, **kwargs: Any) -> None:
        options = dict(zip(list(inspect.signature(self.build).parameters)[1:], args, strict=False)) | kwargs
        self.sensor, self._simulator = self.build(env, *args, **kwargs), _base(env).simulator
        gym.utils.RecordConstructorArgs.__init__(self, **options)
        gym.Wrapper.__init__(self, env)
        self.observation_space = _space(self.sensor)
        self._last: Array | None = None

    @staticmethod
    def build(env: Any, *args: Any, **kwargs: Any) -> Sensor:
        """Return the sensor for these options."""
        raise NotImplementedError

    def _read(self, observation: Array, info: dict[str, Any]) -> Array:
        moment = self._simulator.moment(info["state"][None])
        reading = self.sensor.read(observation[None], moment, self._last)
        self._last = reading.copy() if self.sensor.remembers else None
        first: Array = reading[0]
        return first

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        """Start an episode, and read the sensor."""
        observation, info = self.env.reset(seed=seed, options=options)
        return self._read(observation, info), info

    def step(self, action: Array) -> tuple[Array, Any, bool, bool, dict[str, Any]]:
        """Apply an action, and read the sensor."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._read(observation, info), reward, terminated, truncated, info


class ImageObservation(SensorWrapper):
    """Observe the plant through a camera: uint8 images (size, size, channels·frames).

    Each external factor is drawn from the episode's seed, partly per episode and partly per frame.

    Args:
        env: A pgenvs env.
        size: Pixels per side.
        grey: One channel per frame instead of three.
        frames: How many frames to stack along the channels, newest first.
        lighting: 0 to 1. Brightness and its slope across the image vary by episode, and flicker.
        fog: 0 to 1. Drifting haze, of a density that varies by episode.
        rain: 0 to 1. Up to 60 streaks a frame.
        shake: 0 to 1. The view shifts by up to 5% of its width.
        pixel_noise: 0 to 1. The standard deviation of each pixel's noise, as a share of white.
        distractors: The number of unrelated shapes that drift about.
    """

    @staticmethod
    def build(env: Any, size: int = 64, grey: bool = False, frames: int = 1, **weather: Any) -> Sensor:
        return Camera(_base(env).task.truth.scene, size, grey, frames, **weather)


class LidarObservation(SensorWrapper):
    """Observe the distance along each of a fan of beams, in units of half the picture's width.

    Args:
        env: A pgenvs env.
        beams: How many.
        max_range: What a beam reads when it hits nothing or drops out.
        noise: The standard deviation of each distance.
        dropout: The chance that a beam drops out at a step.
    """

    @staticmethod
    def build(env: Any, beams: int = 64, max_range: float = 3.0, noise: float = 0.01, dropout: float = 0.01) -> Sensor:
        return Lidar(_base(env).task.truth.scene, beams, max_range, noise, dropout)


class HistoryObservation(SensorWrapper):
    """Observe the last `length` measurements, newest first, with zeros before the episode.

    On a linear env, a matrix given as K then acts on this stack, and the oracle is exact for it.
    """

    @staticmethod
    def build(env: Any, length: int = 4) -> Sensor:
        base, space = _base(env), getattr(env, "single_observation_space", None) or env.observation_space
        history = History(space.shape, length)
        inner = env
        while inner is not base and not hasattr(inner, "sensor"):
            inner = inner.env
        if inner is base and space.shape == (base.task.outputs,):
            base.oracle_info.stack_history(history.length)
        return history


class _BuiltInCamera(ImageObservation):
    """The camera of a Pixels id. It is part of the env, so its spec lists no further wrapper."""

    @property
    def spec(self) -> Any:  # type: ignore[override]
        return self.env.spec


def _with_camera(kind: Any, options: dict[str, Any]) -> Any:
    camera = {key: options.pop(key) for key in ("size", "grey", "frames", *FACTORS) if key in options}
    # One frame shows no velocity, so the ids stack three grey ones.
    return _BuiltInCamera(kind(**options), **({"grey": True, "frames": 3} | camera))


def pixel_env(**options: Any) -> Any:
    """The entry point of the Pixels ids. It takes the keywords of the env and of `ImageObservation`."""
    return _with_camera(PlantEnv, options)


def pixel_vector_env(**options: Any) -> Any:
    """The vector entry point of the Pixels ids."""
    return _with_camera(PlantVectorEnv, options)


pixel_env.metadata = METADATA  # type: ignore[attr-defined]
