"""Maths that plants share. Like a plant's own functions, these work on plain numbers and can be compiled."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..checks import Array
from ..kernels.tracing import iterate

Slope = Callable[..., Any]

# `integrate` keeps the error of each of its steps below this share of the state's size.
TOLERANCE = 1e-7
# Its steps are at least this share of the period. That is also how closely it finds a jump in the slope.
SHORTEST = 2.0**-12
# If a step so short still errs, or grows, by this share of a state that is large for its scale, it is exploding.
EXPLOSIVE, LARGE = 0.01, 1000.0
# Halving a step of Runge-Kutta divides its error by 2⁵, and the error of the two halves together by 2⁴.
_ORDER = 4


def wrap(angle: Any) -> Any:
    """Return the same angle in [−π, π)."""
    return angle - 2 * math.pi * np.floor(angle * (0.5 / math.pi) + 0.5)


def soft_square(square: Any) -> Any:
    """Given e², return e² for small e and 2|e| for large e, so that a far-off episode does not drown the others."""
    return 2 * square / (np.sqrt(1 + square) + 1)


def runge_kutta(slope: Slope, x: Array, dt: float, *arguments: Any) -> Array:
    """Return the state after one classical fourth-order step of ẋ = slope(x, *arguments)."""
    x = np.asarray(x)
    k1 = np.asarray(slope(x, *arguments))
    k2 = np.asarray(slope(x + dt / 2 * k1, *arguments))
    k3 = np.asarray(slope(x + dt / 2 * k2, *arguments))
    k4 = np.asarray(slope(x + dt * k3, *arguments))
    after: Array = x + dt / 6 * (k1 + 2 * (k2 + k3) + k4)
    return after


def integrate(slope: Slope, x: Array, dt: float, scale: Array, longest: float, *arguments: Any) -> Any:
    """Return the state after dt, by as many steps of `runge_kutta` as it needs. One that explodes becomes inf.

    Args:
        slope: ẋ = slope(x, *arguments).
        x: The state.
        dt: The period.
        scale: The size below which each state counts as small.
        longest: The longest step, as a share of dt: 1, ½, ¼, …
        arguments: Passed on.
    """
    shortest = min(SHORTEST, longest / 16)
    start = np.concatenate((x, np.array([1.0, longest])))
    # Each refusal follows a step that was taken, or is one of the first few.
    return iterate(_try_step, start, int(3 / shortest), slope, dt, scale, longest, shortest, arguments)[:-2]


def _try_step(
    state: Array, slope: Slope, dt: float, scale: Array, longest: float, shortest: float, arguments: tuple[Any, ...]
) -> tuple[Array, Any]:
    """Take a step if it agrees with two of half its length. The state is x, the share of dt left, and of the step."""
    x, left, share = state[:-2], state[-2], state[-1]
    h = share * dt
    rough = runge_kutta(slope, x, h, *arguments)
    fine = runge_kutta(slope, runge_kutta(slope, x, h / 2, *arguments), h / 2, *arguments)
    error = np.sum(np.abs(fine - rough) / (scale + np.abs(x))) / (2**_ORDER - 1)
    if error < TOLERANCE:
        share_next = min(2 * share, longest) if error < TOLERANCE / 2 ** (_ORDER + 1) else share
        return np.concatenate((fine, np.array([left - share, min(share_next, left - share)]))), left <= share
    if share > shortest:
        return np.concatenate((x, np.array([left, max(share / 2, shortest)]))), False
    # At a jump in the slope, as in dry friction, no step meets the tolerance. The shortest is close enough.
    size = LARGE * scale + np.abs(x)
    miss = np.sum(np.abs(fine - rough) / size)
    if miss < EXPLOSIVE:
        return np.concatenate((fine, np.array([left - share, min(share, left - share)]))), left <= share
    # Either it explodes, or the slope is not defined here.
    growth = np.maximum(np.sign(x) * h * np.asarray(slope(x, *arguments)), 0) / size
    explodes = (miss >= EXPLOSIVE) | (np.sum(growth) > EXPLOSIVE)
    return np.ones(len(state)) * (math.inf if explodes else math.nan), True
