"""What cameras and lidar see: capsules in the square [−1, 1]², y upwards."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..checks import Array
from ..kernels.lanewise import Checked, LaneFunction

Colour = tuple[int, int, int]
GREY, RED, BLUE, GREEN, YELLOW = ((95, 100, 110), (255, 130, 70), (110, 190, 255), (40, 150, 110), (250, 230, 90))
# A shape as compiled code holds it: these numbers, in rows.
X1, Y1, X2, Y2, RADIUS, SHAPE_SIZE = range(6)


class Capsule(NamedTuple):
    """All points within `radius` of the line between two ends (x, y). Lidar beams pass through it unless `solid`."""

    start: Any
    end: Any
    radius: Any
    colour: Colour = RED
    solid: bool = True


def disc(centre: Any, radius: Any, colour: Colour = RED, solid: bool = True) -> Capsule:
    """Return a capsule whose ends coincide."""
    return Capsule(centre, centre, radius, colour, solid)


# From a lane's parameters and state to its shapes, in drawing order.
Drawing = Callable[[Array, Array], Sequence[Capsule]]


@dataclass(frozen=True, eq=False)
class Scene:
    """A picture of a plant.

    Attributes:
        drawing: Returns the `Drawing`. Unlike a closure, it can be pickled.
        example: Parameters and a state that can be drawn.
        lidar: Where the lidar stands (x, y) and its field of view in degrees. It faces the centre.
        min_size: The fewest pixels in which the shapes can be told apart.
    """

    drawing: Callable[[], Drawing]
    example: tuple[Array, Array]
    lidar: tuple[float, float, float]
    min_size: int

    def __reduce__(self) -> tuple[Any, ...]:
        return Scene, (self.drawing, self.example, self.lidar, self.min_size)

    @functools.cached_property
    def shapes(self) -> Sequence[Capsule]:
        """Those of the example. Their number and colours never change."""
        shapes = self.drawing()(*self.example)
        if not isinstance(shapes, list | tuple) or not shapes or not all(isinstance(s, Capsule) for s in shapes):
            raise ValueError(f"scene must return a list of shapes from Capsule and disc; got {shapes!r:.60}.")
        return shapes

    @functools.cached_property
    def function(self) -> LaneFunction:
        """Gives the numbers of each shape."""
        draw, size = self.drawing(), SHAPE_SIZE * len(self.shapes)

        def numbers(p: Array, x: Array, u: Array, z: Array) -> list[Any]:
            return [number for shape in draw(p, x) for number in (*shape.start, *shape.end, shape.radius)]

        probes = [each[None] for each in (*self.example, np.zeros(0), np.zeros(0))]
        function = LaneFunction(
            Checked("scene", numbers, (size,)), probes, ["scene"] * size, lambda: None, 0.0, width=1
        )
        function.warn_if_slow(self.drawing)
        return function


def _squashed(x: Any, typical: float) -> Any:
    """Map a state into (−1, 1), almost linearly over its usual range."""
    scaled = x / (3.0 * typical)
    return scaled / np.sqrt(1 + scaled * scaled)


def _bars(typical: Array, zero: Array, zero_line: bool) -> Drawing:
    """Draw each state as a bar that grows up or down from the middle, and never leaves the picture."""
    n = len(typical)

    def draw(p: Array, x: Array) -> list[Capsule]:
        shapes = [Capsule((-1.0, 0.0), (1.0, 0.0), 0.006, GREY)] if zero_line else []
        for k in range(n):
            column, height = (2 * k + 1) / n - 1, 0.85 * _squashed(x[k] - zero[k], typical[k])
            shapes.append(Capsule((column, 0.0), (column, height), min(0.5 / n, 0.12), (RED, BLUE, YELLOW)[k % 3]))
        return shapes

    return draw


def bars(typical: Array, zero: Array, example: tuple[Array, Array], zero_line: bool = False) -> Scene:
    """Return the scene of a plant without a picture of its own, whose states lie about `typical` from `zero`."""
    drawing = functools.partial(_bars, typical, zero, zero_line)
    return Scene(drawing, example, (0.0, -1.0, 180.0), max(8, 2 * len(typical)))


def _spring(left: Any, right: Any) -> list[Capsule]:
    turns = 10
    heights = [0.0, *(0.06 * math.cos(math.pi * k) for k in range(turns - 1)), 0.0]
    points = [(left + (right - left) * k / turns, height) for k, height in enumerate(heights)]
    return [Capsule(points[k], points[k + 1], 0.008, YELLOW) for k in range(turns)]


def _carts(typical: Array) -> Drawing:
    wall, floor, wheel = -0.95, -0.19, 0.04

    def draw(p: Array, x: Array) -> list[Capsule]:
        shapes = [Capsule((wall, floor), (wall, 0.3), 0.015, GREY), Capsule((wall, floor), (1.0, floor), 0.015, GREY)]
        held_at = wall
        for k, (rest, half, colour) in enumerate([(-0.38, 0.04, RED), (0.5, 0.09, BLUE)]):
            middle = rest + 0.26 * _squashed(x[k], typical[k] / 1.5)
            shapes += _spring(held_at, middle - half - 0.1)
            shapes += [Capsule((middle - half, 0.0), (middle + half, 0.0), 0.1, colour)]
            shapes += [disc((middle + side * (half + 0.02), floor + 0.015 + wheel), wheel, GREY) for side in (-1, 1)]
            shapes += [Capsule((rest, floor - 0.03), (rest, floor - 0.09), 0.008, colour)]  # Where it rests.
            held_at = middle + half + 0.1
        return shapes

    return draw


def carts(typical: Array) -> Scene:
    """Return a picture of the two carts, for people to look at."""
    return Scene(functools.partial(_carts, typical), (np.zeros(0), typical), (0.0, -1.0, 180.0), 32)
