"""Frames for people: what `render` returns, and the window of "human" mode."""

import dataclasses
import functools
from typing import Any

from ..checks import Array
from ..plants.scenes import Scene
from .base import Moment
from .camera import MAX_SIZE, Camera

SIZE = 400
FRAMES_PER_SECOND = 20


class Viewer:
    """Draws a scene at a size that is good to look at."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._image: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Viewer, (self._scene,)

    @functools.cached_property
    def _camera(self) -> Camera:
        size = min(max(SIZE, self._scene.min_size), MAX_SIZE)
        return Camera(dataclasses.replace(self._scene, min_size=size), size)

    def frames(self, moment: Moment) -> Array:
        """Return an RGB frame per lane."""
        return self._camera.read(moment.states, moment, None)

    def show(self, moment: Moment) -> None:
        """Show the first lane in a window."""
        from matplotlib import pyplot

        frame = self.frames(Moment(*(part[:1] for part in moment)))[0]
        if self._image is None:
            axes = pyplot.figure(figsize=(4, 4)).add_axes((0, 0, 1, 1))
            axes.set_axis_off()
            self._image = axes.imshow(frame)
        self._image.set_data(frame)
        pyplot.pause(1 / FRAMES_PER_SECOND)

    def close(self) -> None:
        """Close the window, if there is one."""
        if self._image is not None:
            from matplotlib import pyplot

            pyplot.close(self._image.figure)
            self._image = None
