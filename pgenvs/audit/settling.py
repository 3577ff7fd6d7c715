"""The sampled regret of a linear plant, over episodes that are long enough for it to settle."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..checks import Array
from ..oracles.oracle import Oracle
from ..rollouts.describe import Description
from ..rollouts.plan import Plan
from .inner import run_inner
from .linearity import LinearityWatch, fitted_gain
from .result import Gap
from .statistics import standard_error

MOST_STEPS = 5000
# An episode is long enough once the discount, or the optimal loop's memory, has fallen to this.
FADED = 1e-3
# Episodes that have not settled are run again, so many times as long and so many times fewer, down to a least number.
LONGER = 4
LEAST_EPISODES = 128
# What the steps leave out is negligible below this share of the gap.
NEGLIGIBLE = 0.02
# A difference counts once it is so many standard errors.
SIGMAS = 3.0
# A loop has forgotten its past if the regrets of one quarter of an episode say less than this of the next's.
MIXED = 0.3


def steps_needed(oracle: Oracle) -> int:
    """Return how long it takes for the discount, or the memory of the optimal loop and its filter, to fade."""
    plant = oracle.plant
    if plant.horizon or (plant.criterion == "total" and oracle.against == "optimum"):
        return 0
    rate = plant.gamma if plant.criterion == "discounted" else max(abs(oracle.optimal_poles[0]), FADED)
    slack = (
        1 if oracle.against == "optimum" or plant.gamma < 1 else LONGER
    )  # A sampled cost is never run again for longer.
    return min(slack * math.ceil(math.log(FADED) / math.log(rate)), MOST_STEPS)


def sample_until_settled(facts: Description, policy: Any, plan: Plan, longest: int) -> Gap:
    """Lengthen the episodes until the regret settles, or is seen never to."""
    total = facts.criterion == "total"
    first, changing = gap, _ = _sample(facts, policy, plan)
    memory = _memory(facts, policy, plan) if plan.horizon < longest and math.isfinite(gap.gap) else 0
    while (changing or plan.horizon < memory) and plan.horizon < longest and math.isfinite(gap.gap):
        keys = plan.keys[: max(len(plan.keys) // LONGER, LEAST_EPISODES)]
        plan = replace(plan, keys=keys, horizon=min(LONGER * plan.horizon, longest))
        gap, changing = _sample(facts, policy, plan)
    # A total that never settles is infinite. The figure of the env's own episode then says more than a longer one's.
    return replace(first, stable=gap.stable) if total and not gap.settled and gap.stable else gap


def _oracle(facts: Description) -> Oracle:
    assert facts.linear_oracle is not None
    return facts.linear_oracle


def _memory(facts: Description, policy: Any, plan: Plan) -> float:
    """Return the time constant of the gain that fits the policy. A slow mode can hide behind a fast one's regret."""
    if not facts.shows_state or facts.gamma < 1:
        return 0.0
    K = plan.watch.fit if isinstance(plan.watch, LinearityWatch) else fitted_gain(facts.env, policy)
    radius = 0.0 if K is None else abs(_oracle(facts).poles(K)[0])
    return 1 / (1 - radius) if radius < 1 else math.inf


def _sample(facts: Description, policy: Any, plan: Plan) -> tuple[Gap, bool]:
    """Return the gap of a plan's episodes, and whether longer ones would tell more."""
    oracle = _oracle(facts)
    plant, infinite = oracle.plant, Gap(math.inf, 0.0, False, True, False)
    average = plant.criterion == "average"
    out = run_inner(facts, policy, replace(plan, keys=plan.keys[:32]) if average else plan)
    if average and not out.diverged.any():
        # The policy copes with the real starts. From rest, a slow transient cannot pass for the steady state.
        out = run_inner(facts, policy, replace(plan, x0=np.zeros(plant.states)))
    regret = out.regrets / oracle.optimal_cost()
    if not out.diverged.any():
        return _average(regret) if average else _summed(regret, plant.gamma)
    # A discount can outweigh a growing state. Then the steps before the first lane froze tell the whole cost.
    before = int(np.argmax((out.regrets >= facts.task.truth.scales.penalty).any(axis=0))) if facts.task else 0
    gap = _summed(regret[:, :before], plant.gamma)[0] if plant.gamma < 1 and before >= 8 else infinite
    return replace(gap, stable=False) if gap.settled else infinite, False


def _last_quarters(values: Array) -> tuple[Array, Array]:
    """Return each episode's mean over the third and the fourth quarter of its steps."""
    quarter = values.shape[1] // 4
    return values[:, -2 * quarter : -quarter].mean(axis=1), values[:, -quarter:].mean(axis=1)


def _is_steady(regret: Array) -> bool:
    """Say whether the regret has stopped drifting, and no longer depends on each episode's own past."""
    third, fourth = _last_quarters(regret)
    if fourth.mean() <= 1e-12 * max(regret.mean(), 1e-12):
        return True
    level = abs(fourth.mean() - third.mean()) <= SIGMAS * standard_error(fourth - third) + NEGLIGIBLE**2 * third.mean()
    lasting = np.cov(third, fourth)[0, 1]  # The part of an episode's regret that stays with it.
    doubt = SIGMAS / math.sqrt(len(regret)) if len(regret) < LEAST_EPISODES // 2 else 0.0
    mixed = lasting <= (MIXED + doubt) * third.std() * fourth.std() + (NEGLIGIBLE * third.mean()) ** 2
    return bool(level and mixed)


def _average(regret: Array) -> tuple[Gap, bool]:
    each, steady = np.mean(_last_quarters(regret), axis=0), _is_steady(regret)
    return Gap(float(each.mean()), standard_error(each), False, steady, steady), not steady


def _summed(regret: Array, gamma: float) -> tuple[Gap, bool]:
    discounted = regret * gamma ** np.arange(regret.shape[1])
    each = discounted.sum(axis=1)
    before, last = (regret.shape[1] // 4 * part.mean() for part in _last_quarters(discounted))
    tail = last * last / (before - last) if last < before else math.inf  # If it shrinks geometrically.
    settled = bool(last < 1e-12 or tail <= NEGLIGIBLE * each.mean() + 1e-6)
    third, fourth = (part.mean() for part in _last_quarters(regret))
    steady = _is_steady(regret)
    stable = bool(steady or fourth < (1 - NEGLIGIBLE) * third)
    return Gap(float(each.mean()), standard_error(each), False, settled, stable), not settled and not steady
