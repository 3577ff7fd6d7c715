"""Test anyone's gradient estimator against the truth."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import checks
from ..checks import Array
from ..oracles.controllers import DynamicController, TimeVaryingGain
from ..rollouts.actors import as_array
from ..rollouts.describe import describe
from .statistics import Interval
from .targets import NO_DISCOUNT, Target, TrueGradient, true_gradient

# The verdict is looked at several times as calls accumulate, so each look must be stricter than 1 in 100.
_CONFIDENCE = 0.9995
_FIRST_LOOK = 250
_GROUPS = 250
# A mean can look biased only because a rare, large term has not come up yet. Once calls·bias has reached this, a term
# of up to 60 times the gradient would have come up 5 times on average, and at least once in 99 audits of 100.
_RARE_TERM = 300
# While the verdict is open, a sampled truth is refined until its doubt is below this share of the tolerance.
_SHARP = 0.2
# A variance below this is round-off.
_NO_VARIANCE = 1e-24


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
        doubt: The error of a truth that was sampled, as a share of its length.
        objective: Which gradient was taken as the truth.
        assumed: Whether that objective's noise and horizon were left to the env.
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
    doubt: float
    objective: str = ""
    assumed: bool = False

    def __str__(self) -> str:
        low, high = self.bias_interval
        text = f"{self.verdict}: bias {self.bias:.1%} ({low:.1%} to {high:.1%}, tolerance {self.tolerance:.1%}), "
        text += f"variance {self.variance:.3g}, cosine {self.cosine:.3f}, from {self.calls:,} calls, "
        text += f"against the gradient for {self.objective}."
        if self.verdict == "inconclusive" and self.doubt > self.tolerance / 2:
            text += f" The truth itself is known only to {self.doubt:.1%}, so raise tolerance or shorten horizon."
        elif self.verdict == "inconclusive":
            text += f" About {self.calls_needed:,} calls would settle it; fewer if each averages more episodes."
        if self.variance_interval[1] < _NO_VARIANCE:
            text += " Every call gave the same estimate. If it samples, it must draw from rng."
        elif self.verdict == "biased" and self.assumed:
            text += " If the estimator explores or stops early, say so with action_std and horizon."
        return f"{text} The mean fits {self.slip}." if self.slip else text


def audit_gradient(
    estimator: Callable[[Any, Any, np.random.Generator], Any],
    env: Any,
    K: Any,
    *,
    action_std: Any = None,
    horizon: int | None = None,
    gamma: float | None = None,
    bootstrap: bool = False,
    discount_steps: bool = True,
    entropy: float = 0.0,
    direction: bool = False,
    calls: int = 8000,
    tolerance: float = 0.05,
    seed: int | None = 0,
) -> GradientAudit:
    """Call `estimator(env, K, rng) -> gradient` until it is clear whether its mean is ∇C(K).

    For a linear controller on a linear env the truth is the oracle's. Otherwise it is sampled as by
    `reference_gradient`, from as many episodes as the verdict needs.

    Args:
        estimator: Returns the gradient of the cost, in the shape of K; for a torch module, flat or as a tensor per
            parameter. It must draw its randomness from `rng`.
        env: Passed to the estimator.
        K: The gain, controller or torch module at which to estimate. A module returns actions, or a distribution
            such as a normal one with a learnt σ, or one squashed by tanh.
        action_std: The exploration noise of the objective that the estimator samples.
        horizon: That objective's number of steps, or None for the plant's criterion. If neither is given,
            both are those that the env's `info` uses.
        gamma: The discount; the env's by default.
        bootstrap: Whether the value of the final observation counts. Only the steps before it then have a gradient.
        discount_steps: Whether step t's term has its γᵗ. Deep RL usually leaves that out.
        entropy: The weight of an entropy bonus at the observations that were visited.
        direction: Judge the direction alone, as for normalised advantages. The bias is then between unit vectors.
        calls: The most calls to make. The audit stops once the verdict is clear.
        tolerance: The largest relative bias that counts as none.
        seed: Of `rng`.
    """
    facts, rng = describe(env), np.random.default_rng(seed)
    calls, tolerance = checks.count("calls", calls, 20), checks.number("tolerance", tolerance, above=True)
    held = getattr(facts.base, "oracle_info", None)
    assumed = action_std is None or horizon is None
    if action_std is None and horizon is None and held is not None:
        action_std, horizon = held.settings["action_std"], held.settings["horizon"]
    action_std = 0.0 if action_std is None else action_std
    gamma = facts.gamma if gamma is None else checks.number("gamma", gamma, 0, 1, above=True)
    target = Target(action_std, horizon, gamma, bootstrap, discount_steps, checks.number("entropy", entropy, -math.inf))
    truth = true_gradient(facts, K, target)
    free = facts.mask.ravel() if facts.mask is not None and facts.mask.shape == truth.grad.shape else True
    samples: list[Array] = []
    while True:
        for call in range(len(samples), min(max(2 * len(samples), _FIRST_LOOK), calls)):
            found = estimator(facts.env, np.array(K, float) if isinstance(K, list | np.ndarray) else K, rng)
            samples.append(free * _flat(f"The estimate of call {call + 1}", found, truth.grad.shape))
        audit, open_question = _judge(np.array(samples), truth, tolerance, direction)
        while open_question and audit.doubt > _SHARP * tolerance and truth.refined is not None:
            truth = truth.refined()
            audit, open_question = _judge(np.array(samples), truth, tolerance, direction)
        if len(samples) == calls or not open_question:
            return replace(audit, objective=str(target), assumed=assumed)


def _flat(name: str, estimate: Any, shape: tuple[int, ...]) -> Array:
    """Return an estimate as a vector, if it has the shape of the truth."""
    if isinstance(estimate, DynamicController | TimeVaryingGain):
        estimate = estimate.block if isinstance(estimate, DynamicController) else estimate.gains
    if isinstance(estimate, list | tuple) and estimate and all(hasattr(each, "detach") for each in estimate):
        estimate = np.concatenate([as_array(each).ravel() for each in estimate])
    array = checks.real_array(name, as_array(estimate) if hasattr(estimate, "detach") else estimate)
    if len(shape) == 2:
        return checks.matrix(name, array, (shape[0], shape[1]), "like K").ravel()
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, like the policy's parameters; got {array.shape}.")
    return array.ravel()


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


def _judge(samples: Array, truth: TrueGradient, tolerance: float, direction: bool) -> tuple[GradientAudit, bool]:
    """Return the audit so far, and whether more calls could change it."""
    size = float(np.linalg.norm(truth.grad))
    unit = float(np.linalg.norm(samples.mean(axis=0))) or size if direction else size
    samples, g, doubt = samples / unit, truth.grad.ravel() / size, truth.doubt / size
    mean, calls = samples.mean(axis=0), len(samples)
    noise, variance_interval = _radius(samples, np.random.default_rng(calls))
    radius = noise + doubt + 1e-9
    bias, length = float(np.linalg.norm(mean - g)), float(np.linalg.norm(mean))

    def distance(candidate: Array) -> float:
        return float(np.linalg.norm(mean - candidate.ravel() / (np.linalg.norm(candidate) if direction else size)))

    def fits(candidate: Array) -> bool:
        return distance(candidate) <= radius + 1e-3 * length

    # A dropped γᵗ is a bug however small its effect. Only an exact truth can show so small a one.
    undiscounted = truth.rivals[NO_DISCOUNT]() if NO_DISCOUNT in truth.rivals and not doubt else None
    no_discount = undiscounted is not None and fits(undiscounted)
    dropped = no_discount and bias - radius > 2e-3
    if bias > radius and (dropped or (bias >= tolerance and calls * bias >= _RARE_TERM)):
        verdict = "biased"
    else:
        verdict = "unbiased" if bias + radius < tolerance else "inconclusive"
    factor, slip = float(mean @ g), None
    if verdict == "biased":
        candidates = {"a flipped sign: this is the gradient of the reward, or of u = +Ky": -truth.grad}
        candidates |= {name: rival() for name, rival in truth.rivals.items()}
        if fitting := [name for name, candidate in candidates.items() if fits(candidate)]:
            slip = ". It also fits ".join(sorted(fitting, key=lambda name: distance(candidates[name])))
        elif not direction and fits(factor * truth.grad):
            slip = f"a constant factor of {factor:.3g}" + (", with a flipped sign" if factor < -radius else "")
    angle = math.acos(np.clip(factor / length, -1, 1)) if length else math.pi / 2
    swing = math.asin(radius / length) if radius < length else math.pi
    room = max(tolerance - doubt - bias * (bias > radius), tolerance / 20)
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
        mean=unit * mean.reshape(truth.grad.shape),
        truth=truth.grad,
        doubt=doubt,
    )
    suspect = no_discount and undiscounted is not None and np.linalg.norm(undiscounted - truth.grad) > 0.01 * size
    # While the error is small beside the noise, a bias could still prove to be under the tolerance, or another slip.
    blurred = verdict == "biased" and (bias < 3 * radius or (bias - radius < tolerance and not no_discount))
    return audit, verdict == "inconclusive" or blurred or (verdict == "unbiased" and bool(suspect))
