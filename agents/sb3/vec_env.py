"""Stable-Baselines3's `VecEnv` over a Gymnasium vector env. It behaves as `DummyVecEnv` does."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from stable_baselines3.common.vec_env import VecEnv

from pgenvs import checks
from pgenvs.checks import Array
from pgenvs.envs.vector import PlantVectorEnv
from pgenvs.rollouts.describe import wrappers_of
from pgenvs.rollouts.tap import tapped

_SINGLE = ("observation_space", "action_space")


def _lane(info: Any, lane: int) -> dict[str, Any]:
    """Return one lane's part of a vector env's `info`."""
    if not isinstance(info, dict):
        return dict(info[lane])
    present = [key for key in info if key[0] != "_" and (f"_{key}" not in info or info[f"_{key}"][lane])]
    return {key: _lane(info[key], lane) if isinstance(info[key], dict) else info[key][lane] for key in present}


def _row(observations: Any, lane: int) -> Any:
    if isinstance(observations, dict):
        return {key: _row(each, lane) for key, each in observations.items()}
    return np.array(observations[lane])


def _merged(lanes: Array, fresh: Any, old: Any) -> Any:
    """Return fresh observations in these lanes, and the old ones in the others."""
    if isinstance(fresh, dict):
        return {key: _merged(lanes, each, old[key]) for key, each in fresh.items()}
    return np.where(lanes.reshape(-1, *[1] * (fresh.ndim - 1)), fresh, old)


def _same(first: Any, second: Any) -> bool:
    return first is second or bool(np.array_equal(first, second))


class SB3VecEnv(VecEnv):
    """Lets SB3 train on a vector env in any autoreset mode.

    Args:
        envs: A vector env, or the id of one.
        num_envs: With an id: the number of lanes; 16 by default.
        info_keys: The keys to copy into each lane's `info`. SB3 deep-copies it at every step, so none by default.
        options: With an id: passed to `gym.make_vec`.
    """

    def __init__(
        self, envs: Any, num_envs: int | None = None, *, info_keys: Sequence[str] = (), **options: Any
    ) -> None:
        self._keys = (info_keys,) if isinstance(info_keys, str) else tuple(info_keys)
        if isinstance(envs, str):
            lean: dict[str, Any] = {"oracle": "step" if self._keys else "reset"} if "pgenvs/" in envs else {}
            envs = gym.make_vec(envs, 16 if num_envs is None else num_envs, **(lean | options))
        elif options or num_envs not in (None, envs.num_envs):
            raise ValueError(f"{next(iter(options), 'num_envs')} is for an id. This vector env is made already.")
        self.envs = envs
        self._base = envs.unwrapped
        self._holds_envs = isinstance(self._base, SyncVectorEnv | AsyncVectorEnv)
        self._per_lane = self._holds_envs or isinstance(self._base, PlantVectorEnv)
        self._returns = np.zeros(envs.num_envs)
        self._lengths = np.zeros(envs.num_envs, int)
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)
        if not self._per_lane and envs.metadata.get("autoreset_mode") is not AutoresetMode.SAME_STEP:
            self._check_reset_mask()

    def _check_reset_mask(self) -> None:
        """SB3 needs a lane to start again in the step that ends it, while the others go on."""
        before = np.array(self._base.reset(seed=0)[0])
        first = np.arange(self.num_envs) == 0
        if not np.array_equal(before[1:], self._base.reset(options={"reset_mask": first})[0][1:]):
            raise ValueError(
                f"{type(self._base).__name__} ignores reset_mask, so one lane's end would reset them all. "
                'Make it with vectorization_mode="sync".'
            )

    def reset(self) -> Any:
        everywhere, seeds = np.ones(self.num_envs, bool), list(self._seeds)
        seed = None if seeds[0] is None else seeds if self._per_lane else seeds[0]
        observations = None
        for lanes, options in self._option_groups():
            observations = self._restart(observations, everywhere if observations is None else lanes, seed, options)
        self._reset_seeds()
        self._reset_options()
        return observations

    def _option_groups(self) -> list[tuple[Array, dict[str, Any]]]:
        """Return the lanes that share their options, with those. The first group's reset starts every lane."""
        options = [dict(each) for each in self._options]
        differing = {key for each in options for key in each if not all(_same(each[key], o.get(key)) for o in options)}
        if isinstance(self._base, PlantVectorEnv) and all("K" in each for each in options) and "K" in differing:
            stack = np.stack([each["K"] for each in options])
            options, differing = [each | {"K": stack} for each in options], differing - {"K"}
        if not differing:
            return [(np.ones(self.num_envs, bool), options[0])]
        if not self._holds_envs and differing != {"x0"}:
            raise ValueError(f"The lanes of this vector env share {min(differing - {'x0'})}, so give all the same.")
        shared = {key: value for key, value in options[0].items() if key not in differing}
        lanes = np.arange(self.num_envs)
        return [
            (lanes >= 0, shared),
            *((lanes == lane, each) for lane, each in enumerate(options) if each.keys() & differing),
        ]

    def _restart(self, observations: Any, lanes: Array, seed: Any, options: dict[str, Any]) -> Any:
        """Start episodes in some lanes, and return the observations of all."""
        options = options if lanes.all() else options | {"reset_mask": lanes}
        fresh, info = self.envs.reset(seed=seed, options=options or None)
        self._returns[lanes] = self._lengths[lanes] = 0
        for lane in np.flatnonzero(lanes).tolist():
            self.reset_infos[lane] = _lane(info, lane)
        return fresh if observations is None else _merged(lanes, fresh, observations)

    def step_async(self, actions: Array) -> None:
        self._actions = actions

    def _count(self, lanes: Any, _: Any, result: Any) -> None:
        """Add up the env's own rewards, beneath any wrapper, as SB3's Monitor does."""
        self._returns[lanes] += result[1]
        self._lengths[lanes] += 1

    def _counted_step(self) -> Any:
        if self.envs is self._base and not self._holds_envs:
            self._count(slice(None), None, result := self.envs.step(self._actions))
            return result
        held: Any = enumerate(self._base.envs) if isinstance(self._base, SyncVectorEnv) else [(slice(None), self._base)]
        with contextlib.ExitStack() as stack:
            for lanes, env in held:
                stack.enter_context(tapped(env.unwrapped, step=functools.partial(self._count, lanes)))
            return self.envs.step(self._actions)

    def step_wait(self) -> tuple[Array, Array, Array, list[dict[str, Any]]]:
        observations, rewards, terminated, truncated, info = self._counted_step()
        done, waiting = terminated | truncated, False
        infos: list[dict[str, Any]] = [{"TimeLimit.truncated": cut} for cut in (truncated > terminated).tolist()]
        for lane in range(self.num_envs) if self._keys else done.nonzero()[0].tolist():
            own = _lane(info, lane)
            last = own.pop("final_info", own)
            infos[lane] |= {key: last[self._known(key, last)] for key in self._keys}
            if not done[lane]:
                continue
            infos[lane]["episode"] = last.get("episode", {"r": self._returns[lane], "l": self._lengths[lane]})
            waiting = "final_obs" not in own
            infos[lane]["terminal_observation"] = own.pop("final_obs", _row(observations, lane))
            self.reset_infos[lane] = own
            self._returns[lane] = self._lengths[lane] = 0
        if waiting:
            observations = self._restart(observations, done, None, {})
        return observations, rewards.astype(np.float32), done, infos

    def _known(self, key: str, info: dict[str, Any]) -> str:
        if key not in info and any(key in each for each in self.reset_infos):
            raise ValueError(f'{key!r} is only in the info of reset. Make the env with oracle="step".')
        return key if key in info else checks.choice("info key", key, info)

    def close(self) -> None:
        self.envs.close()

    def get_images(self) -> Sequence[Array | None]:
        return list(self.envs.render() or [None] * self.num_envs)

    def _holder(self, name: str) -> Any:
        """Return the outermost layer of a native vector env that has an attribute."""
        return next((each for each in wrappers_of(self.envs) if hasattr(each, name)), self._base)

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        lanes = self._get_indices(indices)
        if attr_name in _SINGLE:
            return [getattr(self.envs, f"single_{attr_name}") for _ in lanes]
        if isinstance(self._base, SyncVectorEnv):  # Its own get_attr would call a method.
            return [self._base.envs[lane].get_wrapper_attr(attr_name) for lane in lanes]
        if self._holds_envs:
            values = self._base.get_attr(attr_name)
            return [values[lane] for lane in lanes]
        return [getattr(self._holder(attr_name), attr_name) for _ in lanes]

    def _require_all(self, indices: Any) -> None:
        if set(self._get_indices(indices)) != set(range(self.num_envs)):
            raise ValueError("The lanes of this vector env share their attributes and methods, so leave out indices.")

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        if not self._holds_envs:
            self._require_all(indices)
            setattr(self._holder(attr_name), attr_name, value)
        elif isinstance(self._base, SyncVectorEnv):
            for lane in self._get_indices(indices):
                self._base.envs[lane].set_wrapper_attr(attr_name, value)
        else:
            self._require_all(indices)
            self._base.set_attr(attr_name, [value] * self.num_envs)

    def env_method(self, method_name: str, *method_args: Any, indices: Any = None, **method_kwargs: Any) -> list[Any]:
        if isinstance(self._base, SyncVectorEnv):
            return [method(*method_args, **method_kwargs) for method in self.get_attr(method_name, indices)]
        self._require_all(indices)
        if self._holds_envs:
            return list(self._base.call(method_name, *method_args, **method_kwargs))
        result = getattr(self._holder(method_name), method_name)(*method_args, **method_kwargs)
        return list(result) if method_name == "render" and result else [result] * self.num_envs

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        def is_wrapped(lane: int) -> bool:
            own = wrappers_of(self._base.envs[lane]) if isinstance(self._base, SyncVectorEnv) else []
            return any(isinstance(each, wrapper_class) for each in (*wrappers_of(self.envs), *own))

        # It reports episodes as a Monitor does.
        return [wrapper_class.__name__ == "Monitor" or is_wrapped(lane) for lane in self._get_indices(indices)]
