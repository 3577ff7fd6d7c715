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
# An entry of A's diagonal that is this close to 1 is an integrator, which round-off must not turn into a slow pole.
_INTEGRATOR = 1e-10
_CURVATURE_NUDGE = 1e-4


def find(plant: Dynamics, guess: tuple[Any, Any] | None) -> tuple[Array, Array] | None:
    """Return the equilibrium (x, u) near a guess. Without a guess, return the origin if that is one."""
    (low, high), n = plant.box, plant.states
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

    def slopes(point: Array) -> Any:
        A, B, _ = plant.jacobians("step", point[None, :n], point[None, n:], np.zeros((1, plant.noises)))
        return np.hstack([A[0, :n] - np.eye(n), B[0, :n]]) / size[:, None]

    point = np.concatenate([x, u])
    if _distance(drift, point) < _STILL:
        return x, u
    if guess is None:
        return None
    spread = np.sqrt(np.diag(plant.start.covariance))
    units = np.where(spread > 0, spread, 0.01 * size)
    free = np.concatenate([units, (high - low) * _FREE * (action is None)])
    nudges = np.pad(units * np.random.default_rng(0).standard_normal((_OTHER_STARTS, n)), ((1, 0), (0, len(u))))

    with np.errstate(all="ignore"):
        roots = [root for nudge in nudges if (root := _newton(drift, slopes, point + nudge, free)) is not None]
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


def _newton(drift: Any, slopes: Any, point: Array, units: Array) -> Array | None:
    """Return a root of `drift`, by the shortest steps in these units that make it smaller."""
    distance = _distance(drift, point)
    for _ in range(_MOST_TURNS):
        try:
            step = (
                units
                * np.linalg.lstsq(
                    np.nan_to_num(slopes(point), posinf=0, neginf=0) * units, -drift(point[None])[0], rcond=1e-10
                )[0]
            )
        except ValueError:
            break
        tries = ((_distance(drift, point + 0.5**k * step), k) for k in range(20))
        closer, halvings = next((each for each in tries if each[0] < distance), (distance, None))
        if halvings is None:
            break
        point, distance = point + 0.5**halvings * step, closer
    return point if distance < _STILL else None


def linearise(plant: Dynamics, x: Array, u: Array, sensors: bool, **keywords: Any) -> LinearPlant:
    """Return the linear-quadratic problem around an equilibrium."""
    n, m, spread = plant.states, plant.inputs, plant.start.covariance
    centre = np.concatenate([x, u, np.zeros(plant.noises)])[None]
    A, B, F = (M[0, :n] for M in plant.jacobians("step", *np.hsplit(centre, [n, n + m])))
    C, _, G = (M[0] for M in plant.jacobians("sense", *np.hsplit(centre, [n, n + m])))
    A = np.where(np.abs(A - 1) < _INTEGRATOR * np.eye(n), 1.0, A)
    # The cost's Hessian, by central differences of its gradient.
    units = np.concatenate([np.sqrt(np.diag(spread)), (plant.box[1] - plant.box[0]) / 2])
    nudges = _CURVATURE_NUDGE * np.where(units > 0, np.minimum(units, 1), 1)
    moves = nudges[:, None] * np.eye(n + m, centre.size)
    ahead, behind = (
        np.concatenate(plant.jacobians("step", *np.hsplit(points, [n, n + m]))[:2], axis=2)[:, n]
        for points in (centre + moves, centre - moves)
    )
    hessian = (ahead - behind) / (2 * nudges[:, None])
    if not np.isfinite(hessian).all():
        raise ValueError("The cost has no curvature at the goal, so it has no local oracle.")
    values, vectors = np.linalg.eigh((hessian + hessian.T) / 4)
    if values[0] < -1e-6 * values[-1]:
        raise ValueError("The goal is not a minimum of the cost, so it has no local oracle.")
    weight = (vectors * np.maximum(values, 0)) @ vectors.T
    weight[np.abs(weight) < 1e-12 * values[-1]] = 0
    sensor: dict[str, Any] = {"C": C, "V": G @ G.T, "S": F @ G.T} if sensors else {}
    Q, R, N = weight[:n, :n], weight[n:, n:], weight[:n, n:]
    return LinearPlant(A, B, Q, R, N=N, W=F @ F.T, Sigma0=spread, **keywords, **sensor)
