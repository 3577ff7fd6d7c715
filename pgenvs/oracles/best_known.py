"""The best controller that a search finds, where no equation gives it: under a mask, or for a set of plants."""

import contextlib
from typing import TYPE_CHECKING

import numpy as np

from .controllers import Feedback, as_feedback
from .descent import LineSearch, QuasiNewton, anneal, cost_of, gauss_newton
from .riccati import NoOptimumError, solve_scaled

if TYPE_CHECKING:
    from .oracle import Oracle

# The most starts, and the most nanoseconds of one evaluation at each of them together.
MOST_STARTS, NANOSECONDS = 10, 3e6
# From each start: a few steps that are free of units, and then L-BFGS, afresh in new units a few times.
FIRST_STEPS, STEPS, ROUNDS = 5, 100, 5
# Costs that differ by less than this share are the same minimum. The search ends once it has come up so often.
SAME, ENOUGH = 1e-7, 5


def search_best(oracle: "Oracle") -> Feedback:
    """Descend from the plants' own optima, from zero and from random controllers, and return the best.

    It is a static gain, unless there is no mask and the sensors are partial: then it has the plants' order.

    Raises:
        NoOptimumError: If no start led to a finite cost.
    """
    rng, starts = np.random.default_rng(0), _natural_starts(oracle)
    found: list[tuple[float, Feedback]] = []
    most = len(starts) if len(starts[0].start) else MOST_STARTS  # A random controller with memory is seldom any good.
    for attempt in range(min(max(int(NANOSECONDS / oracle.nanoseconds), 2), most)):
        start = starts[attempt % len(starts)]
        if attempt >= len(starts):
            size = np.abs(start.gain) + np.abs(starts[0].gain).mean()
            start = start._replace(
                gain=start.gain + size * rng.standard_normal(size.shape) * oracle.free_entries(start)
            )
        try:
            K = _descend(oracle, start)
            found.append((cost_of(oracle, K), K))
        except NoOptimumError as error:
            failure = error
        found.sort(key=lambda each: each[0])
        if len(found) >= ENOUGH and found[ENOUGH - 1][0] <= found[0][0] * (1 + SAME):
            break
    if not found:
        raise failure
    return found[0][1]


def _descend(oracle: "Oracle", K: Feedback) -> Feedback:
    rough, fine = LineSearch(gauss_newton), QuasiNewton(gauss_newton)
    K = rough.run(oracle, anneal(oracle, K, fine), FIRST_STEPS)
    for _ in range(ROUNDS):
        before, (H, Y) = cost_of(oracle, K), oracle.metrics(K)
        curvature = np.outer(np.diag(H), np.diag(Y))
        fine.units = 1 / np.sqrt(np.where(curvature > 0, curvature, 1))
        K = fine.run(oracle, K, STEPS)
        if cost_of(oracle, K) >= before * (1 - SAME):
            break
    return K


def _natural_starts(oracle: "Oracle") -> list[Feedback]:
    """Return the optima of the first, middle and last plant, as near as the form allows; and the zero gain."""
    plant, starts = oracle.plant, []
    static = plant.mask is not None or plant.sees_state
    for index in dict.fromkeys([len(plant.members) // 2, 0, len(plant.members) - 1]):
        with contextlib.suppress(ValueError):  # That plant has no optimum of its own.
            own = oracle.unconstrained(index, sensors=not static).nearby
            best = own.optimum()
            if static:  # The gain on y that best imitates the one on x.
                C, V = plant.members[index].C, plant.members[index].V
                gain = solve_scaled(C @ best.Sigma_K @ C.T + V, C @ best.Sigma_K @ best.K.T).T
                starts.append(Feedback(gain * oracle.free_entries(Feedback(gain))))
            else:
                feedback = as_feedback(best.K, plant.inputs, plant.outputs)
                starts.append(
                    Feedback(feedback.gain[-1] if feedback.by_time else feedback.gain, start=0 * feedback.start)
                )
    return starts + [Feedback(np.zeros((plant.inputs, plant.outputs)))] * (static or not starts)
