"""From a plain function of one lane to a block function, by the fastest of three ways that takes it.

1. It is traced, and its formula becomes vector instructions.
2. Numba compiles it, with bounds checks, and it is called once per lane.
3. It is called in Python.

Compiled code gives NaN wherever it has no answer. Those lanes are then asked in Python, which finds out why.
"""

import contextlib
import functools
import math
import warnings
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numba
import numpy as np

from ..checks import Array
from .intrinsics import arguments
from .jit import BLOCK_SIGNATURE, FLAGS
from .machine_code import WIDTH, compile_formula
from .rebinding import Function, rebound
from .symbols import AmbiguousError, Value, in_order, listing
from .table import OUT, Entry, P, PythonFunction, U, X, Z, arrays_at, call_from_python
from .tracing import TooLongError, as_symbols, both_ways, is_tracing, iterate, iterate_numbers, trace

# So many of the probes give the usual size of the arguments.
ORDINARY = 4
# Rough times per lane, to decide on threads.
_NANOSECONDS_PER_OPERATION, _NANOSECONDS_IN_NUMBA = 0.06, 200.0
# A loop is taken to need all its turns, up to so many.
_MOST_TURNS = 50


class SlowPlantWarning(UserWarning):
    """A plant's function could not be compiled."""


_WARNED: "weakref.WeakSet[Any]" = weakref.WeakSet()


def warn_once(about: Any, name: str, reason: str) -> None:
    """Say why a function runs in Python, unless that has been said of the same function or class."""
    about = getattr(about, "__self__", about)
    with contextlib.suppress(TypeError):  # It cannot be kept in a weak set, and so is spoken of every time.
        if about in _WARNED:
            return
        _WARNED.add(about)
    warnings.warn(
        f"Your {name} runs in Python, thousands of times slower than compiled. {reason}.", SlowPlantWarning, 2
    )


class FaultError(ValueError):
    """A user's function has failed. The message has a gap for where."""

    def __init__(self, name: str, problem: str, detail: str = "") -> None:
        super().__init__(f"Your {name} {problem}{detail}.")
        self.parts = name, problem, detail

    def at(self, place: str) -> ValueError:
        """Return the error to show."""
        name, problem, detail = self.parts
        error = ValueError(f"Your {name} {problem} {place}{detail}.")
        error.__cause__ = self.__cause__
        return error


@dataclass(frozen=True)
class Checked:
    """A user's function of (p, x, u, w). It gets copies, and its results are checked and joined into one flat array.

    Attributes:
        name: What errors call it.
        sizes: The length of its result, or of each of its two results. None allows any.
    """

    name: str
    function: Function
    sizes: tuple[int | None, ...]

    def __call__(self, p: Any, *arrays: Array) -> Any:
        if is_tracing():  # Its branches are joined here, so that several calls do not multiply them.
            return as_symbols(both_ways(lambda: self._flat(self.function(p, *(each.copy() for each in arrays)))))
        try:
            return self._flat(self.function(p, *(each.copy() for each in arrays)))
        except (FaultError, OverflowError, FloatingPointError):
            raise
        except Exception as error:
            sizes = "; x, u and w have {}, {} and {} entries".format(*map(len, arrays)) * isinstance(error, IndexError)
            raise FaultError(self.name, "raised an exception", f": {error!r}{sizes}") from error

    def _flat(self, result: Any) -> Array:
        if len(self.sizes) > 1 and not (isinstance(result, tuple) and len(result) == len(self.sizes)):
            raise FaultError(self.name, "must return the next state and the cost", f"; got {result!r:.60}")
        parts = [np.atleast_1d(np.asarray(each)) for each in (result if len(self.sizes) > 1 else [result])]
        for part, size in zip(parts, self.sizes, strict=True):
            if part.shape != (size or max(part.size, 1),):
                needed = {None: "a flat array", 1: "one number"}.get(size, f"shape {(size,)}")
                raise FaultError(self.name, "returned the wrong shape", f": it must return {needed}, not {part.shape}")
            if part.dtype.kind not in "biuf" and not is_tracing():
                raise FaultError(self.name, "returned something other than real numbers", f": {part!r:.60}")
        return np.concatenate(parts, dtype=object if is_tracing() else float)

    def for_symbols(self, rebind: Function) -> "Checked":
        """Return the form that is traced."""
        return replace(self, function=rebind(self.function))

    def for_numba(self, rebind: Function) -> Any:
        """Return the form that Numba compiles."""
        function, first, last = self.function, self.sizes[0], self.sizes[-1]

        def one(p: Any, x: Array, u: Array, w: Array) -> Any:
            return _sized(function(p, x.copy(), u.copy(), w.copy()), first)

        def two(p: Any, x: Array, u: Array, w: Array) -> Array:
            after, cost = function(p, x.copy(), u.copy(), w.copy())
            return np.concatenate((_sized(after, first), _sized(cost, last)))

        function = rebind(function)
        return _jit(one if len(self.sizes) == 1 else two)


def _jit(function: Function) -> Any:
    return numba.njit(boundscheck=True, **FLAGS)(function)


@_jit
def _sized(result: Any, size: int) -> Any:
    values = np.atleast_1d(np.asarray(result))
    if values.ndim != 1 or len(values) != size:
        raise ValueError
    return values.astype(np.float64)


def _for_numba(value: Any, rebind: Function) -> Any:
    if value is iterate:
        return _jit(iterate_numbers)
    return value.for_numba(rebind) if hasattr(type(value), "for_numba") else rebind(value)


@dataclass(frozen=True)
class _Source:
    """Numba freezes whatever a function reads, so its code is known by a digest of all that."""

    digest: str
    outputs: int
    function: Function = field(compare=False)


@functools.lru_cache(maxsize=32)
def _by_numba(source: _Source) -> Any:
    """Return the block function, or else Numba's reason as text."""
    function, outputs = rebound(source.function, _for_numba, _jit), source.outputs

    @_jit
    def lane(p: Array, x: Array, u: Array, z: Array, out: Array) -> None:
        try:
            out[:] = function(p, x, u, z)
        except Exception:
            out[:] = np.nan

    def block(table: Any) -> int:
        _, p, x, u, z, out = arguments(table, 6)
        columns = p.T.copy(), x.T.copy(), u.T.copy(), z.T.copy()
        results = np.empty((out.shape[1], outputs))
        for i in range(len(results)):
            lane(columns[0][i], columns[1][i], columns[2][i], columns[3][i], results[i])
        for row in range(outputs):
            for i in range(len(results)):
                out[row, i] = results[i, row]
        return 0 if math.isfinite(results.sum()) else 1

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", numba.NumbaWarning)
            return numba.cfunc(BLOCK_SIGNATURE, **FLAGS)(block)
    except Exception as error:  # Numba has many ways to say that it does not support some Python.
        lines = [line.strip() for line in str(error).splitlines()]
        return next((line for line in lines if line and not line.startswith("Failed in")), type(error).__name__)


class LaneFunction:
    """A function of one lane's (p, x, u, z), which returns a flat array, as a block function.

    Args:
        function: It must be pure.
        probes: Arguments (points, rows) at which compiled code must agree with Python. The first few are ordinary.
        names: For each result, the name of the user's function that gives it.
        digest: Returns text that changes with anything that the function reads, or None to leave out Numba.
            Without it, the function stays in Python.
        overflow: What a lane gives if its arithmetic overflows.
        width: How many lanes share each instruction.
        witness: A part of the function with as many results, to compare in its place if the whole takes long in Python.

    Attributes:
        sizes: The usual size of each entry of each argument.
        formula: Its results as symbols, if it could be traced.
        slow_because: Why it runs in Python, if it was meant not to.
        nanoseconds: A rough time per lane; 0 in Python, which gains nothing from threads.
        failure: What went wrong in Python, until `explain` takes it.
    """

    def __init__(
        self,
        function: Function,
        probes: Sequence[Array],
        names: Sequence[str],
        digest: Callable[[], str | None] | None,
        overflow: float = math.inf,
        width: int = WIDTH,
        witness: Function | None = None,
    ) -> None:
        self.function, self.names, self._overflow = function, tuple(names), overflow
        largest = [np.abs(each[:ORDINARY]).max(axis=0, initial=0) for each in probes]
        self.sizes = [np.where(each > 0, each, 1.0) for each in largest]
        self.formula: list[Value] | None = None
        self.failure: BaseException | None = None
        self.slow_because = ""
        self.nanoseconds = 0.0
        self._in_python = PythonFunction(self._ask_python)
        try:
            compiled = digest is not None and (self._by_tracing(probes, width, witness) or self._by_numba(digest()))
        except AmbiguousError as error:
            compiled, self.slow_because = False, str(error)
        if not compiled:
            self._code: Any = compile_formula([math.nan] * len(names), OUT, 1)
        self.entry = Entry(self._code.address, self._in_python.address)

    def _by_tracing(self, probes: Sequence[Array], width: int, witness: Function | None) -> bool:
        arguments = {slot: each.shape[1] for slot, each in zip((P, X, U, Z), probes, strict=True)}
        try:
            formula = trace(self.function, arguments)
            sample = compile_formula(trace(witness, arguments) if witness else formula, OUT, width)
        except AmbiguousError:
            raise
        except Exception as error:  # Whatever cannot work on symbols.
            self.slow_because = str(error) if isinstance(error, TooLongError) else f"{type(error).__name__}: {error}"
            return False
        if not self._agree(sample.address, witness or self.function, probes):
            self.slow_because = "its formula gives other results than it does"
            return False
        self._code = compile_formula(formula, OUT, width) if witness else sample
        turns = max(
            (min(each.detail.most, _MOST_TURNS) for each in in_order(formula) if each.operation == "loop"), default=1
        )
        self.formula, self.nanoseconds = formula, _NANOSECONDS_PER_OPERATION * turns * len(listing(formula))
        return True

    def _by_numba(self, digest: str | None) -> bool:
        if digest is None:
            return False
        self._code = _by_numba(_Source(f"{digest} {self.names}", len(self.names), self.function))
        if isinstance(self._code, str):
            self.slow_because = (
                f"It cannot be traced ({self.slow_because:.150}), and Numba fails too ({self._code:.150})"
            )
            return False
        self.slow_because, self.nanoseconds = "", _NANOSECONDS_IN_NUMBA
        return True

    def _agree(self, address: int, function: Function, probes: Sequence[Array]) -> bool:
        """Say whether compiled code gives what Python does, wherever both give numbers."""
        arrays = self._arrays(probes)
        call_from_python(address, arrays)
        for found, *point in zip(arrays[OUT].T, *probes, strict=True):
            with contextlib.suppress(FaultError, ArithmeticError), np.errstate(all="ignore"):
                expected = np.asarray(function(*point), float)
                if np.isfinite(expected).all() and not np.allclose(
                    found, expected, 1e-6, 1e-9 * np.abs(expected).max()
                ):
                    return False
        return True

    @property
    def identity(self) -> Any:
        """Equal only for functions that are sure to give the same results, now and later."""
        if self.formula is not None:
            return listing(self.formula)
        return self if self.nanoseconds else object()  # In Python it reads its variables afresh.

    def warn_if_slow(self, about: Any) -> None:
        """Say why it could not be compiled, if it could not."""
        if self.slow_because:
            warn_once(about, " or ".join(dict.fromkeys(self.names)), self.slow_because)

    def explain(self, place: str) -> BaseException | None:
        """Return what went wrong when compiled code asked Python, if anything did."""
        failure, self.failure = self.failure, None
        return failure.at(place) if isinstance(failure, FaultError) else failure

    def reads(self, array: int) -> set[int]:
        """Return the rows of an argument that its formula uses."""
        inputs = [symbol.detail for symbol in in_order(self.formula or ()) if symbol.operation == "input"]
        return {row for slot, row in inputs if slot == array}

    def _arrays(self, points: Sequence[Array]) -> list[Array]:
        columns = [np.array(each.T, float, order="C") for each in points]
        return [np.zeros((1, 0)), *columns, np.empty((len(self.names), len(points[0])))]

    def __call__(self, *points: Array) -> Array:
        """Return the results (points, outputs) for arguments (points, rows)."""
        arrays = self._arrays(points)
        if len(points[0]) and call_from_python(self.entry.address, arrays):
            for lane in self._unanswered(arrays[OUT]):
                try:
                    arrays[OUT][:, lane] = self._results([each[:, lane] for each in arrays[P:OUT]])
                except FaultError as fault:
                    raise fault.at(f"at x = {arrays[X][:, lane]}") from fault.__cause__
        return arrays[OUT].T

    def _ask_python(self, table: int) -> int:
        arrays = arrays_at(table, OUT + 1)
        arrays[OUT] = arrays[OUT][: len(self.names)]
        lanes = self._unanswered(arrays[OUT])
        arrays[OUT][:, lanes] = np.nan  # So they stay if this fails.
        try:
            for lane in lanes:
                arrays[OUT][:, lane] = self._results([each[:, lane] for each in arrays[P:OUT]])
        except BaseException as error:  # It cannot cross compiled code.
            self.failure = error
        return 0

    def _unanswered(self, results: Array) -> Any:
        """Return the lanes whose results (outputs, lanes) are not finite, unless all are inf: that is an overflow."""
        answered = np.isfinite(results).all(axis=0)
        return np.flatnonzero(~answered & ~(results == self._overflow).all(axis=0)).tolist()

    def _results(self, point: Sequence[Array]) -> Array:
        """Call the function in Python. Results that are not finite are a fault, unless they come of an overflow."""
        overflowed = np.full(len(self.names), self._overflow)
        try:
            with np.errstate(all="ignore"):
                results: Array = np.asarray(self.function(*point), float)
        except OverflowError:
            return overflowed
        except FaultError:
            if self._overflows(point):  # As in math.sin(inf).
                return overflowed
            raise
        if not self._unanswered(results[:, None]):
            return results
        runs_away = self._overflow == math.inf and np.isinf(results[:-1]).any() and not np.isnan(results).any()
        if runs_away or self._overflows(point):
            return overflowed
        row = int(np.argmin(np.isfinite(results)))
        raise FaultError(self.names[row], "returned NaN" if np.isnan(results[row]) else "returned inf")

    def _overflows(self, point: Sequence[Array]) -> bool:
        try:
            with np.errstate(all="ignore", over="raise"):
                self.function(*point)
        except (FloatingPointError, OverflowError, FaultError) as error:
            return not isinstance(error, FaultError)
        return False
