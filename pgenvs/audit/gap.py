"""How far any policy is from the optimum of a linear env."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import checks
from ..checks import Array
from ..kernels.noise import checked_seed, episode_keys
from ..oracles.controllers import Feedback
from ..oracles.oracle import Oracle
from ..rollouts.actors import start_actor
from ..rollouts.describe import Description, describe, frozen_statistics
from ..rollouts.network_policy import NetworkPolicy
from ..rollouts.plan import Plan
from ..rollouts.rollout import episode_length, rollout, runnable
from ..rollouts.routes import run_episodes

_MOST_STEPS = 5000


@dataclass(frozen=True)
class Gap:
    """A policy's excess cost, as a share of the optimal cost. A stack of gains gives arrays.

    Attributes:
        gap: C / C_opt − 1; inf if the cost is infinite or an episode diverged.
        stderr: Its standard error; 0 if exact.
        exact: Whether it comes from the oracle, and not from sampled regret.
        settled: Whether what the sampled steps leave out is negligible. If not, the true gap is larger.
        stable: Whether the loop is stable; when sampled, whether the regret stopped growing.
    """

    gap: Any
    stderr: float
    exact: bool
    settled: bool
    stable: Any


def exact_form(policy: Any, facts: Description) -> Feedback | None:
    """Return the linear controller of the plant that a runnable policy amounts to, if it does."""
    history = facts.history
    if history is None or not facts.unchanged:
        return None
    if isinstance(policy, NetworkPolicy):
        return policy.as_feedback(history)
    # Someone else's agent may call anything K, so believe it only if the actions agree.
    K = getattr(policy, "K", None)
    if not isinstance(K, np.ndarray) or K.shape != (facts.actions, facts.observations) or not np.isfinite(K).all():
        return None
    actor, rng = start_actor(policy, slice(None), 4), np.random.default_rng(0)
    for size in (1.0, 1e-3, 1e3):
        probe = size * rng.standard_normal((4, facts.observations))
        if not np.allclose(
            np.reshape(actor(probe), (4, -1)), -probe @ K.T, rtol=1e-5, atol=1e-6 * size * np.abs(K).max()
        ):
            return None
    return Feedback(np.array(K, float, order="C"), history)


def fitted_gain(env: Any, policy: Any) -> Array:
    """Return the K for which −K·obs plus a constant best fits a policy's actions, early in its own episodes."""
    out = rollout(env, policy, 64, seed=0, horizon=min(describe(env).time_limit or 10, 10), record=True)
    x, u = (each.reshape(out.costs.size, -1) for each in (out.observations, out.actions))
    gain: Array = -np.linalg.lstsq(x - x.mean(axis=0), u)[0].T
    return gain


def optimality_gap(
    env: Any,
    policy: Any,
    *,
    episodes: int = 1024,
    seed: int | None = 0,
    horizon: int | None = None,
    steps: int | None = None,
) -> Gap:
    """Score a gain, a stack of gains, a controller, a function of a batch, or anything with `predict`.

    A linear controller is scored exactly. Any other policy, and any policy behind a wrapper that may change
    what it sees or does, is scored by its sampled regret, which is never negative.

    Args:
        env: A linear pgenvs env, with any wrappers.
        policy: What to score.
        episodes: How many to sample.
        seed: Of the sampled episodes.
        horizon: Compare costs over this many steps instead. For linear controllers only.
        steps: The length of sampled episodes. By default the env's, or longer if the criterion needs it.
    """
    facts = describe(env)
    oracle, policy = facts.require_oracle("optimality_gap"), runnable(policy, facts)
    optimum = oracle.optimal_cost(horizon)
    if not optimum > 0:
        raise ValueError("The optimal cost is 0, so no gap relative to it exists. Compare C_K itself.")
    feedback = exact_form(policy, facts)
    if feedback is not None:
        result = oracle.evaluate(feedback, horizon=horizon)
        return Gap(np.maximum(result.C_K / optimum - 1, 0.0), 0.0, True, True, result.stable)
    if horizon is not None:
        raise ValueError("horizon= is for linear controllers. To sample for longer or shorter, give steps=.")
    free = steps is None and facts.bare
    length = episode_length(facts, max(facts.time_limit or 100, _steps_needed(oracle)) if free else steps)
    keys = episode_keys(checked_seed(seed), np.arange(checks.count("episodes", episodes, 2)))
    gap = _sample(facts, policy, keys, checks.count("The number of steps", length, 4))
    if free and not gap.settled and oracle.plant.criterion == "average" and length < _MOST_STEPS:
        return _sample(facts, policy, keys[: max(len(keys) // 8, 32)], min(8 * length, _MOST_STEPS))
    return gap


def _sample(facts: Description, policy: Any, keys: Array, length: int) -> Gap:
    oracle, task = facts.require_oracle("optimality_gap"), facts.task
    plant, infinite = oracle.plant, Gap(math.inf, 0.0, False, True, False)
    with frozen_statistics(facts.env):
        out = run_episodes(
            facts, policy, Plan(keys[:32] if plant.criterion == "average" else keys, length, regret=True)
        )
        if plant.criterion == "average" and not out.diverged.any():
            # The policy copes with the real starts. From rest, a slow transient cannot pass for the steady state.
            out = run_episodes(facts, policy, Plan(keys, length, regret=True, x0=np.zeros(plant.states)))
    regret = out.regrets / oracle.optimal_cost()
    if not out.diverged.any():
        return _from_regret(regret, oracle)
    # A discount can outweigh a growing state. Then the steps before the first lane froze tell the whole cost.
    before = int(np.argmax((out.regrets >= task.scales.penalty).any(axis=0))) if task else 0
    gap = _from_regret(regret[:, :before], oracle) if plant.gamma < 1 and before >= 8 else infinite
    return replace(gap, stable=False) if gap.settled else infinite


def _steps_needed(oracle: Oracle) -> int:
    """Return how long it takes for the discount, or the memory of the optimal loop and its filter, to fade."""
    plant = oracle.plant
    if plant.criterion == "total":
        return 0
    if plant.criterion == "discounted":
        return min(math.ceil(math.log(1e-3) / math.log(plant.gamma)), _MOST_STEPS)
    radius = max(abs(oracle.optimal_poles[0]), 0.1)
    return min(math.ceil(math.log(1e-3) / math.log(radius)), _MOST_STEPS)


def _from_regret(regret: Array, oracle: Oracle) -> Gap:
    episodes, steps = regret.shape
    quarter = steps // 4

    def last_quarters(values: Array) -> tuple[Array, Array]:
        return values[:, -2 * quarter : -quarter].sum(axis=1), values[:, -quarter:].sum(axis=1)

    third, fourth = last_quarters(regret)
    spread = 3 * np.std(fourth - third, ddof=1) / math.sqrt(episodes)
    drift = fourth.mean() - third.mean()
    stable = drift <= 0.25 * third.mean() + min(spread, third.mean()) + 1e-12
    if oracle.plant.criterion == "average":
        each = (third + fourth) / (2 * quarter)
        settled = stable and abs(drift) <= spread + 0.02 * third.mean() + 1e-12
    else:
        regret = regret * oracle.plant.gamma ** np.arange(steps)
        each = regret.sum(axis=1)
        before, last = (part.mean() for part in last_quarters(regret))
        tail = last * last / (before - last) if last < before else math.inf  # If it shrinks geometrically.
        settled = last < 1e-12 or tail <= 0.02 * each.mean() + 1e-6
    return Gap(float(each.mean()), float(each.std(ddof=1) / math.sqrt(episodes)), False, bool(settled), bool(stable))
