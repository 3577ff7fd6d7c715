"""The gradient that an estimator is meant to sample, and those that the usual mistakes would give instead."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .. import checks
from ..checks import Array
from ..kernels.noise import episode_keys
from ..oracles.controllers import Feedback, is_dynamic
from ..oracles.oracle import Oracle
from ..rollouts.describe import Description
from ..rollouts.plan import Plan
from ..rollouts.rollout import episode_length, is_controller, runnable
from .gap import exact_form
from .objectives import ModuleObjective, objective_of
from .sampled_gradient import differentiate

# A sampled truth starts from so many episodes, and may be refined up to so many steps in each of its rollouts.
FIRST_EPISODES, MOST_STEPS = 4096, 4e7
# Its error is taken to be within so many standard errors.
SIGMAS = 3.0
# The steps past the time limit are followed until the discount has fallen to this.
FADED = 1e-4

NO_DISCOUNT = "a missing γᵗ on each step's term. If that is meant, as in most deep RL, pass discount_steps=False"
DISCOUNT = "a γᵗ on each step's term. If that is meant, pass discount_steps=True"
NO_BOOTSTRAP = "an episode that ends at the time limit: the value of the final observation is not bootstrapped"
BOOTSTRAP = "bootstrapping at the time limit. If that is meant, pass bootstrap=True"


@dataclass(frozen=True)
class Target:
    """Which gradient is meant. `audit_gradient` describes the fields."""

    action_std: Any
    horizon: int | None
    gamma: float
    bootstrap: bool
    discount_steps: bool
    entropy: float

    def __str__(self) -> str:
        unusual = {"gamma": self.gamma != 1, "bootstrap": self.bootstrap, "discount_steps": not self.discount_steps}
        shown = [
            "action_std",
            "horizon",
            *(name for name, yes in unusual.items() if yes),
            *["entropy"] * bool(self.entropy),
        ]
        return ", ".join(f"{name}={getattr(self, name)}" for name in shown)

    def shares(self, steps: int) -> Array | None:
        """Return how much the policy's parameters count at each step and then for ever, unless that is always 1."""
        if self.discount_steps and not self.bootstrap:
            return None
        weights = 1 / np.maximum(self.gamma ** np.arange(steps), 1e-200)
        return np.append(np.ones(steps) if self.discount_steps else weights, 0.0)

    def mistakes(self) -> dict[str, "Target"]:
        """Return the targets that differ from this one in one choice."""
        if self.gamma == 1:
            return {}
        others = {
            NO_DISCOUNT if self.discount_steps else DISCOUNT: replace(self, discount_steps=not self.discount_steps)
        }
        if self.horizon is not None or self.bootstrap:
            others[NO_BOOTSTRAP if self.bootstrap else BOOTSTRAP] = replace(self, bootstrap=not self.bootstrap)
        return others


@dataclass(frozen=True, eq=False)
class TrueGradient:
    """A target's gradient.

    Attributes:
        doubt: A bound on the length of its error.
        rivals: What each usual mistake would give. They are worked out only when asked for.
        refined: Returns it from more episodes, unless it is exact or that would take too long.
    """

    grad: Array
    doubt: float = 0.0
    rivals: dict[str, Callable[[], Array]] = field(default_factory=dict)
    refined: Callable[[], "TrueGradient"] | None = None


def true_gradient(facts: Description, policy: Any, target: Target) -> TrueGradient:
    """Return a target's gradient: from the oracle for a linear controller of a linear plant, and else by sampling."""
    if target.bootstrap and target.gamma == 1:
        raise ValueError("bootstrap=True needs a gamma below 1, or the value after the time limit has no end.")
    feedback = exact_form(runnable(policy, facts), facts) if facts.oracle and is_controller(policy) else None
    if feedback is None or facts.oracle is None:
        truth = _sampled(facts, policy, target, FIRST_EPISODES)
    else:
        truth = _exact(facts, facts.oracle, feedback, -1 if is_dynamic(policy) else 1, target)
    if not truth.grad.any():
        raise ValueError("The gradient at K is zero, so no bias relative to it exists. Audit away from the optimum.")
    return truth


def _exact(facts: Description, oracle: Oracle, feedback: Feedback, sign: int, target: Target) -> TrueGradient:
    if feedback.gain.ndim > 2 and not feedback.by_time:
        raise ValueError(f"K must be one gain; got shape {feedback.gain.shape}.")
    if target.entropy:
        raise ValueError("A gain's entropy is fixed, so entropy= would have no effect. Leave it out.")
    oracle = oracle if target.gamma == oracle.plant.gamma else Oracle(oracle.plant.replace(gamma=target.gamma))

    def gradient(target: Target) -> Array:
        steps = target.horizon or facts.time_limit or 100
        if (shares := target.shares(steps)) is None:
            found: Array = oracle.evaluate(feedback, action_std=target.action_std, horizon=target.horizon).grad_C
            return sign * found
        gains = feedback.gain if feedback.by_time else feedback.gain[None]
        rows, grad = np.minimum(np.arange(steps + 1), len(gains) - 1), np.zeros(gains.shape)
        schedule, horizon = feedback._replace(gain=gains[rows], by_time=True), None if target.bootstrap else steps
        each = oracle.evaluate(schedule, action_std=target.action_std, horizon=horizon).grad_C
        np.add.at(grad, rows[:-1], shares[:-1, None, None] * each[:-1])
        return sign * grad.reshape(feedback.gain.shape)

    grad = gradient(target)
    if not np.isfinite(grad).all():
        raise ValueError("K has infinite cost, so it has no gradient. Give a stabilising K, or a horizon.")
    if not feedback.by_time and target.shares(1) is None:
        options = {"action_std": target.action_std, "horizon": target.horizon}
        gain = np.sum(sign * grad * oracle.gauss_newton(feedback, **options))
        grad = grad * (gain >= 1e-18 * oracle.evaluate(feedback, **options).C_K)  # Else it is round-off.
    return TrueGradient(grad, rivals={slip: _later(gradient, other) for slip, other in target.mistakes().items()})


def _later(function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    return functools.cache(functools.partial(function, *arguments))


def _sampled(facts: Description, policy: Any, target: Target, episodes: int) -> TrueGradient:
    steps = episode_length(facts, target.horizon)
    length = steps + target.bootstrap * math.ceil(math.log(FADED) / math.log(min(target.gamma, 1 - 1e-9)))
    if length > steps and not facts.bare:
        raise ValueError("bootstrap=True follows episodes past their time limit, so it needs the env without wrappers.")
    std = checks.deviations("action_std", target.action_std, facts.actions)
    plan = Plan(episode_keys(0, np.arange(episodes)), length, target.gamma, std if std.any() else None)
    shares = target.shares(steps)
    largest = 1.0 if shares is None else shares.max()  # Nudges to the parameters stay small at every step.
    objective = objective_of(facts, plan, policy, None, None if shares is None else shares / largest)
    found = differentiate(objective, None)
    grad, doubt = largest * found.grad, SIGMAS * largest * float(np.linalg.norm(found.grad_stderr))
    rivals = {}
    if target.entropy:
        if not isinstance(objective, ModuleObjective):
            raise ValueError("entropy= needs a torch module that returns a distribution, on an env without wrappers.")
        bonus, stderr = (largest * target.entropy * each for each in objective.entropy_gradient())
        grad, doubt, plain = grad - bonus, math.hypot(doubt, SIGMAS * float(np.linalg.norm(stderr))), grad
        rivals = {"the entropy bonus with the wrong sign": lambda: plain + bonus, "no entropy bonus": lambda: plain}
    if facts.bare:
        for slip, other in target.mistakes().items():
            rivals[slip] = _later(lambda other: _sampled(facts, policy, other, episodes).grad, other)
    affordable = 4 * episodes * length <= MOST_STEPS / (4 if isinstance(objective, ModuleObjective) else 1)
    refined = _later(_sampled, facts, policy, target, 4 * episodes) if affordable else None
    return TrueGradient(grad, doubt, rivals, refined)
