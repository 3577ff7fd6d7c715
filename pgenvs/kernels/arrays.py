"""Copies and views for compiled code. Numba's own take seconds to compile, or call into its runtime."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..checks import Array
from .jit import inline, intrinsic


@intrinsic
def copy(typing: Any, source: Any, target: Any) -> Any:
    """Fill `target` from the start of `source`. Both are C-ordered, with one dtype."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        old, new = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        cgutils.raw_memmove(builder, new.data, old.data, new.nitems, new.itemsize)
        return context.get_dummy_value()

    return (
        (types.none(source, target), generate)
        if source.dtype == target.dtype and source.layout == target.layout == "C"
        else None
    )


@inline
def fill(target: Array, value: float) -> None:
    """Set every entry."""
    for i in range(target.size):
        target.flat[i] = value


def _vector(context: Any, builder: Any, kind: Any, whole: Any, first: Any, size: Any) -> Any:
    """Build a one-dimensional view of `size` entries of an array, from entry `first`."""
    view = context.make_array(kind)(context, builder)
    view.data = builder.bitcast(builder.gep(whole.data, [first]), view.data.type)
    view.nitems, view.itemsize = size, whole.itemsize
    view.shape, view.strides = (cgutils.pack_array(builder, [each]) for each in (size, whole.itemsize))
    return view._getvalue()


def _flattener(dtype: Any) -> Any:
    def view(typing: Any, array: Any) -> Any:
        kind = types.Array(dtype or array.dtype, 1, "C")

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            whole = context.make_array(array)(context, builder, arguments[0])
            return _vector(context, builder, kind, whole, ir.IntType(64)(0), whole.nitems)

        return kind(array), generate

    return intrinsic(view)


# A C-ordered array as a vector; and a float64 one as a vector of int64.
flat, as_whole_numbers = _flattener(None), _flattener(types.int64)


def aligned_zeros(*shape: int) -> Array:
    """Return zeros that start on a cache line, if their rows are long enough for that to matter."""
    if shape[-1] < 64:
        return np.zeros(shape)
    room = np.zeros(math.prod(shape) + 8)
    first = -room.ctypes.data % 64 // 8
    return room[first : first + len(room) - 8].reshape(shape)


def pack(parts: Sequence[Any]) -> Array:
    """Join arrays into one, behind a table of their starts. Each argument of a kernel costs time."""
    vectors = [np.ravel(part) for part in parts]
    starts = len(vectors) + 1 + np.cumsum([0] + [vector.size for vector in vectors])
    return np.concatenate([starts, *vectors], dtype=np.float64)


@intrinsic
def unpack(typing: Any, packed: Any, slot: Any) -> Any:
    """Return the flat array that `pack` put in this slot."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        whole = context.make_array(packed)(context, builder, arguments[0])
        entry = builder.gep(whole.data, [arguments[1]])
        first, last = (builder.fptosi(builder.load(cgutils.gep(builder, entry, k)), ir.IntType(64)) for k in (0, 1))
        return _vector(context, builder, packed, whole, first, builder.sub(last, first))

    return packed(packed, types.int64), generate
