"""Copies of a function in which some of the names that it reads mean something else. The original is left alone."""

import builtins
import contextlib
import inspect
import sys
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

from ..fingerprint import codes_of

Function = Callable[..., Any]

# Their functions are called as they are.
_LIBRARIES = frozenset({"numpy", "scipy", "numba", "control", "torch", *sys.stdlib_module_names})


def _is_library(module: str | None) -> bool:
    return module is not None and (module.partition(".")[0] in _LIBRARIES or module.startswith(__package__))


def rebound(function: Function, swap: Callable[[Any, Function], Any], finish: Function = lambda copy: copy) -> Any:
    """Return a copy of a function, which calls copies of its helpers.

    Args:
        function: Anything. Only plain functions outside the libraries are copied.
        swap: `swap(value, rebind)` returns what to read in place of a value. `rebind` copies a function.
        finish: Applied to each copy.
    """
    copies: dict[int, Any] = {}

    def rebind(value: Any) -> Any:
        value = value.py_func if inspect.isfunction(getattr(value, "__dict__", {}).get("py_func")) else value
        if not inspect.isfunction(value) or _is_library(value.__module__):
            return value
        if id(value) not in copies:
            scope, cells = dict(value.__globals__), tuple(CellType() for _ in value.__closure__ or ())
            copy = FunctionType(value.__code__, scope, value.__name__, value.__defaults__, cells)
            copy.__kwdefaults__ = value.__kwdefaults__
            copies[id(value)] = finish(copy)
            visible = vars(builtins) | scope
            names = {name for code in codes_of(value.__code__) for name in code.co_names}
            scope.update({name: swap(visible[name], rebind) for name in names & visible.keys()})
            for cell, original in zip(cells, value.__closure__ or (), strict=True):
                with contextlib.suppress(ValueError):  # It is not filled yet.
                    cell.cell_contents = swap(original.cell_contents, rebind)
        return copies[id(value)]

    return swap(function, rebind)
