"""The derivative of a `LaneFunction`, as a block function."""

import numpy as np

from ..checks import Array
from .derivatives import pull_back
from .lanewise import LaneFunction
from .machine_code import compile_formula
from .symbols import Symbol, in_order
from .table import OUT, WEIGHTS, Entry, P, PythonFunction, U, X, Z, arrays_at, call_from_python

# The nudge of a central difference, as a share of the entry's size: the cube root of round-off.
_NUDGE = 6e-6


class Pullback:
    """Given a weight for each of a function's results, gives the derivative of their weighted sum in x, u and z.

    It is exact if the function was traced. Otherwise it is from central differences.
    """

    def __init__(self, function: LaneFunction) -> None:
        self._function = function
        if function.formula is None:
            self._code = PythonFunction(self._by_differences)
            self.entry = Entry(self._code.address)
            return
        read = {symbol.detail: symbol for symbol in in_order(function.formula) if symbol.operation == "input"}
        places = [(slot, row) for slot in (X, U, Z) for row in range(len(function.sizes[slot - P]))]
        inputs = [read.get(place, Symbol("input", detail=place)) for place in places]
        weights = [Symbol("input", detail=(WEIGHTS, row)) for row in range(len(function.names))]
        self._machine_code = compile_formula(pull_back(function.formula, weights, inputs), OUT)
        self.entry = Entry(self._machine_code.address)

    def jacobian(self, *points: Array) -> Array:
        """Return (points, results, entries of x, u and z), for arguments (points, rows)."""
        count, results = len(points[0]), len(self._function.names)
        columns = [np.repeat(np.asarray(each, float).T, results, axis=1) for each in points]
        out = np.empty((sum(map(len, columns[1:])), count * results))
        arrays = [out[:1, :0], *map(np.ascontiguousarray, columns), out, np.tile(np.eye(results), count)]
        call_from_python(self.entry.address, arrays)
        if error := self._function.explain("near a point where it was differentiated"):
            raise error
        return out.T.reshape(count, results, -1)

    def _by_differences(self, table: int) -> int:
        arrays = arrays_at(table, WEIGHTS + 1)
        p, out, weights = arrays[P].T, arrays[OUT], arrays[WEIGHTS][: len(self._function.names)]
        point, cuts = np.vstack(arrays[X:OUT]).T, np.cumsum([len(arrays[X]), len(arrays[U])])
        nudges = _NUDGE * np.maximum(np.abs(point), np.concatenate(self._function.sizes[1:]))
        out[: point.shape[1]] = np.nan
        try:
            for row, along in enumerate(np.eye(point.shape[1])):
                ahead, behind = (self._function(p, *np.hsplit(point + sign * nudges * along, cuts)) for sign in (1, -1))
                with np.errstate(all="ignore"):
                    out[row] = np.sum(weights.T * (ahead - behind), axis=1) / (2 * nudges[:, row])
        except BaseException as error:  # It cannot cross compiled code.
            self._function.failure = error
        return 0
