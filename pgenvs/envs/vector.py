"""The native vector env."""

import functools
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from .. import checks
from ..checks import Array
from ..engine.layouts import DIVERGED, TERMINATED
from ..engine.simulator import Report
from ..kernels.noise import checked_seed, episode_keys, next_keys
from ..sensors.base import Moment
from .base import METADATA, EnvBase

_NEVER = 2**62


@functools.cache
def _mask_keys(keys: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"_{key}" for key in keys)


class PlantVectorEnv(EnvBase, VectorEnv[Array, Array, Array]):
    """Many lanes of a plant. `gym.make_vec` passes its keywords here.

    Args:
        problem: The name in the id, such as "LQR"; a subclass of `NonlinearPlant`; or the task of an existing env.
        num_envs: The number of lanes.
        max_episode_steps: When episodes are truncated; -1 or None for never.
        autoreset_mode: An `AutoresetMode`, or its value.
        render_mode: "rgb_array" or "human".
        options: As for `PlantEnv`. `K` may be a stack with a gain per lane.

    Attributes:
        finished: The lanes whose episodes have ended and that wait for a reset, or None if none does.
        final: The moment just before the latest same-step autoreset.
    """

    metadata = METADATA | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        problem: Any = "LQR",
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        self.num_envs = checks.count("num_envs", num_envs)
        endless = max_episode_steps in (None, -1)
        self.max_episode_steps = None if endless else checks.count("max_episode_steps", max_episode_steps)
        modes = [mode.value for mode in AutoresetMode]
        self.autoreset_mode = AutoresetMode(
            checks.choice("autoreset_mode", getattr(autoreset_mode, "value", autoreset_mode), modes)
        )
        self._build(problem, self.num_envs, render_mode, options)
        self.task.time_limit(self.max_episode_steps)
        self.metadata["autoreset_mode"] = self.autoreset_mode
        self.single_observation_space, self.single_action_space = self._spaces()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.final: Moment
        self._everywhere, self._nowhere = np.ones(self.num_envs, bool), np.zeros(self.num_envs, bool)
        self._diverged = np.full(self.num_envs, DIVERGED)  # NumPy compares with an array faster than with a number.
        self._terminates = self.task.dynamics.may_terminate
        self.finished: Array | None = None
        self._calm = 0  # How many steps can be taken before some lane is truncated.

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        """Start episodes.

        Args:
            seed: One seed, or one per lane; lane i then runs as a single env with seed[i] would.
            options: `x0` (one state or one per lane), `reset_mask`, and the arguments of `set_gain`.
        """
        options, lanes = options or {}, self.num_envs
        mask, keys = options.get("reset_mask"), None
        if mask is not None:
            mask = np.array(mask)
            if mask.shape != (lanes,) or mask.dtype != bool:
                raise ValueError(f"reset_mask must be {lanes} bools; got {mask.dtype} of shape {mask.shape}.")
            if self._keyed_from is None and not mask.all():
                raise gym.error.ResetNeeded("Reset every lane once before using reset_mask.")
        if np.ndim(seed):
            if len(seed) != lanes:
                raise ValueError(f"seed must be one seed or {lanes} of them; got {len(seed)}.")
            keys = np.concatenate([episode_keys(checked_seed(each)) for each in seed])
            if self._keyed_from is not None:  # None continues a lane's own stream.
                keys = np.where([each is None for each in seed], next_keys(self.simulator.clock()[0]), keys)
        self.task.starts(options.get("x0"), lanes)
        self.oracle_info.take_options(options, ("x0", "reset_mask"))
        seed = None if seed is None or keys is not None else checked_seed(seed)
        super().reset(seed=seed)
        if (seed := self._fresh_seed(seed)) is not None and keys is None:
            keys = episode_keys(seed, np.arange(lanes))
        report = self._restart(mask, keys if self.planned_keys is None else self.planned_keys, options.get("x0"))
        return report.observations, self._info(report, self.oracle_info.on_reset, mask)

    def _restart(self, mask: Array | None, keys: Array | None = None, x0: Any = None) -> Report:
        report = self.simulator.report(self.simulator.restart(keys, mask, x0))
        left = None if mask is None or self.finished is None else self.finished & ~mask
        self.finished = left if left is not None and left.any() else None
        self._calm = (self.max_episode_steps or _NEVER) - int(self.simulator.clock()[1].max()) - 1
        return report

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        """Apply actions (num_envs, inputs)."""
        simulator, mode, finished = self.simulator, self.autoreset_mode, self.finished
        if self._keyed_from is None:
            raise gym.error.ResetNeeded("Call envs.reset() before envs.step().")
        if finished is not None and mode is AutoresetMode.DISABLED:
            raise gym.error.ResetNeeded('Some lanes have finished. Call reset(options={"reset_mask": done}).')
        report = simulator.report(simulator.step(actions))
        self._calm -= 1
        if finished is not None:
            report.rewards[finished] = report.regrets[finished] = 0
            report = self._restart(finished)._replace(rewards=report.rewards, regrets=report.regrets)
        terminated = report.statuses == TERMINATED if self._terminates else self._nowhere.copy()
        truncated = self._nowhere.copy()
        if self._calm < 0:
            truncated = simulator.clock()[1] >= (self.max_episode_steps or _NEVER)
        info, observations = self._info(report, self.oracle_info.on_step), report.observations
        if (self._calm < 0 or self._terminates) and (done := terminated | truncated).any():
            if mode is AutoresetMode.SAME_STEP:
                observations, info = self._restart_at_once(done, report, info)
            else:
                self.finished = done
        return observations, report.rewards, terminated, truncated, info

    def _restart_at_once(self, done: Array, report: Report, info: dict[str, Any]) -> tuple[Array, dict[str, Any]]:
        """Return the observations and `info` of new episodes in these lanes, with the last of the old ones inside."""
        self.final = self.simulator.moment(report.states)
        after = self._restart(done)._replace(regrets=np.where(done, 0.0, report.regrets))
        final = {"final_obs": per_lane(report.observations[done], done), "final_info": _only(info, done)}
        masks = {"_final_obs": done.copy(), "_final_info": done.copy()}
        return after.observations, self._info(after, self.oracle_info.on_step) | final | masks

    def _info(self, report: Report, with_oracle: bool, lanes: Array | None = None) -> dict[str, Any]:
        info = self.oracle_info.batched(self.num_envs) if with_oracle else {}
        if self.simulator.regret:
            info["regret"] = report.regrets
        info["state"], info["diverged"] = report.states, report.statuses == self._diverged
        present = (self._everywhere if lanes is None else lanes).copy()
        if self._drawn:
            drawn = dict(zip(self._drawn, self.simulator.parameters.T.copy(), strict=True))
            info["parameters"] = drawn | dict.fromkeys(_mask_keys(self._drawn), present)
        for key in _mask_keys(tuple(info)):
            info[key] = present
        if self.render_mode == "human":
            self.viewer.show(self.simulator.moment())
        return info

    def render(self) -> Any:
        """Return an RGB frame per lane in "rgb_array" mode."""
        return tuple(self.viewer.frames(self.simulator.moment())) if self.render_mode == "rgb_array" else None

    def close_extras(self, **kwargs: Any) -> None:
        """Close the window, if there is one."""
        if hasattr(self, "viewer"):  # Gymnasium 1.2 also closes an env whose arguments were refused.
            self.viewer.close()


def _only(info: dict[str, Any], lanes: Array) -> dict[str, Any]:
    """Return `info` with masks that mark these lanes."""
    masked = {key: _only(value, lanes) if isinstance(value, dict) else value for key, value in info.items()}
    return masked | {key: lanes.copy() for key in info if key[0] == "_"}


def per_lane(rows: Array, mask: Array) -> Array:
    """Return Gymnasium's form of `final_obs`: an object array with a row where the mask is set, else None."""
    objects = np.full(len(mask), None)
    objects[mask] = np.fromiter(rows, object, len(rows))
    return objects
