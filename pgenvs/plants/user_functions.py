"""Turn a user's f, g and cost into lane functions: compiled if Numba can, called in Python if not."""

import functools
import inspect
import warnings
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numba
import numpy as np

from ..checks import Array
from ..fingerprint import Fingerprint
from ..kernels.jit import FLAGS, LANE_SIGNATURE
from .base import REASONS

NAMES = ("f", "g", "cost")
_F, _G, _COST = 0, 4, 8
_RAISED, _SHAPE, _NAN = 1, 2, 3
_PROBLEMS = {_RAISED: "raised an exception", _SHAPE: "returned the wrong shape", _NAN: "returned NaN"}
# An optional last parameter is the noise only if it has such a name, and is 0 or None.
# A required one is the noise unless its name says that it is time.
_NOISE_NAMES = ("w", "e", "v", "noise", "disturbance")
_TIME_NAMES = ("t", "dt", "h", "ts", "tau", "delta_t", "time", "timestep", "time_step", "step", "period", "params")
# What a sensor reads where it overflows.
_LARGEST_READING = 1e30

Function = Callable[..., Any]


def takes_noise(name: str, function: Function) -> bool:
    """Say whether f has a parameter for w after (x, u), or g one for e after x."""
    before = 2 if name == "f" else 1
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # A built-in, such as np.sin.
        return False
    if any(each.kind is each.VAR_POSITIONAL for each in parameters):
        return True
    positional = [
        each for each in parameters if each.kind is not each.KEYWORD_ONLY and each.kind is not each.VAR_KEYWORD
    ]
    required = [each.name for each in positional if each.default is each.empty]
    like_an_ode = len(required) > before and required[0] == "t" and required[1] in ("x", "y")
    timed = any(each.lower() in _TIME_NAMES for each in required[before:])
    if len(positional) < before or len(required) > before + 1 or timed or like_an_ode:
        expected = "f(x, u) or f(x, u, w)" if name == "f" else "g(x) or g(x, e)"
        raise ValueError(
            f"{name} must be {expected}; got {name}({', '.join(each.name for each in positional)}). "
            "Give any other parameter a default, or bind it with a lambda."
        )
    if len(required) > before or len(positional) == before:
        return len(required) > before
    last = positional[before]
    return last.name.lower() in _NOISE_NAMES and (last.default is None or not np.any(last.default))


def _store(result: Any, out: Array, lane: int) -> int:
    values = np.atleast_1d(np.asarray(result))
    if values.ndim != 1 or len(values) != len(out):
        return _SHAPE
    status = 0
    for row in range(len(out)):
        out[row, lane] = values.flat[row]
        status = status if np.isfinite(out[row, lane]) else _NAN
    return status


def _uniform(f: Function, g: Function, cost: Function, wrap: Function) -> tuple[Function, ...]:
    """Return f(x, u, w), g(x, e) and cost(x, u), whether or not the user's take their noise."""
    plain_f, plain_g = wrap(f), wrap(g)
    return (
        plain_f if takes_noise("f", f) else wrap(lambda x, u, w: plain_f(x, u)),
        plain_g if takes_noise("g", g) else wrap(lambda x, e: plain_g(x)),
        wrap(cost),
    )


def _loops(functions: tuple[Function, ...], wrap: Function, overflows: Function) -> tuple[Function, Function]:
    """Return the step and the sensor over a block of lanes. p holds a handle, and the noise factors of w and e."""
    (f, g, cost), store = functions, wrap(_store)

    def step(p: Array, x: Array, u: Array, z: Array, out: Array) -> int:
        n, size = len(x), int(p[1])
        w = p[2 : 2 + size * size].reshape(size, size) @ z[:size]
        for i in range(x.shape[1]):
            if out[n, i]:  # The lane has frozen.
                continue
            # Copies, because the user's functions may write to their arguments.
            which, status = _COST, store(cost(x[:, i].copy(), u[:, i].copy()), out[n : n + 1], i)
            if not status:
                which, status = _F, store(f(x[:, i].copy(), u[:, i].copy(), w[:, i].copy()), out[:n], i)
            if status == _NAN and (
                (which == _F and not np.isnan(out[:n, i]).any())
                or overflows(p[0], which, x[:, i].copy(), u[:, i].copy(), w[:, i].copy())
            ):
                out[0, i] = np.inf  # It has run away, so the engine will freeze it.
            elif status:
                return which + int(status) + REASONS * i
        return 0

    def observe(p: Array, x: Array, u: Array, z: Array, y: Array) -> int:
        skip = int(p[1])
        e = p[2 + skip * skip :].reshape(len(z) - skip, len(z) - skip) @ z[skip:]
        for i in range(x.shape[1]):
            status = store(g(x[:, i].copy(), e[:, i].copy()), y, i)
            if status == _NAN and overflows(p[0], _G, x[:, i].copy(), e[:, i].copy(), e[:, i].copy()):
                y[:, i] = _LARGEST_READING
            elif status:
                return _G + int(status) + REASONS * i
        return 0

    return step, observe


_LIVE: "weakref.WeakValueDictionary[int, UserFunctions]" = weakref.WeakValueDictionary()


def _overflows(handle: float, which: int, x: Array, second: Array, third: Array) -> bool:
    """Call a function again in Python, and say whether an overflow is why it gave no finite result."""
    return _overflows_at(_LIVE[int(handle)].functions[which // 4], (x, second, third)[: 3 if which == _F else 2])


def _overflows_at(function: Function, arguments: tuple[Array, ...]) -> bool:
    try:
        with np.errstate(all="ignore", over="raise"):
            function(*arguments)
    except (FloatingPointError, OverflowError):
        return True
    except Exception:  # Python raises where compiled code gives NaN, as in math.sqrt(-1).
        return False
    return False


def _overflows_from_compiled(handle: float, which: int, x: Array, second: Array, third: Array) -> bool:
    with numba.objmode(answer="boolean"):
        answer = _overflows(handle, which, x, second, third)
    return answer


def _nan_on_overflow(function: Function, size: int) -> Function:
    """Python's math module raises where compiled code overflows."""

    def guarded(*arguments: Array) -> Any:
        try:
            return function(*arguments)
        except OverflowError:
            return np.full(size, np.nan)
        except ValueError:  # As in math.sin(inf).
            if not _overflows_at(function, arguments):
                raise
            return np.full(size, np.nan)

    return guarded


def _guarded(loop: Function, name: int) -> Function:
    def guarded(p: Array, x: Array, u: Array, z: Array, out: Array) -> int:
        try:
            return int(loop(p, x, u, z, out))
        except Exception:
            return name + _RAISED

    return guarded


@dataclass(frozen=True)
class _Source:
    """Numba freezes whatever a function reads, so compiled code is known by a digest of all that."""

    digest: str
    functions: tuple[Function, Function, Function] = field(compare=False)


@functools.cache
def _compiled_overflows() -> Any:
    return numba.njit(_overflows_from_compiled)


@functools.lru_cache(maxsize=16)
def _compiled(source: _Source) -> tuple[Any, ...] | None:
    def wrap(function: Function) -> Any:
        return numba.njit(boundscheck=True, **FLAGS)(getattr(function, "py_func", function))

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", numba.NumbaWarning)
            loops = zip(_loops(_uniform(*source.functions, wrap), wrap, _compiled_overflows()), (_F, _G), strict=True)
            return tuple(numba.cfunc(LANE_SIGNATURE, **FLAGS)(_guarded(wrap(loop), name)) for loop, name in loops)
    except Exception:  # Numba has many ways to say that it does not support some Python.
        return None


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

    def __init__(self, f: Function, g: Function, cost: Function, states: int, outputs: int, compile: bool) -> None:
        def as_it_is(function: Function) -> Function:
            return function

        self.functions = _uniform(f, g, cost, as_it_is)
        guarded = tuple(map(_nan_on_overflow, self.functions, (states, outputs, 1)))
        self.loops = _loops(guarded, as_it_is, _overflows)
        self.error: BaseException | None = None
        self.handle = id(self)
        _LIVE[self.handle] = self
        fast = None
        if compile and all(inspect.isfunction(getattr(each, "py_func", each)) for each in (f, g, cost)):
            read = Fingerprint(f, g, cost)
            fast = None if read.changeable else _compiled(_Source(read.digest, (f, g, cost)))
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
