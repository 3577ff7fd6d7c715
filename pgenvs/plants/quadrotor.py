"""A planar quadrotor that tracks a moving reference in gusts.

State: position (2), tilt, velocity (2), spin, the reference's position (2) and velocity (2), wind (2).
"""

from typing import Any

import numpy as np
from numpy import cos, exp, sin, sqrt

from ..checks import Array
from .maths import runge_kutta, soft_square
from .nonlinear import NonlinearPlant
from .parameters import NonNegative, Positive
from .scenes import BLUE, GREEN, RED, Capsule, disc

POSITION, TILT, VELOCITY, SPIN = slice(0, 2), 2, slice(3, 5), 5
TARGET, TARGET_VELOCITY, WIND = slice(6, 8), slice(8, 10), slice(10, 12)
# The reference is an oscillator on each axis, with these multiples of `reference_rate` and this damping ratio.
RATES, DAMPING = np.array([1.0, 1.5]), 0.02
# The picture shows so many metres to either side.
VIEW = 2


class Quadrotor(NonlinearPlant):
    """Actions are the left and right thrust above hover.

    The sensors give the tracking error (2) and the tilt with noise, then the reference's position and velocity.
    """

    mass: Positive = 0.5
    arm: Positive = 0.1
    inertia: Positive = 0.01
    gravity: Positive = 9.81
    drag: NonNegative = 0.25
    spin_drag: NonNegative = 0.03
    max_thrust: Positive = 1.5
    reference_rate: Positive = 0.8
    gust_std: NonNegative = 1.0
    gust_time: Positive = 1.0
    tracking_weight: Positive = 1.0
    effort_weight: NonNegative = 0.05
    dt: Positive = 0.05
    sensor_std: NonNegative = 0.005

    noises = 5
    angles = (TILT,)

    def start(self) -> tuple[Any, Any]:
        return 0, (0.4, 0.4, 0.1, 0.1, 0.1, 0.1, 0.7, 0.7, 0.7, 0.7, 0, 0)

    def limits(self) -> tuple[Any, Any]:
        return [-self.max_thrust] * 2, [self.max_thrust] * 2

    def slope(self, x: Array, u: Array, wind: Array) -> Any:
        """Return ẋ, for the state without the wind."""
        left, right = u
        lift = self.gravity + (left + right) / self.mass
        thrust = np.array([-lift * sin(x[TILT]), lift * cos(x[TILT]) - self.gravity])
        acceleration = thrust + self.drag / self.mass * (wind - x[VELOCITY])
        turn = self.arm / self.inertia * (right - left) - self.spin_drag / self.inertia * x[SPIN]
        rates = self.reference_rate * RATES
        swing = -rates * (rates * x[TARGET] + 2 * DAMPING * x[TARGET_VELOCITY])
        return *x[VELOCITY], x[SPIN], *acceleration, turn, *x[TARGET_VELOCITY], *swing

    def step(self, x: Array, u: Array, w: Array) -> tuple[Any, Any]:
        moved = runge_kutta(self.slope, x[: WIND.start], self.dt, u, x[WIND])
        persistence = exp(-self.dt / self.gust_time)
        wind = persistence * x[WIND] + self.gust_std * sqrt(1 - persistence**2) * w[:2]
        miss = x[POSITION] - x[TARGET]
        return (*moved, *wind), self.tracking_weight * soft_square(miss @ miss) + self.effort_weight * (u @ u)

    def sense(self, x: Array, w: Array) -> Any:
        measured = np.array([*(x[POSITION] - x[TARGET]), x[TILT]]) + self.sensor_std * w[2:]
        return *measured, *x[TARGET], *x[TARGET_VELOCITY]

    def scene(self, x: Array) -> list[Capsule]:
        middle = x[POSITION] / VIEW
        along, up = np.array([cos(x[TILT]), sin(x[TILT])]), np.array([-sin(x[TILT]), cos(x[TILT])])
        left, right = middle - 0.2 * along, middle + 0.2 * along
        rotors = [Capsule(tip, tip + 0.07 * up, 0.04, RED) for tip in (left, right)]
        return [disc(x[TARGET] / VIEW, 0.08, GREEN, solid=False), Capsule(left, right, 0.03, BLUE), *rotors]
