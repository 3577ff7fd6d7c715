"""An SB3 model expects what its `VecEnv` wrappers showed it, and its `predict` applies none of them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..checks import Array

# These leave observations and actions alone. `predict` transposes images itself.
_HARMLESS = ("VecMonitor", "VecCheckNan", "VecVideoRecorder", "VecTransposeImage")


def is_model(policy: Any) -> bool:
    """Say whether a policy is an SB3 algorithm."""
    return hasattr(policy, "get_vec_normalize_env")


def _layers(model: Any) -> list[Any]:
    """Return a model's `VecEnv` and its wrappers, innermost first."""
    layers: list[Any] = []
    env = model.get_env()
    while env is not None:
        layers.insert(0, env)
        env = vars(env).get("venv")
    return layers


def owner(model: Any) -> Any:
    """Return the pgenvs agent whose inner model this is, or else the model."""
    return next((vars(each)["agent"] for each in _layers(model) if "agent" in vars(each)), model)


def training_env(model: Any) -> Any:
    """Return the Gymnasium env or vector env that a model trains on, where that can be reached."""
    envs = next((vars(each).get("envs") for each in _layers(model)), None)
    return envs[0] if isinstance(envs, list) else envs


def is_plain(model: Any) -> bool:
    """Say whether a model's actions and values are functions of one observation."""
    return not hasattr(model.policy, "lstm_actor") and not any("stacked_obs" in vars(each) for each in _layers(model))


def preparation(model: Any, lanes: int) -> Callable[[Array], Array]:
    """Return the function that does to a batch of episodes' observations what the model's wrappers did."""
    steps = []
    for layer in _layers(model)[1:]:
        if "stacked_obs" in vars(layer):
            steps.append(_stacker(layer, lanes))
        elif "norm_obs" in vars(layer):
            steps.append(layer.normalize_obs)
        elif type(layer).__name__ not in _HARMLESS:
            raise ValueError(
                f"The model was trained behind {type(layer).__name__}, which may alter what it sees or does. "
                "Give a function of a batch that does the same around model.predict."
            )

    def prepare(observations: Array) -> Array:
        for step in steps:
            observations = step(observations)
        return observations

    return prepare


def _stacker(layer: Any, lanes: int) -> Callable[[Array], Array]:
    theirs = layer.stacked_obs
    stack = type(theirs)(lanes, theirs.n_stack, theirs.observation_space, "first" if theirs.channels_first else "last")
    going = np.zeros(lanes, bool)
    return lambda observations: stack.update(observations, going, [])[0].copy()  # It starts from zeros.
