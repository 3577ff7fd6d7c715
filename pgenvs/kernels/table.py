"""Block functions, which the engine calls by address, so that it compiles once for all plants.

A block function is `status = function(table)` in C. The table has an entry for each of its arguments, which are
C-ordered float64 arrays (rows, lanes). The engine passes these, in this order:

    data     what the lanes share, as one row
    p        the parameters that differ by lane
    x, u     the state and the action
    z        this step's standard normals; for a regret, the observation
    out      where the results go
    …        whatever else this kind of function takes: for a derivative, a weight for each result of the function
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..checks import Array

ADDRESS, ROWS, LANES, ENTRY_SIZE = range(4)
DATA, P, X, U, Z, OUT, WEIGHTS = range(7)

BlockFunction = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)


class PythonFunction:
    """A block function that is written in Python. Its address is valid as long as this object lives."""

    def __init__(self, function: Callable[[int], int]) -> None:
        self._callback = BlockFunction(function)
        self.address = ctypes.cast(self._callback, ctypes.c_void_p).value or 0


class Entry(NamedTuple):
    """How compiled code reaches a block function.

    Attributes:
        address: 0 if there is no such function.
        in_python: A second function, to call if the first returns 1. It redoes the lanes that are not finite.
        data: Its first argument.
    """

    address: int = 0
    in_python: int = 0
    data: Array = np.zeros(0)


def call_from_python(address: int, arrays: Sequence[Array]) -> int:
    """Call a block function."""
    table = np.array([(array.ctypes.data, *array.shape) for array in arrays], np.int64)
    return int(BlockFunction(address)(table.ctypes.data))


def arrays_at(table: int, count: int) -> list[Array]:
    """Return the arguments of a block function that is written in Python."""
    entries = np.ctypeslib.as_array((ctypes.c_int64 * (ENTRY_SIZE * count)).from_address(table))
    return [
        np.ndarray((rows, lanes), float, (ctypes.c_double * (rows * lanes)).from_address(address))
        for address, rows, lanes in entries.reshape(count, ENTRY_SIZE).tolist()
    ]
