"""Matrix products for compiled code: plain loops for small matrices, SciPy's BLAS for large ones."""

from collections.abc import Callable
from typing import Any

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address

from ..checks import Array, is_diagonal
from .arrays import fill, flat
from .jit import FLAT, ROWS, helper, inline, intrinsic, routine

for _name in ("dgemm", "zgemm"):
    llvmlite.binding.add_symbol(f"pgenvs_{_name}", get_cython_function_address("scipy.linalg.cython_blas", _name))

# Up to this many entries, the call into BLAS costs more than it saves.
_SMALL = 100


@intrinsic
def _gemm(typing: Any, tA: Any, tB: Any, m: Any, n: Any, k: Any, alpha: Any, A: Any, B: Any, beta: Any, C: Any) -> Any:
    """C (m, n) = alpha·op(A)·op(B) + beta·C on C-ordered data, where op transposes if its flag is set."""
    whole, scalar = types.int64, C.dtype

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        tA, tB, m, n, k, alpha, A, B, beta, C = arguments
        byte = ir.IntType(8)

        def pointer(value: Any) -> Any:
            return builder.bitcast(cgutils.alloca_once_value(builder, value), byte.as_pointer())

        def size(value: Any) -> Any:
            return pointer(builder.trunc(value, ir.IntType(32)))

        def letter(flag: Any) -> Any:
            return pointer(builder.select(flag, byte(ord("T")), byte(ord("N"))))

        def data(position: int, array: Any) -> Any:
            return builder.bitcast(
                context.make_array(signature.args[position])(context, builder, array).data, byte.as_pointer()
            )

        def row_length(position: int, array: Any) -> Any:
            return size(
                builder.extract_value(context.make_array(signature.args[position])(context, builder, array).shape, 1)
            )

        # Fortran sees C-ordered data transposed, so ask it for Cᵀ = op(B)ᵀ·op(A)ᵀ.
        values = [letter(tB), letter(tA), size(n), size(m), size(k), pointer(alpha)]
        values += [data(7, B), row_length(7, B), data(6, A), size(builder.select(tA, m, k))]
        values += [pointer(beta), data(9, C), row_length(9, C)]
        kind = ir.FunctionType(ir.VoidType(), [byte.as_pointer()] * len(values))
        name = "pgenvs_dgemm" if scalar == types.float64 else "pgenvs_zgemm"
        builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)
        return context.get_dummy_value()

    return types.none(types.boolean, types.boolean, whole, whole, whole, scalar, A, B, scalar, C), generate


@inline
def mul(alpha: float, A: Array, B: Array, beta: float, out: Array) -> None:
    """Set out = alpha·A·B + beta·out."""
    _gemm(False, False, out.shape[0], out.shape[1], A.shape[1], alpha, A, B, beta, out)


@inline
def t_mul(alpha: float, A: Array, B: Array, beta: float, out: Array) -> None:
    """Set out = alpha·Aᵀ·B + beta·out."""
    _gemm(True, False, out.shape[0], out.shape[1], A.shape[0], alpha, A, B, beta, out)


@inline
def mul_t(alpha: float, A: Array, B: Array, beta: float, out: Array) -> None:
    """Set out = alpha·A·Bᵀ + beta·out."""
    _gemm(False, True, out.shape[0], out.shape[1], A.shape[1], alpha, A, B, beta, out)


def _row_tile(width: int) -> Callable[..., None]:
    """Return `tile(M, r, X, i, keep, out)`, which forms out[r, i : i + width] in SIMD registers.

    A flat M is shared by the lanes; a two-dimensional one has a column per lane. Plain loops would store
    and reload the sum for every term.
    """

    def tile(typing: Any, M: Any, r: Any, X: Any, i: Any, keep: Any, out: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            weights, inputs, outputs = (
                context.make_array(signature.args[k])(context, builder, arguments[k]) for k in (0, 2, 5)
            )
            row, lane, vector = arguments[1], arguments[3], ir.VectorType(ir.DoubleType(), width)
            columns, lanes = cgutils.unpack_tuple(builder, inputs.shape)

            def at(array: Any, row: Any) -> Any:
                return builder.bitcast(
                    builder.gep(array.data, [builder.add(builder.mul(row, lanes), lane)]), vector.as_pointer()
                )

            total = cgutils.alloca_once_value(builder, vector(None), zfill=False)
            with builder.if_then(arguments[4]):
                builder.store(builder.load(at(outputs, row), align=8), total)
            with cgutils.for_range(builder, columns) as loop:
                entry = builder.add(builder.mul(row, columns), loop.index)
                if M.ndim == 2:
                    weight = builder.load(at(weights, entry), align=8)
                else:
                    one = builder.insert_element(
                        vector(None), builder.load(builder.gep(weights.data, [entry])), ir.IntType(32)(0)
                    )
                    weight = builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), width)(None))
                term = builder.fmul(weight, builder.load(at(inputs, loop.index), align=8), flags=["contract"])
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
            builder.store(builder.load(total), at(outputs, row), align=8)
            return context.get_dummy_value()

        return types.none(M, types.int64, X, types.int64, types.boolean, out), generate

    return intrinsic(tile)


_TILE_32, _TILE_8, _TILE_4, _TILE_1 = map(_row_tile, (32, 8, 4, 1))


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
        _gemm(False, False, len(out), out.shape[1], len(X), 1.0, M, X, keep, out)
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
        _gemm(False, False, last - first, last, n, 1.0, M[first:], spare, 1.0, out[first:])
        for j in range(last):
            for i in range(max(first, j + 1), last):
                out[j, np.uint64(i)] = out[np.uint64(i), j]


@inline
def square_mul(A: Array, B: Array, out: Array, keep: float) -> None:
    """Set out = A·B + keep·out, for real or complex matrices."""
    if A.size > _SMALL or A.itemsize > 8:
        mul(1.0, A, B, keep, out)
    else:
        _shared_product(flat(_if_real(A)), _if_real(B), _if_real(out), keep)


@intrinsic
def _if_real(typing: Any, M: Any) -> Any:
    """Type a matrix as real, for a branch that complex matrices never take but must still compile."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return arguments[0] if M == ROWS else context.get_constant_null(ROWS)

    return ROWS(M), generate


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
