"""A torque-limited pendulum. State (θ, ω), with θ = 0 upright."""

from typing import Any

import numpy as np
from numpy import clip, cos, pi, sin

from .. import checks
from ..checks import Array
from .maths import wrap
from .nonlinear import NonlinearPlant
from .parameters import NonNegative, Positive
from .scenes import GREY, RED, Capsule, disc


class Pendulum(NonlinearPlant):
    """A uniform rod on a pivot, stepped and scored as Gymnasium's Pendulum-v1. Its sensor gives (cos θ, sin θ)."""

    task: str = "swing-up"
    mass: Positive = 1.0
    length: Positive = 1.0
    gravity: Positive = 10.0
    damping: NonNegative = 0.0
    max_torque: Positive = 2.0
    max_speed: Positive = 8.0
    dt: Positive = 0.05
    torque_std: NonNegative = 0.1
    sensor_std: NonNegative = 0.01

    noises = 2
    angles = (0,)
    min_size = 8

    def check(self) -> None:
        checks.choice("task", self.task, ("swing-up", "balance"))

    def start(self) -> tuple[Any, Any]:
        return 0, (pi, 1) if self.task == "swing-up" else (0.2, 0.4)

    def limits(self) -> tuple[Any, Any]:
        return -self.max_torque, self.max_torque

    @property
    def pull(self) -> float:
        """The angular acceleration that gravity gives a level rod."""
        return 1.5 * self.gravity / self.length

    def step(self, x: Array, u: Array, w: Array) -> tuple[Any, Any]:
        angle, speed = x
        torque = u[0] + self.torque_std * w[0] - self.damping * speed
        acceleration = self.pull * sin(angle) + 3 / (self.mass * self.length**2) * torque
        new_speed = clip(speed + self.dt * acceleration, -self.max_speed, self.max_speed)
        cost = wrap(angle) ** 2 + 0.1 * speed**2 + 0.001 * u[0] ** 2
        return (angle + self.dt * new_speed, new_speed), cost

    def sense(self, x: Array, w: Array) -> Any:
        measured = x[0] + self.sensor_std * w[1]
        return cos(measured), sin(measured)

    def show_state(self, x: Array) -> Any:
        angle, speed = x
        return cos(angle), sin(angle), speed

    def read_state(self, y: Array) -> Array:
        return np.column_stack([np.arctan2(y[:, 1], y[:, 0]), y[:, 2]])

    def scene(self, x: Array) -> list[Capsule]:
        tip = -0.8 * sin(x[0]), 0.8 * cos(x[0])
        return [Capsule((0, 0), tip, 0.08, RED), disc((0, 0), 0.045, GREY, solid=False)]

    @property
    def state_limit(self) -> Array:
        return np.array([1e9, np.inf])  # It may spin for ever, and its speed is clipped.

    @property
    def reach(self) -> Any:
        return np.inf, self.max_speed
