"""The kernels that sum the terms of `equations.py` over time, for a stack of gains."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..checks import Array
from ..kernels.arrays import fill
from ..kernels.blas import form, symmetrise
from ..kernels.intrinsics import copy
from ..kernels.jit import helper, inline, kernel, written_in
from . import equations
from .controllers import System
from .equations import Results
from .lyapunov import DOUBTFUL, INFINITE, SOLVED, by_squaring, square_up

close_loop = written_in(equations.close_loop)
loop_noise = written_in(equations.loop_noise)
slopes = written_in(equations.slopes)
propagate = written_in(equations.propagate)
add_gradient = written_in(equations.add_gradient)

# The matrices of `Work.square`. Three more follow SPARE.
LOOP, STAGE, NOISE, SCALED, SOURCE, SPARE = range(6)
# Those of `Work.wide`, and of `Work.small`.
_F, _BP, _E, _WIDE = range(4)
_U, _H, _VARIANCES = range(3)
# Columns of the results' `scalars`. The gradient in σ follows them.
COST, FINITE, STABLE, SCALARS = range(4)
# A weight or a second moment below these is zero, before it becomes a slow subnormal number.
_LEAST_WEIGHT, _LEAST_SQUARE = 1e-200, 1e-250


class Work(NamedTuple):
    """Scratch arrays for one gain, in few stacks, since each argument of a kernel costs time."""

    square: Array  # (8, n, n)
    wide: Array  # (4, m, n)
    small: Array  # (3, m, m)
    gain: Array  # (m, p)

    @classmethod
    def like(cls, system: System) -> "Work":
        """Allocate for this system."""
        (n, m), p, dtype = system.B.shape, len(system.C), system.A.dtype
        return cls(*(np.zeros(shape, dtype) for shape in ((8, n, n), (4, m, n), (3, m, m), (m, p))))


@inline
def _results(w: Work) -> Results:
    square, wide, small = w.square, w.wide, w.small
    return Results(square[LOOP], square[STAGE], square[NOISE], wide[_E], wide[_WIDE], small[_U], small[_H], w.gain)


@inline
def _trace(X: Array, Y: Array) -> Any:
    """Return tr(XᵀY)."""
    total = 0.0 * X[0, 0]
    for i in range(X.size):
        total += X.flat[i] * Y.flat[i]
    return total


@helper
def _close(s: System, K: Array, std: Array, w: Work, noisy: bool | np.bool_) -> None:
    """Form F, L and Q_K; and U and W_K, which are zero unless `noisy`."""
    into, variances = _results(w), w.small[_VARIANCES]
    close_loop(s, form(w.wide[_F], (K, s.C)), into)
    if noisy:
        for i in range(len(variances)):
            variances[i, i] = std[i] * std[i]
        loop_noise(s, K, variances, into)
    else:
        fill(into.W_K, 0.0)
        fill(into.U, 0.0)


@helper
def _add(s: System, std: Array, w: Work, BP: Array, Sigma: Array, h: float, grad: Array, out: Array) -> None:
    """Add the cost and gradients of a second moment Sigma and noise of weight h, given BP = γBᵀP."""
    into = _results(w)
    out[COST] += _trace(into.Q_K, Sigma) + h * _trace(s.R, into.U)
    H, E = slopes(s, w.wide[_F], into.L, BP, into)
    add_gradient(s, H, E, BP, Sigma, h, grad, into)
    for i in range(len(H)):
        out[SCALARS + i] += 2 * h * std[i] * H[i, i]


@kernel
def stationary(
    first: int,
    last: int,
    s: System,
    gains: Array,
    std: Array,
    gamma: float,
    h: float,
    given: bool | np.bool_,
    w: Work,
    Ps: Array,
    Sigmas: Array,
    grads: Array,
    scalars: Array,
) -> int:
    """Evaluate gains[first:last] over an infinite horizon, and return the worst status.

    The results come in as zeros.
    With `given`, Ps and Sigmas already hold the solutions of the equations left in `w.square`.
    """
    worst = SOLVED
    L, spare = w.square[LOOP], w.square[SPARE:]
    start_weight = 0.0 if gamma == 1 and h > 0 else 1.0
    for g in range(first, last):
        K, P, Sigma, out = gains[g], Ps[g], Sigmas[g], scalars[g]
        _close(s, K, std, w, h > 0)
        scaled = form(w.square[SCALED], (math.sqrt(gamma), L))
        source = form(w.square[SOURCE], (start_weight, s.M0), (gamma * h, w.square[NOISE]))
        status = SOLVED if given else by_squaring(scaled, w.square[STAGE], source, P, Sigma, spare)
        out[FINITE] = out[STABLE] = status
        if status == SOLVED:
            symmetrise(P)
            symmetrise(Sigma)
            _add(s, std, w, form(w.wide[_BP], (gamma, s.B.T, P)), Sigma, h, grads[g], out)
            if gamma < 1:
                out[STABLE] = status = square_up(L, P, Sigma, spare, np.bool_(False))
        worst = max(worst, status)
    return worst


@kernel
def each_plant(
    first: int,
    last: int,
    s: System,
    gains: Array,
    std: Array,
    gamma: float,
    h: float,
    w: Work,
    Ps: Array,
    Sigmas: Array,
    grads: Array,
    scalars: Array,
) -> int:
    """As `stationary`, where each gain has its own plant: the matrices of `s` are stacks."""
    for g in range(first, last):
        own = System(s.A[g], s.B[g], s.C[g], s.Q[g], s.R[g], s.N[g], s.W[g], s.V[g], s.S[g], s.M0[g])
        stationary(g, g + 1, own, gains, std, gamma, h, np.bool_(False), w, Ps, Sigmas, grads, scalars)
    return 0


@kernel
def finite(
    first: int,
    last: int,
    s: System,
    gains: Array,
    std: Array,
    gamma: float,
    w: Work,
    BPs: Array,
    Ps: Array,
    Sigmas: Array,
    grads: Array,
    scalars: Array,
) -> int:
    """Evaluate the schedules gains[first:last] over len(BPs) steps, and return the worst status.

    A schedule has shape (length, m, p), and its last gain holds. Ps comes in as the value after the last
    step, which counts in the cost. The state's discounted second moment there is left in `w.square[SOURCE]`.
    """
    worst, length = SOLVED, gains.shape[1]
    L, X, spare, final = w.square[LOOP], w.square[SOURCE], w.square[SPARE], w.square[SPARE + 1]
    for g in range(first, last):
        P, Sigma, out = Ps[g], Sigmas[g], scalars[g]
        copy(P, final)
        for t in range(len(BPs) - 1, -1, -1):
            if t < length or t == len(BPs) - 1:
                _close(s, gains[g, min(t, length - 1)], std, w, np.bool_(True))
            form(BPs[t], (gamma, s.B.T, P))
            propagate(w.square[STAGE], gamma, L.T, P, spare, P)
        copy(s.M0, X)
        weight = 1.0
        for t in range(len(BPs)):
            if 0 < t < length:
                _close(s, gains[g, t], std, w, np.bool_(True))
            _add(s, std, w, BPs[t], X, weight, grads[g, min(t, length - 1)], out)
            form(Sigma, Sigma, X)
            weight = weight * gamma if weight > _LEAST_WEIGHT else 0.0
            propagate(form(w.square[SCALED], (weight, w.square[NOISE])), gamma, L, X, spare, X)
            if _trace(X, X).real < _LEAST_SQUARE:
                fill(X, 0.0)
        if _trace(final, final) != 0:
            out[COST] += _trace(final, X)
        symmetrise(P)
        symmetrise(Sigma)
        if not (math.isfinite(out[COST].real) and math.isfinite(_trace(P, Sigma).real)):
            out[FINITE] = INFINITE
        status = square_up(L, P, Sigma, w.square[SPARE:], np.bool_(False))
        out[STABLE] = status
        worst = max(worst, DOUBTFUL if out[FINITE] else status)
    return worst
