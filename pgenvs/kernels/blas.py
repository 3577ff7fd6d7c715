"""Matrix products for compiled code: plain loops for small matrices, SciPy's BLAS for large ones."""

from collections.abc import Sequence
from typing import Any

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address

from ..checks import Array, is_diagonal
from .jit import helper, inline, intrinsic

for _name in ("dgemm", "zgemm"):
    llvmlite.binding.add_symbol(f"pgenvs_{_name}", get_cython_function_address("scipy.linalg.cython_blas", _name))

# Up to this many entries, the call into BLAS costs more than it saves.
_SMALL = 40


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

        # Fortran sees C-ordered data transposed, so ask it for Cᵀ = op(B)ᵀ·op(A)ᵀ.
        values = [letter(tB), letter(tA), size(n), size(m), size(k), pointer(alpha)]
        values += [data(7, B), size(builder.select(tB, k, n)), data(6, A), size(builder.select(tA, m, k))]
        values += [pointer(beta), data(9, C), size(n)]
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


@inline
def copy(source: Array, target: Array) -> None:
    """Copy between arrays of one size, in memory order. Slice assignment takes seconds to compile."""
    for i in range(target.size):
        target.flat[i] = source.flat[i]


@inline
def fill(target: Array, value: float) -> None:
    """Set every entry."""
    for i in range(target.size):
        target.flat[i] = value


@helper
def product(M: Array, X: Array, out: Array, keep: float) -> None:
    """Set out = M·X + keep·out for a block of lanes. M is flat and row-major; keep is 0 or 1."""
    rows, lanes = out.shape
    columns = X.shape[0]
    if rows * columns > _SMALL:
        _gemm(False, False, rows, lanes, columns, 1.0, M, X, keep, out)
    elif lanes == 1:
        for r in range(rows):
            total = out[r, 0] if keep else 0.0
            for k in range(columns):
                total += M[r * columns + k] * X[k, 0]
            out[r, 0] = total
    else:
        if not keep:
            fill(out, 0.0)
        for r in range(rows):
            for k in range(0, columns - 1, 2):
                a, b = M[r * columns + k], M[r * columns + k + 1]
                for i in range(lanes):
                    out[r, i] = out[r, i] + a * X[k, i] + b * X[k + 1, i]
            if columns % 2:
                a = M[r * columns + columns - 1]
                for i in range(lanes):
                    out[r, i] += a * X[columns - 1, i]


def compress(M: Array) -> Array:
    """Flatten a matrix for `apply`, keeping only the diagonal of a diagonal one and nothing of a zero one."""
    return M.ravel()[:0] if not M.any() else np.diag(M) if is_diagonal(M) else M.ravel()


def pack(parts: Sequence[Any]) -> Array:
    """Join arrays into one, behind a table of their starts. Each argument of a kernel costs time."""
    flat = [np.ravel(part) for part in parts]
    starts = len(flat) + 1 + np.cumsum([0] + [part.size for part in flat])
    return np.concatenate([starts, *flat], dtype=np.float64)


@intrinsic
def unpack(typing: Any, packed: Any, slot: Any) -> Any:
    """Return the flat array that `pack` put in this slot. An ordinary kernel may not return a view."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        whole = context.make_array(packed)(context, builder, arguments[0])
        entry = builder.gep(whole.data, [arguments[1]])
        first, last = (builder.fptosi(builder.load(cgutils.gep(builder, entry, k)), ir.IntType(64)) for k in (0, 1))
        whole.data, whole.nitems = builder.gep(whole.data, [first]), builder.sub(last, first)
        whole.shape = cgutils.pack_array(builder, [whole.nitems])
        return whole._getvalue()

    return packed(packed, types.int64), generate


@helper
def apply(M: Array, X: Array, out: Array, keep: float) -> None:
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


@helper
def add_dots(X: Array, Y: Array, out: Array) -> None:
    """Add each lane's dot product of X and Y (rows, lanes) to `out` (lanes,)."""
    for r in range(X.shape[0]):
        for i in range(len(out)):
            out[i] += X[r, i] * Y[r, i]
