"""How far any policy is from the optimum."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from .. import checks
from ..checks import Array
from ..engine.task import Task
from ..kernels.noise import checked_seed, episode_keys
from ..oracles.controllers import Feedback
from ..oracles.oracle import Oracle
from ..oracles.riccati import NoOptimumError
from ..rollouts.describe import Description, describe, frozen_statistics
from ..rollouts.network_policy import NetworkPolicy
from ..rollouts.plan import Plan
from ..rollouts.rollout import episode_length, runnable
from ..rollouts.routes import run_episodes
from .inner import Inner, run_inner
from .linearity import LinearityWatch
from .reference import NoReferenceError, bare_env, our_task, reference_costs
from .result import Gap
from .settling import MOST_STEPS, NEGLIGIBLE, SIGMAS, sample_until_settled, steps_needed
from .statistics import standard_error

# Twice the steps cost at most so many times as much, unless the state grows.
STEADY_GROWTH = 2.2


def exact_form(policy: Any, facts: Description) -> Feedback | None:
    """Return the linear controller of the plant that a runnable policy is known to be, if it is."""
    if facts.history is None or not facts.unchanged or not isinstance(policy, NetworkPolicy):
        return None
    return policy.as_feedback(facts.history)


def optimality_gap(
    env: Any,
    policy: Any,
    *,
    episodes: int = 1024,
    seed: int | None = 0,
    horizon: int | None = None,
    steps: int | None = None,
) -> Gap:
    """Score a gain, a stack of gains, a controller, a function of a batch, a torch module, or anything with `predict`.

    On a nonlinear env, the policy and the reference run the same episodes. On a linear env, a linear
    controller is scored exactly. Any other policy, and any policy behind a wrapper that may change
    what it sees or does, is scored by its sampled regret, which is never negative. If every sampled action is
    that of one gain, the oracle scores that gain.

    Args:
        env: A pgenvs env, with any wrappers.
        policy: What to score.
        episodes: How many to sample.
        seed: Of the sampled episodes.
        horizon: Compare costs over this many steps instead. On a linear env, for linear controllers only.
        steps: The length of sampled episodes. By default the env's, or longer if the loop needs it.
    """
    facts = describe(env)
    task, policy = our_task(facts, "optimality_gap"), runnable(policy, facts)
    stacked = isinstance(policy, NetworkPolicy) and len(policy.weights) > 1 and not policy.by_time
    if stacked and (facts.oracle is None or exact_form(policy, facts) is None):
        options: Any = {"episodes": episodes, "seed": seed, "horizon": horizon, "steps": steps}
        gaps = [optimality_gap(facts.env, replace(policy, weights=row[None]), **options) for row in policy.weights]
        each: Any = {name: np.array([getattr(gap, name) for gap in gaps]) for name in ("gap", "stderr", "stable")}
        return replace(gaps[0], **each, settled=all(gap.settled for gap in gaps))
    if (oracle := facts.linear_oracle) is None:
        if None not in (horizon, steps):
            raise ValueError("On a nonlinear env horizon and steps mean the same. Give one.")
        keys = episode_keys(checked_seed(seed), np.arange(checks.count("episodes", episodes, 2)))
        return _paired_gap(facts, task, policy, Plan(keys, episode_length(facts, horizon or steps), facts.gamma))
    gap = _linear_gap(facts, oracle, policy, episodes, seed, horizon, steps)
    hindered = task.truth.saturates or (facts.history is None and task.plant.sees_state)
    return replace(gap, against="bound" if hindered and oracle.against == "optimum" else oracle.against)


def has_gap(env: Any) -> bool:
    """Say whether an env has an optimum or a reference to measure from."""
    facts = describe(env)
    if facts.task is None or not (facts.is_linear or facts.own_rewards):
        return False
    try:
        if facts.linear_oracle is not None:
            return facts.linear_oracle.optimal_cost() > 0
        return bool(reference_costs(facts.task, Plan(episode_keys(0, range(16)), episode_length(facts, None)))[0].any())
    except (NoOptimumError, NoReferenceError):
        return False


def episode_return(env: Any, policy: Any, episodes: int = 256) -> float:
    """Return the mean sum of an episode's rewards, with no discount. Behind wrappers, which are slow, from fewer."""
    facts = describe(env)
    plan = Plan(episode_keys(0, range(episodes if facts.bare else min(episodes, 10))), facts.time_limit or 100)
    with frozen_statistics(facts.env):
        return -float(run_episodes(facts, runnable(policy, facts), plan).cost.mean())


def _paired_gap(facts: Description, task: Task, policy: Any, plan: Plan) -> Gap:
    """Compare a policy with the reference, episode by episode."""
    out = run_inner(facts, policy, plan)
    reference, is_optimum = reference_costs(task, replace(plan, horizon=out.steps))
    sees_all = task.plant.sees_state and facts.history is not None and not task.dynamics.ranges
    against = "best known" if not is_optimum else "optimum" if sees_all else "bound"
    return replace(_excess(out, reference), against=against)


def _excess(out: Inner, reference: Array) -> Gap:
    """Return the gap of some episodes, given what the reference cost on each."""
    least = float(reference.mean())
    if least == 0:
        raise ValueError("The reference's cost is 0, so no gap relative to it exists. Compare the costs themselves.")
    if out.diverged.any():
        return Gap(math.inf, 0.0, False, True, False)
    stderr = standard_error(out.cost - out.cost.mean() / least * reference) / abs(least)
    return Gap(float(out.cost.mean() - least) / abs(least), stderr, False, True, True)


def _gap_of_costs(facts: Description, oracle: Oracle, policy: Any, plan: Plan) -> Gap:
    """Compare with the best known controller's own episodes, without limits. It is for problems that have no regret."""
    assert facts.task is not None
    free = bare_env(Task(oracle.plant, replace(facts.task.truth, saturates=False)), plan.horizon)
    best = runnable(oracle.optimum().K, free)
    plan = replace(plan, gamma=facts.gamma, x0=np.zeros(oracle.plant.states) if facts.criterion == "average" else None)

    def over(steps: int) -> Gap:
        out = run_inner(facts, policy, replace(plan, horizon=steps))
        return _excess(out, run_episodes(free, best, replace(plan, horizon=out.steps)).cost)

    whole = over(plan.horizon)
    if oracle.plant.horizon or not whole.stable:
        return whole
    half = over(plan.horizon // 2)
    settled = abs(whole.gap - half.gap) <= NEGLIGIBLE * abs(whole.gap) + SIGMAS * whole.stderr + 1e-6
    return replace(whole, settled=settled, stable=settled or 1 + whole.gap <= STEADY_GROWTH * (1 + half.gap))


def _linear_gap(
    facts: Description,
    oracle: Oracle,
    policy: Any,
    episodes: int,
    seed: int | None,
    horizon: int | None,
    steps: int | None,
) -> Gap:
    if not oracle.optimal_cost(horizon) > 0:
        raise ValueError("The optimal cost is 0, so no gap relative to it exists. Compare C_K itself.")
    feedback = exact_form(policy, facts)
    masked = feedback is not None and facts.mask is not None
    if feedback and masked and (len(feedback.start) or np.any(feedback.gain * ~oracle.free_entries(feedback))):
        raise ValueError("The env's mask rules out this controller: it has memory, or an entry where that is False.")
    if feedback is not None and facts.oracle:
        return _from_oracle(oracle, feedback, horizon)
    if horizon is not None:
        raise ValueError(
            "horizon= is for linear controllers, without clipping. To sample for longer or shorter, give steps=."
        )
    has_regret = facts.task is not None and facts.task.truth.regret is not None
    if not has_regret:
        oracle.optimum()  # It says why there is no best action to measure from, if there is none.
    free = steps is None and facts.bare
    length = episode_length(facts, max(facts.time_limit or 100, steps_needed(oracle)) if free else steps)
    keys = episode_keys(checked_seed(seed), np.arange(checks.count("episodes", episodes, 2)))
    may_be_linear = steps is None and facts.unchanged and facts.history and not isinstance(policy, NetworkPolicy)
    watch = LinearityWatch() if may_be_linear and facts.oracle else None
    plan = Plan(keys, checks.count("The number of steps", length, 4 if has_regret else 1), watch=watch)
    if has_regret:
        gap = sample_until_settled(facts, policy, replace(plan, regret=True), MOST_STEPS if free else length)
    else:
        gap = _gap_of_costs(facts, oracle, policy, plan)
    if watch is not None and watch.agrees and watch.fit is not None:
        return replace(_from_oracle(oracle, Feedback(watch.fit, facts.history or 1), None), exact=False)
    return gap


def _from_oracle(oracle: Oracle, feedback: Feedback, horizon: int | None) -> Gap:
    result = oracle.evaluate(feedback, horizon=horizon)
    least = 0.0 if oracle.against == "optimum" else -math.inf  # Only round-off beats an optimum.
    return Gap(np.maximum(result.C_K / oracle.optimal_cost(horizon) - 1, least), 0.0, True, True, result.stable)
