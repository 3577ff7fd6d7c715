"""A pole on a cart. State (position, θ, velocity, ω), with θ = 0 upright and positive to the right."""

from typing import Any

import numpy as np
from numpy import cos, pi, sin

from .. import checks
from ..checks import Array
from .maths import runge_kutta, soft_square
from .nonlinear import FAR, NonlinearPlant
from .parameters import NonNegative, Positive
from .scenes import BLUE, GREY, RED, Capsule

# The reference controller hands over to LQR within this angle of the top.
CATCH = 0.5
# The picture shows so many metres to either side.
VIEW = 3


class CartPole(NonlinearPlant):
    """A uniform pole on a cart with a continuous force. Its sensors give (position, cos θ, sin θ)."""

    task: str = "balance"
    cart_mass: Positive = 1.0
    pole_mass: Positive = 0.1
    length: Positive = 1.0
    gravity: Positive = 9.8
    friction: NonNegative = 0.1
    damping: NonNegative = 0.001
    max_force: Positive = 10.0
    dt: Positive = 0.05
    force_std: NonNegative = 0.3
    sensor_std: NonNegative = 0.005

    noises = 3
    angles = (1,)

    def check(self) -> None:
        checks.choice("task", self.task, ("balance", "swing-up"))

    def start(self) -> tuple[Any, Any]:
        return (0, pi if self.task == "swing-up" else 0, 0, 0), (0.5, 0.2, 0.2, 0.2)

    def limits(self) -> tuple[Any, Any]:
        return -self.max_force, self.max_force

    def slope(self, x: Array, force: float) -> Any:
        """Return ẋ."""
        _, angle, velocity, spin = x
        half, total = self.length / 2, self.cart_mass + self.pole_mass
        share = self.pole_mass / total
        drive = (force - self.friction * velocity) * (1 / total) + share * half * spin**2 * sin(angle)
        torque = self.gravity * sin(angle) - cos(angle) * drive - self.damping / (self.pole_mass * half) * spin
        turn = torque / (half * (4 / 3 - share * cos(angle) ** 2))
        return velocity, spin, drive - share * half * turn * cos(angle), turn

    def step(self, x: Array, u: Array, w: Array) -> tuple[Any, Any]:
        position, angle, _, spin = x
        cost = 4 * sin(0.5 * angle) ** 2 + 0.2 * soft_square(position**2) + 0.01 * spin**2 + 0.001 * u[0] ** 2
        return runge_kutta(self.slope, x, self.dt, u[0] + self.force_std * w[0]), cost

    def sense(self, x: Array, w: Array) -> Any:
        position, angle = x[:2] + self.sensor_std * w[1:]
        return position, cos(angle), sin(angle)

    def show_state(self, x: Array) -> Any:
        position, angle, velocity, spin = x
        return position, cos(angle), sin(angle), velocity, spin

    def read_state(self, y: Array) -> Array:
        return np.column_stack([y[:, 0], np.arctan2(y[:, 2], y[:, 1]), y[:, 3:]])

    def scene(self, x: Array) -> list[Capsule]:
        cart, angle = x[0] / VIEW, x[1]
        return [
            Capsule((-1, -0.08), (1, -0.08), 0.012, GREY, solid=False),
            Capsule((cart - 0.09, 0), (cart + 0.09, 0), 0.07, BLUE),
            Capsule((cart, 0), (cart + 0.65 * sin(angle), 0.65 * cos(angle)), 0.035, RED),
        ]

    @property
    def state_limit(self) -> Array:
        return np.full(4, FAR)

    def steer(self, x: Array, local: Array) -> Array:
        """Pump the pole's energy while pulling the cart home, and hand over to LQR near the top."""
        position, angle, velocity, spin = self.error(x).T
        energy = self.length * spin**2 / (3 * self.gravity) + cos(angle) - 1
        pump = np.clip(2.5 * self.gravity * energy, -self.gravity, self.gravity) * np.tanh(5 * spin * cos(angle))
        force = (self.cart_mass + self.pole_mass) * (pump - 1.5 * position - 1.5 * velocity)
        return np.where(np.abs(angle) < CATCH, local[:, 0], force)[:, None]
