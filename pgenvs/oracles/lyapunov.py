"""The pair of Lyapunov equations P = Q + LᵀPL and Σ = M + LΣLᵀ.

Squaring solves both from the same powers of L, and settles stability on the way. It can lose digits on a
strongly non-normal L, so it checks itself, and hands what it cannot vouch for to a Schur solver.
"""

import math
from collections.abc import Callable

import numpy as np
import scipy.linalg

from ..checks import Array
from ..kernels.blas import congruence, square_mul, transpose
from ..kernels.intrinsics import copy
from ..kernels.jit import helper, kernel

SOLVED, INFINITE, DOUBTFUL = 0, 1, 2

_EPS = float(np.finfo(float).eps)
# An answer must keep this relative accuracy when L changes by round-off.
_LEAST_ACCURACY = 1e-4
# Only a state below this share of the largest can be excused that accuracy.
_SMALL_STATE = 0.1
# Up to this many states, checks that get no help from BLAS are cheap enough to run always.
SMALL = 64


class PrecisionError(ValueError):
    """The answer depends on digits that float64 does not have."""


@helper
def square_up(L: Array, P: Array, Sigma: Array, work: Array, sums: np.bool_) -> int:
    """Square L until it vanishes or surely grows. With `sums`, turn P = Q and Sigma = M into the solutions.

    Callers pass `np.bool_`, since Numba would compile it again for each plain True or False.
    """
    n = len(L)
    power, spare, flipped = work[0], work[1], work[2]
    copy(L, power)
    for _ in range(36):
        size, trace = 0.0, 0.0
        for i in range(n):
            trace += power[i, i].real
            for j in range(n):
                entry = power[i, j].real
                size += entry * entry
        if size < 1e-18:
            return SOLVED
        # |trace| ≤ n·ρ, and a power that is not huge beside its trace was computed accurately.
        if abs(trace) > 2 * n:
            return INFINITE if size < 1e8 * n * n else DOUBTFUL
        if not size < 1e150:
            return DOUBTFUL
        if n > 32:  # Far from the diagonal, powers of a banded matrix sink into slow subnormal numbers.
            for i in range(n * n):
                power.flat[i] = 0.0 if abs(power.flat[i].real) < 1e-100 else power.flat[i]
        if sums:
            transpose(power, flipped)
            congruence(flipped, power, P, spare, P)
            congruence(power, flipped, Sigma, spare, Sigma)
        if size < 1e-9:  # The next power is below 1e-9, so its terms are below round-off.
            return SOLVED
        square_mul(power, power, spare, 0.0)
        power, spare = spare, power
    return DOUBTFUL


@helper
def _small(residual: Array, X: Array) -> bool:
    """Judge each entry of X − residual in the units of its own row and column."""
    n = len(X)
    tolerance = (4e-15 * (n + 4)) ** 2
    for i in range(n):
        for j in range(n):
            error = (residual[i, j] - X[i, j]).real
            if not error * error <= tolerance * abs(X[i, i].real * X[j, j].real) + 1e-200:
                return False
    return True


@kernel
def by_squaring(L: Array, Q: Array, M: Array, P: Array, Sigma: Array, work: Array) -> int:
    """Solve the pair into P and Sigma, with `work` of shape (3, n, n), and return a status."""
    copy(Q, P)
    copy(M, Sigma)
    status = square_up(L, P, Sigma, work, np.bool_(True))
    if status != SOLVED:
        return status
    spare, again, flipped = work[0], work[1], work[2]
    transpose(L, flipped)
    copy(Q, again)
    congruence(flipped, L, P, spare, again)
    if not _small(again, P):
        return DOUBTFUL
    copy(M, again)
    congruence(L, flipped, Sigma, spare, again)
    # A small residual means a small error only if the cost is well conditioned.
    cost, spread = 0.0, 0.0
    for i in range(len(L)):
        spread += math.sqrt(abs(P[i, i].real * Sigma[i, i].real))
        for j in range(len(L)):
            cost += (P[i, j] * M[i, j]).real
    return SOLVED if _small(again, Sigma) and spread * spread <= 1e5 * len(L) * abs(cost) else DOUBTFUL


class Schur:
    """A balanced complex Schur form of L, which solves X = Q + LᵀXL and X = M + LXLᵀ."""

    def __init__(self, L: Array) -> None:
        self.L = L
        balanced, (scale, _) = scipy.linalg.matrix_balance(L, permute=False, separate=True)
        self.units = np.outer(scale, scale)
        self.T, self.U = scipy.linalg.rsf2csf(*scipy.linalg.schur(balanced))
        self.radius = float(np.abs(np.diag(self.T)).max())

    def solve(self, right: Array, *, transposed: bool) -> Array:
        """Solve X = right + LᵀXL if `transposed`, else X = right + LXLᵀ."""
        # Y = G + T·Y·Tᴴ, one column at a time. Reversing the order makes Tᴴ upper triangular too.
        T, U = (self.T.conj().T[::-1, ::-1], self.U[:, ::-1]) if transposed else (self.T, self.U)
        units = 1 / self.units if transposed else self.units
        T, Y = np.asfortranarray(T), np.asfortranarray(U.conj().T @ (right / units) @ U)
        eye = np.eye(len(T), order="F")
        for j in reversed(range(len(T))):
            known = Y[:, j] + T @ (Y[:, j + 1 :] @ T[j, j + 1 :].conj())
            Y[:, j] = scipy.linalg.solve_triangular(eye - T[j, j].conj() * T, known, check_finite=False)
        X: Array = (U @ Y @ U.conj().T).real * units
        return np.asarray((X + X.T) / 2)


def polish(X: Array, correction: Callable[[Array], Array]) -> Array:
    """Apply two corrections from an extended-precision residual, if the second confirms the first.

    On a strongly non-normal loop even that residual's round-off can outweigh the error being corrected.
    """
    if len(X) > SMALL:
        return X
    first = correction(X)
    second = correction(X + first)
    confirmed = np.abs(second).max() <= max(np.abs(first).max() / 5, 1e-15 * np.abs(X).max())
    return X + first + second if confirmed else X


def _nudged(L: Array) -> list[Schur]:
    """Return the Schur forms of L and of two neighbours that differ from it by round-off."""
    signs = np.random.default_rng(0).choice([-2 * _EPS, 2 * _EPS], (2, *L.shape))
    return [Schur(L), *(Schur(L * (1 + sign)) for sign in signs)]


def _inside(forms: list[Schur]) -> bool:
    """Say whether ρ < 1. A loop within round-off of the unit circle counts as unstable."""
    radii, n = [form.radius for form in forms], len(forms[0].L)
    scatter = max(radii) - min(radii)
    if max(radii) + 4 * scatter < 1 - 8 * n * _EPS:
        return True
    if scatter < 1e-4 or min(radii) - 10 * scatter > 1 or abs(np.trace(forms[0].L)) > n * (1 - 1e-9):
        return False
    raise PrecisionError(
        f"float64 cannot tell whether this loop is stable: round-off moves its spectral radius between "
        f"{min(radii):.4g} and {max(radii):.4g}. Use better conditioned state coordinates."
    )


def is_stable(L: Array) -> bool:
    """Say whether ρ(L) < 1."""
    return bool(np.isfinite(L).all()) and _inside(_nudged(L))


def _relative(change: Array, X: Array, L: Array) -> float:
    """Return the largest change in X = M + LXLᵀ, in each entry's own units."""
    scale = np.sqrt(np.abs(np.diag(X)) + 1e-14 * np.abs(X).max() + 1e-300)
    for _ in range(2):  # A state whose terms cancel, as a speed's do at a set-point, has only the accuracy of those.
        scale = np.maximum(scale, np.minimum(np.abs(L) @ scale, _SMALL_STATE * scale.max()))
    return float(np.abs(change / np.outer(scale, scale)).max())


def by_schur(L: Array, Q: Array, M: Array) -> tuple[Array, Array] | None:
    """Return P and Σ, or None if they are infinite. Tiny imaginary parts are carried as derivatives.

    Raises:
        PrecisionError: If round-off in L would change the answer.
    """
    if not all(np.isfinite(X).all() for X in (L, Q, M)) or not _inside(forms := _nudged(L.real)):
        return None
    form, neighbour = forms[:2]
    P, Sigma = form.solve(Q.real, transposed=True), form.solve(M.real, transposed=False)
    change = max(
        _relative(neighbour.solve(Q.real, transposed=True) - P, P, L.T),
        _relative(neighbour.solve(M.real, transposed=False) - Sigma, Sigma, L),
    )
    if not change < _LEAST_ACCURACY:
        raise PrecisionError(
            f"float64 cannot give the cost of this loop (spectral radius {form.radius:.15g}): round-off "
            f"changes it by a share of {change:.1g}. Use better conditioned state coordinates."
        )
    wide = form.L.astype(np.longdouble)
    P = polish(P, lambda X: form.solve((Q.real + wide.T @ X @ wide - X).astype(float), transposed=True))
    Sigma = polish(Sigma, lambda X: form.solve((M.real + wide @ X @ wide.T - X).astype(float), transposed=False))
    if np.iscomplexobj(L):
        P = P + 1j * form.solve((Q + L.T @ P @ L).imag, transposed=True)
        Sigma = Sigma + 1j * form.solve((M + L @ Sigma @ L.T).imag, transposed=False)
    return P, Sigma


def solve_value(L: Array, Q: Array) -> Array | None:
    """Return X with X = Q + LᵀXL, or None if ρ(L) ≥ 1."""
    X, work = np.empty(L.shape), np.empty((4, *L.shape))
    status = by_squaring(np.ascontiguousarray(L), np.ascontiguousarray(Q), np.eye(len(L)), X, work[0], work[1:])
    if status == DOUBTFUL and np.isfinite(L).all() and (form := Schur(L)).radius < 1:
        return form.solve(Q, transposed=True)
    return (X + X.T) / 2 if status == SOLVED else None
