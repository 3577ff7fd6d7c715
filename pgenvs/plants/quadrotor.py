"""A planar quadrotor that tracks a moving reference in gusts.

State: position (2), tilt, velocity (2), spin, the reference's position (2) and velocity (2), wind (2).
"""

from dataclasses import dataclass

import numpy as np

from ..checks import Array
from ..kernels.arrays import copy
from ..kernels.elementary import sincos
from .base import Dynamics, observe_state
from .nonlinear import NonlinearPlant, box_start, runge_kutta, soft_square, wrapped
from .scenes import BLUE, GREEN, RED, Look, capsule


def _step(p: Array, x: Array, u: Array, z: Array, out: Array) -> int:
    dt, mass, leverage, gravity, drag, spin_drag, rate = p[0], p[1], p[2], p[3], p[4], p[5], p[6]
    lanes, slope, probe = x.shape[1], out[13:23], out[23:33]
    copy(x[:10], probe)
    for stage in range(4):
        copy(probe[3:6], slope[:3])
        copy(probe[8:10], slope[6:8])
        for i in range(lanes):
            sine, cosine = sincos(probe[2, i])
            lift = gravity + (u[0, i] + u[1, i]) / mass
            slope[3, i], slope[4, i] = -lift * sine, lift * cosine - gravity
        for i in range(lanes):
            slope[5, i] = leverage * (u[1, i] - u[0, i]) - spin_drag * probe[5, i]
        for axis in range(2):
            frequency = rate * (1 + 0.5 * axis)
            for i in range(lanes):
                slope[3 + axis, i] += drag * (x[10 + axis, i] - probe[3 + axis, i])
            for i in range(lanes):
                slope[8 + axis, i] = -frequency * (frequency * probe[6 + axis, i] + 0.04 * probe[8 + axis, i])
        runge_kutta(stage, dt, x[:10], slope, probe, out[:10])
    persistence, gust, tracking, effort = p[7], p[8], p[9], p[10]
    for axis in range(2):
        for i in range(lanes):
            out[10 + axis, i] = persistence * x[10 + axis, i] + gust * z[axis, i]
    for i in range(lanes):
        miss = (x[0, i] - x[6, i]) ** 2 + (x[1, i] - x[7, i]) ** 2
        out[12, i] = tracking * soft_square(miss) + effort * (u[0, i] ** 2 + u[1, i] ** 2)
    return 0


def _observe(p: Array, x: Array, u: Array, z: Array, y: Array) -> int:
    for row in range(3):
        target = 1.0 if row < 2 else 0.0
        for i in range(x.shape[1]):
            y[row, i] = x[row, i] - target * x[6 + row, i] + p[11] * z[2 + row, i]
    copy(x[6:10], y[3:])
    return 0


def _scene(p: Array, x: Array, u: Array, z: Array, out: Array) -> int:
    for i in range(x.shape[1]):
        sine, cosine = sincos(x[2, i])
        across, up = x[0, i] / 2, x[1, i] / 2
        capsule(out, 0, i, x[6, i] / 2, x[7, i] / 2, x[6, i] / 2, x[7, i] / 2, 0.08)
        capsule(out, 1, i, across - 0.2 * cosine, up - 0.2 * sine, across + 0.2 * cosine, up + 0.2 * sine, 0.03)
        for shape in range(2, 4):
            reach = 0.4 * shape - 1
            tip_x, tip_y = across + reach * cosine, up + reach * sine
            capsule(out, shape, i, tip_x, tip_y, tip_x - 0.07 * sine, tip_y + 0.07 * cosine, 0.04)
    return 0


@dataclass(frozen=True, kw_only=True, eq=False)
class Quadrotor(NonlinearPlant):
    """Actions are the left and right thrust above hover.

    The sensors give the tracking error (2) and the tilt with noise, then the reference's position and velocity.
    """

    mass: float = 0.5
    arm: float = 0.1
    inertia: float = 0.01
    gravity: float = 9.81
    drag: float = 0.25
    spin_drag: float = 0.03
    max_thrust: float = 1.5
    reference_rate: float = 0.8
    gust_std: float = 1.0
    gust_time: float = 1.0
    tracking_weight: float = 1.0
    effort_weight: float = 0.05
    dt: float = 0.05
    sensor_std: float = 0.005

    positive = (
        "mass", "arm", "inertia", "gravity", "max_thrust", "reference_rate", "gust_time", "tracking_weight", "dt",
    )  # fmt: skip

    def _build(self) -> Dynamics:
        sensed, persistence = self.observe == "sensors", np.exp(-self.dt / self.gust_time)
        body = [self.dt, self.mass, self.arm / self.inertia, self.gravity, self.drag / self.mass]
        wind = [persistence, self.noise * self.gust_std * np.sqrt(1 - persistence**2)]
        rest = [self.tracking_weight, self.effort_weight, self.noise * self.sensor_std]
        return Dynamics(
            _step,
            _observe if sensed else observe_state,
            _scene,
            np.array([*body, self.spin_drag / self.inertia, self.reference_rate, *wind, *rest]),
            observations=7 if sensed else 12,
            noises=5,
            action_limit=np.full(2, self.max_thrust),
            scratch=20,
            nanoseconds=50,
            **box_start(0, [0.4, 0.4, 0.1, 0.1, 0.1, 0.1, 0.7, 0.7, 0.7, 0.7, 0, 0]),
        )

    @property
    def look(self) -> Look:
        return Look(self.dynamics.parameters, (GREEN, BLUE, RED, RED), (False, True, True, True), min_size=16)

    def error(self, x: Array) -> Array:
        return wrapped(x, 2)
