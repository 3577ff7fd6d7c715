"""A camera on a plant's scene."""

from typing import Any

import numpy as np

from .. import checks
from ..checks import Array
from ..kernels.threads import split
from ..plants.scenes import Scene
from .base import Moment, SceneSensor
from .raster import FACTORS, shoot

MAX_SIZE = 2048
_BACKGROUND = (22, 26, 36)
_LUMA = np.array([[0.299], [0.587], [0.114]])


class Camera(SceneSensor):
    """Reads uint8 images (size, size, channels·frames). `ImageObservation` describes the options."""

    dtype: Any = np.uint8
    low: Any = 0
    high: Any = 255

    def __init__(self, scene: Scene, size: int = 64, grey: bool = False, frames: int = 1, **weather: float) -> None:
        super().__init__(scene)
        size = checks.count("size", size, scene.min_size, MAX_SIZE)
        colours = np.array([_BACKGROUND, *(shape.colour for shape in scene.shapes)], float) @ (
            _LUMA if grey else np.eye(3)
        )
        channels = colours.shape[1]
        self.shape: tuple[int, ...] = (size, size, channels * checks.count("frames", frames, 1, 16))
        if self.shape[2] >= size:
            raise ValueError(f"size={size} is too small for {self.shape[2]} channels: libraries would swap the axes.")
        self._colours, self.remembers = colours[1:], frames > 1
        self._blank = np.zeros((2, *self.shape), np.uint8)
        self._blank[0, ..., :channels], self._blank[1, ..., channels:] = colours[0].round(), 255
        self._weather = np.zeros(len(FACTORS))
        for name, value in weather.items():
            checks.choice("camera option", name, ("size", "grey", "frames", *FACTORS))
            amount = checks.count(name, value, 0, 100) if name == "distractors" else checks.number(name, value, 0, 1)
            self._weather[FACTORS.index(name)] = amount
        self._nanoseconds = self._blank[0].size * (2 if self._weather.any() else 0.3)

    def _shoot(self, first: int, last: int, moment: Moment, previous: Array, images: Array) -> int:
        fixed, spare = (self._colours, self._blank, self._weather), np.zeros(self.shape[0] + 1)
        return shoot(first, last, *self._look(moment), *fixed, previous, spare, images)

    def read(self, observations: Array, moment: Moment, previous: Array | None) -> Array:
        """Return each lane's image."""
        lanes = len(moment.keys)
        images = np.empty((lanes, *self.shape), np.uint8)
        split(self._shoot, lanes, lanes * self._nanoseconds, moment, images if previous is None else previous, images)
        self._check()
        return images
