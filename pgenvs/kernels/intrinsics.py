"""Everything that reaches into Numba's private interfaces. Each of these is compiled into the kernel that calls it."""

import hashlib
import operator
import typing
from collections.abc import Callable
from typing import Any, cast

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.imputils import impl_ret_borrowed
from numba.core.registry import cpu_target
from numba.extending import get_cython_function_address, lower_builtin, type_callable
from numba.extending import intrinsic as numba_intrinsic

from .table import ENTRY_SIZE

FLAT, ROWS, WHOLE = types.float64[::1], types.float64[:, ::1], types.int64[::1]
_WHOLE, _BYTE = ir.IntType(64), ir.IntType(8)

# LLVM is shared with Numba, and is not safe to use from two threads.
LLVM_LOCK = global_compiler_lock


def this_processor() -> tuple[str, str, str]:
    """Return LLVM's triple, processor and features, as Numba has chosen them."""
    return cast(tuple[str, str, str], cpu_target.target_context.codegen().magic_tuple())


def _intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], numba_intrinsic(definition))


def _opened(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    return context.make_array(kind)(context, builder, value)


def _view(context: Any, builder: Any, kind: Any, data: Any, *shape: Any) -> Any:
    """Build a C-ordered array of 8-byte entries, with one axis or two, on memory that it does not own."""
    view, entry = context.make_array(kind)(context, builder), _WHOLE(8)
    view.data, view.itemsize = builder.bitcast(data, view.data.type), entry
    view.nitems = builder.mul(*shape) if len(shape) == 2 else shape[0]
    view.shape = cgutils.pack_array(builder, shape)
    view.strides = cgutils.pack_array(builder, [builder.mul(shape[-1], entry), entry][-len(shape) :])
    return view._getvalue()


# Copies and views. Numba's own take seconds to compile, or call into its runtime.


@_intrinsic
def copy(_: Any, source: Any, target: Any) -> Any:
    """Fill `target` from the start of `source`. Both are C-ordered, with one dtype."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        old, new = (_opened(context, builder, *each) for each in zip(signature.args, values, strict=True))
        cgutils.raw_memmove(builder, new.data, old.data, new.nitems, new.itemsize)
        return context.get_dummy_value()

    alike = source.dtype == target.dtype and source.layout == target.layout == "C"
    return (types.none(source, target), generate) if alike else None


@_intrinsic
def part(_: Any, array: Any, span: Any) -> Any:
    """Return array[span], for a C-ordered float64 array and a slice that is known to lie within it."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        whole = _opened(context, builder, array, values[0])
        first, last = (builder.extract_value(values[1], k) for k in (0, 1))
        width = cgutils.unpack_tuple(builder, whole.shape)[1:]
        data = builder.gep(whole.data, [builder.mul(first, *width) if width else first])
        return _view(context, builder, array, data, builder.sub(last, first), *width)

    return array(array, span), generate


@_intrinsic
def as_matrix(_: Any, array: Any, rows: Any, columns: Any) -> Any:
    """Return the first entries of a flat array as a matrix."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _view(context, builder, ROWS, _opened(context, builder, array, values[0]).data, *values[1:])

    return ROWS(array, types.int64, types.int64), generate


def _flattener(kind: Any) -> Any:
    def view(_: Any, array: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            whole = _opened(context, builder, array, values[0])
            return _view(context, builder, kind, whole.data, whole.nitems)

        return kind(array), generate

    return _intrinsic(view)


# A C-ordered float64 array as a vector, and its bits as a vector of int64.
flat, as_whole_numbers = _flattener(FLAT), _flattener(WHOLE)


@_intrinsic
def if_real(_: Any, M: Any) -> Any:
    """Type a matrix as real, for a branch that complex matrices never take but must still compile."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return values[0] if M == ROWS else context.get_constant_null(ROWS)

    return ROWS(M), generate


def numba_type(hint: Any) -> Any:
    """Return the type that `unpack` gives a field with this annotation."""
    if hasattr(hint, "_fields"):
        return types.BaseTuple.from_types(list(map(numba_type, typing.get_type_hints(hint).values())), hint)
    return {int: types.int64, float: types.float64, slice: types.slice2_type}.get(hint, FLAT)


@_intrinsic
def unpack(_: Any, packed: Any, layout: Any) -> Any:
    """Return the named tuple of this class that `arrays.pack` made, with flat views for its arrays."""
    result = numba_type(layout.instance_class)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = builder.bitcast(_opened(context, builder, packed, values[0]).data, _WHOLE.as_pointer())
        places = iter(range(1000))

        def word() -> Any:
            return builder.load(cgutils.gep(builder, words, next(places)))

        def read(kind: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                return context.make_tuple(builder, kind, [read(each) for each in kind])
            if kind == FLAT:
                return _view(context, builder, FLAT, builder.gep(words, [word()]), word())
            if kind == types.slice2_type:
                return cgutils.make_anonymous_struct(builder, [word(), word(), _WHOLE(1)])
            return builder.bitcast(word(), context.get_value_type(kind))

        return read(result)

    return result(packed, layout), generate


# Calls that need no copy of the callee.


@_intrinsic
def call(_: Any, address: Any, *arrays: Any) -> Any:
    """Call the block function at `address`. A flat array is passed as one row. See `table.py`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        table = cgutils.alloca_once(builder, _WHOLE, size=ENTRY_SIZE * len(arrays))
        words = []
        for kind, value in zip(arrays, cgutils.unpack_tuple(builder, values[1]), strict=True):
            array = _opened(context, builder, kind, value)
            words += [
                builder.ptrtoint(array.data, _WHOLE),
                *[_WHOLE(1), *cgutils.unpack_tuple(builder, array.shape)][-2:],
            ]
        for place, word in enumerate(words):
            builder.store(word, cgutils.gep(builder, table, place))
        return builder.call(builder.inttoptr(values[0], ir.FunctionType(_WHOLE, [table.type]).as_pointer()), [table])

    return types.int64(types.int64, types.StarArgTuple.from_types(arrays)), generate


def _arguments(_: Any, table: Any, count: Any) -> Any:
    """Return the first `count` arguments of a block function."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def array(index: int) -> Any:
            address, *shape = (builder.load(cgutils.gep(builder, values[0], ENTRY_SIZE * index + k)) for k in range(3))
            return _view(context, builder, ROWS, builder.inttoptr(address, _BYTE.as_pointer()), *shape)

        return context.make_tuple(builder, signature.return_type, [array(k) for k in range(count.literal_value)])

    return types.UniTuple(ROWS, count.literal_value)(table, count), generate


arguments: Callable[..., Any] = numba_intrinsic(prefer_literal=True)(_arguments)


def by_name(label: str, compiled: Any, signature: Any) -> Callable[..., Any]:
    """Return a call to a C function through a symbol, which stays valid in Numba's disk cache."""
    name = f"{label}.{hashlib.sha256(str(signature).encode()).hexdigest()[:8]}"
    binding.add_symbol(name, compiled.address)

    def call(_: Any, *given: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            found = zip(cgutils.unpack_tuple(builder, values[0]), given, signature.args, strict=True)
            kind = ir.FunctionType(_WHOLE, [context.get_value_type(each) for each in signature.args])
            function = cgutils.get_or_insert_function(builder.module, kind, name)
            return builder.call(function, [context.cast(builder, *each) for each in found])

        return types.int64(types.StarArgTuple.from_types(given)), generate

    call.__dict__["compiled"] = compiled  # Keeps the code alive.
    return _intrinsic(call)


# Arithmetic.


def of_a_number(write: Callable[[Any, Any], Any]) -> Callable[[float], float]:
    """Return the function of one float whose instructions are `write(builder, x)`."""
    return _intrinsic(
        lambda _, x: (types.float64(types.float64), lambda _, builder, __, values: write(builder, *values))
    )


@_intrinsic
def polynomial(_: Any, coefficients: Any, x: Any) -> Any:
    """Horner's rule on a tuple, highest power first. Written as a loop, it would stop its caller vectorising."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total, *rest = cgutils.unpack_tuple(builder, values[0])
        for coefficient in rest:
            total = builder.fadd(builder.fmul(total, values[1], flags=["contract"]), coefficient, flags=["contract"])
        return total

    return coefficients.dtype(coefficients, coefficients.dtype), generate


for _name in ("dgemm", "zgemm"):
    binding.add_symbol(f"pgenvs_{_name}", get_cython_function_address("scipy.linalg.cython_blas", _name))


def _write_gemm(builder: Any, sizes: Any, alpha: Any, A: Any, B: Any, beta: Any, C: Any) -> None:
    """C = alpha·A·B + beta·C, with sizes (m, n, k). Each matrix is (data, row length, whether it is transposed)."""

    def pointer(value: Any) -> Any:
        return builder.bitcast(cgutils.alloca_once_value(builder, value), _BYTE.as_pointer())

    def size(value: Any) -> Any:
        return pointer(builder.trunc(value, ir.IntType(32)))

    def matrix(data: Any, length: Any, _: bool) -> list[Any]:
        return [builder.bitcast(data, _BYTE.as_pointer()), size(length)]

    # Fortran sees C-ordered data transposed, so ask it for Cᵀ = Bᵀ·Aᵀ.
    m, n, k = sizes
    values = [pointer(_BYTE(ord("T" if each[2] else "N"))) for each in (B, A)] + [size(n), size(m), size(k)]
    values += [pointer(alpha), *matrix(*B), *matrix(*A), pointer(beta), *matrix(*C)]
    kind = ir.FunctionType(ir.VoidType(), [_BYTE.as_pointer()] * len(values))
    name = "pgenvs_dgemm" if alpha.type == ir.DoubleType() else "pgenvs_zgemm"
    builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _stored(builder: Any, kind: Any, array: Any) -> tuple[Any, Any, bool]:
    transposed = kind.layout == "F"
    return array.data, builder.extract_value(array.shape, 0 if transposed else 1), transposed


@_intrinsic
def gemm(_: Any, m: Any, n: Any, k: Any, A: Any, B: Any, keep: Any, C: Any) -> Any:
    """Set the first (m, n) entries of C to A·B + keep·C. A is read as (m, k), so it may be flat."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right, out = (_opened(context, builder, signature.args[i], values[i]) for i in (3, 4, 6))
        factors = (left.data, values[2], False), _stored(builder, B, right)
        _write_gemm(
            builder,
            values[:3],
            context.get_constant_generic(builder, C.dtype, 1),
            *factors,
            values[5],
            _stored(builder, C, out),
        )
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.int64, A, B, C.dtype, C), generate


def compile_as_sum_of_products(function: Callable[..., Any]) -> None:
    """Have kernels take `function(out, *terms)` as: set out to the sum of the terms, and return it.

    A term is X, (c, X), (X, Y) or (c, X, Y), for a number c and matrices X and Y, which may be transposed views.
    """
    type_callable(function)(lambda _: lambda out, first, second=None, third=None, fourth=None: out)

    @lower_builtin(function, types.Array, types.VarArg(types.Any))  # type: ignore[untyped-decorator]
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, scalar = signature.args[0], signature.args[0].dtype
        out = _opened(context, builder, kind, values[0])
        for index, (term, value) in enumerate(zip(signature.args[1:], values[1:], strict=True)):
            if index == 0 and term == kind:  # Often out itself, and then nothing moves.
                cgutils.raw_memmove(
                    builder, out.data, _opened(context, builder, term, value).data, out.nitems, out.itemsize
                )
                continue
            is_tuple = isinstance(term, types.BaseTuple)
            factors = (
                list(zip(term, cgutils.unpack_tuple(builder, value), strict=True)) if is_tuple else [(term, value)]
            )
            c = context.get_constant_generic(builder, scalar, 1)
            if not isinstance(factors[0][0], types.Array):
                given, number = factors.pop(0)
                c = context.cast(builder, number, given, scalar)
            matrices = [(each, _opened(context, builder, each, matrix)) for each, matrix in factors]
            if len(matrices) == 1:
                _write_scaled(context, builder, c, *matrices[0], kind, out, add=index > 0)
                continue
            sizes = (*cgutils.unpack_tuple(builder, out.shape), builder.extract_value(matrices[0][1].shape, 1))
            keep = context.get_constant_generic(builder, scalar, int(index > 0))
            left, right = (_stored(builder, *each) for each in matrices)
            _write_gemm(builder, sizes, c, left, right, keep, _stored(builder, kind, out))
        return impl_ret_borrowed(context, builder, kind, values[0])


def _write_scaled(context: Any, builder: Any, c: Any, given: Any, X: Any, kind: Any, out: Any, add: bool) -> None:
    """Set out = c·X, or add that."""
    pair = kind.dtype(kind.dtype, kind.dtype)
    rows, columns = cgutils.unpack_tuple(builder, out.shape)
    with cgutils.for_range(builder, out.nitems) as loop:
        place = loop.index
        if given.layout == "F":  # One loop with a division compiles faster than two, and runs faster on small matrices.
            place = builder.add(builder.mul(builder.urem(place, columns), rows), builder.udiv(place, columns))
        source, target = builder.gep(X.data, [place]), builder.gep(out.data, [loop.index])
        term = context.get_function(operator.mul, pair)(builder, [c, builder.load(source)])
        builder.store(
            context.get_function(operator.add, pair)(builder, [term, builder.load(target)]) if add else term, target
        )


def row_tile(width: int) -> Callable[..., None]:
    """Return `tile(M, r, X, i, keep, out)`, which forms out[r, i : i + width] in SIMD registers.

    A flat M is shared by the lanes; a two-dimensional one has a column per lane. Plain loops would store
    and reload the sum for every term.
    """

    def tile(_: Any, M: Any, r: Any, X: Any, i: Any, keep: Any, out: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            weights, inputs, outputs = (_opened(context, builder, signature.args[k], values[k]) for k in (0, 2, 5))
            row, lane, vector = values[1], values[3], ir.VectorType(ir.DoubleType(), width)
            columns, lanes = cgutils.unpack_tuple(builder, inputs.shape)

            def at(array: Any, row: Any) -> Any:
                return builder.bitcast(
                    builder.gep(array.data, [builder.add(builder.mul(row, lanes), lane)]), vector.as_pointer()
                )

            total = cgutils.alloca_once_value(builder, vector(None), zfill=False)
            with builder.if_then(values[4]):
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

    return _intrinsic(tile)
