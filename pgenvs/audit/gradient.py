"""Test anyone's gradient estimator against the truth."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import checks
from ..checks import Array
from ..oracles.controllers import DynamicController, Feedback
from ..rollouts.describe import Description, describe
from ..rollouts.rollout import is_controller, runnable
from .gap import exact_form
from .sampled_gradient import reference_gradient
from .statistics import Interval

# The verdict is looked at several times as calls accumulate, so each look must be stricter than 1 in 100.
_CONFIDENCE = 0.9995
_FIRST_LOOK = 250
_GROUPS = 250
# A mean can look biased only because a rare, large term has not come up yet. Once calls·bias has reached this, a term
# of up to 60 times the gradient would have come up 5 times on average, and at least once in 99 audits of 100.
_RARE_TERM = 300


@dataclass(frozen=True, eq=False)
class GradientAudit:
    """What many calls of an estimator show. Bias and variance are relative to the true gradient g.

    Attributes:
        verdict: "biased", "unbiased" (any bias is under `tolerance`) or "inconclusive".
        bias: ‖mean − g‖ / ‖g‖. Noise alone makes it positive; the interval allows for that.
        variance: E‖estimate − mean‖² / ‖g‖², of one call.
        cosine: Between the mean and g.
        bias_interval, variance_interval, cosine_interval: 99.9% intervals.
        slip: The usual mistake that the mean fits, or None.
        calls: How many were made.
        calls_needed: About how many would settle an inconclusive verdict; otherwise `calls`.
        objective: Which gradient was taken as the truth.
    """

    verdict: str
    bias: float
    bias_interval: Interval
    variance: float
    variance_interval: Interval
    cosine: float
    cosine_interval: Interval
    slip: str | None
    calls: int
    calls_needed: int
    tolerance: float
    mean: Array
    truth: Array
    objective: str = ""

    def __str__(self) -> str:
        low, high = self.bias_interval
        text = f"{self.verdict}: bias {self.bias:.1%} ({low:.1%} to {high:.1%}, tolerance {self.tolerance:.1%}), "
        text += f"variance {self.variance:.3g}, cosine {self.cosine:.3f}, from {self.calls:,} calls, "
        text += f"against the gradient for {self.objective}."
        if self.verdict == "inconclusive":
            text += f" About {self.calls_needed:,} calls would settle it; fewer if each averages more episodes."
        return f"{text} The mean fits {self.slip}." if self.slip else text


def audit_gradient(
    estimator: Callable[[Any, Any, np.random.Generator], Any],
    env: Any,
    K: Any,
    *,
    action_std: Any = None,
    horizon: int | None = None,
    calls: int = 8000,
    tolerance: float = 0.05,
    seed: int | None = 0,
) -> GradientAudit:
    """Call `estimator(env, K, rng) -> gradient` until it is clear whether its mean is ∇C(K).

    On a linear env the truth is the oracle's. Elsewhere it is `reference_gradient`, whose own error widens
    the intervals.

    Args:
        estimator: Returns the gradient of the cost, in the shape of K. It must draw its randomness from `rng`.
        env: Passed to the estimator.
        K: The gain or controller at which to estimate.
        action_std: The exploration noise of the objective that the estimator samples.
        horizon: That objective's number of steps, or None for the plant's criterion. If neither is given,
            both are those that the env's `info` uses.
        calls: The most calls to make. The audit stops once the verdict is clear.
        tolerance: The largest relative bias that counts as none.
        seed: Of `rng`.
    """
    facts, rng = describe(env), np.random.default_rng(seed)
    calls, tolerance = checks.count("calls", calls, 20), checks.number("tolerance", tolerance, above=True)
    held = getattr(facts.base, "oracle_info", None)
    if action_std is None and horizon is None and held is not None:
        action_std, horizon = held.settings["action_std"], held.settings["horizon"]
    action_std = 0.0 if action_std is None else action_std
    objective = f"action_std={action_std}, horizon={horizon}"
    truth, doubt, undiscounted = _truth(facts, K, action_std, horizon)
    samples: list[Array] = []
    while True:
        for call in range(len(samples), min(max(2 * len(samples), _FIRST_LOOK), calls)):
            found = estimator(facts.env, np.array(K, float) if isinstance(K, list | np.ndarray) else K, rng)
            found = found.block if isinstance(found, DynamicController) else found
            samples.append(checks.matrix(f"The estimate of call {call + 1}", found, truth.shape, "like K").ravel())
        audit, open_question = _judge(np.array(samples), truth, doubt, undiscounted, tolerance)
        if len(samples) == calls or not open_question:
            return replace(audit, objective=objective)


def _truth(facts: Description, K: Any, action_std: Any, horizon: int | None) -> tuple[Array, float, Array | None]:
    """Return the gradient, a bound on its error, and what an estimator without its outer γᵗ would give."""
    task, undiscounted = facts.task, None
    feedback = exact_form(runnable(K, facts), facts) if facts.oracle and is_controller(K) else None
    if task is None or task.truth.oracle is None or feedback is None:
        sampled = reference_gradient(facts.env, K, action_std=action_std, horizon=horizon)
        truth, doubt = sampled.grad, 3.5 * float(np.linalg.norm(sampled.grad_stderr))
    else:
        if feedback.gain.ndim > 2:
            raise ValueError(f"K must be one gain; got shape {feedback.gain.shape}.")
        oracle, sign = task.truth.oracle, -1 if isinstance(K, DynamicController) else 1
        result = oracle.evaluate(feedback, action_std=action_std, horizon=horizon)
        truth, doubt = sign * result.grad_C, 0.0
        if not np.isfinite(truth).all():
            raise ValueError("K has infinite cost, so it has no gradient. Give a stabilising K, or a horizon.")
        if (
            np.sum(result.grad_C * oracle.gauss_newton(feedback, action_std=action_std, horizon=horizon))
            < 1e-18 * result.C_K
        ):
            truth = 0 * truth  # Round-off at a stationary point.
        if facts.gamma < 1:
            steps = horizon or facts.time_limit or 100
            schedule = Feedback(np.tile(feedback.gain, (steps, 1, 1)), feedback.history, feedback.start, True)
            each = oracle.evaluate(schedule, action_std=action_std, horizon=steps).grad_C
            undiscounted = sign * np.tensordot(1 / np.maximum(facts.gamma ** np.arange(steps), 1e-200), each, 1)
    if not truth.any():
        raise ValueError("The gradient at K is zero, so no bias relative to it exists. Audit away from the optimum.")
    return truth, doubt, undiscounted


def _radius(samples: Array, rng: np.random.Generator) -> tuple[float, Interval]:
    """Return how far the mean may be from the true mean, and an interval for the variance.

    Gradient samples are skewed and heavy-tailed, so this is a studentised bootstrap, over groups of calls.
    """
    centred = samples - samples.mean(axis=0)
    starts = np.linspace(0, len(samples), min(len(samples), _GROUPS) + 1).astype(int)[:-1]
    sums, squares = np.add.reduceat(centred, starts), np.add.reduceat(np.sum(centred**2, axis=1), starts)
    if not sums.any():
        return 0.0, (0.0, 0.0)
    counts = rng.multinomial(len(starts), np.full(len(starts), 1 / len(starts)), 4000).astype(float)
    miss, lengths = np.sum((counts @ sums) ** 2, axis=1), np.sum(sums**2, axis=1)
    spread = np.maximum(counts @ lengths - miss / len(starts), 1e-6 * lengths.sum())
    radius = math.sqrt(max(np.quantile(miss / spread, _CONFIDENCE), 4.0) * lengths.sum()) / len(samples)
    low, high = np.quantile(counts @ squares / (len(samples) - 1), [1 - _CONFIDENCE, _CONFIDENCE])
    return radius, (float(low), float(high))


def _judge(
    samples: Array, truth: Array, doubt: float, undiscounted: Array | None, tolerance: float
) -> tuple[GradientAudit, bool]:
    """Return the audit so far, and whether more calls could change it."""
    size = float(np.linalg.norm(truth))
    samples, g = samples / size, truth.ravel() / size
    mean, calls = samples.mean(axis=0), len(samples)
    noise, variance_interval = _radius(samples, np.random.default_rng(calls))
    radius = noise + doubt / size + 1e-9
    bias, length = float(np.linalg.norm(mean - g)), float(np.linalg.norm(mean))

    def fits(candidate: Array) -> bool:
        return bool(np.linalg.norm(mean - candidate) <= radius + 1e-3 * length)

    no_discount = undiscounted is not None and fits(undiscounted.ravel() / size)
    # A dropped γᵗ is a bug however small its effect.
    dropped = no_discount and bias - radius > 2e-3
    if bias > radius and (dropped or (bias >= tolerance and calls * bias >= _RARE_TERM)):
        verdict = "biased"
    else:
        verdict = "unbiased" if bias + radius < tolerance else "inconclusive"
    factor, slip = float(mean @ g), None
    if verdict == "biased" and fits(-g):
        slip = "a flipped sign: this is the gradient of the reward, or of u = +Ky"
    elif verdict == "biased" and no_discount:
        slip = "a missing γᵗ: each step's term must be discounted back to step 0"
    elif verdict == "biased" and fits(factor * g):
        slip = f"a constant factor of {factor:.3g}" + (", with a flipped sign" if factor < -radius else "")
    angle = math.acos(np.clip(factor / length, -1, 1)) if length else math.pi / 2
    swing = math.asin(radius / length) if radius < length else math.pi
    room = max(tolerance - bias, tolerance / 20) if bias > radius else tolerance
    needed = math.ceil(calls * (2 * noise / room) ** 2) if verdict == "inconclusive" else calls
    if verdict == "inconclusive" and bias - radius >= tolerance:
        needed = math.ceil(_RARE_TERM / bias)
    audit = GradientAudit(
        verdict=verdict,
        bias=bias,
        bias_interval=(max(bias - radius, 0.0), bias + radius),
        variance=float(samples.var(axis=0, ddof=1).sum()),
        variance_interval=variance_interval,
        cosine=math.cos(angle),
        cosine_interval=(math.cos(min(angle + swing, math.pi)), math.cos(max(angle - swing, 0))),
        slip=slip,
        calls=calls,
        calls_needed=max(needed, calls + (verdict == "inconclusive")),
        tolerance=tolerance,
        mean=size * mean.reshape(truth.shape),
        truth=truth,
    )
    suspect = no_discount and undiscounted is not None and np.linalg.norm(undiscounted - truth) > 0.01 * size
    # While the error is small beside the noise, a bias could still prove to be under the tolerance, or another slip.
    blurred = verdict == "biased" and (bias < 3 * radius or (bias - radius < tolerance and not no_discount))
    return audit, verdict == "inconclusive" or blurred or (verdict == "unbiased" and bool(suspect))
