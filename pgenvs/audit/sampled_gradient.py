"""The gradient of a policy's mean episode cost, where no formula gives it."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import checks
from ..checks import Array
from ..kernels.noise import checked_seed, episode_keys
from ..oracles.controllers import DynamicController
from ..rollouts.actors import is_module
from ..rollouts.describe import Description, describe
from ..rollouts.network_policy import NetworkPolicy
from ..rollouts.plan import Plan
from ..rollouts.rollout import episode_length, is_controller, runnable
from ..rollouts.routes import run_episodes, run_gradients
from .statistics import standard_error

# The pathwise gradient's error is judged from so many groups of episodes. A module's groups are run one by one.
GROUPS, MODULE_GROUPS = 64, 16
# It is checked along itself and so many random directions, over this share of the parameters' size.
DIRECTIONS, REACH = 2, 0.01
# It must prove right to this share of its length, or to its own error, and be at most so much noisier than secants.
AGREEMENT, NOISIER = 0.01, 3.0
# The nudges from which differences choose. Where costs are smooth, their error is the same for all to this factor.
NUDGES, SMOOTH = (0.001, 0.003, 0.01, 0.03, 0.06), 1.5


@dataclass(frozen=True, eq=False)
class ReferenceGradient:
    """The mean episode cost and its gradient, each with its standard error.

    Attributes:
        method: "pathwise" or "differences".
        step: The nudge of the differences.
    """

    cost: float
    cost_stderr: float
    grad: Array
    grad_stderr: Array
    method: str
    step: float | None = None


class DivergedError(ValueError):
    """Some episodes diverge."""


@dataclass(frozen=True, eq=False)
class Objective:
    """Episodes' costs as a function of a policy's parameters.

    Attributes:
        centre: The parameters.
        build: Returns the policy that has other ones.
        sign: That of the parameters in a `NetworkPolicy`'s weights.
    """

    facts: Description
    plan: Plan
    centre: Array
    build: Callable[[Array], Any]
    sign: int = 1

    @property
    def sizes(self) -> Array:
        """The size of each parameter, or of an average one if that is larger."""
        sizes: Array = np.maximum(np.abs(self.centre), np.abs(self.centre).mean() or 1)
        return sizes

    def costs(self, theta: Array) -> Array:
        """Return each episode's cost."""
        out = run_episodes(self.facts, self.build(theta), self.plan)
        if out.diverged.any():
            raise DivergedError("Episodes of this policy diverge, so it has no reference gradient. Shorten horizon.")
        return out.cost

    def secants(self, along: Array) -> Array:
        """Return each episode's half difference in cost, between the parameters plus and minus a change."""
        secants: Array = (self.costs(self.centre + along) - self.costs(self.centre - along)) / 2
        return secants

    def pathwise(self, theta: Array) -> tuple[Array, Array] | None:
        """Return the sum of the gradients of each group of episodes, and where each begins, if it can be had."""
        facts, plan, policy = self.facts, self.plan, self.build(theta)
        if is_module(policy) and facts.task and facts.bare and not facts.sensors:
            from ..envs.torch_env import episode_gradient

            starts = np.unique(np.linspace(0, len(plan.keys), MODULE_GROUPS, endpoint=False).astype(int))
            std = np.zeros(facts.actions) if plan.std is None else plan.std
            groups = np.split(plan.keys, starts[1:])
            sums = [episode_gradient(facts.task, policy, keys, plan.horizon, plan.gamma, std)[1] for keys in groups]
            return np.array(sums), starts
        found = run_gradients(facts, policy, plan, GROUPS)
        return found and (self.sign * found[1].sums.reshape(-1, *theta.shape), found[1].groups)


def reference_gradient(
    env: Any,
    policy: Any,
    parameters: Any = None,
    *,
    episodes: int = 4096,
    seed: int | None = 0,
    action_std: Any = 0.0,
    horizon: int | None = None,
    step: float | None = None,
) -> ReferenceGradient:
    """Differentiate the mean episode cost.

    It back-propagates through the simulator, and checks the result against secants. Where a jump makes that wrong or
    chaos makes it noisy, and behind wrappers, it takes central differences between rollouts that share their noise.

    Args:
        env: Any env.
        policy: A gain or controller (the gradient has its shape, or that of its `block`), one of our agents or a
            torch module (flat, over its weights), or a function `policy(parameters, observations)`.
        parameters: For a function: the array to differentiate in.
        episodes: Per rollout. Differences take two rollouts per parameter.
        seed: Of the shared noise.
        action_std: Exploration noise.
        horizon: Steps per episode; the env's by default.
        step: Asks for differences with this nudge, relative to each parameter's size.
    """
    facts = describe(env)
    keys = episode_keys(checked_seed(seed), np.arange(checks.count("episodes", episodes, 2)))
    std, length = checks.deviations("action_std", action_std, facts.actions), episode_length(facts, horizon)
    objective = _objective(facts, Plan(keys, length, facts.gamma, std if std.any() else None), policy, parameters)
    costs = objective.costs(objective.centre)
    cost = float(costs.mean()), standard_error(costs)
    if step is None and (found := objective.pathwise(objective.centre)):
        smooth = facts.task is not None and facts.is_linear and not facts.clips and not is_module(policy)
        if smooth or _is_valid(objective, *found):
            return ReferenceGradient(*cost, *_mean_and_error(*found, len(keys)), "pathwise")
    step = _best_nudge(objective) if step is None else checks.number("step", step, above=True)
    grad, stderr, nudges = np.empty(objective.centre.shape), np.empty(objective.centre.shape), step * objective.sizes
    for index in np.ndindex(grad.shape):
        along = np.zeros(grad.shape)
        along[index] = nudges[index]
        slopes = objective.secants(along) / nudges[index]
        grad[index], stderr[index] = slopes.mean(), standard_error(slopes)
    return ReferenceGradient(*cost, grad, stderr, "differences", step)


def _mean_and_error(sums: Array, starts: Array, count: int) -> tuple[Array, Array]:
    """Return the mean over episodes and its standard error, from the sums over groups of them."""
    mean = sums.sum(axis=0) / count
    misses = sums - np.multiply.outer(np.diff(starts, append=count), mean)
    return mean, np.sqrt(np.sum(misses**2, axis=0) * len(sums) / (len(sums) - 1)) / count


def _random_changes(objective: Objective) -> Array:
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (DIRECTIONS, *objective.centre.shape))
    changes: Array = signs * objective.sizes
    return changes


def _is_valid(objective: Objective, sums: Array, starts: Array) -> bool:
    """Say whether the slopes along a few short lines add up to the change in cost, by Simpson's rule.

    At a jump they do not, although each slope may be exact and have no variance.
    """
    count = len(objective.plan.keys)
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = sums.sum(axis=0) / count * objective.sizes
        length = float(np.linalg.norm(scaled))
    if not math.isfinite(length):
        return False
    for along in REACH * np.array([scaled / (length or 1) * objective.sizes, *_random_changes(objective)]):
        try:
            secants = np.add.reduceat(objective.secants(along), starts)
        except DivergedError:
            return False
        ends: Any = [objective.pathwise(objective.centre + sign * along) for sign in (1, -1)]
        with np.errstate(over="ignore", invalid="ignore"):
            here, ahead, behind = (
                each.reshape(len(each), -1) @ along.ravel() for each in (sums, ends[0][0], ends[1][0])
            )
            miss, doubt = _mean_and_error(secants - (behind + 4 * here + ahead) / 6, starts, count)
            noise, secant_noise = (_mean_and_error(each, starts, count)[1] for each in (here, secants))
        allowed = AGREEMENT * REACH * length
        if not (abs(miss) + doubt <= max(allowed, noise) and noise <= max(allowed, NOISIER * secant_noise)):
            return False
    return True


def _best_nudge(objective: Objective) -> float:
    """Return the nudge with the least error. A large one is biased by curvature, and a small one meets few jumps."""
    means, errors = [], []
    for nudge in NUDGES:
        try:
            slopes = np.array([objective.secants(nudge * along) / nudge for along in _random_changes(objective)])
        except DivergedError:
            break
        means.append(slopes.mean(axis=1))
        errors.append(math.hypot(*map(standard_error, slopes)))
    if len(errors) < 3 or max(errors[:-1]) <= SMOOTH * min(errors[:-1]) + 1e-9 * np.abs(means).max():
        return NUDGES[0]
    nudges = np.array(NUDGES[: len(errors)])
    curvature = np.linalg.norm(means[-1] - means[-2]) / (nudges[-1] ** 2 - nudges[-2] ** 2)
    # A small nudge that happened to meet no jump only seems to have a small error.
    spread = np.maximum.accumulate((errors * np.sqrt(nudges))[::-1])[::-1] / np.sqrt(nudges)
    return float(nudges[np.argmin(np.hypot(curvature * nudges**2, spread))])


def _objective(facts: Description, plan: Plan, policy: Any, parameters: Any) -> Objective:
    if parameters is not None:
        centre = checks.real_array("parameters", parameters)
        return Objective(facts, plan, centre, lambda theta: functools.partial(policy, theta))
    if is_module(policy) and not hasattr(policy, "predict"):
        from ..envs.torch_env import flat_parameters, with_parameters

        if not len(centre := flat_parameters(policy)):
            raise ValueError("This module has no parameters, so it has no gradient.")
        return Objective(facts, plan, centre, functools.partial(with_parameters, policy))
    compiled = runnable(policy, facts)
    if not isinstance(compiled, NetworkPolicy) or (len(compiled.weights) > 1 and not compiled.by_time):
        raise ValueError("policy must be one gain, controller, agent or torch module, or a function with parameters=.")
    sign = -1 if is_controller(policy) and not isinstance(policy, DynamicController) else 1
    shaped = compiled.network.layers(compiled.weights)[0] if is_controller(policy) else compiled.weights

    def build(theta: Array) -> NetworkPolicy:
        return replace(compiled, weights=sign * theta.reshape(compiled.weights.shape))

    return Objective(facts, plan, sign * (shaped if compiled.by_time else shaped[0]), build, sign)
