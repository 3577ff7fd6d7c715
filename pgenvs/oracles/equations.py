"""Cost and gradient of u = −Ky + σε, compiled. This is the only place that holds these equations.

With F = KC, U = KVKᵀ + diag(σ²), and h the total weight of the noise (0, 1/(1 − γ) or 1):

    L   = A − BF
    Q_K = Q + FᵀRF − NF − FᵀNᵀ
    W_K = W + BUBᵀ − BKSᵀ − SKᵀBᵀ
    P   = Q_K + γLᵀPL
    Σ   = M₀ + γh·W_K + γLΣLᵀ          (M₀ drops out of the average cost)
    C   = tr(Q_K·Σ) + h·tr(RU)
    H   = R + γBᵀPB
    ∇C  = 2(HF − Nᵀ − γBᵀPA)ΣCᵀ + 2h(HKV − γBᵀPS)

Over a finite horizon the same terms are summed step by step. The functions also take complex numbers,
which gives Hessian-vector products by the complex step.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..checks import Array
from ..kernels.arrays import copy, fill
from ..kernels.blas import mul, mul_t, t_mul
from ..kernels.jit import helper, inline, kernel
from .controllers import System
from .lyapunov import DOUBTFUL, INFINITE, SOLVED, by_squaring, square_up

# Rows of `Work.square`.
LOOP, STAGE, NOISE, SCALED, SOURCE, SPARE = range(6)
# Columns of the results' `scalars`. The gradient in σ follows them.
COST, FINITE, STABLE, SCALARS = range(4)


class Work(NamedTuple):
    """Scratch arrays for one gain."""

    square: Array  # (8, n, n)
    wide: Array  # (4, m, n)
    small: Array  # (2, m, m)
    gain: Array  # (m, p)

    @classmethod
    def like(cls, system: System) -> "Work":
        """Allocate for this system."""
        (n, m), p, dtype = system.B.shape, len(system.C), system.A.dtype
        return cls(*(np.zeros(shape, dtype) for shape in ((8, n, n), (4, m, n), (2, m, m), (m, p))))


@inline
def _trace(X: Array, Y: Array) -> Any:
    """Return tr(XᵀY)."""
    total = 0.0 * X[0, 0]
    for i in range(X.size):
        total += X.flat[i] * Y.flat[i]
    return total


@inline
def _blend(a: float, X: Array, b: float, Y: Array, out: Array) -> None:
    for i in range(out.size):
        out.flat[i] = a * X.flat[i] + b * Y.flat[i]


@helper
def _symmetrise(X: Array) -> None:
    for i in range(len(X)):
        for j in range(i):
            X[i, j] = X[j, i] = (X[i, j] + X[j, i]) * 0.5


@helper
def _close(s: System, K: Array, std: Array, w: Work, noisy: bool) -> None:
    """Form F, L and Q_K; and KV, U and W_K, which are zero unless `noisy`."""
    L, Q_K, W_K = w.square[LOOP], w.square[STAGE], w.square[NOISE]
    F, spare, U = w.wide[0], w.wide[1], w.small[0]
    mul(1.0, K, s.C, 0.0, F)
    copy(s.A, L)
    mul(-1.0, s.B, F, 1.0, L)
    copy(s.Q, Q_K)
    mul(1.0, s.R, F, 0.0, spare)
    t_mul(1.0, F, spare, 1.0, Q_K)
    mul(-2.0, s.N, F, 1.0, Q_K)
    _symmetrise(Q_K)
    if not noisy:
        fill(W_K, 0.0)
        fill(U, 0.0)
        return
    mul(1.0, K, s.V, 0.0, w.gain)
    mul_t(1.0, w.gain, K, 0.0, U)
    for i in range(len(U)):
        U[i, i] += std[i] * std[i]
    copy(s.W, W_K)
    mul_t(1.0, U, s.B, 0.0, spare)
    mul_t(-2.0, K, s.S, 1.0, spare)
    mul(1.0, s.B, spare, 1.0, W_K)
    _symmetrise(W_K)


@helper
def _add(s: System, std: Array, w: Work, BP: Array, Sigma: Array, h: float, grad: Array, scalars: Array) -> None:
    """Add the cost and gradients of a second moment Sigma and noise of weight h, given BP = γBᵀP."""
    F, E, spare, U, H = w.wide[0], w.wide[1], w.wide[2], w.small[0], w.small[1]
    scalars[COST] += _trace(w.square[STAGE], Sigma) + h * _trace(s.R, U)
    copy(s.R, H)
    mul(1.0, BP, s.B, 1.0, H)
    mul(1.0, s.R, F, 0.0, E)
    mul(-1.0, BP, w.square[LOOP], 1.0, E)
    for i in range(len(H)):
        scalars[SCALARS + i] += 2 * h * std[i] * H[i, i]
        for j in range(len(Sigma)):
            E[i, j] -= s.N[j, i]
    mul(1.0, E, Sigma, 0.0, spare)
    mul_t(2.0, spare, s.C, 1.0, grad)
    if h > 0:
        mul(2 * h, H, w.gain, 1.0, grad)
        mul(-2 * h, BP, s.S, 1.0, grad)


@kernel
def stationary(
    first: int,
    last: int,
    s: System,
    gains: Array,
    std: Array,
    gamma: float,
    h: float,
    given: bool,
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
    L, scaled, source, spare = w.square[LOOP], w.square[SCALED], w.square[SOURCE], w.square[SPARE:]
    for g in range(first, last):
        P, Sigma, grad, out = Ps[g], Sigmas[g], grads[g], scalars[g]
        _close(s, gains[g], std, w, h > 0)
        _blend(math.sqrt(gamma), L, 0.0, L, scaled)
        _blend(0.0 if gamma == 1 and h > 0 else 1.0, s.M0, gamma * h, w.square[NOISE], source)
        status = SOLVED if given else by_squaring(scaled, w.square[STAGE], source, P, Sigma, spare)
        out[FINITE] = out[STABLE] = status
        if status == SOLVED:
            _symmetrise(P)
            _symmetrise(Sigma)
            t_mul(gamma, s.B, P, 0.0, w.wide[3])
            _add(s, std, w, w.wide[3], Sigma, h, grad, out)
            if gamma < 1:
                out[STABLE] = status = square_up(L, P, Sigma, spare, gamma >= 1)
        worst = max(worst, status)
    return worst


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
    step. The state's discounted second moment after the last step is left in `w.square[SOURCE]`.
    """
    worst, length = SOLVED, gains.shape[1]
    L, X, spare = w.square[LOOP], w.square[SOURCE], w.square[SPARE]
    for g in range(first, last):
        P, Sigma, out = Ps[g], Sigmas[g], scalars[g]
        for t in range(len(BPs) - 1, -1, -1):
            if t < length or t == len(BPs) - 1:
                _close(s, gains[g, min(t, length - 1)], std, w, True)
            t_mul(gamma, s.B, P, 0.0, BPs[t])
            mul(gamma, P, L, 0.0, spare)
            copy(w.square[STAGE], P)
            t_mul(1.0, L, spare, 1.0, P)
        copy(s.M0, X)
        weight = 1.0
        for t in range(len(BPs)):
            if 0 < t < length:
                _close(s, gains[g, t], std, w, True)
            _add(s, std, w, BPs[t], X, weight, grads[g, min(t, length - 1)], out)
            _blend(1.0, Sigma, 1.0, X, Sigma)
            weight = weight * gamma if weight > 1e-200 else 0.0
            mul(gamma, L, X, 0.0, spare)
            _blend(weight, w.square[NOISE], 0.0, w.square[NOISE], X)
            mul_t(1.0, spare, L, 1.0, X)
            if _trace(X, X).real < 1e-250:
                fill(X, 0.0)
        _symmetrise(P)
        _symmetrise(Sigma)
        if not math.isfinite(out[COST].real + _trace(P, Sigma).real * 0.0):
            out[FINITE] = INFINITE
        status = square_up(L, P, Sigma, w.square[SPARE:], gamma > 1)
        out[STABLE] = status
        worst = max(worst, DOUBTFUL if out[FINITE] else status)
    return worst
