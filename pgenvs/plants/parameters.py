"""A plant's named parameters: their checks, their ranges, and the plant that one lane sees."""

import dataclasses
import functools
import inspect
import math
from collections import namedtuple
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any

from .. import checks
from ..checks import Array
from ..kernels.rebinding import Function

Positive = Annotated[float, "above 0"]
NonNegative = Annotated[float, "at least 0"]
Ranges = dict[str, tuple[float, float]]

# For each annotation of a number, also as text: its lowest value, and whether it must lie above that.
_LOWEST: list[tuple[tuple[Any, str], float, bool]] = [
    ((float, "float"), -math.inf, False),
    ((NonNegative, "NonNegative"), 0.0, False),
    ((Positive, "Positive"), 0.0, True),
]


def checked_numbers(plant: Any) -> dict[str, float]:
    """Return the fields of a dataclass that are annotated as real numbers."""
    return {
        field.name: checks.number(field.name, getattr(plant, field.name), low, above=above)
        for field in dataclasses.fields(plant)
        for annotations, low, above in _LOWEST
        if field.type in annotations
    }


def checked_ranges(randomise: Any, names: Iterable[str]) -> Ranges:
    """Return the ranges of `randomise=`, in the order of the plant's parameters."""
    if not isinstance(randomise, Mapping):
        raise ValueError(
            f'randomise must give a range for each name, as in {{"mass": (0.5, 2)}}; got {randomise!r:.60}.'
        )
    names, ranges = list(names), {}
    for name, given in randomise.items():
        checks.choice("parameter in randomise:", name, names)
        ends = checks.real_array(f"The range of {name} in randomise", given)
        if ends.shape != (2,) or ends[0] > ends[1]:
            raise ValueError(f"The range of {name} in randomise must be (low, high), with low ≤ high; got {given}.")
        ranges[name] = ends.item(0), ends.item(1)
    return {name: ranges[name] for name in names if name in ranges}


def with_values(plant: Any, values: Mapping[str, Any], kind: type | None = None) -> Any:
    """Return a copy of a plant with other parameters, unchecked, since they may be symbols."""
    copy: Any = object.__new__(kind or type(plant))
    vars(copy).update({field.name: getattr(plant, field.name) for field in dataclasses.fields(plant)}, **values)
    return copy


@dataclass(frozen=True)
class LanePlant:
    """A function from a lane's row of drawn parameters to the plant that has them.

    Attributes:
        base: Methods of this class and its parents are ours, and take symbols as they are.
    """

    plant: Any
    base: type
    kind: type | None = None

    def __call__(self, drawn: Array) -> Any:
        return with_values(self.plant, dict(zip(self.plant.randomise, drawn, strict=True)), self.kind)

    def for_symbols(self, rebind: Function) -> "LanePlant":
        """Return the form that is traced, whose methods and properties are fit for symbols."""
        kind, members = type(self.plant), {}
        for parent in reversed([each for each in kind.__mro__ if each not in self.base.__mro__]):
            for name, member in vars(parent).items():
                if isinstance(member, property | functools.cached_property):
                    members[name] = property(rebind(member.fget if isinstance(member, property) else member.func))
                elif inspect.isfunction(member) and not name.startswith("__"):
                    members[name] = rebind(member)
        return replace(self, kind=type(kind.__name__, (kind,), members))

    def for_numba(self, rebind: Function) -> Any:
        """Return the form that Numba compiles. It gives a named tuple of the plant's numbers and strings."""
        values = {name: value for name, value in vars(self.plant).items() if isinstance(value, int | float | str)}
        sources = {name: repr(value) for name, value in values.items() if not name.startswith("_")}
        sources |= {name: f"drawn[{row}]" for row, name in enumerate(self.plant.randomise)}
        scope = {"Plant": namedtuple("Plant", sources)}
        return rebind(eval(f"lambda drawn: Plant({', '.join(sources.values())})", scope))
