"""What cameras and lidar see: capsules in the square [−1, 1]², y upwards."""

from dataclasses import dataclass

import numpy as np

from ..checks import Array
from ..kernels.jit import inline

GREY, RED, BLUE, GREEN, YELLOW = ((95, 100, 110), (255, 130, 70), (110, 190, 255), (40, 150, 110), (250, 230, 90))


@dataclass(frozen=True)
class Look:
    """What does not move in a scene.

    Attributes:
        parameters: Passed to the plant's `scene` function.
        colours: RGB per shape, in drawing order.
        solid: Whether lidar beams hit each shape.
        lidar: Where the lidar stands (x, y) and its field of view in degrees. It faces the centre.
        min_size: The fewest pixels in which the shapes can be told apart.
    """

    parameters: Array
    colours: tuple[tuple[int, int, int], ...]
    solid: tuple[bool, ...]
    lidar: tuple[float, float, float] = (-1.0, 1.0, 90.0)
    min_size: int = 8


@inline
def capsule(out: Array, shape: int, lane: int, x1: float, y1: float, x2: float, y2: float, radius: float) -> None:
    """Write one shape. A disc is a capsule whose ends coincide."""
    row = 5 * shape
    out[row, lane], out[row + 1, lane], out[row + 2, lane] = x1, y1, x2
    out[row + 3, lane], out[row + 4, lane] = y2, radius


def sliders(p: Array, x: Array, u: Array, z: Array, out: Array) -> int:
    """Draw each state as a bar that grows up or down from the middle, and never leaves the picture."""
    n, lanes = x.shape
    for k in range(n):
        column = (2 * k + 1) / n - 1
        for i in range(lanes):
            scaled = x[k, i] / p[k]
            height = 0.85 * scaled / np.sqrt(1 + scaled * scaled)
            capsule(out, k, i, column, 0.0, column, height, min(0.5 / n, 0.12))
    return 0


def slider_look(typical: Array) -> Look:
    """The look of `sliders`, for states of these typical sizes."""
    colours = tuple((RED, BLUE, YELLOW)[k % 3] for k in range(len(typical)))
    return Look(3.0 * typical, colours, (True,) * len(typical), (0.0, -1.0, 180.0), max(8, 2 * len(typical)))
