"""What wrappers and rollouts need of a sensor."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from ..checks import Array
from ..kernels.jit import address_of
from ..plants.base import Dynamics
from ..plants.scenes import Look


class Moment(NamedTuple):
    """Each lane's true state (lanes, states), episode key and step."""

    states: Array
    keys: Array
    steps: Array


class Sensor(Protocol):
    """A pure function of the moment and of its own last reading."""

    shape: tuple[int, ...]
    dtype: Any
    low: Any
    high: Any
    remembers: bool

    def read(self, observations: Array, moment: Moment, previous: Array | None) -> Array:
        """Return a fresh array (lanes, *shape). `previous` matters only after step 0, if it `remembers`."""


class SceneSensor:
    """A sensor that looks at a plant's shapes."""

    def __init__(self, dynamics: Dynamics, look: Look) -> None:
        self._scene, self._look = dynamics.scene, look
        self._address = address_of(dynamics.scene)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _address=address_of(state["_scene"]))

    def _shapes(self) -> Array:
        """Return room for one lane's shapes."""
        return np.empty((5 * len(self._look.colours), 1))
