"""Range beams cast into a plant's scene."""

import math
from typing import Any

import numpy as np

from .. import checks
from ..checks import Array
from ..kernels.arrays import clip
from ..kernels.jit import helper, inline, kernel
from ..kernels.noise import LIDAR, normal_pair, uniform
from ..kernels.threads import split
from ..plants.scenes import RADIUS, SHAPE_SIZE, X1, X2, Y1, Y2, Scene
from .base import Moment, SceneSensor, place_shapes


@inline
def _to_disc(x: float, y: float, radius: float, dx: float, dy: float) -> float:
    """Return how far the beam (dx, dy) from the origin travels to a disc at (x, y); inf if it misses."""
    along = x * dx + y * dy
    inside = radius * radius - (x * dy - y * dx) ** 2
    reach = math.sqrt(max(inside, 0.0))
    return max(along - reach, 0.0) if inside >= 0 and along + reach >= 0 else np.inf


@helper
def _hit(x1: float, y1: float, x2: float, y2: float, radius: float, beams: Array, ranges: Array) -> None:
    """Shorten the beams that meet a capsule: at one of its end discs, or on its nearer side."""
    length = math.sqrt((x2 - x1) ** 2 + (y2 - y1) ** 2) + 1e-300
    ax, ay = (x2 - x1) / length, (y2 - y1) / length
    height = x1 * ay - y1 * ax
    side = height - math.copysign(radius, height)
    for k in range(len(ranges)):
        dx, dy = beams[0, k], beams[1, k]
        distance = side / (dx * ay - dy * ax) if abs(height) > radius else 0.0
        along = (distance * dx - x1) * ax + (distance * dy - y1) * ay
        to_side = distance if (distance >= 0) & (along > 0) & (along < length) else np.inf
        ranges[k] = min(ranges[k], to_side, _to_disc(x1, y1, radius, dx, dy), _to_disc(x2, y2, radius, dx, dy))


@kernel
def _cast(
    first: int,
    last: int,
    scene: tuple[int, int],
    parameters: Array,
    states: Array,
    keys: Array,
    steps: Array,
    shapes: Array,
    solid: Array,
    beams: Array,
    settings: tuple[float, ...],
    out: Array,
) -> int:
    x, y, max_range, noise, dropout = settings
    for lane in range(first, last):
        ranges, key = out[lane], keys[lane]
        place = 2 * steps[lane] * len(ranges)
        for k in range(len(ranges)):
            ranges[k] = np.inf
        place_shapes(scene, parameters[lane], states[lane], shapes)
        for shape in solid:
            s = shapes[SHAPE_SIZE * shape :, 0]
            _hit(s[X1] - x, s[Y1] - y, s[X2] - x, s[Y2] - y, s[RADIUS], beams, ranges)
        for k in range(len(ranges)):
            measured = clip(ranges[k] + noise * normal_pair(key, LIDAR, place + 2 * k)[0], 0.0, max_range)
            ranges[k] = max_range if uniform(key, LIDAR, place + 2 * k + 1) < dropout else measured
    return 0


class Lidar(SceneSensor):
    """Reads one distance per beam. `LidarObservation` describes the options."""

    dtype: Any = np.float64
    low: Any = 0.0
    remembers = False

    def __init__(self, scene: Scene, beams: int, max_range: float, noise: float, dropout: float) -> None:
        super().__init__(scene)
        self.shape: tuple[int, ...] = (checks.count("beams", beams, 1, 100_000),)
        self.high: Any = checks.number("max_range", max_range, above=True)
        x, y, view = map(float, scene.lidar)
        angles = math.atan2(-y, -x) + math.radians(view) * ((np.arange(self.shape[0]) + 0.5) / self.shape[0] - 0.5)
        self.beams = np.stack([np.cos(angles), np.sin(angles)])
        self._settings = x, y, self.high, checks.number("noise", noise), checks.number("dropout", dropout, 0, 1)
        self._solid = np.flatnonzero([shape.solid for shape in scene.shapes])

    def _cast(self, first: int, last: int, moment: Moment, out: Array) -> int:
        return _cast(first, last, *self._look(moment), self._solid, self.beams, self._settings, out)

    def read(self, observations: Array, moment: Moment, previous: Array | None) -> Array:
        """Return each lane's ranges."""
        out = np.empty((len(moment.keys), *self.shape))
        split(self._cast, len(out), 3.0 * out.size * len(self._solid), moment, out)
        self._check()
        return out
