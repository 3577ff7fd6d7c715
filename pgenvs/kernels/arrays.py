"""Arrays for kernels: layouts by name, and small helpers."""

import math
import typing
from typing import Any

import numpy as np

from ..checks import Array
from .jit import inline
from .machine_code import for_kernels

sin, cos, tanh = map(for_kernels, ("sin", "cos", "tanh"))


@inline
def fill(target: Array, value: float) -> None:
    """Set every entry."""
    for i in range(target.size):
        target.flat[i] = value


@inline
def clip(x: float, low: float, high: float) -> float:
    """Limit x to [low, high]. NaN becomes `low`."""
    x = x if x > low else low
    return x if x < high else high


@inline
def flush(x: float) -> float:
    """Round a decayed state to zero before it, or its square, becomes a slow subnormal number."""
    return 0.0 if abs(x) < 1e-100 else x


def aligned_zeros(*shape: int) -> Array:
    """Return zeros that start on a cache line, if their rows are long enough for that to matter."""
    if shape[-1] < 64:
        return np.zeros(shape)
    room = np.zeros(math.prod(shape) + 8)
    first = -room.ctypes.data % 64 // 8
    return room[first : first + len(room) - 8].reshape(shape)


def consecutive(**lengths: int) -> dict[str, slice]:
    """Lay out parts of these lengths one after another, and return where each is."""
    spans, first = {}, 0
    for name, length in lengths.items():
        spans[name] = slice(first, first + length)
        first += length
    return spans


def _leaves(values: Any) -> list[tuple[Any, Any]]:
    hints = typing.get_type_hints(type(values)).values()
    found = zip(hints, values, strict=True)
    return [leaf for hint, value in found for leaf in (_leaves(value) if hasattr(hint, "_fields") else [(hint, value)])]


def pack(values: Any) -> Array:
    """Join a named tuple into one array, from which a kernel's `unpack` gives it back: each argument costs time.

    Its annotations may be int, float, slice, Array and other named tuples. Whole numbers keep all their 64 bits.
    """
    leaves = _leaves(values)
    end = sum(1 if hint in (int, float) else 2 for hint, _ in leaves)
    words: list[int] = []
    arrays = []
    for hint, value in leaves:
        if hint in (int, float):
            words.append(value if hint is int else int(np.float64(value).view(np.int64)))
        elif hint is slice:
            words += [value.start, value.stop]
        else:
            arrays.append(np.ravel(value))
            words += [end, arrays[-1].size]
            end += arrays[-1].size
    return np.concatenate([np.array(words, np.int64).view(np.float64), *arrays], dtype=np.float64)
