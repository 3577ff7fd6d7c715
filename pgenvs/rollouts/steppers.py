"""Three ways to step a batch of episodes from Python, behind one interface."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from ..checks import Array
from ..engine.layouts import DIVERGED, TERMINATED
from ..engine.simulator import Simulator
from ..engine.task import Task
from ..envs.vector import PlantVectorEnv
from ..sensors.base import Sensor
from .describe import Description


class Stepped(NamedTuple):
    """One step of each lane. `observations` are the last of an episode that ends here."""

    observations: Array
    rewards: Array
    terminated: Array
    done: Array
    diverged: Array
    regrets: Array | None


class Stepper(Protocol):
    """Runs up to `lanes` episodes side by side."""

    lanes: int

    def reset(self, keys: Array, x0: Array | None) -> Array:
        """Start an episode per key, and return the observations."""

    def step(self, actions: Array) -> Stepped:
        """Apply an action per episode."""


def choose_stepper(facts: Description, episodes: int, regret: bool) -> Stepper:
    """Return the fastest stepper that skips no wrapper."""
    if facts.task and facts.bare:
        return SimulatorStepper(facts.task, facts.sensors, episodes, regret)
    return VectorStepper(facts) if isinstance(facts.env, VectorEnv) else EnvStepper(facts)


class SimulatorStepper:
    """All episodes at once, on a simulator of their own."""

    def __init__(self, task: Task, sensors: tuple[Sensor, ...], lanes: int, regret: bool) -> None:
        self.lanes = lanes
        self._sensors = sensors
        self._simulator = Simulator(task, lanes, regret)
        self._last: list[Array | None] = [None] * len(sensors)

    def reset(self, keys: Array, x0: Array | None) -> Array:
        return self._sense(self._simulator.restart(keys, x0=x0)).observations

    def step(self, actions: Array) -> Stepped:
        return self._sense(self._simulator.step(actions))

    def _sense(self, out: Array) -> Stepped:
        report = self._simulator.report(out)
        observations = report.observations
        for index, sensor in enumerate(self._sensors):
            reading = sensor.read(observations, self._simulator.moment(report.states), self._last[index])
            self._last[index] = reading
            observations = reading.copy() if sensor.remembers else reading
        ended = report.statuses == TERMINATED
        return Stepped(observations, report.rewards, ended, ended, report.statuses == DIVERGED, report.regrets)


def _seeds(keys: Array) -> list[int]:
    """Return seeds that any env accepts."""
    seeds: list[int] = (keys & 0x7FFFFFFF).tolist()
    return seeds


def _reset(facts: Description, keys: Array, seed: Any, options: dict[str, Any] | None) -> Any:
    """Reset an env through its wrappers. Ours start the very episodes of these keys, as they would without them."""
    if facts.task is None:
        return facts.env.reset(seed=seed, options=options)[0]
    facts.base.planned_keys = keys
    try:
        return facts.env.reset(seed=seed, options=options)[0]
    finally:
        facts.base.planned_keys = None


def by_key(info: Any, keys: tuple[str, ...]) -> dict[str, Any]:
    """Return a vector env's `info` as a dict of these keys, also if DictInfoToList has made it a list."""
    if isinstance(info, dict):
        return info
    found: dict[str, Any] = {}
    for key in keys:
        if any(key in lane for lane in info):
            blank = 0 * next(lane[key] for lane in info if key in lane)
            found[key] = np.array([lane.get(key, blank) for lane in info])
    if any("final_obs" in lane for lane in info):
        found["final_obs"] = np.fromiter((lane.get("final_obs") for lane in info), object, len(info))
        found["final_info"] = by_key([lane.get("final_info", {}) for lane in info], keys)
    return found


class EnvStepper:
    """One episode at a time, through the env and all its wrappers."""

    lanes = 1

    def __init__(self, facts: Description) -> None:
        self._facts = facts
        self._env = facts.env
        self._shape = facts.action_space.shape

    def reset(self, keys: Array, x0: Array | None) -> Array:
        return np.array([_reset(self._facts, keys, _seeds(keys)[0], None if x0 is None else {"x0": x0[0]})])

    def step(self, actions: Array) -> Stepped:
        observation, reward, terminated, truncated, info = self._env.step(actions.reshape(self._shape))
        ended, done, diverged = np.array([[terminated], [terminated or truncated], [info.get("diverged")]], bool)
        regrets = np.array([info["regret"]]) if "regret" in info else None
        return Stepped(np.array([observation]), np.array(reward, float).reshape(1), ended, done, diverged, regrets)


class VectorStepper:
    """One episode per lane of a vector env, in any autoreset mode. What a lane does afterwards is ignored.

    If there are more lanes than episodes, the spare lanes repeat them.
    """

    def __init__(self, facts: Description) -> None:
        self.lanes: int = facts.env.num_envs
        self._env = facts.env
        self._facts = facts
        self._base = facts.base

    def _filled(self, values: Array) -> Array:
        filled: Array = values[np.arange(self.lanes) % len(values)]
        return filled

    def reset(self, keys: Array, x0: Array | None) -> Array:
        seeds = _seeds(self._filled(keys))
        takes_many = isinstance(self._base, SyncVectorEnv | AsyncVectorEnv | PlantVectorEnv)
        options = None
        if x0 is not None and isinstance(self._base, PlantVectorEnv):
            options = {"x0": self._filled(x0)}
        elif x0 is not None:
            if np.ptp(x0, axis=0).any():
                raise ValueError("This vector env gives all its lanes the same options, so x0 must be one state.")
            options = {"x0": x0[0]}
        return np.array(_reset(self._facts, self._filled(keys), seeds if takes_many else seeds[0], options))[
            : len(keys)
        ]

    def step(self, actions: Array) -> Stepped:
        env, used = self._env, len(actions)
        observations, rewards, terminated, truncated, info = env.step(
            self._filled(actions).reshape(env.action_space.shape)
        )
        observations, done = np.array(observations), terminated | truncated
        info = by_key(info, ("regret", "diverged"))
        if "final_obs" in info:
            observations[done] = np.stack(info["final_obs"][done])
            final = info["final_info"]
            info = {key: np.where(done, final[key], info[key]) for key in ("regret", "diverged") if key in final}
        elif done.any() and env.metadata.get("autoreset_mode") is AutoresetMode.DISABLED:
            env.reset(options={"reset_mask": done})
        diverged = np.asarray(info.get("diverged", np.zeros(used)), bool)
        regrets = info["regret"][:used] if "regret" in info else None
        return Stepped(observations[:used], rewards[:used], terminated[:used], done[:used], diverged[:used], regrets)
