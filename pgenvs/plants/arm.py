"""A planar arm under gravity, with a torque on every joint. State: the joint angles q, then their rates.

q = 0 stands straight up, and is the goal. In the joint accelerations a = M(q)⁻¹·(τ − bias(q, q̇)) the arm is a double
integrator per joint, and the cost is quadratic in q, q̇ and a. So its optimum is LQR through the inverse dynamics.
"""

from typing import Any

import numpy as np
from numpy import cos, sin

from .. import checks
from ..checks import Array
from .linear import LinearPlant
from .nonlinear import NonlinearPlant
from .parameters import NonNegative, Positive
from .scenes import BLUE, GREEN, GREY, RED, Capsule, disc

MOST_LINKS = 12
# The shoulder starts within ± this. Each other joint starts within ± BEND, and all of them together within ± CURL.
SHOULDER, BEND, CURL = 2.5, 1.5, 4.5
SPEED = 0.5
# The action space reaches so many times the torque of holding the arm level while it accelerates at BRISK.
BOX, BRISK = 2.5, 10.0


class Arm(NonlinearPlant):
    """Equal uniform rods in a chain. Its sensors give the joint angles."""

    links: int = 3
    mass: Positive = 3.0
    length: Positive = 1.5
    rotor_inertia: NonNegative = 0.2
    damping: NonNegative = 0.1
    gravity: NonNegative = 9.81
    dt: Positive = 0.05
    speed_weight: NonNegative = 0.1
    acceleration_weight: Positive = 0.02
    speed_std: NonNegative = 0.02
    sensor_std: NonNegative = 0.002

    clips = False  # That would make the optimum wrong.
    min_size = 24
    usual_steps = 100

    @property
    def noises(self) -> int:  # type: ignore[override]
        return 2 * self.links

    def check(self) -> None:
        checks.count("links", self.links, 1, MOST_LINKS)
        vars(self)["links"] = int(self.links)

    def parameter_names(self) -> list[str]:
        """Return those that leave the optimal accelerations, and their cost, as they are."""
        return ["mass", "length", "rotor_inertia", "damping", "gravity", "sensor_std"]

    def start(self) -> tuple[Any, Any]:
        return 0, [SHOULDER] + [min(BEND, CURL / self.links)] * (self.links - 1) + [SPEED] * self.links

    def limits(self) -> tuple[Any, Any]:
        beyond = np.arange(self.links, 0, -1) / self.links  # The share of the arm that each joint carries.
        weight = self.mass * self.gravity * self.length * beyond**2 / 2
        inertia = self.mass * self.length**2 * beyond**3 / 3 + self.rotor_inertia
        return -BOX * (weight + BRISK * inertia), BOX * (weight + BRISK * inertia)

    def inertia_and_bias(self, x: Array) -> tuple[Array, Array]:
        """Return M and the bias of M·a + bias = τ, from Lagrange's equations in each link's angle θ from upright."""
        n = self.links
        m, l = self.mass / n, self.length / n
        theta, spin = np.cumsum(x[:n]), np.cumsum(x[n:])
        c, s = cos(theta), sin(theta)
        carried = np.arange(n, 0, -1) - 0.5  # Each link carries those beyond it, and half of itself.
        coupling = m * l**2 * (np.minimum.outer(carried, carried) - np.eye(n) / 6)
        M = coupling * (np.outer(c, c) + np.outer(s, s))  # cos(θᵢ − θⱼ)
        bias = s * (coupling @ (c * spin**2)) - c * (coupling @ (s * spin**2)) - m * l * self.gravity * carried * s
        # A joint turns every link beyond it.
        M = _from_the_tip(_from_the_tip(M).T)
        return M + self.rotor_inertia * np.eye(n), _from_the_tip(bias) + self.damping * x[n:]

    def to_linear(self, x: Array, u: Array) -> Array:
        M, bias = self.inertia_and_bias(x)
        return _solve_definite(M, u - bias)

    def from_linear(self, x: Array, a: Array) -> Array:
        M, bias = self.inertia_and_bias(x)
        torque: Array = M @ a + bias
        return torque

    def step(self, x: Array, u: Array, w: Array) -> tuple[Any, Any]:
        q, speed, a = x[: self.links], x[self.links :], self.to_linear(x, u)
        new_speed = speed + self.dt * a + self.speed_std * w[: self.links]
        cost = q @ q + self.speed_weight * (speed @ speed) + self.acceleration_weight * (a @ a)
        return (*(q + self.dt * new_speed), *new_speed), cost

    def linear_problem(self) -> LinearPlant:
        dt, each = self.dt, np.eye(self.links)
        A, kick = np.kron([[1, dt], [0, 1]], each), np.kron([[dt], [1]], each)
        Q, W = np.kron(np.diag([1, self.speed_weight]), each), (self.noise * self.speed_std) ** 2 * kick @ kick.T
        spread = np.square(self.start()[1]) / 3
        return LinearPlant(A, dt * kick, Q, self.acceleration_weight, W=W, Sigma0=spread, gamma=self.gamma)

    def sense(self, x: Array, w: Array) -> Any:
        return x[: self.links] + self.sensor_std * w[self.links :]

    def scene(self, x: Array) -> list[Capsule]:
        reach, theta = 0.9, np.cumsum(x[: self.links])
        across, up = ([0.0, *np.cumsum(reach / self.links * f(theta))] for f in (sin, cos))
        joints, radius = list(zip(across, up, strict=True)), min(0.05, 0.3 / self.links)
        rods = [Capsule(joints[k], joints[k + 1], radius, (RED, BLUE)[k % 2]) for k in range(self.links)]
        return [disc((0, reach), 0.08, GREEN, solid=False), *rods, disc((0, 0), 0.03, GREY, solid=False)]


def _from_the_tip(values: Array) -> Array:
    """Return each row plus all the rows after it."""
    return np.cumsum(values[::-1], axis=0)[::-1]


def _solve_definite(M: Array, b: Array) -> Array:
    """Solve M·a = b by elimination. M is positive definite, so no pivots need choosing."""
    M, b, n = M.copy(), b.copy(), len(b)
    for k in range(n):
        factors = M[k, k + 1 :] * (1 / M[k, k])
        M[k + 1 :, k + 1 :] = M[k + 1 :, k + 1 :] - np.outer(factors, M[k, k + 1 :])
        b[k + 1 :] = b[k + 1 :] - factors * b[k]
    for k in reversed(range(n)):
        b[k] = (b[k] - M[k, k + 1 :] @ b[k + 1 :]) * (1 / M[k, k])
    return b
