"""How pgenvs compiles: one set of flags, a disk cache that cannot go stale, and calls by address.

The simulator reaches a plant through the address of its compiled functions. So the simulator compiles
once for all plants, and stays in Numba's disk cache, which misses when a function is an argument.
"""

import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
from numba import types
from numba.extending import overload

from .intrinsics import by_name

F = TypeVar("F", bound=Callable[..., Any])

# "contract" alone: it allows fused multiply-add and leaves NaN, inf and the order of sums as written.
FLAGS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy"}
# Kernels get their memory from the caller. They must not count references: the views of `intrinsics.py` own
# nothing, and counting on them corrupts the heap.
KERNEL_FLAGS = FLAGS | {"_nrt": False}

BLOCK_SIGNATURE = types.int64(types.CPointer(types.int64))


@functools.cache
def _imports(path: Path) -> frozenset[Path]:
    """Return the files of this package that a file imports."""
    found = set()
    for dots, module, names in re.findall(
        r"^from (\.+)([\w.]*) import \(?([\w, \n]+?)\)?$", path.read_text("utf-8"), re.M
    ):
        place = path.parents[len(dots) - 1].joinpath(*module.split("."))
        found |= {place.with_suffix(".py"), *(place / f"{name.strip()}.py" for name in names.split(","))}
    return frozenset(each for each in found if each.is_file())


@functools.cache
def _digest(path: Path) -> str:
    """Hash a file, and every file from which a callee or a constant could reach its kernels."""
    reached, waiting = set(), {path}
    while waiting:
        reached |= waiting
        waiting = {each for source in waiting for each in _imports(source)} - reached
    return hashlib.sha256(b"".join(each.read_bytes() for each in sorted(reached))).hexdigest()[:10]


def _cached(compiler: Callable[..., Any], function: Any, **flags: Any) -> Any:
    # Numba names its cache files after the function, and would not notice a change in a callee's file.
    function = FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__)
    function.__qualname__ = f"{function.__name__}_{_digest(Path(function.__code__.co_filename))}"
    try:
        return compiler(cache=True, **flags)(function)
    except RuntimeError:  # No folder is writable.
        return compiler(**flags)(function)


def kernel(function: F) -> F:
    """Compile a function that Python calls. It releases the GIL and cannot allocate."""
    return cast(F, _cached(numba.njit, function, nogil=True, no_cfunc_wrapper=True, **KERNEL_FLAGS))


def unchecked(function: F, *examples: Any) -> F:
    """Return a kernel's code for arguments of exactly these types, without Numba's dispatch on them.

    That saves up to a microsecond a call. It is only for arrays that we made ourselves.
    """
    return cast(F, cast(Any, function).compile(tuple(map(numba.typeof, examples))))


def helper(function: F) -> F:
    """Compile a function that only other kernels call."""
    return cast(F, numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **KERNEL_FLAGS)(function))


def inline(function: F) -> F:
    """Compile a small helper into its callers, so that their loops over lanes vectorise."""
    flags = KERNEL_FLAGS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, numba.njit(forceinline=True, **flags)(function))


def written_in(function: F) -> F:
    """Return a plain function in the form that is written into the kernels that call it, before they compile."""
    return cast(F, numba.njit(inline="always")(function))


def in_kernels(original: Callable[..., Any]) -> Callable[[F], F]:
    """Have kernels call the decorated function in place of one that would allocate."""

    def decorate(function: F) -> F:
        overload(original, jit_options=KERNEL_FLAGS, strict=False)(lambda *_: function)
        return function

    return decorate


@functools.cache
def _block_function(function: Callable[..., int]) -> Any:
    return _cached(functools.partial(numba.cfunc, BLOCK_SIGNATURE), function, **KERNEL_FLAGS)


def address_of(function: Callable[..., int]) -> int:
    """Compile a block function (see `table.py`), and return where it lives in this process."""
    return int(_block_function(function).address)


def routine(*argument_types: Any) -> Callable[[F], F]:
    """Compile a large helper now and once, and have kernels call it by name. It must return a whole number.

    Numba copies an ordinary helper into each caller and optimises it there again, which for these would
    double the time to the first step on a new install.
    """

    def decorate(function: F) -> F:
        signature = types.int64(*argument_types)
        compiled = _cached(functools.partial(numba.cfunc, signature), function, **KERNEL_FLAGS)
        return cast(F, by_name(f"{function.__module__}.{function.__name__}", compiled, signature))

    return decorate
