"""Run ordinary Python on symbols: NumPy's arrays and functions, the math module, `if`, and loops that wait."""

import contextvars
import functools
import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from types import MethodType, ModuleType
from typing import Any

import numpy as np

from . import symbols
from .rebinding import rebound
from .symbols import OPERATIONS, Loop, Symbol, Value

Function = Callable[..., Any]

# A function with `if` is run once for each way through it.
MOST_PATHS = 64
# A longer formula takes seconds to compile. It comes from large matrices, which Numba's BLAS serves better.
MOST_OPERATIONS = 20_000


class TooLongError(Exception):
    """The formula would have too many operations, or too many branches."""


class _Undecided(BaseException):
    """An `if` has met a symbol. A user's `except Exception` must not catch this."""


# While a function is traced: the way that each condition met so far goes on this path.
_PATH: contextvars.ContextVar[Iterator[bool] | None] = contextvars.ContextVar("path", default=None)
_LOOPS = itertools.count(1)


def _decide(condition: Symbol) -> bool:
    decision = next(_PATH.get() or iter(()), None)
    if decision is None:
        raise _Undecided(condition)
    return decision


def both_ways(function: Callable[[], Iterable[Value]]) -> list[Value]:
    """Run a function of symbols down every branch, and join its results with `where`.

    A branch that raises gives NaN, so that the function is asked again in Python if a lane ever goes there.
    """
    paths, errors = itertools.count(1), []

    def explore(decisions: tuple[bool, ...]) -> list[Value] | None:
        token = _PATH.set(iter(decisions))
        try:
            return [each if isinstance(each, Symbol) else float(each) for each in function()]
        except _Undecided as undecided:
            condition = undecided.args[0]
        except (IndexError, ValueError, ArithmeticError) as error:
            errors.append(error)
            return None
        finally:
            _PATH.reset(token)
        if next(paths) >= MOST_PATHS:
            raise TooLongError(f"there are over {MOST_PATHS} ways through its branches")
        yes, no = explore((*decisions, True)), explore((*decisions, False))
        missing = [math.nan] * len(yes or no or ())
        return [symbols.where(condition, *pair) for pair in zip(yes or missing, no or missing, strict=True)] or None

    results = explore(())
    if results is None:
        raise errors[0]
    return results


def is_tracing() -> bool:
    """Say whether the caller is being run on symbols."""
    return _PATH.get() is not None


def iterate(body: Function, state: Any, most: int, *fixed: Any) -> Any:
    """Repeat `state, done = body(state, *fixed)` until it is done, at most `most` times, and return the state.

    This is a loop that many lanes can share, although they need different numbers of turns. The state is flat.
    """
    return (_iterate_symbols if is_tracing() else iterate_numbers)(body, state, most, *fixed)


def iterate_numbers(body: Function, state: Any, most: int, *fixed: Any) -> Any:
    """`iterate`, on plain numbers."""
    now = np.asarray(state) * 1.0
    for _ in range(most):
        following, done = body(now, *fixed)
        now = np.asarray(following) * 1.0
        if done:
            break
    return now


def _iterate_symbols(body: Function, state: Any, most: int, *fixed: Any) -> Any:
    level = next(_LOOPS)
    carried = tuple(Symbol("carried", detail=index, level=level) for index in range(len(state)))

    def once() -> list[Value]:
        following, done = body(as_symbols(carried), *fixed)
        return [*following, done]

    *following, done = both_ways(once)
    start = [each if isinstance(each, Symbol) else float(each) for each in state]
    return as_symbols(symbols.loop(start, Loop(carried, tuple(following), done, most)))


def trace(function: Function, arrays: dict[int, int]) -> list[Value]:
    """Return the formula of a function of flat arrays. `arrays` maps each one's place in the table to its length."""
    inputs = [[Symbol("input", detail=(array, row)) for row in range(rows)] for array, rows in arrays.items()]
    on_symbols = rebound(function, _for_symbols)
    outputs = both_ways(lambda: on_symbols(*map(as_symbols, inputs)))
    if len(symbols.listing(outputs)) > MOST_OPERATIONS:
        raise TooLongError(f"it has over {MOST_OPERATIONS:,} operations")
    return outputs


# NumPy on symbols.


class Symbols(np.ndarray[Any, Any]):
    """An array of symbols and numbers."""

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        plain = [np.asarray(each, object) for each in inputs]
        if ufunc is np.matmul:
            if plain[0].size * plain[1].size > MOST_OPERATIONS * plain[0].shape[-1]:
                raise TooLongError("it multiplies large matrices")
        elif ufunc.__name__ in OPERATIONS:
            ufunc = np.frompyfunc(OPERATIONS[ufunc.__name__], ufunc.nin, 1, identity=ufunc.identity)
            options = options | ({"dtype": object} if "dtype" in options else {})
        else:
            raise TypeError(f"np.{ufunc.__name__} has no formula")
        with np.errstate(all="ignore"):
            result = getattr(ufunc, method)(*plain, **options)
        if out is not None:
            out[0][...] = result
        return as_symbols(result) if out is None else out[0]

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        result = _FUNCTIONS.get(function, function._implementation)(*arguments, **options)
        return as_symbols(result) if isinstance(result, np.ndarray) and result.dtype == object else result

    def astype(self, *arguments: Any, **options: Any) -> Any:
        return self.copy() if np.dtype(*arguments[:1]) == float else super().astype(*arguments, **options)


Symbol.__array_ufunc__ = Symbols.__array_ufunc__
Symbol.__array_function__ = Symbols.__array_function__
Symbol.__bool__ = _decide


def as_symbols(values: Any) -> Any:
    """Return an array as `Symbols`, and a single value as it is."""
    array = np.asarray(values, object)
    return array.view(Symbols) if array.ndim else array.item()


def _where(*arguments: Any) -> Any:
    return np.frompyfunc(symbols.where, 3, 1)(*(np.asarray(each, object) for each in arguments))


def _clip(x: Any, a_min: Any = None, a_max: Any = None) -> Any:
    x = x if a_min is None else np.maximum(x, a_min)
    return x if a_max is None else np.minimum(x, a_max)


def _solve(A: Any, b: Any) -> Any:
    """Gaussian elimination, in which each lane picks its own pivots."""
    n, shape = len(A), np.shape(b)
    M = as_symbols(np.hstack([np.asarray(A, object), np.asarray(b, object).reshape(n, -1)]))
    for k in range(n):
        for row in range(k + 1, n):
            larger = abs(M[row, k]) > abs(M[k, k])
            M[k], M[row] = _where(larger, M[row], M[k]), _where(larger, M[k], M[row])
        M[k] = M[k] * symbols.divide(1, M[k, k])
        for row in {*range(n)} - {k}:
            M[row] = M[row] - M[row, k] * M[k]
    return M[:, n:].reshape(shape)


def _interp(x: Any, xp: Any, fp: Any) -> Any:
    result = fp[0] + 0 * x
    for left, right, low, high in zip(xp, xp[1:], fp, fp[1:], strict=False):
        result = _where(x >= right, high, _where(x > left, low + (high - low) / (right - left) * (x - left), result))
    return result


_FUNCTIONS: dict[Function, Function] = {
    np.where: _where,
    np.clip: _clip,
    np.interp: _interp,
    np.polyval: lambda coefficients, x: functools.reduce(lambda total, each: total * x + each, coefficients, 0.0),
    np.linalg.norm: lambda x: np.sqrt(np.sum(x * x)),
    np.linalg.solve: _solve,
    np.linalg.inv: lambda A: _solve(A, np.eye(len(A))),
}


# What cannot be told about symbols is replaced, in a copy of the function that calls it.


def _converter(function: Function) -> Function:
    def convert(values: Any, dtype: Any = None, **options: Any) -> Any:
        if dtype not in (None, float, _Float, np.float64):
            return function(values, dtype, **options)
        array = function(values, **options)
        return array.view(Symbols) if array.dtype == object else function(array, dtype)

    return convert


def _constructor(function: Function) -> Function:
    def construct(*arguments: Any, **options: Any) -> Any:
        array = function(*arguments, **options)
        return array.astype(object).view(Symbols) if array.dtype in (float, object) else array

    return construct


def _unless_numbers(plain: Function, symbolic: Function) -> Function:
    def choose(*arguments: Any, **options: Any) -> Any:
        given = arguments[0] if len(arguments) == 1 and isinstance(arguments[0], list | tuple | Symbols) else arguments
        return (
            symbolic(*given, **options)
            if any(isinstance(each, Symbol) for each in given)
            else plain(*arguments, **options)
        )

    return choose


_MATH_NAMES = {"asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2", "pow": "power"}
_MATH_NAMES |= {name: name for name in OPERATIONS if hasattr(math, name) and name != "remainder"}
_REPLACED: dict[Any, Function] = {
    **{getattr(math, name): _unless_numbers(getattr(math, name), OPERATIONS[own]) for name, own in _MATH_NAMES.items()},
    **{function: _converter(function) for function in (np.array, np.asarray)},
    **{function: _constructor(function) for function in (np.zeros, np.ones, np.eye)},
    np.empty: _constructor(np.zeros),
    np.zeros_like: lambda array: as_symbols(np.zeros(np.shape(array))),
    np.empty_like: lambda array: as_symbols(np.zeros(np.shape(array))),
    max: _unless_numbers(max, lambda *values: functools.reduce(OPERATIONS["maximum"], values)),
    min: _unless_numbers(min, lambda *values: functools.reduce(OPERATIONS["minimum"], values)),
}


class _FloatType(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, float | Symbol)


class _Float(metaclass=_FloatType):
    """`float`, which leaves a symbol as it is."""

    dtype = np.dtype(float)

    def __new__(cls, value: Any = 0.0) -> Any:
        return value if isinstance(value, Symbol) else float(value)


_BY_ID = {id(old): new for old, new in (_REPLACED | {float: _Float}).items()}


class _Module:
    """A module whose contents are made fit for symbols."""

    def __init__(self, module: ModuleType, rebind: Function) -> None:
        self._module, self._rebind = module, rebind

    def __getattr__(self, name: str) -> Any:
        return _for_symbols(getattr(self._module, name), self._rebind)


def _for_symbols(value: Any, rebind: Function) -> Any:
    if isinstance(value, ModuleType):
        return _Module(value, rebind)
    if hasattr(type(value), "for_symbols"):
        return value.for_symbols(rebind)
    if isinstance(value, functools.partial):
        return functools.partial(_for_symbols(value.func, rebind), *value.args, **value.keywords)
    if inspect.ismethod(value):
        return MethodType(rebind(value.__func__), value.__self__)
    return _BY_ID.get(id(value)) or rebind(value)
