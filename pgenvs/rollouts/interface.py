"""A policy that was trained behind a wrapper which alters observations or actions means nothing without it."""

import copy
import weakref
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from .describe import Description, describe, wrappers_of
from .tap import tapped

# Each wrapper is watched for so many steps, on a copy of the env.
_STEPS = 4
_KNOWN: "weakref.WeakKeyDictionary[Any, list[str]]" = weakref.WeakKeyDictionary()


def alterations(env: Any) -> list[str]:
    """Return the names of the user's wrappers that are seen to alter observations or actions, outermost first."""
    facts = describe(env)
    if not facts.others or facts.unchanged:
        return []
    if env not in _KNOWN:
        try:
            twin = copy.deepcopy(env)
            _KNOWN[env] = [type(each).__name__ for each in describe(twin).others if _alters(twin, each)]
        except Exception:  # It cannot be copied, or its copy does not run, so only its wrappers' kinds can tell.
            kinds = [type(each) for each in facts.others]
            declared = ("ObservationWrapper", "ActionWrapper")
            _KNOWN[env] = [kind.__name__ for kind in kinds if any(c.__name__.endswith(declared) for c in kind.__mro__)]
    return _KNOWN[env]


def _alters(env: Any, wrapper: Any) -> bool:
    """Run a wrapper, and compare what passes through its two sides. Rounding to float32 is no alteration."""
    if not hasattr(wrapper.observation_space, "low") or not hasattr(wrapper.action_space, "low"):
        return True
    heard: list[Any] = []
    space, rng = wrapper.action_space, np.random.default_rng(0)
    box = space if space.is_bounded() else wrapper.env.action_space  # A wrapper that only clips has an endless one.
    low, high = np.nan_to_num(box.low, neginf=-1), np.nan_to_num(box.high, posinf=1)
    env.reset(seed=0)
    with tapped(wrapper.env, step=lambda given, result: heard.append((np.array(given[0]), np.array(result[0])))):
        for _ in range(_STEPS):
            action = rng.uniform(low, high).astype(space.dtype)
            observation, _, terminated, truncated, _ = wrapper.step(action.copy())
            for outer, within in zip((action, observation), heard[-1], strict=True):
                if np.shape(outer) != within.shape or not np.allclose(outer, within, rtol=1e-6, atol=0):
                    return True
            if np.any(terminated) or np.any(truncated):
                break
    return False


def normalisers(env: Any) -> list[Any]:
    """Return the running statistics of each NormalizeObservation around an env."""
    return [vars(each)["obs_rms"] for each in wrappers_of(env) if "obs_rms" in vars(each)]


def _responses(env: Any) -> dict[str, Any]:
    """Return what each wrapper that is a plain function of an observation or an action makes of a fixed one."""
    responses = {}
    for wrapper in describe(env).others:
        if isinstance(wrapper, gym.ActionWrapper):
            responses[type(wrapper).__name__] = wrapper.action(np.full(wrapper.action_space.shape or (), 0.3))
        elif isinstance(wrapper, gym.wrappers.TransformObservation):
            responses[type(wrapper).__name__] = wrapper.func(np.full(wrapper.env.observation_space.shape or (), 0.3))
    return responses


def check_interface(trained_on: Any, facts: Description) -> None:
    """Refuse to run a policy without the wrappers that it was trained behind."""
    if trained_on is facts.env:
        return
    needed, found = alterations(trained_on), alterations(facts.env)
    lacking = [name for name in needed if name not in found]
    statistics = zip(normalisers(trained_on), normalisers(facts.env), strict=False)
    if not lacking and any(not np.array_equal(a.var, b.var) for a, b in statistics):
        lacking = ["a NormalizeObservation with other statistics"]
    if needed and not lacking and trained_on.observation_space.shape == facts.env.observation_space.shape:
        theirs, ours = _responses(trained_on), _responses(facts.env)
        lacking = [f"another {name}" for name in needed if not np.array_equal(theirs.get(name, 0), ours.get(name, 0))]
    if lacking:
        where = "vector env" if isinstance(trained_on, VectorEnv) else "env"
        raise ValueError(
            f"The policy was trained behind {lacking[0]}, which alters what it sees or does, and this env has no "
            f"such wrapper. Use the {where} that it was trained on (agent.env)."
        )
