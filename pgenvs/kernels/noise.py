"""Counter-based noise: each number is a hash of (episode key, stream, step, index).

Nothing is carried from draw to draw. So an episode is the same alone, in a batch and on any thread;
episodes with one key share their noise; and a camera's noise cannot disturb the plant's.
"""

import math
from typing import Any

import numpy as np
from numba import types

from ..checks import Array, count
from .intrinsics import ROWS, WHOLE, polynomial
from .jit import inline, kernel, routine

START, SPREAD, PLANT, EXPLORATION, CAMERA, LIDAR, NEXT_EPISODE, PARAMETERS = range(8)

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_f32 = np.float32
_LOG = tuple(_f32(2 / (2 * k + 1)) for k in range(4, -1, -1))
_SINE = tuple(_f32((-1) ** k / math.factorial(2 * k + 1)) for k in range(5, -1, -1))
_COSINE = tuple(_f32((-1) ** k / math.factorial(2 * k)) for k in range(6, -1, -1))


@inline
def bits(key: Any, stream: int, counter: int) -> Any:
    """Return 64 random bits: the SplitMix64 sequence of `key`, at the place given by stream and counter."""
    z = np.uint64(key) + np.uint64((stream << 56) + counter + 1) * _GOLDEN
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inline
def uniform(key: Any, stream: int, counter: int) -> float:
    """Return a number in [0, 1)."""
    return float(np.int64(bits(key, stream, counter) >> np.uint64(11))) * 2.0**-53


@inline
def normal_pair(key: Any, stream: int, counter: int) -> tuple[float, float]:
    """Return two independent standard normals (Box-Muller in single precision; tails reach 6.7)."""
    random = bits(key, stream, counter)
    u = (_f32(np.uint32(random >> np.uint64(32))) + _f32(0.5)) * _f32(2.0**-32)
    # u = mantissa·2^exponent with the mantissa in [√½, √2), whose logarithm is a short series.
    pattern = _f32(u).view(np.int32)
    exponent = np.int32(pattern - 0x3F3504F3) >> 23
    mantissa = np.int32(pattern - (exponent << 23)).view(_f32)
    s = (mantissa - _f32(1)) / (mantissa + _f32(1))
    log = _f32(np.int32(exponent)) * _f32(math.log(2)) + s * polynomial(_LOG, s * s)
    radius = np.sqrt(_f32(-2) * log)
    angle = _f32(np.int32(random)) * _f32(math.pi * 2.0**-32)
    side = radius if random & np.uint64(1) else -radius
    square = angle * angle
    return np.float64(radius * angle * polynomial(_SINE, square)), np.float64(side * polynomial(_COSINE, square))


@routine(WHOLE, WHOLE, types.int64, types.int64, ROWS)
def fill_pair(keys: Array, steps: Array, stream: int, pair: int, out: Array) -> int:
    """Fill rows 2·pair and 2·pair + 1 of what `fill_normal` gives."""
    pairs, first = (len(out) + 1) // 2, out[2 * pair]
    if 2 * pair + 1 < len(out):
        second = out[2 * pair + 1]
        for i in range(len(first)):
            first[i], second[i] = normal_pair(keys[i], stream, steps[i] * pairs + pair)
    else:
        for i in range(len(first)):
            first[i] = normal_pair(keys[i], stream, steps[i] * pairs + pair)[0]
    return 0


@inline
def fill_normal(keys: Array, steps: Array, stream: int, out: Array) -> None:
    """Fill `out` (rows, lanes) with each lane's normals for its current step."""
    for pair in range((len(out) + 1) // 2):
        fill_pair(keys, steps, stream, pair, out)


@kernel
def _fill_normal(keys: Array, steps: Array, stream: int, out: Array) -> None:
    fill_normal(keys, steps, stream, out)


def normals(keys: Array, step: int, stream: int, size: int) -> Array:
    """Return `size` normals per key, one key a row: the numbers that compiled rollouts draw."""
    out = np.empty((size, len(keys)))
    _fill_normal(keys, np.full(len(keys), step), stream, out)
    return out.T


@kernel
def _derive(seed: int, keys: Array) -> None:
    for i in range(len(keys)):
        keys[i] = bits(bits(seed, START, 0), NEXT_EPISODE, keys[i])


def episode_keys(seed: int, lanes: Any = (0,)) -> Array:
    """Return a seed's key for each lane. Lane 0 is the episode that `env.reset(seed=seed)` starts."""
    keys = np.array(lanes, np.int64)
    _derive(seed, keys)
    return keys


@kernel
def _follow(keys: Array) -> None:
    for i in range(len(keys)):
        keys[i] = bits(keys[i], NEXT_EPISODE, 0)


def next_keys(keys: Array) -> Array:
    """Return the keys of the episodes that follow these when no seed is given."""
    following = keys.copy()
    _follow(following)
    return following


def checked_seed(seed: Any) -> int:
    """Return the user's seed as a number that fits a key. None draws a fresh one."""
    return int(np.random.default_rng().integers(2**63)) if seed is None else count("seed", seed, 0) % 2**63
