"""A round finger pushes a puck across a table, to the origin.

State: the finger's position (2) and velocity (2), the puck's position (2) and velocity (2), its angle and spin.
Contact is rigid and inelastic, and is solved for impulses: the bodies never overlap, and the impulse between
them stays in the friction cone.
"""

import math
from dataclasses import dataclass

import numpy as np

from .. import checks
from ..checks import Array
from ..kernels.arrays import copy
from ..kernels.elementary import clip, sincos
from ..kernels.jit import inline
from .base import Dynamics, observe_state
from .nonlinear import NonlinearPlant, box_start
from .scenes import BLUE, GREEN, GREY, RED, Look, capsule

# Rows of scratch: the contact's normal and gap, its impulses, and the table's impulses.
_NX, _NY, _GAP, _NORMAL, _TANGENT, _TABLE_X, _TABLE_Y, _TABLE_SPIN, _SCRATCH = range(9)


@inline
def _contact(s: Array, c: Array, i: int, h: float, finger: float, puck: float, radius: float, cone: float) -> None:
    """Correct the normal and then the tangential impulse. `finger` and `puck` are inverse masses."""
    nx, ny = c[_NX, i], c[_NY, i]
    vx, vy = s[6, i] - s[2, i], s[7, i] - s[3, i]
    normal = max(c[_NORMAL, i] - (vx * nx + vy * ny + c[_GAP, i] / h) / (finger + puck), 0.0)
    slip = vy * nx - vx * ny - radius * s[9, i]
    tangent = clip(c[_TANGENT, i] - slip / (finger + 3 * puck), -cone * normal, cone * normal)
    push, rub = normal - c[_NORMAL, i], tangent - c[_TANGENT, i]
    c[_NORMAL, i], c[_TANGENT, i] = normal, tangent
    jx, jy = push * nx - rub * ny, push * ny + rub * nx
    s[2, i], s[3, i] = s[2, i] - finger * jx, s[3, i] - finger * jy
    s[6, i], s[7, i], s[9, i] = s[6, i] + puck * jx, s[7, i] + puck * jy, s[9, i] - 2 * puck * rub / radius


@inline
def _table(s: Array, c: Array, i: int, limit: float, radius: float) -> None:
    """Let the table take away as much of the puck's motion as Coulomb friction can: a speed of `limit`."""
    vx, vy, spin = s[6, i] - c[_TABLE_X, i], s[7, i] - c[_TABLE_Y, i], s[9, i] - c[_TABLE_SPIN, i]
    share = min(limit / (math.sqrt(vx * vx + vy * vy) + 1e-300), 1.0)
    most = 4 * limit / (3 * radius)
    c[_TABLE_X, i], c[_TABLE_Y, i], c[_TABLE_SPIN, i] = -share * vx, -share * vy, -clip(spin, -most, most)
    s[6, i], s[7, i], s[9, i] = vx - share * vx, vy - share * vy, spin - clip(spin, -most, most)


def _step(p: Array, x: Array, u: Array, z: Array, out: Array) -> int:
    h, finger, puck, radius, reach, cone, drag, force_std = p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7]
    static, kinetic, lanes, s, c = p[8], p[9], x.shape[1], out[:10], out[11:]
    copy(x, s)
    for _ in range(int(p[10])):
        for i in range(lanes):
            for axis in range(2):
                s[2 + axis, i] = (s[2 + axis, i] + h * finger * (u[axis, i] + force_std * z[axis, i])) * drag
            dx, dy = s[4, i] - s[0, i], s[5, i] - s[1, i]
            distance = math.sqrt(dx * dx + dy * dy) + 1e-300
            c[_NX, i], c[_NY, i], c[_GAP, i] = dx / distance, dy / distance, distance - reach
            for row in range(_NORMAL, _SCRATCH):
                c[row, i] = 0.0
            if s[6, i] == 0 and s[7, i] == 0 and s[9, i] == 0:
                # A puck at rest acts as a wall, unless holding it would take more than static friction.
                vx, vy = s[2, i], s[3, i]
                _contact(s, c, i, h, finger, 0.0, radius, cone)
                needed = max(math.sqrt(c[_NORMAL, i] ** 2 + c[_TANGENT, i] ** 2), 1.5 * abs(c[_TANGENT, i]))
                if needed * puck <= static:
                    continue
                s[2, i], s[3, i], c[_NORMAL, i], c[_TANGENT, i] = vx, vy, 0.0, 0.0
            for _ in range(12):
                before = c[_NORMAL, i] + c[_TANGENT, i]
                _table(s, c, i, kinetic, radius)
                _contact(s, c, i, h, finger, puck, radius, cone)
                if abs(c[_NORMAL, i] + c[_TANGENT, i] - before) <= 1e-3 * c[_NORMAL, i]:
                    break
            if s[6, i] ** 2 + s[7, i] ** 2 + (radius * s[9, i]) ** 2 < (1e-2 * kinetic) ** 2:
                s[6, i] = s[7, i] = s[9, i] = 0.0  # What is left is the solver's residue: the puck has stopped.
                _contact(s, c, i, h, finger, 0.0, radius, cone)
        for row in (0, 1, 4, 5, 8):
            rate = row + (1 if row == 8 else 2)
            for i in range(lanes):
                s[row, i] += h * s[rate, i]
    for i in range(lanes):
        gap = math.sqrt((x[4, i] - x[0, i]) ** 2 + (x[5, i] - x[1, i]) ** 2) - reach
        out[10, i] = math.sqrt(x[4, i] ** 2 + x[5, i] ** 2) + 0.1 * abs(gap) + 0.001 * (u[0, i] ** 2 + u[1, i] ** 2)
    return 0


def _observe(p: Array, x: Array, u: Array, z: Array, y: Array) -> int:
    for row in range(4):
        for i in range(x.shape[1]):
            y[row, i] = x[row + 2 * (row // 2), i] + p[11] * z[2 + row, i]
    return 0


def _scene(p: Array, x: Array, u: Array, z: Array, out: Array) -> int:
    radius, reach = p[3], p[4]
    for i in range(x.shape[1]):
        sine, cosine = sincos(x[8, i])
        across, up = x[4, i], x[5, i]
        capsule(out, 0, i, 0.0, 0.0, 0.0, 0.0, 1.25 * radius)
        capsule(out, 1, i, across, up, across, up, radius)
        capsule(out, 2, i, across, up, across + 0.7 * radius * cosine, up + 0.7 * radius * sine, 0.15 * radius)
        capsule(out, 3, i, x[0, i], x[1, i], x[0, i], x[1, i], reach - radius)
    return 0


@dataclass(frozen=True, kw_only=True, eq=False)
class Push(NonlinearPlant):
    """The action is the force on the finger. The sensors give the positions of the finger and the puck."""

    finger_mass: float = 0.5
    finger_radius: float = 0.05
    finger_drag: float = 4.0
    puck_mass: float = 0.5
    puck_radius: float = 0.12
    contact_friction: float = 0.5
    static_friction: float = 0.25
    kinetic_friction: float = 0.2
    gravity: float = 9.81
    max_force: float = 3.0
    dt: float = 0.1
    substeps: int = 4
    force_std: float = 0.1
    sensor_std: float = 0.003

    positive = ("finger_mass", "finger_radius", "puck_mass", "puck_radius", "max_force", "dt")

    def _build(self) -> Dynamics:
        if self.static_friction < self.kinetic_friction:
            raise ValueError("static_friction cannot be below kinetic_friction.")
        sensed, h = self.observe == "sensors", self.dt / checks.count("substeps", self.substeps, 1, 1000)
        reach = self.puck_radius + self.finger_radius
        bodies = [h, 1 / self.finger_mass, 1 / self.puck_mass, self.puck_radius, reach, self.contact_friction]
        finger = [1 / (1 + h * self.finger_drag / self.finger_mass), self.noise * self.force_std]
        table = [self.static_friction * self.gravity * h, self.kinetic_friction * self.gravity * h]
        return Dynamics(
            _step,
            _observe if sensed else observe_state,
            _scene,
            np.array([*bodies, *finger, *table, self.substeps, self.noise * self.sensor_std]),
            observations=4 if sensed else 10,
            noises=6,
            action_limit=np.full(2, self.max_force),
            scratch=_SCRATCH,
            nanoseconds=100,
            **box_start([-0.68 - reach, 0, 0, 0, -0.45, 0, 0, 0, 0, 0], [0.05, 0.2, 0, 0, 0.1, 0.25, 0, 0, 0, 0]),
        )

    @property
    def look(self) -> Look:
        return Look(self.dynamics.parameters, (GREEN, RED, GREY, BLUE), (False, True, False, True), min_size=16)

    @property
    def equilibrium(self) -> None:
        return None

    def steer(self, x: Array, local: Array) -> Array:
        """Circle to the far side of the puck, push along the line to the goal, and stop there."""
        finger, velocity, puck = (x[:, k] + 1j * x[:, k + 1] for k in (0, 2, 4))
        distance, offset = np.abs(puck), finger - puck
        outward = offset / np.abs(offset)
        turn = np.angle(puck / outward)  # How far round the puck the finger still has to go.
        gap = np.abs(offset) - self.puck_radius - self.finger_radius
        wanted = (distance > 0.012) * np.exp(-((turn / 0.6) ** 2)) * np.minimum(2.5 * distance + 0.03, 0.5)
        circling = np.clip(1.2 * turn, -0.5, 0.5) * (distance > 0.012)
        target = outward * (1j * circling - wanted - 4 * (gap - 0.01 * (wanted < 0.02)))
        friction = self.static_friction * self.puck_mass * self.gravity * (gap < 0.01) * (wanted > 0.02)
        force = self.finger_drag * target + 2 * (target - velocity) - 0.85 * friction * outward
        force /= np.maximum(1, np.maximum(np.abs(force.real), np.abs(force.imag)) / self.max_force)
        return np.stack([force.real, force.imag], axis=1)
