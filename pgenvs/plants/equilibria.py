"""A nonlinear plant's equilibrium, found from a rough guess, and the linear problem around it."""

from typing import Any

import numpy as np

from .. import checks
from ..checks import Array
from .base import Dynamics
from .compiling import rest_action
from .linear import LinearPlant

# A point is an equilibrium if a step moves it by less than this share of its size.
_STILL = 1e-8
# An equilibrium is near a guess if each state is within this share of the guess's size, or of the start's spread.
_NEAR = 0.5
# Newton's method starts from the guess and from so many points around it, since it may jump past the nearest root.
_OTHER_STARTS, _MOST_TURNS = 8, 40
# A free action is measured in so many times its range, so that it moves rather than the state.
_FREE = 1e3


def find(plant: Dynamics, guess: tuple[Any, Any] | None) -> tuple[Array, Array] | None:
    """Return the equilibrium (x, u) near a guess. Without a guess, return the origin if that is one."""
    assert plant.limits is not None
    (low, high), n = plant.limits, plant.states
    state, action = guess or (0.0, rest_action(low, high))
    x = checks.vector("goal", state, n)
    u = rest_action(low, high) if action is None else checks.vector("goal_action", action, plant.inputs)
    if np.any((u < low) | (u > high)):
        raise ValueError(f"goal_action={u} lies outside the actions' box, from {low} to {high}.")
    size = plant.start.typical + np.abs(x)

    def drift(points: Array) -> Array:
        after = plant.apply("step", points[:, :n], points[:, n:], np.zeros((len(points), plant.noises)))
        moved: Array = (after[:, :n] - points[:, :n]) / size
        return moved

    point = np.concatenate([x, u])
    if _distance(drift, point) < _STILL:
        return x, u
    if guess is None:
        return None
    spread = np.sqrt(np.diag(plant.start.covariance))
    units = np.where(spread > 0, spread, 0.01 * size)
    free = np.concatenate([units, (high - low) * _FREE * (action is None)])
    nudges = np.pad(units * np.random.default_rng(0).standard_normal((_OTHER_STARTS, n)), ((1, 0), (0, len(u))))
    probes = 1e-6 * np.concatenate([size, high - low])
    roots = [root for nudge in nudges if (root := _newton(drift, point + nudge, free, probes)) is not None]
    best = min(roots, key=lambda root: float(np.linalg.norm((root[:n] - x) / units)), default=None)
    if best is None or np.any(np.abs(best[:n] - x) > _NEAR * np.maximum(np.abs(x), 2 * spread) + _STILL * size):
        found = "none was found" if best is None else f"the nearest that was found is {best[:n]}"
        hint = "" if action is None else " Check goal_action, or leave it out to have it found."
        raise ValueError(f"goal={x} must be an equilibrium, or near one; {found}.{hint}")
    if np.any((best[n:] < low) | (best[n:] > high)):
        raise ValueError(f"Holding the equilibrium {best[:n]} takes u = {best[n:]}, outside the box {low} to {high}.")
    return best[:n], best[n:]


def _distance(drift: Any, point: Array) -> float:
    """Return how far from still a point is; inf where the plant is not defined."""
    try:
        return float(np.abs(drift(point[None])).max())
    except ValueError:
        return np.inf


def _newton(drift: Any, point: Array, units: Array, probes: Array) -> Array | None:
    """Return a root of `drift`, by the shortest steps in these units that make it smaller."""
    distance = _distance(drift, point)
    for _ in range(_MOST_TURNS):
        try:
            ahead, behind = drift(point + np.diag(probes)), drift(point - np.diag(probes))
            with np.errstate(invalid="ignore"):
                slopes = (ahead - behind).T / (2 * probes) * units
            step = units * np.linalg.lstsq(slopes, -drift(point[None])[0], rcond=1e-10)[0]
        except ValueError:
            break
        tries = ((_distance(drift, point + 0.5**k * step), k) for k in range(20))
        closer, halvings = next((each for each in tries if each[0] < distance), (distance, None))
        if halvings is None:
            break
        point, distance = point + 0.5**halvings * step, closer
    return point if distance < _STILL else None


def linearise(plant: Dynamics, x: Array, u: Array, sensors: bool, **keywords: Any) -> LinearPlant:
    """Return the linear-quadratic problem around an equilibrium, by central differences of the simulator."""
    assert plant.limits is not None
    n, m, spread = plant.states, plant.inputs, plant.start.covariance
    centre = np.concatenate([x, u, np.zeros(plant.noises)])
    units = np.concatenate([np.sqrt(np.diag(spread)), (plant.limits[1] - plant.limits[0]) / 2, np.ones(plant.noises)])
    steps = np.diag(1e-3 * np.where(units > 0, np.minimum(units, 1), 1))

    def slopes(name: str, points: Array, along: Array) -> Array:
        """Fourth-order differences: shape (points, along, outputs)."""
        grid = points[:, None] + np.multiply.outer([-2, -1, 1, 2], along)[:, None]
        values = plant.apply(name, *np.hsplit(grid.reshape(-1, len(centre)), [n, n + m]))
        a, b, c, e = values.reshape(*grid.shape[:3], -1)
        result: Array = (8 * (c - b) - (e - a)) / (12 * along.sum(axis=1, keepdims=True))
        return result

    A, B, F = np.hsplit(slopes("step", centre[None], steps)[0, :, :n].T, [n, n + m])
    A = np.where(np.abs(A - np.eye(n)) < 1e-11 * np.eye(n), 1.0, A)  # An integrator must not pass for a slow pole.
    C, _, G = np.hsplit(slopes("sense", centre[None], steps)[0].T, [n, n + m])
    moves = steps[: n + m]
    ahead, behind = (slopes("step", centre + sign * moves / 10, moves / 10)[..., n] for sign in (1, -1))
    hessian = (ahead - behind) / (moves.sum(axis=1, keepdims=True) / 5)
    values, vectors = np.linalg.eigh((hessian + hessian.T) / 4)
    if values[0] < -1e-6 * values[-1]:
        raise ValueError("The goal is not a minimum of the cost, so it has no local oracle.")
    weight = (vectors * np.maximum(values, 0)) @ vectors.T
    weight[np.abs(weight) < 1e-12 * values[-1]] = 0
    sensor: dict[str, Any] = {"C": C, "V": G @ G.T, "S": F @ G.T} if sensors else {}
    Q, R, N = weight[:n, :n], weight[n:, n:], weight[:n, n:]
    return LinearPlant(A, B, Q, R, N=N, W=F @ F.T, Sigma0=spread, **keywords, **sensor)
