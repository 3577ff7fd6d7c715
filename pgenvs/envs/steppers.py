"""Three ways to step a batch of episodes from Python, behind one interface."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from ..checks import Array
from ..sensors.base import Moment, Sensor
from .simulator import Simulator
from .task import Task
from .vector import PlantVectorEnv


class Stepped(NamedTuple):
    """One step of each lane. `observations` are the last of an episode that ends here."""

    observations: Array
    rewards: Any
    terminated: Any
    done: Any
    info: dict[str, Any]


class SimulatorStepper:
    """All episodes at once, on a simulator of their own."""

    def __init__(self, task: Task, sensors: tuple[Sensor, ...], lanes: int, regret: bool) -> None:
        self.lanes, self._sensors = lanes, sensors
        self._simulator = Simulator(task, lanes, regret)
        self._last: list[Array | None] = [None] * len(sensors)

    def reset(self, keys: Array, x0: Array | None) -> Array:
        """Start an episode per key."""
        return self._sense(self._simulator.restart(keys, x0=x0)).observations

    def step(self, actions: Array) -> Stepped:
        """Apply actions."""
        return self._sense(self._simulator.step(actions))

    def _sense(self, out: Array) -> Stepped:
        report = self._simulator.report(out)
        observations = report.observations
        for index, sensor in enumerate(self._sensors):
            reading = sensor.read(observations, Moment(report.states, *self._simulator.clock()), self._last[index])
            self._last[index], observations = reading, reading.copy() if sensor.remembers else reading
        return Stepped(
            observations, report.rewards, False, False, {"regret": report.regrets, "diverged": report.diverged}
        )


def _seeds(keys: Array) -> list[int]:
    """Return seeds that any env accepts."""
    seeds: list[int] = (keys & 0x7FFFFFFF).tolist()
    return seeds


class EnvStepper:
    """One episode at a time, through the env and all its wrappers."""

    lanes = 1

    def __init__(self, env: Any) -> None:
        self._env, self._space = env, env.action_space

    def reset(self, keys: Array, x0: Array | None) -> Array:
        """Start an episode."""
        return np.array([self._env.reset(seed=_seeds(keys)[0], options=None if x0 is None else {"x0": x0[0]})[0]])

    def step(self, actions: Array) -> Stepped:
        """Apply an action."""
        observation, reward, terminated, truncated, info = self._env.step(actions.reshape(self._space.shape))
        return Stepped(np.array([observation]), reward, terminated, terminated or truncated, info)


class VectorStepper:
    """One episode per lane of a vector env, in any autoreset mode. What a lane does afterwards is ignored."""

    def __init__(self, env: Any) -> None:
        self._env, self.lanes = env, env.num_envs

    def reset(self, keys: Array, x0: Array | None) -> Array:
        """Start an episode per lane."""
        kinds = gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv, PlantVectorEnv
        seed = _seeds(keys) if isinstance(self._env.unwrapped, kinds) else _seeds(keys)[0]
        if x0 is not None and not isinstance(self._env.unwrapped, PlantVectorEnv):
            if np.ptp(x0, axis=0).any():
                raise ValueError("This vector env gives all its lanes the same options, so x0 must be one state.")
            x0 = x0[0]
        return np.array(self._env.reset(seed=seed, options=None if x0 is None else {"x0": x0})[0])

    def step(self, actions: Array) -> Stepped:
        """Apply actions."""
        env = self._env
        observations, rewards, terminated, truncated, info = env.step(actions.reshape(env.action_space.shape))
        observations, done = np.array(observations), terminated | truncated
        if "final_obs" in info:
            observations[done] = np.stack(info["final_obs"][done])
            final = info["final_info"]
            info = {key: np.where(done, final[key], info[key]) for key in ("regret", "diverged") if key in final}
        elif done.any() and env.metadata.get("autoreset_mode") is AutoresetMode.DISABLED:
            env.reset(options={"reset_mask": done})
        return Stepped(observations, rewards, terminated, done, info)
