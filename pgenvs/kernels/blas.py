"""Matrix products for compiled code: plain loops for small matrices, SciPy's BLAS for large ones."""

import functools
from typing import Any

import numpy as np
from numba import types

from ..checks import Array, is_diagonal
from .arrays import fill
from .intrinsics import FLAT, ROWS, compile_as_sum_of_products, flat, gemm, if_real, row_tile
from .jit import helper, in_kernels, inline, routine

# Up to this many entries, the call into BLAS costs more than it saves.
_SMALL = 100


def form(out: Any, *terms: Any) -> Array:
    """Return a sum of terms, each a matrix or a tuple of factors: `form(out, A, (-1, B, F))` is A − BF.

    In a kernel, which cannot allocate, it is written to `out`. In Python it is a new array, and `out` is not used.
    """

    def times(left: Any, right: Any) -> Any:
        return left @ right if np.ndim(left) else left * right

    first, *rest = (functools.reduce(times, term) if isinstance(term, tuple) else term for term in terms)
    total: Array = sum(rest, first)
    return total


compile_as_sum_of_products(form)


def symmetrise(X: Array) -> None:
    """Set X to (X + Xᵀ) / 2."""
    X[...] = (X + X.T) / 2


@in_kernels(symmetrise)
def _symmetrise(X: Array) -> None:
    for i in range(len(X)):
        for j in range(i):
            X[i, j] = X[j, i] = (X[i, j] + X[j, i]) * 0.5


_TILE_32, _TILE_8, _TILE_4, _TILE_1 = map(row_tile, (32, 8, 4, 1))


def _tiled(M: Array, X: Array, out: Array, keep: float) -> int:
    rows, lanes = out.shape
    i = 0
    while i + 32 <= lanes:
        for r in range(rows):
            _TILE_32(M, r, X, i, keep != 0, out)
        i += 32
    while i + 8 <= lanes:
        for r in range(rows):
            _TILE_8(M, r, X, i, keep != 0, out)
        i += 8
    if i + 4 <= lanes:
        for r in range(rows):
            _TILE_4(M, r, X, i, keep != 0, out)
        i += 4
    while i < lanes:
        for r in range(rows):
            _TILE_1(M, r, X, i, keep != 0, out)
        i += 1
    return 0


_shared_product = routine(FLAT, ROWS, ROWS, types.float64)(_tiled)
# As `product`, where M is (entries, lanes): each lane has its own matrix. One row of `out` gives dot products.
each_product = routine(ROWS, ROWS, ROWS, types.float64)(_tiled)


@inline
def product(M: Array, X: Array, out: Array, keep: float) -> None:
    """Set out = M·X + keep·out for a block of lanes. M is flat and row-major; keep is 0 or 1."""
    if len(out) * len(X) > _SMALL:
        gemm(len(out), out.shape[1], len(X), M, X, keep, out)
    else:
        _shared_product(M, X, out, keep)


@helper
def congruence(M: Array, Mt: Array, X: Array, spare: Array, out: Array) -> None:
    """Add M·X·Mᵀ to out, given M and its transpose Mt. X and out are symmetric."""
    square_mul(X, Mt, spare, 0.0)
    n = len(M)
    if n < 96:
        square_mul(M, spare, out, 1.0)
        return
    # The result is symmetric, so form only the strips up to the diagonal, and mirror them.
    for strip in range(6):
        first, last = strip * n // 6, (strip + 1) * n // 6
        gemm(last - first, last, n, M[first:], spare, 1.0, out[first:])
        for j in range(last):
            for i in range(max(first, j + 1), last):
                out[j, np.uint64(i)] = out[np.uint64(i), j]


@inline
def square_mul(A: Array, B: Array, out: Array, keep: float) -> None:
    """Set out = A·B + keep·out, for real or complex matrices."""
    if A.size > _SMALL or A.itemsize > 8:
        gemm(len(A), len(A), len(A), A, B, keep, out)
    else:
        _shared_product(flat(if_real(A)), if_real(B), if_real(out), keep)


@helper
def transpose(M: Array, out: Array) -> None:
    """Set out = Mᵀ, in strips that stay in the cache."""
    for first in range(0, len(M), 16):
        for j in range(len(out)):
            for i in range(first, min(first + 16, len(M))):
                out[j, np.uint64(i)] = M[np.uint64(i), j]


def compress(M: Array) -> Array:
    """Flatten a matrix for `apply`, keeping only the diagonal of a diagonal one and nothing of a zero one."""
    return M.ravel()[:0] if not M.any() else np.diag(M) if is_diagonal(M) else M.ravel()


@routine(FLAT, ROWS, ROWS, types.float64)
def apply(M: Array, X: Array, out: Array, keep: float) -> int:
    """As `product`, for a matrix from `compress`."""
    rows, lanes = out.shape
    if len(M) == 0:
        if not keep:
            fill(out, 0.0)
    elif len(M) == rows * X.shape[0]:
        product(M, X, out, keep)
    else:
        for r in range(rows):
            a = M[r]
            for i in range(lanes):
                out[r, i] = a * X[r, i] + (out[r, i] if keep else 0.0)
    return 0
