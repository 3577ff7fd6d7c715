"""Stable-Baselines3's `VecEnv` over a Gymnasium vector env."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from pgenvs.checks import Array


class SB3VecEnv(VecEnv):
    """Lets SB3 train on a vector env in any autoreset mode.

    Args:
        envs: A vector env, or the id of one.
        num_envs: With an id: the number of lanes.
        info_keys: The keys to copy into each lane's `info`. SB3 deep-copies it at every step, so none by default.
        options: With an id: passed to `gym.make_vec`.
    """

    def __init__(self, envs: Any, num_envs: int = 16, *, info_keys: Sequence[str] = (), **options: Any) -> None:
        if isinstance(envs, str):
            lean: dict[str, Any] = {"oracle": "off"} if "pgenvs/" in envs and not info_keys else {}
            envs = gym.make_vec(envs, num_envs, **(lean | options))
        self.envs, self._keys = envs, tuple(info_keys)
        self._returns, self._lengths = np.zeros(envs.num_envs), np.zeros(envs.num_envs, int)
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)

    def reset(self) -> Array:
        observations: Array = self.envs.reset(seed=self._seeds[0], options=dict(self._options[0]) or None)[0]
        self._reset_seeds()
        self._reset_options()
        self._returns[:] = self._lengths[:] = 0
        return observations

    def step_async(self, actions: Array) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Array, Array, Array, list[dict[str, Any]]]:
        observations, rewards, terminated, truncated, info = self.envs.step(self._actions)
        done, keys = terminated | truncated, self._keys
        infos: list[dict[str, Any]] = [
            {key: info[key][i] for key in keys} if keys else {} for i in range(self.num_envs)
        ]
        self._returns += rewards
        self._lengths += 1
        if done.any():
            last, final = info.get("final_obs", observations), info.get("final_info", info)
            for i in np.flatnonzero(done):
                infos[i] = {key: final[key][i] for key in keys}
                infos[i]["terminal_observation"] = last[i].copy()
                infos[i]["TimeLimit.truncated"] = bool(truncated[i] and not terminated[i])
                infos[i]["episode"] = {"r": self._returns[i], "l": self._lengths[i]}  # As SB3's Monitor reports it.
            self._returns[done] = self._lengths[done] = 0
            if "final_obs" not in info:
                observations = np.where(
                    done.reshape(-1, *[1] * (observations.ndim - 1)),
                    self.envs.reset(options={"reset_mask": done})[0],
                    observations,
                )
        return observations, rewards.astype(np.float32), done, infos

    def close(self) -> None:
        self.envs.close()

    def get_images(self) -> Sequence[Array | None]:
        return list(self.envs.render())

    def _count(self, indices: Any) -> int:
        return len(list(self._get_indices(indices)))

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.envs.unwrapped, attr_name)] * self._count(indices)

    def _all_lanes(self, indices: Any) -> Any:
        if self._count(indices) != self.num_envs:
            raise ValueError("The lanes of a vector env share their attributes and methods, so leave out indices.")
        return self.envs.unwrapped

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self._all_lanes(indices), attr_name, value)

    def env_method(self, method_name: str, *method_args: Any, indices: Any = None, **method_kwargs: Any) -> list[Any]:
        return [getattr(self._all_lanes(indices), method_name)(*method_args, **method_kwargs)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [wrapper_class.__name__ == "Monitor"] * self._count(indices)
