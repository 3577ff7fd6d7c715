"""What every agent shares: its env, the training loop, and saving."""

import dataclasses
import json
import os
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import gymnasium as gym
import numpy as np

from pgenvs import checks
from pgenvs.checks import Array
from pgenvs.envs.sampler import Sampler

from . import storage

Callback = Callable[[Any], bool | None]


@dataclass(eq=False, repr=False)
class Agent:
    """An agent's fields are its settings.

    Attributes:
        env: An id, an env or a vector env with Box spaces, ours or anyone's.
        seed: Fixes the whole run.
        gamma: The discount; the env's by default.
        num_timesteps: Every step simulated so far.
    """

    env: Any
    _: KW_ONLY
    seed: int | None = None
    gamma: float | None = None

    # Whether it reads the plant's matrices, and so is not to be compared with model-free agents on steps.
    uses_model = False

    def __post_init__(self) -> None:
        self.sampler = Sampler(self.env)
        self.env = self.sampler.env
        self.discount = (
            self.sampler.gamma if self.gamma is None else checks.number("gamma", self.gamma, 0, 1, above=True)
        )
        self.rng = np.random.default_rng(None if self.seed is None else checks.count("seed", self.seed, 0))
        self.num_timesteps = self.updates = 0
        self.converged = False
        self._setup()

    def _setup(self) -> None:
        """Check the settings, and refuse an env on which the agent cannot run."""

    def _update(self) -> None:
        """Collect some experience and improve the policy once."""
        raise NotImplementedError

    def _constrain(self) -> None:
        """Bring the policy back into the allowed set."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self.settings().items())})"

    def learn(self, steps: int, callback: Callback | None = None) -> Self:
        """Train for `steps` more steps, rounded up to a whole update.

        Args:
            steps: The budget.
            callback: Called with the agent after each update. If it returns False, training stops.
        """
        target = self.num_timesteps + checks.count("steps", steps, 0)
        while self.num_timesteps < target and not self.converged:
            self._update()
            self._constrain()
            self.updates += 1
            if callback is not None and callback(self) in (False,):
                break
        return self

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Array, Any]:
        """Return the action for one observation or a batch, and the state to pass to the next call."""
        raise NotImplementedError

    @property
    def K(self) -> Array | None:
        """The gain with action = −K·observation, or None if the policy is not of that form."""
        return None

    def settings(self) -> dict[str, Any]:
        """Return the fields, less the env."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)[1:]}

    def _arrays(self) -> dict[str, Array]:
        raise NotImplementedError

    def _restore(self, arrays: dict[str, Array]) -> None:
        raise NotImplementedError

    def _spaces(self) -> list[list[int]]:
        return [list(self.sampler.observation_space.shape), list(self.sampler.action_space.shape)]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the policy, its normaliser and the settings to one .npz file."""
        settings = {
            k: dataclasses.asdict(v) if dataclasses.is_dataclass(v) and not isinstance(v, type) else v
            for k, v in self.settings().items()
        }
        header = {
            "agent": type(self).__name__,
            "settings": {name: value for name, value in settings.items() if _is_data(value)},
            "code": [name for name, value in settings.items() if not _is_data(value)],
            "env": _recipe(self.sampler),
            "spaces": self._spaces(),
            "progress": [self.num_timesteps, self.updates],
            "rng": self.rng.bit_generator.state,
        }
        storage.write_agent(path, header, self._arrays())

    @classmethod
    def load(cls, path: str | os.PathLike[str], env: Any = None, **settings: Any) -> Self:
        """Read a saved agent, ready to act or to go on learning.

        Args:
            path: What `save` wrote.
            env: An env with the same shapes. By default the saved one is made again, if an id describes it.
            settings: Override the saved ones. Those that are code, such as a torch module, must be given.
        """
        header, arrays = storage.read_agent(path)
        with storage.reading(path, "agent"):
            name, saved, code, recipe, spaces = (header[key] for key in ("agent", "settings", "code", "env", "spaces"))
        if name != cls.__name__:
            raise ValueError(f"{path} holds {name}, not {cls.__name__}. Use pgenvs.agents.load.")
        if missing := [key for key in code if key not in settings]:
            raise ValueError(f"{path} was saved with code as {missing[0]}=, which files do not hold. Pass it to load.")
        agent = cls(saved_env(recipe, path) if env is None else env, **(saved | settings))
        if agent._spaces() != spaces:
            raise ValueError(f"{path} has observation and action shapes {spaces}; this env has {agent._spaces()}.")
        with storage.reading(path, "agent"):
            agent._restore(arrays)
            agent.num_timesteps, agent.updates = header["progress"]
            agent.rng.bit_generator.state = header["rng"]
        return agent


def _is_data(value: Any) -> bool:
    try:
        json.dumps(value, default=storage.plain)
    except TypeError:
        return False
    return True


def _recipe(sampler: Sampler) -> dict[str, Any] | None:
    """Return the arguments of `gym.make` that give this env again, if there are any."""
    spec, task = sampler.env.unwrapped.spec, sampler.unwrapped.task
    if spec is None or isinstance(sampler.env, gym.vector.VectorEnv):
        return None
    found = sampler.unwrapped
    as_made = (
        found.unchanged and len(found.sensors) == ("Pixels" in spec.id)
        if task
        else not sampler.env.spec.additional_wrappers
    )
    if not as_made:
        return None
    options = {key: value for key, value in spec.kwargs.items() if key != "render_mode"}
    if task is not None and task.is_linear and "plant" in options:  # The file may move, so keep its matrices.
        options = {
            k: v for k, v in options.items() if k not in ("plant", "dt")
        } | sampler.env.unwrapped.plant.arguments()
    recipe = {**options, "id": spec.id, "max_episode_steps": sampler.horizon or -1}
    return recipe if _is_data(recipe) else None


def saved_env(recipe: dict[str, Any] | None, path: str | os.PathLike[str], **options: Any) -> Any:
    """Make the env that an agent's file describes."""
    # An id of the form "module:name" would import code that the file chose.
    if recipe is None or ":" in recipe["id"]:
        raise ValueError(
            f"{path} does not describe its env, which had wrappers or code of its own. Give one (env=, or --env)."
        )
    return gym.make(**recipe, **options)
