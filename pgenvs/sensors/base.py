"""What wrappers and rollouts need of a sensor."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from ..checks import Array
from ..kernels.intrinsics import call
from ..kernels.jit import inline
from ..plants.scenes import SHAPE_SIZE, Scene


class Moment(NamedTuple):
    """Each lane's true state (lanes, states), drawn parameters (lanes, drawn), episode key and step."""

    states: Array
    parameters: Array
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


@inline
def place_shapes(addresses: tuple[int, int], p: Array, x: Array, shapes: Array) -> None:
    """Work out the shapes (numbers, 1) of one lane, from its parameters and its state as columns."""
    if call(addresses[0], p, p, x, x[:0], x[:0], shapes):
        call(addresses[1], p, p, x, x[:0], x[:0], shapes)


class SceneSensor:
    """A sensor that looks at a plant's shapes."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene

    def _look(self, moment: Moment) -> tuple[tuple[int, int], Array, Array, Array, Array, Array]:
        """Return the arguments that the kernels share: the scene's function, the lanes, and room for one's shapes."""
        states, parameters, keys, steps = moment
        shapes = np.empty((SHAPE_SIZE * len(self._scene.shapes), 1))
        return self._scene.function.entry[:2], parameters[..., None], states[..., None], keys, steps, shapes

    def _check(self) -> None:
        if error := self._scene.function.explain("while it was drawn"):
            raise error
