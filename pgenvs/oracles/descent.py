"""Descent on an oracle's exact cost, in steps that never leave the set where it is finite.

The model-based agents take these steps one at a time. `best_known.py` takes them to the end.
"""

import math
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from ..checks import Array
from .controllers import Feedback
from .costs import Costs
from .lyapunov import PrecisionError
from .riccati import NoOptimumError

Direction = Callable[[Costs, Feedback, Array], Array]

# A step must gain this share of what the slope promises, and that must be more than round-off in the cost.
ARMIJO = 1e-4
ROUND_OFF = 1e-15
# Annealing takes a few steps in each of its rounds, with γρ² or the H∞ norm at this share of its limit.
ANNEALING_ROUNDS = 300
ANNEALING_STEPS = 20
ANNEALING_MARGIN = 0.98
# It gives up when so many rounds have changed the spectral radius, or the norm, by less than these shares.
STALLED_ROUNDS, STALLED_RADIUS, STALLED_NORM = 5, 1e-5, 1e-3


def cost_of(oracle: Costs, K: Feedback) -> float:
    """Return the cost, or inf if it is too close to the edge to step there."""
    try:
        return float(oracle.evaluate(K).C_K)
    except PrecisionError:
        return math.inf


class LineSearch:
    """K ← K − α·direction, with α halved until the cost falls by enough.

    Args:
        direction: From the oracle, K and ∇C.
        step_size: The first α of each step; by default twice the last one that worked.
        max_norm: The largest spectral norm of K.
    """

    def __init__(self, direction: Direction, step_size: float | None = None, max_norm: float | None = None) -> None:
        self._direction, self._step_size, self._max_norm = direction, step_size, max_norm
        self.forget()

    def forget(self) -> None:
        """Drop what was learnt about the last cost's curvature."""
        self._alpha = 0.0

    def direction(self, oracle: Costs, K: Feedback, gradient: Array) -> Array:
        """Return the direction uphill."""
        return self._direction(oracle, K, gradient)

    def step(self, oracle: Costs, K: Feedback) -> tuple[Feedback, bool]:
        """Take one step, and say whether none lowers the cost any more."""
        here = oracle.evaluate(K)
        direction = self.direction(oracle, K, here.grad_C)
        slope = float(np.sum(direction * here.grad_C))
        alpha = self._step_size or self._alpha or here.C_K / (slope or 1)
        while alpha * slope > ROUND_OFF * here.C_K:
            trial = K._replace(gain=K.gain - alpha * direction)
            allowed = self._max_norm is None or np.linalg.norm(trial.gain, 2) <= self._max_norm
            if allowed and cost_of(oracle, trial) <= here.C_K - ARMIJO * alpha * slope:
                self._alpha = 2 * alpha
                return trial, False
            alpha /= 2
        return K, True

    def run(self, oracle: Costs, K: Feedback, steps: int) -> Feedback:
        """Take up to so many steps on a new cost."""
        self.forget()
        for _ in range(steps if math.isfinite(cost_of(oracle, K)) else 0):
            K, done = self.step(oracle, K)
            if done:
                break
        self.forget()
        return K


class QuasiNewton(LineSearch):
    """L-BFGS: the direction is SciPy's inverse Hessian, from the last 20 steps, times the one that was given.

    SciPy's own line search cannot step back from an infinite cost, so the search is ours.

    Attributes:
        units: Of each entry of K.
    """

    units: Any = 1.0

    def forget(self) -> None:
        super().forget()
        self._pairs: deque[tuple[Array, Array]] = deque(maxlen=20)
        self._last: tuple[Array, Array] | None = None

    def direction(self, oracle: Costs, K: Feedback, gradient: Array) -> Array:
        point, slope = (K.gain / self.units).ravel(), (gradient * self.units).ravel()
        if self._last is not None and (point - self._last[0]) @ (slope - self._last[1]) > 0:
            self._pairs.append((point - self._last[0], slope - self._last[1]))
        self._last = point, slope
        if not self._pairs:
            return super().direction(oracle, K, gradient)
        s, y = np.stack(self._pairs, axis=1)
        scale, self._alpha = s[-1] @ y[-1] / (y[-1] @ y[-1]), 1.0
        product = scipy.optimize.LbfgsInvHessProduct(s, scale * y).matvec(scale * slope)
        direction: Array = self.units * product.reshape(gradient.shape)
        return direction


def gauss_newton(oracle: Costs, K: Feedback, gradient: Array) -> Array:
    """The `Direction` that is free of units."""
    direction: Array = oracle.gauss_newton(K)
    return direction


def anneal(oracle: Costs, K: Feedback, search: LineSearch) -> Feedback:
    """Return a controller of finite cost: ease the problem until K has one, improve K, ease it less, and so on.

    An unstable loop is eased by a discount (Perdomo, Umenberger and Simchowitz), and an H∞ bound by raising it.

    Raises:
        NoOptimumError: If that finds none.
    """
    radii, norms = [], []
    gamma = 0.0
    while not math.isfinite(cost_of(oracle, K)):
        radius = abs(oracle.poles(K)[0])
        if oracle.hinf_bound is None or radius >= 1:
            radii.append(radius)
            if _stalled(radii, STALLED_RADIUS):
                raise NoOptimumError("No stabilising controller of this form was found. One may still exist.")
            # A slow loop can stay within any fixed margin, so go at least most of the way to the edge.
            gamma = max(ANNEALING_MARGIN / radius**2, min(gamma, 1 / radius**2) / 4 + 0.75 / radius**2)
            eased = oracle.eased(min(gamma, (1 - STALLED_RADIUS) / radius**2))
        else:
            norms.append(oracle.hinf_norm(K))
            if _stalled(norms, STALLED_NORM):
                raise NoOptimumError(
                    f"No controller of this form was found within hinf_bound={oracle.hinf_bound:g}. The least H∞ norm "
                    f"that was found is {min(norms):.6g}, though a better controller may exist."
                )
            eased = oracle.bounded(norms[-1] * (1 + (1 - ANNEALING_MARGIN) / len(norms) ** 2))
        K = search.run(eased, K, ANNEALING_STEPS)
    return K


def _stalled(values: list[float], share: float) -> bool:
    last = values[-STALLED_ROUNDS:]
    return len(values) > ANNEALING_ROUNDS or (len(last) == STALLED_ROUNDS and min(last) > (1 - share) * max(last))
