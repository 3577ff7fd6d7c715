"""A round finger pushes a puck across a table, to the origin.

State: the finger's position (2) and velocity (2), the puck's position (2) and velocity (2), its angle and spin.
Contact is rigid and inelastic, and is solved for impulses: the bodies never overlap, and the impulse between
them stays in the friction cone.
"""

from typing import Any

import numpy as np
from numpy import clip, cos, sin, sqrt, where

from .. import checks
from ..checks import Array
from ..kernels.tracing import iterate
from .nonlinear import NonlinearPlant
from .parameters import NonNegative, Positive
from .scenes import BLUE, GREEN, GREY, RED, Capsule, disc

FINGER, FINGER_VELOCITY, PUCK, PUCK_VELOCITY, ANGLE, SPIN = slice(0, 2), slice(2, 4), slice(4, 6), slice(6, 8), 8, 9
# The solver corrects the impulses at most so often, and stops once they change by less than this share.
MOST_TURNS, SETTLED = 12, 1e-3
# A puck whose speed is below this share of what the table takes away in a substep has stopped.
STOPPED = 1e-2
# Keeps a division by a length of zero finite.
TINY = 1e-300


class Push(NonlinearPlant):
    """The action is the force on the finger. The sensors give the positions of the finger and the puck.

    Below, `v` is the five velocities: the finger's (2), the puck's (2) and its spin.
    """

    finger_mass: Positive = 0.5
    finger_radius: Positive = 0.05
    finger_drag: NonNegative = 4.0
    puck_mass: Positive = 0.5
    puck_radius: Positive = 0.12
    contact_friction: NonNegative = 0.5
    static_friction: NonNegative = 0.25
    kinetic_friction: NonNegative = 0.2
    gravity: NonNegative = 9.81
    max_force: Positive = 3.0
    dt: Positive = 0.1
    substeps: int = 4
    force_std: NonNegative = 0.1
    sensor_std: NonNegative = 0.003

    noises = 6
    smooth = False

    def check(self) -> None:
        checks.count("substeps", self.substeps, 1, 1000)
        if self.static_friction < self.kinetic_friction:
            raise ValueError("static_friction cannot be below kinetic_friction.")

    @property
    def reach(self) -> float:
        """The distance between the centres when the bodies touch."""
        return self.puck_radius + self.finger_radius

    @property
    def h(self) -> float:
        """The length of a substep."""
        return self.dt / self.substeps

    def start(self) -> tuple[Any, Any]:
        return (-0.68 - self.reach, 0, 0, 0, -0.45, 0, 0, 0, 0, 0), (0.05, 0.2, 0, 0, 0.1, 0.25, 0, 0, 0, 0)

    def limits(self) -> tuple[Any, Any]:
        return [-self.max_force] * 2, [self.max_force] * 2

    def step(self, x: Array, u: Array, w: Array) -> tuple[Any, Any]:
        offset = x[PUCK] - x[FINGER]
        cost = sqrt(x[PUCK] @ x[PUCK]) + 0.1 * abs(sqrt(offset @ offset) - self.reach) + 0.001 * (u @ u)
        return iterate(self.substep, x, int(self.substeps), u + self.force_std * w[:2]), cost

    def substep(self, x: Array, force: Array) -> tuple[Any, bool]:
        """Return the state h later: first the new velocities, and then the positions that they lead to."""
        kept = 1 / (1 + self.h * self.finger_drag / self.finger_mass)
        finger = (x[FINGER_VELOCITY] + self.h / self.finger_mass * force) * kept
        v = np.array([*finger, *x[PUCK_VELOCITY], x[SPIN]])
        offset = x[PUCK] - x[FINGER]
        distance = sqrt(offset @ offset) + TINY
        geometry = offset / distance, (distance - self.reach) * (1 / self.h)

        # A puck at rest acts as a wall, unless holding it would take more than static friction.
        blocked, (push, rub) = self.contact(v, (0.0, 0.0), geometry, 0.0)
        needed = np.maximum(sqrt(push**2 + rub**2), 1.5 * abs(rub))  # The table resists turning with 2/3 of the arm.
        at_rest = (v[2] == 0) & (v[3] == 0) & (v[4] == 0)
        sticks = at_rest & (needed * (1 / self.puck_mass) <= self.static_friction * self.gravity * self.h)

        solved = iterate(self.correct, (*v, 0, 0, 0, 0, 0), MOST_TURNS, geometry, sticks)
        v, impulses = solved[:5], solved[5:7]
        stops = v[2] ** 2 + v[3] ** 2 + (self.puck_radius * v[4]) ** 2 < (STOPPED * self.braking) ** 2
        stopped, _ = self.contact(np.array([v[0], v[1], 0, 0, 0]), impulses, geometry, 0.0)
        v = where(sticks, blocked, where(stops, stopped, v))

        moved = np.array([*x[FINGER], *x[PUCK], x[ANGLE]]) + self.h * v
        return (*moved[:2], *v[:2], *moved[2:4], *v[2:4], moved[4], v[4]), False

    def correct(self, state: Array, geometry: tuple[Array, float], sticks: bool) -> tuple[Any, Any]:
        """Take one turn of the solver, whose state is v, the contact's impulses (2) and the table's (3)."""
        v, before, friction = state[:5], state[5:7], state[7:]
        v, friction = self.table(v, friction)
        v, (push, rub) = self.contact(v, before, geometry, 1 / self.puck_mass)
        return (*v, push, rub, *friction), sticks | (abs(push + rub - (before[0] + before[1])) <= SETTLED * push)

    def contact(self, v: Array, impulses: Any, geometry: tuple[Array, float], puck: float) -> tuple[Array, Any]:
        """Correct the normal and the tangential impulse, and return v and those.

        Args:
            v: With the impulses so far.
            impulses: Those.
            geometry: The unit vector from the finger to the puck, and the speed that would just close the gap.
            puck: Its inverse mass; 0 for a wall.
        """
        (normal, closing), finger = geometry, 1 / self.finger_mass
        tangent, relative = np.array([-normal[1], normal[0]]), v[2:4] - v[:2]
        push = np.maximum(impulses[0] - (relative @ normal + closing) * (1 / (finger + puck)), 0)
        slip, cone = relative @ tangent - self.puck_radius * v[4], self.contact_friction * push
        rub = clip(impulses[1] - slip * (1 / (finger + 3 * puck)), -cone, cone)
        change = (push - impulses[0]) * normal + (rub - impulses[1]) * tangent
        turn = -2 * puck / self.puck_radius * (rub - impulses[1])
        return v + np.array([*(-finger * change), *(puck * change), turn]), (push, rub)

    @property
    def braking(self) -> float:
        """The speed that the table's friction takes away in a substep."""
        return self.kinetic_friction * self.gravity * self.h

    def table(self, v: Array, friction: Array) -> tuple[Array, Array]:
        """Take away as much of the puck's motion as Coulomb friction can, in place of what was taken so far."""
        slide, spin = v[2:4] - friction[:2], v[4] - friction[2]
        share = np.minimum(self.braking / (sqrt(slide @ slide) + TINY), 1)
        most = 4 * self.braking / (3 * self.puck_radius)
        friction = -np.array([*(share * slide), clip(spin, -most, most)])
        return np.array([*v[:2], *(slide + friction[:2]), spin + friction[2]]), friction

    def sense(self, x: Array, w: Array) -> Any:
        return np.array([*x[FINGER], *x[PUCK]]) + self.sensor_std * w[2:]

    def scene(self, x: Array) -> list[Capsule]:
        puck, radius = x[PUCK], self.puck_radius
        mark = puck + 0.7 * radius * np.array([cos(x[ANGLE]), sin(x[ANGLE])])
        return [
            disc((0, 0), 1.25 * radius, GREEN, solid=False),
            disc(puck, radius, RED),
            Capsule(puck, mark, 0.15 * radius, GREY, solid=False),
            disc(x[FINGER], self.finger_radius, BLUE),
        ]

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
