"""The gradient of a policy's mean episode cost, where no formula gives it."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import checks
from ..checks import Array
from ..kernels.noise import checked_seed, episode_keys
from ..rollouts.describe import describe
from ..rollouts.plan import Plan
from ..rollouts.rollout import episode_length
from .objectives import DivergedError, NetworkObjective, Objective, objective_of
from .statistics import mean_and_error, standard_error

# The pathwise gradient is checked along itself and so many random directions, over this share of the parameters' size.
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
    plan = Plan(keys, length, facts.gamma, std if std.any() else None)
    return differentiate(objective_of(facts, plan, policy, parameters), step)


def differentiate(objective: Objective, step: float | None) -> ReferenceGradient:
    """Return an objective's gradient, by the method that `reference_gradient` describes."""
    found, mask = _unmasked(objective, step), objective.facts.mask
    if mask is None or mask.shape != found.grad.shape:
        return found
    return replace(found, grad=found.grad * mask, grad_stderr=found.grad_stderr * mask)


def _unmasked(objective: Objective, step: float | None) -> ReferenceGradient:
    facts, keys = objective.facts, objective.plan.keys
    costs = objective.costs(objective.centre)
    cost = float(costs.mean()), standard_error(costs)
    if step is None and (found := objective.pathwise(objective.centre)):
        smooth = facts.is_linear and not facts.clips and isinstance(objective, NetworkObjective)
        if smooth or _is_valid(objective, *found):
            return ReferenceGradient(*cost, *mean_and_error(*found, len(keys)), "pathwise")
    step = _best_nudge(objective) if step is None else checks.number("step", step, above=True)
    grad, stderr, nudges = np.empty(objective.centre.shape), np.empty(objective.centre.shape), step * objective.sizes
    for index in np.ndindex(grad.shape):
        along = np.zeros(grad.shape)
        along[index] = nudges[index]
        slopes = objective.secants(along) / nudges[index]
        grad[index], stderr[index] = slopes.mean(), standard_error(slopes)
    return ReferenceGradient(*cost, grad, stderr, "differences", step)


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
            miss, doubt = mean_and_error(secants - (behind + 4 * here + ahead) / 6, starts, count)
            noise, secant_noise = (mean_and_error(each, starts, count)[1] for each in (here, secants))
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
