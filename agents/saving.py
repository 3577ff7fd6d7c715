"""An agent as one .npz file: its arrays, and a JSON header with its settings and its env."""

import dataclasses
import json
import os
from typing import TYPE_CHECKING, Any, TypeVar

import gymnasium as gym
import numpy as np

from pgenvs.checks import Array
from pgenvs.plants.sources import KEYWORDS
from pgenvs.rollouts.describe import Description, as_env
from pgenvs.rollouts.interface import alterations, normalisers

from . import storage
from .parts.part import IgnoredSettingError, Part

if TYPE_CHECKING:
    from .base import Agent

A = TypeVar("A", bound="Agent")
Path = str | os.PathLike[str]

# A value that an agent chose for itself is chosen again if one that it followed from is replaced.
FOLLOWS = {
    "env": ("gamma", "horizon", "action_std", "grow_discount"),
    "gamma": ("grow_discount",),
    "directions": ("top",),
    "step_size": ("learning_rate",),
    "adapt_step": ("learning_rate",),
    "action_std": ("adapt_noise",),
}


def as_data(value: Any) -> Any:
    """Return one of our parts as the table that builds it again, and any other setting as it is."""
    if not isinstance(value, Part) or not type(value).__module__.startswith(__package__) or hasattr(value, "module"):
        return value
    return {"part": type(value).__name__} | {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}


def under(prefix: str, arrays: dict[str, Array]) -> dict[str, Array]:
    """Return the arrays whose names start with a prefix and a dot, without those."""
    return {name.removeprefix(f"{prefix}."): array for name, array in arrays.items() if name.startswith(f"{prefix}.")}


def _is_data(value: Any) -> bool:
    try:
        json.dumps(value, default=storage.plain)
    except TypeError:
        return False
    return True


def _shapes(facts: Description) -> list[list[int]]:
    return [list(facts.observation_space.shape), list(facts.action_space.shape)]


def save(agent: "Agent", path: Path) -> None:
    """Write an agent."""
    settings = {name: as_data(value) for name, value in agent.settings().items()}
    header = {
        "agent": type(agent).__name__,
        "module": type(agent).__module__,
        "settings": {name: value for name, value in settings.items() if _is_data(value)},
        "code": [name for name, value in settings.items() if not _is_data(value)],
        "given": sorted(agent.given),
        "wrappers": alterations(agent.env),
        "env": _recipe(agent.facts),
        "spaces": _shapes(agent.facts),
        "progress": [agent.num_timesteps, agent.updates],
        "rng": agent.rng.bit_generator.state,
    }
    arrays = agent.arrays()
    for index, statistics in enumerate(normalisers(agent.env)):  # The policy means nothing without them.
        arrays |= {
            f"normaliser{index}.{part}": np.asarray(getattr(statistics, part)) for part in ("mean", "var", "count")
        }
    storage.write_agent(path, header, arrays)


def load(kind: type[A], path: Path, env: Any, settings: dict[str, Any]) -> A:
    """Read an agent. See `Agent.load`."""
    header, arrays = storage.read_agent(path)
    with storage.reading(path, "agent"):
        name, saved, code, recipe, spaces = (header[key] for key in ("agent", "settings", "code", "env", "spaces"))
        given, wrappers = header["given"], header["wrappers"]
    if name != kind.__name__:
        raise ValueError(f"{path} holds {name}, not {kind.__name__}. Use pgenvs.agents.load.")
    if missing := [key for key in code if key not in settings]:
        raise ValueError(f"{path} was saved with code as {missing[0]}=, which files do not hold. Pass it to load.")
    if "K0" in settings:
        raise ValueError("load would ignore K0: the file holds the policy. Leave it out.")
    stale = {each for key in (*settings, *["env"] * (env is not None)) for each in FOLLOWS.get(key, ())} - set(given)
    saved = {key: value for key, value in saved.items() if key not in stale or value is False}
    env = saved_env(recipe, path) if env is None else as_env(env)
    if lacking := [each for each in wrappers if each not in alterations(env)]:
        raise ValueError(f"{path} was trained behind {lacking[0]}. Give an env with that wrapper.")
    while True:
        try:
            agent = kind(env, **(saved | settings))
            break
        except IgnoredSettingError as error:  # Another env or setting can leave a saved one without effect.
            if error.name in settings or saved.pop(error.name, None) is None:
                raise
    if _shapes(agent.facts) != spaces:
        raise ValueError(f"{path} has observation and action shapes {spaces}; this env has {_shapes(agent.facts)}.")
    with storage.reading(path, "agent"):
        agent.restore(arrays)
        agent.num_timesteps, agent.updates = header["progress"]
        agent.given = {*given, *settings}
        if "seed" not in settings:
            agent.rng.bit_generator.state = header["rng"]
        for index, statistics in enumerate(normalisers(env)):
            vars(statistics).update({part: array[()] for part, array in under(f"normaliser{index}", arrays).items()})
    return agent


def _recipe(facts: Description) -> dict[str, Any] | None:
    """Return the arguments of `gym.make` that give this env again, if there are any."""
    spec = facts.base.spec
    if spec is None or isinstance(facts.env, gym.vector.VectorEnv):
        return None
    if facts.task:
        as_made = facts.unchanged and len(facts.sensors) == ("Pixels" in spec.id)
    else:
        as_made = not facts.env.spec.additional_wrappers
    if not as_made:
        return None
    options = {key: value for key, value in spec.kwargs.items() if key not in ("render_mode", "problem")}
    if facts.linear_oracle is not None and "plant" in options:  # The file may move, so keep its matrices.
        options = {k: v for k, v in options.items() if k not in KEYWORDS} | {
            "plant": facts.linear_oracle.plant.recipe()
        }
    recipe = {**options, "id": spec.id, "max_episode_steps": facts.time_limit or -1}
    return recipe if _is_data(recipe) else None


def saved_env(recipe: dict[str, Any] | None, path: Path, **options: Any) -> Any:
    """Make the env that an agent's file describes."""
    # An id of the form "module:name" would import code that the file chose.
    if recipe is None or ":" in recipe["id"]:
        raise ValueError(
            f"{path} does not describe its env, which had wrappers or code of its own. Give one (env=, or --env)."
        )
    return gym.make(**recipe, **options)
