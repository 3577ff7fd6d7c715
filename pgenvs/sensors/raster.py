"""The compiled camera: anti-aliased capsules, then weather. It needs no display."""

import math
from typing import Any

import numpy as np

from ..checks import Array
from ..kernels.arrays import clip, sin
from ..kernels.intrinsics import copy
from ..kernels.jit import helper, inline, kernel
from ..kernels.noise import CAMERA, normal_pair, uniform
from ..plants.scenes import RADIUS, SHAPE_SIZE, X1, X2, Y1, Y2
from .base import place_shapes

# The order of the external factors in `weather`.
FACTORS = ("lighting", "fog", "rain", "shake", "pixel_noise", "distractors")
_LIGHTING, _FOG, _RAIN, _SHAKE, _NOISE, _DISTRACTORS = range(6)
_EPISODE = -1


@inline
def _place(step: int, factor: int, index: int) -> int:
    """Give each factor its own numbers, per step or for the whole episode, so that none moves another."""
    return ((step + 1) * 8 + factor << 24) + index


@inline
def _draw(key: Any, step: int, factor: int, index: int) -> float:
    """Return a number in [−1, 1)."""
    return 2 * uniform(key, CAMERA, _place(step, factor, index)) - 1


@helper
def _capsule(
    image: Array, x1: float, y1: float, x2: float, y2: float, radius: float, colour: Array, opacity: float
) -> None:
    """Blend a capsule, given in scene units, by how much of each pixel it covers."""
    size = len(image)
    half = size / 2
    x1, y1, x2, y2 = ((x1 + 1) * half - 0.5, (1 - y1) * half - 0.5, (x2 + 1) * half - 0.5, (1 - y2) * half - 0.5)
    opacity *= min(2 * radius * half, 1.0)  # A line thinner than a pixel is drawn fainter.
    edge = max(radius * half, 0.5) + 0.5
    dx, dy = x2 - x1, y2 - y1
    inverse = 1 / (dx * dx + dy * dy + 1e-30)
    for row in range(int(clip(min(y1, y2) - edge + 1, 0, size)), int(clip(max(y1, y2) + edge + 1, 0, size))):
        # Only the part of the axis within `edge` of this row can touch it.
        a, b = (clip((row - y1 - edge) / dy, 0, 1), clip((row - y1 + edge) / dy, 0, 1)) if dy else (0.0, 1.0)
        left, right = x1 + min(a * dx, b * dx) - edge + 1, x1 + max(a * dx, b * dx) + edge + 1
        for column in range(int(clip(left, 0, size)), int(clip(right, 0, size))):
            along = clip(((column - x1) * dx + (row - y1) * dy) * inverse, 0, 1)
            distance = math.sqrt((column - x1 - along * dx) ** 2 + (row - y1 - along * dy) ** 2)
            cover = opacity * clip(edge - distance, 0, 1)
            for c in range(len(colour)):
                under = np.float64(image[row, column, c])
                image[row, column, c] = np.uint8(under + cover * (colour[c] - under) + 0.5)


@inline
def _trait(key: Any, shape: int, index: int) -> float:
    """Return one of the numbers in [−1, 1) that make up a distractor for the whole episode."""
    return _draw(key, _EPISODE, _DISTRACTORS, 16 * shape + index)


@helper
def _distract(image: Array, key: Any, step: int, count: int, shift_x: float, shift_y: float, colour: Array) -> None:
    """Draw shapes that drift on paths of their own."""
    for k in range(count):
        x = shift_x + 0.9 * sin(4 * _trait(key, k, 0) + 0.12 * step * _trait(key, k, 1))
        y = shift_y + 0.9 * sin(4 * _trait(key, k, 2) + 0.12 * step * _trait(key, k, 3))
        dx, dy = 0.1 * _trait(key, k, 4), 0.1 * _trait(key, k, 5)
        for c in range(len(colour)):
            colour[c] = 150 + 100 * _trait(key, k, 7 + c)
        _capsule(image, x - dx, y - dy, x + dx, y + dy, 0.07 + 0.03 * _trait(key, k, 6), colour, 1.0)


@helper
def _rain(image: Array, key: Any, step: int, amount: float, colour: Array) -> None:
    slant = 0.12 * _draw(key, _EPISODE, _RAIN, 0)
    for c in range(len(colour)):
        colour[c] = 215.0
    for k in range(math.ceil(60 * amount)):
        x, y = _draw(key, step, _RAIN, 2 * k), _draw(key, step, _RAIN, 2 * k + 1)
        _capsule(image, x - slant / 2, y + 0.1, x + slant / 2, y - 0.1, 0.01, colour, 0.7)


@helper
def _expose(image: Array, channels: int, key: Any, step: int, weather: Array, noise: Array) -> None:
    """Apply lighting, fog and sensor noise to every pixel of the newest frame."""
    size, lighting, spread = len(image), weather[_LIGHTING], 255 * weather[_NOISE]
    gain = 1 + lighting * (0.6 * _draw(key, _EPISODE, _LIGHTING, 0) + 0.1 * _draw(key, step, _LIGHTING, 0))
    across = 0.3 * lighting * _draw(key, _EPISODE, _LIGHTING, 1) * 2 / size
    density = weather[_FOG] * (0.7 + 0.15 * _draw(key, _EPISODE, _FOG, 0))
    phase = 4 * _draw(key, _EPISODE, _FOG, 1) + 0.1 * step
    for row in range(size):
        fog = density * (1 + 0.15 * sin(phase + 7 * row / size))
        line = image[row]
        for c in range(channels):
            place = _place(step, _NOISE, (row * channels + c) * size)
            for k in range((size + 1) // 2 if spread else 0):
                noise[2 * k], noise[2 * k + 1] = normal_pair(key, CAMERA, place + k)
            for column in range(size):
                lit = line[column, c] * (gain + across * (column - size / 2))
                noise[column] = clip(lit + fog * (190 - lit) + spread * noise[column] + 0.5, 0, 255)
            for column in range(size):
                line[column, c] = np.uint8(noise[column])


@kernel
def shoot(
    first: int,
    last: int,
    scene: tuple[int, int],
    parameters: Array,
    states: Array,
    keys: Array,
    steps: Array,
    shapes: Array,
    colours: Array,
    blank: Array,
    weather: Array,
    previous: Array,
    spare: Array,
    images: Array,
) -> int:
    """Draw lanes first..last into `images` (lanes, size, size, channels·frames), newest frame first.

    blank[0] is the background in the newest frame's channels, and blank[1] is 255 in the others.
    """
    channels, depth = colours.shape[1], images.shape[3]
    for lane in range(first, last):
        image, key, step = images[lane], keys[lane], steps[lane]
        background, older = blank[0], blank[1]
        if depth > channels and step > 0:
            before = previous[lane]
            for i in range(channels):
                image.flat[i] = background.flat[i]
            for i in range(image.size - channels):
                image.flat[i + channels] = (before.flat[i] & older.flat[i + channels]) | background.flat[i + channels]
        else:
            copy(background, image)
        shift_x = 0.05 * weather[_SHAKE] * (_draw(key, _EPISODE, _SHAKE, 0) + _draw(key, step, _SHAKE, 0))
        shift_y = 0.05 * weather[_SHAKE] * (_draw(key, _EPISODE, _SHAKE, 1) + _draw(key, step, _SHAKE, 1))
        _distract(image, key, step, int(weather[_DISTRACTORS]), shift_x, shift_y, spare[:channels])
        place_shapes(scene, parameters[lane], states[lane], shapes)
        for k in range(len(colours)):
            s = shapes[SHAPE_SIZE * k :, 0]
            _capsule(
                image, s[X1] + shift_x, s[Y1] + shift_y, s[X2] + shift_x, s[Y2] + shift_y, s[RADIUS], colours[k], 1.0
            )
        _rain(image, key, step, weather[_RAIN], spare[:channels])
        if weather[_LIGHTING] or weather[_FOG] or weather[_NOISE]:
            _expose(image, channels, key, step, weather, spare)
        if step == 0:  # An episode's first frame fills the whole stack.
            for c in range(channels, depth):
                source = c % channels
                for pixel in range(0, image.size, depth):
                    image.flat[pixel + c] = image.flat[pixel + source]
    return 0
