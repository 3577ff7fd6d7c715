"""`pgenvs.rollout`: whole episodes in one call."""

from typing import Any

import gymnasium as gym
import numpy as np

from .. import checks
from ..kernels.noise import checked_seed, episode_keys
from ..oracles.controllers import CONTROLLERS, as_feedback, from_system
from ..plants.sources import is_system
from . import sb3_models
from .batch import Rollouts
from .describe import Description, describe
from .interface import check_interface
from .network_policy import NetworkPolicy
from .plan import Plan
from .routes import run_episodes

DEFAULT_EPISODES = 1024


def is_controller(policy: Any) -> bool:
    """Say whether a policy is a gain or another linear controller, and so not code to call."""
    if hasattr(policy, "predict") or isinstance(policy, NetworkPolicy):
        return False
    return isinstance(policy, CONTROLLERS) or is_system(policy) or not callable(policy)


def runnable(policy: Any, facts: Description) -> Any:
    """Return the form of a policy that runs fastest."""
    if is_controller(policy):
        policy = from_system(policy, getattr(facts.task and facts.task.plant, "dt", None))
        return NetworkPolicy.from_feedback(as_feedback(policy, facts.actions, facts.observations))
    if getattr(policy, "__name__", "") == "predict" and hasattr(policy, "__self__"):
        policy = policy.__self__
    policy = sb3_models.owner(policy) if sb3_models.is_model(policy) else policy
    trained_on = sb3_models.training_env(policy) if sb3_models.is_model(policy) else getattr(policy, "env", None)
    if isinstance(trained_on, gym.Env | gym.vector.VectorEnv):
        check_interface(trained_on, facts)
    compiled = getattr(policy, "compiled", None)
    if not isinstance(compiled, NetworkPolicy):
        return policy
    sizes = compiled.network.observations, compiled.network.actions
    if sizes != (facts.observations, facts.actions):
        raise ValueError(
            f"The agent takes {sizes[0]} observations and gives {sizes[1]} actions; this env has "
            f"{facts.observations} and {facts.actions}."
        )
    return compiled


def episode_length(facts: Description, horizon: int | None) -> int:
    """Return `horizon`, or else the env's time limit."""
    if horizon is None and facts.time_limit is None:
        raise ValueError("This env has no time limit (env.unwrapped has lost it). Give horizon=.")
    length = checks.count("horizon", facts.time_limit if horizon is None else horizon)
    if not facts.bare and length > (facts.time_limit or length):
        raise ValueError(
            f"horizon={length} is past the env's time limit of {facts.time_limit}. Raise max_episode_steps."
        )
    return length


def rollout(
    env: Any,
    policy: Any,
    episodes: int | None = None,
    *,
    seed: int | None = None,
    action_std: Any = 0.0,
    horizon: int | None = None,
    x0: Any = None,
    shared_noise: Any = False,
    record: bool = False,
) -> Rollouts:
    """Run whole episodes.

    On a pgenvs env this uses a simulator of its own, and leaves the env's episode alone. If you have added
    wrappers, or the env is someone else's, it resets and steps the env itself.

    Args:
        env: An id, an env or a vector env.
        policy: A gain K (u = −K·obs), a stack with a gain per episode, a controller, anything with
            `predict`, a torch module, or a function from observations (episodes, ...) to actions (episodes, inputs).
        episodes: How many; by default one per gain or per row of x0, else 1,024.
        seed: The first episode is the one that `env.reset(seed=seed)` starts. None draws a fresh seed.
        action_std: Standard deviation of Gaussian noise added to the actions.
        horizon: Steps per episode; the env's time limit by default.
        x0: One start state, or one per episode.
        shared_noise: True gives every episode the same start and noise. A whole number per episode gives
            the same to episodes with equal numbers.
        record: Also keep `observations`, `actions`, `costs` and `exploration`.
    """
    facts = describe(env)
    policy = runnable(policy, facts)
    gains = len(policy.weights) if isinstance(policy, NetworkPolicy) and not policy.by_time else 1
    if episodes is None:
        given = [gains] * (gains != 1) + [
            len(each) for each, axes in ((x0, 2), (shared_noise, 1)) if np.ndim(each) == axes
        ]
        episodes = given[0] if given else DEFAULT_EPISODES
    episodes = checks.count("episodes", episodes)
    if gains not in (1, episodes):
        raise ValueError(f"K must be one gain, or one for each of the {episodes} episodes; got {gains}.")
    lanes = np.asarray(shared_noise)
    if lanes.shape == () and lanes.dtype == bool:
        lanes = np.zeros(episodes) if shared_noise else np.arange(episodes)
    elif lanes.shape != (episodes,) or lanes.dtype.kind not in "iu":
        raise ValueError(f"shared_noise must be True, False or {episodes} whole numbers; got {shared_noise!r:.60}.")
    std = checks.deviations("action_std", action_std, facts.actions)
    keys, length = episode_keys(checked_seed(seed), lanes), episode_length(facts, horizon)
    return run_episodes(facts, policy, Plan(keys, length, facts.gamma, std if std.any() else None, x0, record))
