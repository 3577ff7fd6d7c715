"""Ground truth where no formula exists: reference controllers, scores and sampled gradients."""

import functools
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import checks
from ..checks import Array
from ..engine.network import Network
from ..engine.task import Task
from ..kernels.noise import checked_seed, episode_keys
from ..oracles.controllers import DynamicController
from ..oracles.reference import ReferenceController
from ..rollouts.describe import Description, describe
from ..rollouts.network_policy import NetworkPolicy
from ..rollouts.plan import Plan
from ..rollouts.rollout import episode_length, is_controller, runnable
from ..rollouts.routes import run_episodes
from .gap import standard_error
from .inner import run_inner

_ANCHORS: "weakref.WeakKeyDictionary[Task, dict[tuple[int, int, int], tuple[float, float]]]" = (
    weakref.WeakKeyDictionary()
)


def _our_task(facts: Description) -> Task:
    if facts.task is None:
        raise ValueError(f"Only pgenvs envs have a reference controller; got {facts.base}.")
    return facts.task


def reference_controller(env: Any) -> Any:
    """Return the model-based controller of a pgenvs env, for the plant's own observations.

    On a linear env that is the optimum, or as near as there is one.
    Otherwise it is an extended Kalman filter with a control law.
    """
    facts = describe(env)
    _our_task(facts)
    if facts.oracle is None:
        return ReferenceController(facts.base.plant)
    limit_acts = not facts.oracle.has_optimum and facts.oracle.plant.sees_state
    return facts.oracle.limit.K if limit_acts else facts.oracle.nearby.optimum().K


def _idle(facts: Description) -> NetworkPolicy:
    """Return the policy without feedback: it holds the action of the goal, which is zero unless the user gave one."""
    network = Network(facts.observations, facts.actions, bias=True)
    weights = np.zeros((1, network.size))
    network.layers(weights)[0][..., -1] = getattr(facts.base.plant, "idle_action", 0.0)
    return NetworkPolicy(network, weights)


def anchors(task: Task, base: Any, plan: Plan, seed: int) -> tuple[float, float]:
    """Return the mean cost of doing nothing, and of the reference controller, on the env without its wrappers."""
    bare, key = describe(base), (len(plan.keys), seed, plan.horizon)
    # Functions that run in Python read their variables afresh, so their costs may have changed.
    known = _ANCHORS.setdefault(task, {}) if task.dynamics.nanoseconds else {}
    if key not in known:
        policies = runnable(reference_controller(base), bare), _idle(bare)
        best, idle = (float(run_inner(bare, policy, plan).cost.mean()) for policy in policies)
        if not best < idle:
            raise ValueError(
                "On this plant the reference controller is no better than doing nothing, so it sets no scale."
            )
        known[key] = idle, best
    return known[key]


def score(env: Any, policy: Any, *, episodes: int = 256, seed: int | None = 0, horizon: int | None = None) -> float:
    """Return a policy's mean cost as a share of the way from doing nothing (0) to the reference controller (1).

    All three run on the same starts and noise. The reference is good, not optimal, so a score can pass 1.
    """
    facts, seed = describe(env), checked_seed(seed)
    task = _our_task(facts)
    if not facts.own_rewards:
        raise ValueError(f"score compares the env's own rewards, so remove the reward wrapper from {facts.env}.")
    keys = episode_keys(seed, np.arange(checks.count("episodes", episodes)))
    plan = Plan(keys, episode_length(facts, horizon), facts.gamma)
    out = run_inner(facts, runnable(policy, facts), plan)
    idle, best = anchors(task, facts.base, replace(plan, horizon=out.steps), seed)
    return float((idle - out.cost.mean()) / (idle - best))


@dataclass(frozen=True, eq=False)
class ReferenceGradient:
    """The mean episode cost and its gradient, each with its standard error."""

    cost: float
    cost_stderr: float
    grad: Array
    grad_stderr: Array


def reference_gradient(
    env: Any,
    policy: Any,
    parameters: Any = None,
    *,
    episodes: int = 4096,
    seed: int | None = 0,
    action_std: Any = 0.0,
    horizon: int | None = None,
    step: float = 1e-3,
) -> ReferenceGradient:
    """Differentiate the mean episode cost by central differences between rollouts that share their noise.

    Args:
        env: Any env.
        policy: A gain or controller (the gradient has its shape, or that of its `block`), one of our agents
            (flat, over its weights), or a function `policy(parameters, observations)`.
        parameters: For a function: the array to differentiate in.
        episodes: Per rollout. There are two rollouts per parameter.
        seed: Of the shared noise.
        action_std: Exploration noise.
        horizon: Steps per episode; the env's by default.
        step: The nudge, relative to each parameter's size. With contact, use about 0.05.
    """
    facts = describe(env)
    keys = episode_keys(checked_seed(seed), np.arange(checks.count("episodes", episodes, 2)))
    std, length = (checks.deviations("action_std", action_std, facts.actions), episode_length(facts, horizon))
    centre, build = _parametrised(policy, parameters, facts)

    def costs(theta: Array) -> Array:
        out = run_episodes(facts, build(theta), Plan(keys, length, facts.gamma, std))
        if out.diverged.any():
            raise ValueError("Episodes of this policy diverge, so it has no reference gradient. Shorten horizon.")
        return out.cost

    nudges = checks.number("step", step, above=True) * np.maximum(np.abs(centre), np.abs(centre).mean() or 1)
    slopes = np.empty((2, *centre.shape))
    for index in np.ndindex(centre.shape):
        nudge = np.zeros_like(centre)
        nudge[index] = nudges[index]
        slopes[:, *index] = _mean_and_error((costs(centre + nudge) - costs(centre - nudge)) / (2 * nudges[index]))
    return ReferenceGradient(*_mean_and_error(costs(centre)), slopes[0], slopes[1])


def _mean_and_error(values: Array) -> tuple[float, float]:
    return float(values.mean()), standard_error(values)


def _parametrised(policy: Any, parameters: Any, facts: Description) -> tuple[Array, Callable[[Array], Any]]:
    """Return a policy's parameters, and the function that builds it from them."""
    if parameters is not None:
        return checks.real_array("parameters", parameters), lambda theta: functools.partial(policy, theta)
    compiled = runnable(policy, facts)
    if not isinstance(compiled, NetworkPolicy) or (len(compiled.weights) > 1 and not compiled.by_time):
        raise ValueError("policy must be one gain, controller or agent, or a function with parameters=.")
    sign = -1 if is_controller(policy) and not isinstance(policy, DynamicController) else 1
    shaped = compiled.network.layers(compiled.weights)[0] if is_controller(policy) else compiled.weights
    centre = sign * (shaped if compiled.by_time else shaped[0])
    return centre, lambda theta: replace(compiled, weights=sign * theta.reshape(compiled.weights.shape))
