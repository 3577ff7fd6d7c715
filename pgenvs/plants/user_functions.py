"""Turn a user's f, g and cost into lane functions: compiled if Numba can, called in Python if not."""

import functools
import inspect
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import cloudpickle
import numba
import numpy as np

from ..checks import Array
from ..kernels.jit import FLAGS, LANE_SIGNATURE
from .base import REASONS

NAMES = ("f", "g", "cost")
_F, _G, _COST = 0, 4, 8
_RAISED, _SHAPE, _NAN = 1, 2, 3
_PROBLEMS = {_RAISED: "raised an exception", _SHAPE: "returned the wrong shape", _NAN: "returned NaN"}

Function = Callable[..., Any]


def _store(result: Any, out: Array, lane: int, infinite_is_fine: bool) -> int:
    values = np.atleast_1d(np.asarray(result))
    if values.ndim != 1 or len(values) != len(out):
        return _SHAPE
    for row in range(len(out)):
        out[row, lane] = values.flat[row]
        if np.isnan(out[row, lane]) or not (infinite_is_fine or np.isfinite(out[row, lane])):
            return _NAN
    return 0


def _loops(f: Function, g: Function, cost: Function, wrap: Function) -> tuple[Function, Function]:
    """Return the step and the sensor over a block of lanes. p holds the noise factors of w, then of e."""
    store = wrap(_store)
    with_w, with_e = takes(f, 3), takes(g, 2)
    plain_f, plain_g, cost = wrap(f), wrap(g), wrap(cost)
    f = plain_f if with_w else wrap(lambda x, u, w: plain_f(x, u))
    g = plain_g if with_e else wrap(lambda x, e: plain_g(x))

    def step(p: Array, x: Array, u: Array, z: Array, out: Array) -> int:
        n, size = len(x), int(p[1])
        w = p[2 : 2 + size * size].reshape(size, size) @ z[:size]
        for i in range(x.shape[1]):
            # Copies, because the user's functions may write to their arguments.
            status = store(cost(x[:, i].copy(), u[:, i].copy()), out[n : n + 1], i, False)
            if status:
                return _COST + int(status) + REASONS * i
            status = store(f(x[:, i].copy(), u[:, i].copy(), w[:, i].copy()), out[:n], i, True)
            if status:
                return _F + int(status) + REASONS * i
        return 0

    def observe(p: Array, x: Array, u: Array, z: Array, y: Array) -> int:
        skip = int(p[1])
        e = p[2 + skip * skip :].reshape(len(z) - skip, len(z) - skip) @ z[skip:]
        for i in range(x.shape[1]):
            status = store(g(x[:, i].copy(), e[:, i].copy()), y, i, False)
            if status:
                return _G + int(status) + REASONS * i
        return 0

    return step, observe


def takes(function: Function, arguments: int) -> bool:
    """Say whether a function accepts this many positional arguments."""
    try:
        inspect.signature(function).bind(*range(arguments))
    except TypeError:
        return False
    return True


def _guarded(loop: Function, name: int) -> Function:
    def guarded(p: Array, x: Array, u: Array, z: Array, out: Array) -> int:
        try:
            return int(loop(p, x, u, z, out))
        except Exception:
            return name + _RAISED

    return guarded


@functools.lru_cache(maxsize=16)
def _compiled(functions: tuple[Function, Function, Function], constants: bytes) -> tuple[Any, ...] | None:
    """Numba freezes the variables that a function reads, so their values are part of the cache's key."""

    def wrap(function: Function) -> Any:
        return numba.njit(boundscheck=True, **FLAGS)(getattr(function, "py_func", function))

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", numba.NumbaWarning)
            loops = zip(_loops(*functions, wrap), (_F, _G), strict=True)
            return tuple(numba.cfunc(LANE_SIGNATURE, **FLAGS)(_guarded(wrap(loop), name)) for loop, name in loops)
    except Exception:  # Numba has many ways to say that it does not support some Python.
        return None


_LIVE: "weakref.WeakValueDictionary[int, UserFunctions]" = weakref.WeakValueDictionary()


def _in_python(which: int, p: Array, x: Array, u: Array, z: Array, out: Array) -> int:
    functions = _LIVE[int(p[0])]
    try:
        with np.errstate(all="ignore"):
            return int(functions.loops[which](p, x, u, z, out))
    except BaseException as error:  # It cannot cross compiled code, so `explain` raises it later.
        functions.error = error
        return (_F, _G)[which] + _RAISED


@functools.cache
def _callback(which: int) -> Any:
    def leave(p: Array, x: Array, u: Array, z: Array, out: Array) -> int:
        with numba.objmode(status="int64"):
            status = _in_python(which, p, x, u, z, out)
        return status

    # Object mode cannot sit in a C callback itself.
    compiled = numba.njit(LANE_SIGNATURE)(leave)
    return numba.cfunc(LANE_SIGNATURE)(lambda p, x, u, z, out: compiled(p, x, u, z, out))


class UserFunctions:
    """The lane functions of one user-defined plant.

    Attributes:
        handle: Goes first in the plant's parameters, so that a call back into Python finds this object.
    """

    def __init__(self, f: Function, g: Function, cost: Function, compile: bool) -> None:
        self.loops = _loops(f, g, cost, lambda function: function)
        self.error: BaseException | None = None
        self.handle = id(self)
        _LIVE[self.handle] = self
        plain = [getattr(function, "py_func", function) for function in (f, g, cost)]
        fast = None
        if compile and all(map(inspect.isfunction, plain)):
            read = [
                value
                for function in plain
                for known in inspect.getclosurevars(function)[:2]
                for value in known.values()
            ]
            if not any(isinstance(value, list | dict | set) for value in read):
                constants = [value for value in read if isinstance(value, int | float | tuple | np.ndarray | np.number)]
                fast = _compiled((f, g, cost), cloudpickle.dumps(constants))
        self.compiled = fast is not None
        self.step, self.observe = fast or (_callback(0), _callback(1))

    def explain(self, reason: int, place: str) -> Exception:
        """Return the error for a lane function's status."""
        cause, self.error = self.error, None
        if cause is not None and not isinstance(cause, Exception):
            raise cause
        name = "f or cost" if reason == _F + _RAISED else NAMES[reason // 4]
        problem = _PROBLEMS[reason % 4] + (" or inf" if reason % 4 == _NAN and name != "f" else "")
        hint = " Pass compile=False to see it." if reason % 4 == _RAISED and cause is None else ""
        error = ValueError(f"Your {name} {problem} {place}{f': {cause!r}' if cause else ''}.{hint}")
        error.__cause__ = cause
        return error
