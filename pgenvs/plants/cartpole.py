"""A pole on a cart. State (position, θ, velocity, ω), with θ = 0 upright and positive to the right."""

from dataclasses import dataclass

import numpy as np

from .. import checks
from ..checks import Array
from ..kernels.arrays import copy
from ..kernels.elementary import sincos
from .base import Dynamics
from .nonlinear import NonlinearPlant, box_start, runge_kutta, soft_square, wrapped
from .scenes import BLUE, GREY, RED, Look, capsule


def _step(p: Array, x: Array, u: Array, z: Array, out: Array) -> int:
    dt, total, pole, half, gravity, friction, damping, force_std = (p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7])
    slope, probe = out[5:9], out[9:13]
    copy(x, probe)
    for stage in range(4):
        copy(probe[2:], slope[:2])
        for i in range(x.shape[1]):
            sine, cosine = sincos(probe[1, i])
            spin = probe[3, i]
            drive = (u[0, i] + force_std * z[0, i] - friction * probe[2, i] + pole * half * spin**2 * sine) / total
            torque = gravity * sine - cosine * drive - damping * spin / (pole * half)
            slope[3, i] = turn = torque / (half * (4 / 3 - pole * cosine**2 / total))
            slope[2, i] = drive - pole * half * turn * cosine / total
        runge_kutta(stage, dt, x, slope, probe, out[:4])
    for i in range(x.shape[1]):
        motion = 0.2 * soft_square(x[0, i] ** 2) + 0.01 * x[3, i] ** 2
        out[4, i] = 4 * sincos(x[1, i] / 2)[0] ** 2 + motion + 0.001 * u[0, i] ** 2
    return 0


def _observe(p: Array, x: Array, u: Array, z: Array, y: Array) -> int:
    sensor_std = p[8]
    for i in range(x.shape[1]):
        y[0, i] = x[0, i] + sensor_std * z[1, i]
        y[2, i], y[1, i] = sincos(x[1, i] + sensor_std * z[2, i])
    copy(x[2:], y[3:])
    return 0


def _scene(p: Array, x: Array, u: Array, z: Array, out: Array) -> int:
    for i in range(x.shape[1]):
        sine, cosine = sincos(x[1, i])
        cart = x[0, i] / 3
        capsule(out, 0, i, -1.0, -0.08, 1.0, -0.08, 0.012)
        capsule(out, 1, i, cart - 0.09, 0.0, cart + 0.09, 0.0, 0.07)
        capsule(out, 2, i, cart, 0.0, cart + 0.65 * sine, 0.65 * cosine, 0.035)
    return 0


@dataclass(frozen=True, kw_only=True, eq=False)
class CartPole(NonlinearPlant):
    """A uniform pole on a cart with a continuous force. Its sensors give (position, cos θ, sin θ)."""

    task: str = "balance"
    cart_mass: float = 1.0
    pole_mass: float = 0.1
    length: float = 1.0
    gravity: float = 9.8
    friction: float = 0.1
    damping: float = 0.001
    max_force: float = 10.0
    dt: float = 0.05
    force_std: float = 0.3
    sensor_std: float = 0.005

    positive = ("cart_mass", "pole_mass", "length", "gravity", "max_force", "dt")

    def _build(self) -> Dynamics:
        swing = checks.choice("task", self.task, ("balance", "swing-up")) == "swing-up"
        sensed = self.observe == "sensors"
        bodies = [self.dt, self.cart_mass + self.pole_mass, self.pole_mass, self.length / 2, self.gravity]
        noises = [self.noise * self.force_std, self.noise * self.sensor_std * sensed]
        return Dynamics(
            _step,
            _observe,
            _scene,
            np.array([*bodies, self.friction, self.damping, *noises]),
            observations=3 if sensed else 5,
            noises=3,
            action_limit=np.array([self.max_force]),
            scratch=8,
            nanoseconds=25,
            **box_start([0, np.pi * swing, 0, 0], [0.5, 0.2, 0.2, 0.2]),
        )

    @property
    def look(self) -> Look:
        return Look(self.dynamics.parameters, (GREY, BLUE, RED), (False, True, True), min_size=16)

    def error(self, x: Array) -> Array:
        return wrapped(x, 1)

    def steer(self, x: Array, local: Array) -> Array:
        """Pump the pole's energy while pulling the cart home, and hand over to LQR near the top."""
        position, angle, velocity, spin = self.error(x).T
        energy = self.length * spin**2 / (3 * self.gravity) + np.cos(angle) - 1
        pump = np.clip(2.5 * self.gravity * energy, -self.gravity, self.gravity) * np.tanh(5 * spin * np.cos(angle))
        force = (self.cart_mass + self.pole_mass) * (pump - 1.5 * position - 1.5 * velocity)
        return np.where(np.abs(angle) < 0.5, local[:, 0], force)[:, None]
