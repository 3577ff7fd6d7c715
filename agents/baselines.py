"""PPO, SAC, A2C and TRPO from Stable-Baselines3, behind our agent interface."""

import copy
import importlib
import importlib.util
import inspect
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import VectorEnv

from pgenvs import checks
from pgenvs.checks import Array
from pgenvs.envs.vector import PlantVectorEnv
from pgenvs.envs.wrappers import SensorVectorWrapper

from .base import Agent, Callback
from .tuned import baseline_settings

_ANNEAL_STEPS = 12_000
NEEDS_EXTRA = 'needs Stable-Baselines3. In the pgenvs checkout, run: pip install -c constraints.txt ".[sb3]"'


def require_extra(what: str, module: str = "stable_baselines3") -> Any:
    """Import a module of the `sb3` extra, or say how to get it."""
    if importlib.util.find_spec(module) is None:
        raise ImportError(f"{what} {NEEDS_EXTRA}")
    return importlib.import_module(module)


@dataclass(eq=False, repr=False, kw_only=True)
class Baseline(Agent):
    """An SB3 algorithm on normalised observations, rewards and actions.

    Attributes:
        tuned: Whether to start from the settings in `tuned.py`. False gives SB3's own, and no normalising.
        num_envs: Lanes of the native vector env. Any other env is used as it is.
        options: Keywords of the SB3 class, which override the tuned ones.
        model: The SB3 model.
    """

    tuned: bool = True
    num_envs: int | None = None
    options: dict[str, Any] = field(default_factory=dict)

    package: ClassVar[str] = "stable_baselines3"

    def _setup(self) -> None:
        name = type(self).__name__
        algorithm = getattr(require_extra(name, self.package), name)
        from stable_baselines3.common.vec_env import VecNormalize

        space, linear = self.sampler.action_space, not self.sampler.clips
        if not space.is_bounded():
            raise ValueError(f"{name} needs finite action bounds; got {space}.")
        self._image = len(self.sampler.observation_space.shape) == 3
        if self._image and min(self.sampler.observation_space.shape[:2]) < 36:
            raise ValueError(f"{name}'s CnnPolicy needs images of at least 36×36.")
        settings: dict[str, Any] = (
            baseline_settings(name, linear and not self._image) if self.tuned else {"num_envs": 1}
        )
        lanes = settings.pop("num_envs")
        if "activation" in settings:
            settings["policy_kwargs"]["activation_fn"] = getattr(
                importlib.import_module("torch.nn"), settings.pop("activation")
            )
        if settings.pop("anneal", False):
            # By the steps taken, not by the share of the budget: a run must not depend on how it is split up.
            rate = settings["learning_rate"]
            settings["learning_rate"] = lambda _: rate / (1 + (self.num_timesteps / _ANNEAL_STEPS) ** 2) ** 0.75
        if self.gamma is not None or self.discount < 1:
            settings["gamma"] = self.discount
        for key in self.options:
            checks.choice(f"option of {name}", key, inspect.signature(algorithm).parameters)
        settings = (
            {"policy": "CnnPolicy" if self._image else "MlpPolicy", "device": "cpu"}
            | settings
            | copy.deepcopy(self.options)
        )
        vec_env = self._vec_env(checks.count("num_envs", lanes if self.num_envs is None else self.num_envs))
        self._middle, self._half = (space.high + space.low) / 2, (space.high - space.low) / 2
        self._normaliser: Any = None
        if self.tuned:
            vec_env = _unit_actions(vec_env, self._middle, self._half)
            vec_env = self._normaliser = VecNormalize(
                vec_env,
                norm_obs=not self._image,
                clip_obs=100.0,
                clip_reward=100.0,
                gamma=settings.get("gamma", 0.99),
                epsilon=1e-30,
            )
        self.model = algorithm(env=vec_env, seed=int(self.rng.integers(2**31)), **settings)

    def _vec_env(self, lanes: int) -> Any:
        from stable_baselines3.common.vec_env import DummyVecEnv

        from .vec_env import SB3VecEnv

        found = self.sampler.unwrapped
        if isinstance(self.env, VectorEnv):
            return SB3VecEnv(self.env)
        if found.task is None or not found.bare:
            return DummyVecEnv([lambda: self.env])
        envs: Any = PlantVectorEnv(found.task, lanes, found.horizon, oracle="off")
        for sensor in found.sensors:
            envs = SensorVectorWrapper(envs, sensor)
        return SB3VecEnv(envs)

    def learn(self, steps: int, callback: Callback | None = None) -> Self:
        """Train for `steps` more steps, rounded up to a whole update. `callback(agent)` follows each update."""
        from stable_baselines3.common.callbacks import BaseCallback

        agent, model = self, self.model

        class Relay(BaseCallback):
            going = True

            def _on_rollout_start(self) -> None:
                if model.num_timesteps > agent.num_timesteps:
                    agent.num_timesteps, agent.updates = model.num_timesteps, agent.updates + 1
                    self.going = callback is None or callback(agent) not in (False,)

            def _on_step(self) -> bool:
                return self.going

        relay, model.num_timesteps = Relay(), self.num_timesteps
        if checks.count("steps", steps, 0):
            model.learn(int(steps), relay, reset_num_timesteps=False)
            if relay.going:
                relay._on_rollout_start()
            self.num_timesteps = model.num_timesteps
        return self

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Array, Any]:
        """Return the action for one observation or a batch."""
        if self._normaliser is None:
            return self.model.predict(observation, deterministic=deterministic)[0], None
        action = self.model.predict(
            self._normaliser.normalize_obs(np.asarray(observation)), deterministic=deterministic
        )[0]
        return self._middle + self._half * action, None

    def _statistics(self) -> dict[str, Any]:
        return {
            name: getattr(self._normaliser, name)
            for name in ("obs_rms", "ret_rms")
            if name in getattr(self._normaliser, "__dict__", ())
        }

    def _arrays(self) -> dict[str, Array]:
        from .torch_model import module_arrays

        moments = {
            f"{name}.{part}": np.asarray(getattr(rms, part))
            for name, rms in self._statistics().items()
            for part in _PARTS
        }
        return module_arrays(self.model.policy) | moments | {"middle": self._middle, "half": self._half}

    def _restore(self, arrays: dict[str, Array]) -> None:
        from .torch_model import restore_module

        restore_module(self.model.policy, arrays)
        self._middle[:], self._half[:] = arrays["middle"], arrays["half"]
        for name, rms in self._statistics().items():
            for part in _PARTS:
                setattr(rms, part, arrays[f"{name}.{part}"][()])


_PARTS = ("mean", "var", "count")


def _unit_actions(vec_env: Any, middle: Array, half: Array) -> Any:
    """Present the action box as [−1, 1], the scale that SB3's settings assume."""
    from stable_baselines3.common.vec_env import VecEnvWrapper

    class UnitActions(VecEnvWrapper):
        def reset(self) -> Any:
            return self.venv.reset()

        def step_async(self, actions: Array) -> None:
            self.venv.step_async(middle + half * actions)

        def step_wait(self) -> Any:
            return self.venv.step_wait()

    return UnitActions(vec_env, action_space=Box(-1, 1, middle.shape, np.float32))


class PPO(Baseline):
    """Proximal policy optimisation."""


class SAC(Baseline):
    """Soft actor-critic."""


class A2C(Baseline):
    """Advantage actor-critic."""


class TRPO(Baseline):
    """Trust-region policy optimisation."""

    package = "sb3_contrib"
