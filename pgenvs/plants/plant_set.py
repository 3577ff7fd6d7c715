"""Uncertainty: a list of linear plants, of which each episode draws one."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from .base import Dynamics
from .linear import LinearPlant
from .linear_dynamics import linear_dynamics

_SIZES = ("states", "inputs", "outputs")
_SHARED = ("gamma", "horizon", "criterion", "dt", "mask")


class PlantSet:
    """Equally likely plants, which may differ in their dynamics, sensors, noise, weights and start.

    Attributes:
        members: The plants. Their sizes, and whatever else they must share, are also this object's attributes.
    """

    def __init__(self, plants: Iterable[LinearPlant]) -> None:
        self.members = tuple(plants)
        if not self.members:
            raise ValueError("The list of plants is empty.")
        dt = next(filter(None, (plant.dt for plant in self.members)), None)
        self.members = tuple(p if p.dt or not dt else p.replace(dt=dt, sampled=True) for p in self.members)
        for index, plant in enumerate(self.members):
            for name in (*_SIZES, *_SHARED):
                its, first = getattr(plant, name), getattr(self.members[0], name)
                if its is not first and not np.array_equal(its, first):
                    raise ValueError(
                        f"The plants must have the same {'number of ' * (name in _SIZES)}{name}: "
                        f"plant[0] has {first!s:.60}, and plant[{index}] has {its!s:.60}."
                    )
        self.sees_state = all(plant.sees_state for plant in self.members)

    def __getattr__(self, name: str) -> Any:
        if name not in (*_SIZES, *_SHARED, "wiring", "signals"):
            raise AttributeError(f"A set of plants has no single {name}. Take one of its members.")
        return getattr(self.members[0], name)

    def __reduce__(self) -> tuple[Any, ...]:
        return PlantSet, (self.members,)

    def __repr__(self) -> str:
        return f"PlantSet({len(self.members):,} of {self.members[0]})"

    def recipe(self) -> list[dict[str, Any]]:
        """Return what `load_plant` takes to build this set again."""
        return [plant.recipe() for plant in self.members]

    def replace(self, **changes: Any) -> "PlantSet":
        """Return a copy with some arguments of every plant changed."""
        return PlantSet(plant.replace(**changes) for plant in self.members)

    @functools.cached_property
    def dynamics(self) -> Dynamics:
        """The compiled form."""
        return linear_dynamics(self.members)
