"""A torque-limited pendulum. State (θ, ω), with θ = 0 upright."""

from dataclasses import dataclass

import numpy as np

from .. import checks
from ..checks import Array
from ..kernels.elementary import clip, sincos, wrap
from .base import Dynamics
from .nonlinear import NonlinearPlant, box_start, wrapped
from .scenes import GREY, RED, Look, capsule


def _step(p: Array, x: Array, u: Array, z: Array, out: Array) -> int:
    dt, pull, response, damping, max_speed, torque_std = p[0], p[1], p[2], p[3], p[4], p[5]
    noise = z[0] if len(z) else u[0]  # Without noise z has no rows, and torque_std is 0.
    for i in range(x.shape[1]):
        angle, speed, torque = x[0, i], x[1, i], u[0, i]
        push = pull * sincos(angle)[0] + response * (torque + torque_std * noise[i] - damping * speed)
        faster = clip(speed + push * dt, -max_speed, max_speed)
        out[0, i], out[1, i] = angle + faster * dt, faster
        out[2, i] = wrap(angle) ** 2 + 0.1 * speed**2 + 0.001 * torque**2
    return 0


def _observe(p: Array, x: Array, u: Array, z: Array, y: Array) -> int:
    sensor_std, noise = p[6], z[1] if len(z) else x[0]
    for i in range(x.shape[1]):
        y[1, i], y[0, i] = sincos(x[0, i] + sensor_std * noise[i])
    if len(y) == 3:
        for i in range(x.shape[1]):
            y[2, i] = x[1, i]
    return 0


def _scene(p: Array, x: Array, u: Array, z: Array, out: Array) -> int:
    for i in range(x.shape[1]):
        sine, cosine = sincos(x[0, i])
        capsule(out, 0, i, 0.0, 0.0, -0.8 * sine, 0.8 * cosine, 0.08)
        capsule(out, 1, i, 0.0, 0.0, 0.0, 0.0, 0.045)
    return 0


@dataclass(frozen=True, kw_only=True, eq=False)
class Pendulum(NonlinearPlant):
    """A uniform rod on a pivot, stepped and scored as Gymnasium's Pendulum-v1. Its sensor gives (cos θ, sin θ)."""

    task: str = "swing-up"
    mass: float = 1.0
    length: float = 1.0
    gravity: float = 10.0
    damping: float = 0.0
    max_torque: float = 2.0
    max_speed: float = 8.0
    dt: float = 0.05
    torque_std: float = 0.1
    sensor_std: float = 0.01

    positive = ("mass", "length", "gravity", "max_torque", "max_speed", "dt")

    def _build(self) -> Dynamics:
        swing = checks.choice("task", self.task, ("swing-up", "balance")) == "swing-up"
        sensed = self.observe == "sensors"
        physics = [self.dt, self._pull, 3 / (self.mass * self.length**2), self.damping, self.max_speed]
        return Dynamics(
            _step,
            _observe,
            _scene,
            np.array([*physics, self.noise * self.torque_std, self.noise * self.sensor_std * sensed]),
            observations=2 if sensed else 3,
            noises=2 if self.noise else 0,
            action_limit=np.array([self.max_torque]),
            **box_start(0, [np.pi, 1] if swing else [0.2, 0.4]),
        )

    @property
    def _pull(self) -> float:
        return 1.5 * self.gravity / self.length

    @property
    def look(self) -> Look:
        return Look(self.dynamics.parameters, (RED, GREY), (True, False))

    @property
    def state_limit(self) -> Array:
        return np.array([1e9, np.inf])

    def error(self, x: Array) -> Array:
        return wrapped(x, 0)

    def steer(self, x: Array, local: Array) -> Array:
        """Pump the energy to that of the top, and hand over to LQR there."""
        angle, speed = self.error(x).T
        # The integrator conserves this energy, in which the speed is taken half a step later.
        midway = speed + 0.5 * self.dt * self._pull * np.sin(angle)
        energy = midway**2 / (2 * self._pull) + np.cos(angle) - 1
        pump = -10 * self.max_torque * energy * np.where(midway < 0, -1, 1)
        return np.where(np.abs(angle) < 0.45, local[:, 0], pump)[:, None]
