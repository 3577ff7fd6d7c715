"""References and disturbances, as the outputs of small linear systems that nothing can steer."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from .. import checks
from ..checks import Array

KEYS = ("level", "std", "slope", "amplitude", "period", "drift", "memory")


class Signal(NamedTuple):
    """s⁺ = As + noise of covariance W, from a start of this mean and covariance. Its value is Cs."""

    A: Array
    C: Array
    W: Array
    mean: Array
    spread: Array

    @property
    def lasts(self) -> bool:
        """Whether some part of it never fades."""
        return bool(len(self.A)) and np.abs(np.linalg.eigvals(self.A)).max() > 1 - 1e-12


def make_signal(name: str, given: Any, channels: int) -> Signal:
    """Return the sum of the parts that a table names. Each is one number, or one per channel.

        level, std          a constant; and one that each episode draws
        slope               a ramp, per step
        amplitude, period   a sine, with its period in steps
        drift, memory       a random wander of this standard deviation, which forgets over so many steps

    Anything but a table is a level. A part that is zero has no states.
    """
    table = given if isinstance(given, dict) else {"level": given}
    table = {checks.choice(f"key of {name}", key, KEYS): value for key, value in table.items()}
    for size, time in (("amplitude", "period"), ("drift", "memory")):
        if (size in table) != (time in table):
            raise ValueError(f"{name} needs both {size} and {time}, or neither.")

    def each(key: str, check: Any = checks.vector) -> Any:
        return check(f"{name}'s {key}", table.get(key, 0.0), channels)

    level, slope, amplitude = map(each, ("level", "slope", "amplitude"))
    std, period, drift, memory = (each(key, checks.deviations) for key in ("std", "period", "drift", "memory"))
    if np.any((period <= 2) & (amplitude != 0)) or np.any((memory == 0) & (drift != 0)):
        raise ValueError(f"{name}'s period must be above 2 steps, and its memory above 0.")
    parts = [_part(0, channels, np.zeros((0, 0)), [])]
    for i in range(channels):
        if slope[i]:
            parts.append(_part(i, channels, [[1, 1], [0, 1]], [level[i], slope[i]], std[i]))
        elif level[i] or std[i]:
            parts.append(_part(i, channels, [[1]], [level[i]], std[i]))
        if amplitude[i]:
            cos, sin = math.cos(2 * math.pi / period[i]), math.sin(2 * math.pi / period[i])
            parts.append(_part(i, channels, [[cos, sin], [-sin, cos]], [0, amplitude[i]]))
        if drift[i]:
            kept = math.exp(-1 / memory[i])
            parts.append(_part(i, channels, [[kept]], [0], drift[i], drift[i] ** 2 * (1 - kept**2)))
    A, C, W, mean, spread = zip(*parts, strict=True)
    return Signal(block_diag(*A), np.hstack(C), block_diag(*W), np.concatenate(mean), block_diag(*spread))


def _part(channel: int, channels: int, A: Any, mean: Any, std: float = 0.0, variance: float = 0.0) -> Signal:
    """Return a part whose first state is its value, on one channel."""
    first = np.eye(1, len(mean))
    C, corner = np.eye(channels)[:, [channel]] @ first, first.T @ first
    return Signal(np.array(A, float), C, variance * corner, np.array(mean, float), std**2 * corner)
