"""Everything that a user's code reads, so that no cache outlives a change to any of it."""

import contextlib
import functools
import hashlib
import inspect
import re
import sys
from collections.abc import Iterator
from types import CodeType, ModuleType
from typing import Any

import numpy as np

_ATOMS = (bool, int, float, complex, str, bytes, type(None))


def is_users_own(module: str | None) -> bool:
    """Say whether a module is the user's own file, which other machines will not have."""
    if module is None or module == "__main__" or module not in sys.modules:  # Also code that was sent by value.
        return True
    path = getattr(sys.modules[module], "__file__", None)
    return bool(path and module.partition(".")[0] != "pgenvs" and not path.startswith((sys.prefix, sys.base_prefix)))


def codes_of(code: CodeType) -> Iterator[CodeType]:
    """Yield a function's code, and that of the functions and comprehensions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_of(constant)


class Fingerprint:
    """A walk from some values, through the user's own functions, classes and modules, to all that they name.

    Attributes:
        modules: The user's own modules on the way.
        changeable: The first thing that it met which is meant to be changed in place, such as "dict"; else "".
    """

    def __init__(self, *values: Any) -> None:
        self.modules: set[str] = set()
        self.changeable = ""
        self._hash = hashlib.sha256()
        self._seen: dict[Any, Any] = {}
        self._visit(values, ())

    @property
    def digest(self) -> str:
        """Text that changes whenever any of it does."""
        return self._hash.hexdigest()[:16]

    def _add(self, text: Any) -> None:
        self._hash.update(f"{text!r};".encode())

    def _note(self, value: Any, changeable: bool) -> None:
        self.changeable = self.changeable or changeable * type(value).__name__

    def _visit(self, value: Any, names: tuple[str, ...]) -> None:
        """Add a value. `names` are those in the code that reads it, and so the attributes that it may take."""
        value = value.py_func if inspect.isfunction(getattr(value, "__dict__", {}).get("py_func")) else value
        if isinstance(value, _ATOMS):
            return self._add(value)
        if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
            return self._add((value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).digest()))
        key = (id(value), names if isinstance(value, ModuleType) else ())
        if key in self._seen:
            return self._add(self._seen[key][0])
        if not isinstance(value, tuple):  # Whether two equal tuples are one object is an accident.
            self._seen[key] = len(self._seen), value  # The value keeps its id in use.
        self._add(type(value).__name__)
        for part, reads in self._parts(value, names):
            self._visit(part, reads)
        return None

    def _parts(self, value: Any, names: tuple[str, ...]) -> Iterator[tuple[Any, tuple[str, ...]]]:
        parts: Any
        if isinstance(value, tuple | list | dict | set | frozenset):
            self._note(value, isinstance(value, list | dict | set))
            ordered = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
            parts = [each for pair in value.items() for each in pair] if isinstance(value, dict) else ordered
        elif isinstance(value, functools.partial):
            parts = [value.func, value.args, tuple(value.keywords.items())]
        elif inspect.ismethod(value):
            parts = [value.__func__, value.__self__]
        elif isinstance(value, ModuleType):
            own = is_users_own(value.__name__)
            self.modules |= {value.__name__} if own else set()
            found = [vars(value)[name] for name in names if name in vars(value)]
            parts = [value.__name__, *(each for each in found if own or isinstance(each, (*_ATOMS, np.ndarray)))]
        elif inspect.isfunction(value) and is_users_own(value.__module__):
            self.modules.add(value.__module__)
            codes = list(codes_of(value.__code__))
            names = tuple(dict.fromkeys(name for code in codes for name in code.co_names))
            parts = [(code.co_code, tuple(c for c in code.co_consts if not isinstance(c, CodeType))) for code in codes]
            parts += [names, value.__defaults__, tuple((value.__kwdefaults__ or {}).items())]
            parts += [value.__globals__[name] for name in names if name in value.__globals__]
            for cell in value.__closure__ or ():
                with contextlib.suppress(ValueError):  # It is not filled yet.
                    parts.append(cell.cell_contents)
        elif inspect.isclass(value) and is_users_own(value.__module__):
            self.modules.add(value.__module__)
            members = {
                k: v for k, v in vars(value).items() if not k.startswith(("__", "_abc")) or inspect.isfunction(v)
            }
            parts = [value.__name__, value.__bases__, tuple(members.items())]
        elif isinstance(value, staticmethod | classmethod | property):
            parts = [value.fget if isinstance(value, property) else value.__func__]
        elif inspect.isclass(value) or inspect.isroutine(value):
            parts = [getattr(value, "__module__", ""), getattr(value, "__qualname__", "")]
        elif is_users_own(type(value).__module__) or type(value).__name__.endswith("Namespace"):
            self._note(value, not getattr(getattr(value, "__dataclass_params__", None), "frozen", False))
            slots = [name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ())]
            parts = [
                type(value),
                tuple(getattr(value, "__dict__", {}).items()),
                *(getattr(value, n, None) for n in slots),
            ]
        else:
            parts = [re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))]
        return ((part, names) for part in parts)
