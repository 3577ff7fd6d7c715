"""The optimum of a nonlinear plant whose state is in view: in closed form where there is one, else from a grid."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from scipy.stats import norm, qmc

from .. import checks
from ..checks import Array
from ..kernels.lanewise import LaneFunction
from ..plants.nonlinear import NonlinearPlant
from .grid import Grid
from .oracle import Oracle
from .programming import ACTIONS, MOST_INPUTS, MOST_STATES, Model, OffGridError, Values

# The size of a solution: transitions that are kept, look-ups in all sweeps, points in each table, and nanoseconds
# of the plant's own steps. Together they keep it within about 5 s and 500 MB.
MOST_TRANSITIONS, MOST_LOOKUPS, MOST_VALUES, MOST_NANOSECONDS = 9e6, 1.8e9, 7e5, 1.5e9
MOST_POINTS = 8192
NANOSECONDS_IN_PYTHON = 30_000
# The coarser grid, from which the error is estimated, has half as many points per axis.
# Episodes of the optimum must stay this share of the box's width away from its walls. It is widened so often.
MARGIN, WIDENINGS = 0.05, 4
# The box also holds what random actions reach, up to so many times the starts' and LQR's own range.
WILDEST = 10.0
PILOT_EPISODES, WILD_EPISODES, START_POINTS = 512, 128, 1 << 14


class Optimum(Protocol):
    """The best that can be done with the state in view, over an episode of `horizon` steps.

    States x have the shape (..., states), and t counts the steps already taken.

    Attributes:
        cost: The least mean cost of an episode.
        error: An estimate of how far `cost` may be off.
    """

    horizon: int
    cost: float
    error: float

    def action(self, x: Any, t: int = 0) -> Array:
        """Return the best action."""

    def value(self, x: Any, t: int = 0) -> Array:
        """Return V*, the least mean cost of the rest of the episode."""

    def regret(self, x: Any, u: Any, t: int = 0) -> Array:
        """Return Q*(x, u) − V*(x). Its discounted sum over an episode is on average the excess cost."""


def _rows(name: str, value: Any, size: int) -> tuple[Array, tuple[int, ...]]:
    """Return points as (count, size), and the shape of their leading axes."""
    points = np.atleast_1d(checks.real_array(name, value))
    if points.shape[-1] != size:
        raise ValueError(f"{name} must have shape (..., {size}); got {points.shape}.")
    return points.reshape(-1, size), points.shape[:-1]


class ExactOptimum:
    """The `Optimum` of a plant that is linear in another input. See `NonlinearPlant.linear_problem`."""

    error = 0.0

    def __init__(self, plant: NonlinearPlant, oracle: Oracle, horizon: int) -> None:
        self.horizon, self.cost = horizon, oracle.optimal_cost(horizon)
        self._plant, self._linear = plant, oracle.plant
        self._steps = oracle.backwards(horizon)
        # V_t(x) = xᵀP_t·x + constant_t. Each step's solution holds the P of the step after it.
        self._P = [oracle.optimum(horizon).P_K, *(step.P for step in self._steps)]
        self._constants = np.zeros(horizon + 1)
        for t in reversed(range(horizon)):
            self._constants[t] = plant.gamma * (np.sum(self._P[t + 1] * self._linear.W) + self._constants[t + 1])

    def _step(self, t: int) -> Any:
        """Past its horizon an episode goes on as it began."""
        return self._steps[t if checks.count("t", t, 0) < self.horizon else 0]

    def action(self, x: Any, t: int = 0, parameters: Array | None = None) -> Array:
        """Return the best action. `parameters` are each state's own, if the plant draws some."""
        (x, shape), d = _rows("x", x, self._linear.states), self._plant.dynamics
        u = d.apply("from_linear", x, -x @ self._step(t).K.T, np.zeros((len(x), d.noises)), parameters)
        return u.reshape(*shape, -1)

    def value(self, x: Any, t: int = 0) -> Array:
        (x, shape), t = _rows("x", x, self._linear.states), checks.count("t", t, 0, self.horizon)
        return np.reshape(np.sum(x @ self._P[t] * x, axis=1) + self._constants[t], shape)

    def regret(self, x: Any, u: Any, t: int = 0) -> Array:
        (x, shape), d, (_, K, H) = _rows("x", x, self._linear.states), self._plant.dynamics, self._step(t)
        u = np.broadcast_to(_rows("u", u, d.inputs)[0], (len(x), d.inputs))
        miss = d.apply("to_linear", x, u, np.zeros((len(x), d.noises))) + x @ K.T
        return np.reshape(np.sum(miss @ H * miss, axis=1), shape)


def why_no_grid(plant: NonlinearPlant) -> str:
    """Return why dynamic programming cannot solve a plant, or nothing if it can."""
    d = plant.dynamics
    if d.states > MOST_STATES or d.inputs > MOST_INPUTS:
        limit = f"at most {MOST_STATES} states and {MOST_INPUTS} inputs"
        return f"Dynamic programming takes {limit}; this plant has {d.states} and {d.inputs}."
    return "Dynamic programming needs actions that are clipped to a box." * (not d.clips)


class GridOptimum:
    """The `Optimum` of a small plant, by dynamic programming.

    Attributes:
        grid: Where it is known. A state from which every action leads off it raises an `OffGridError`.
    """

    def __init__(self, model: Model, horizon: int, box: tuple[Array, Array] | None = None) -> None:
        if reason := why_no_grid(model.plant):
            raise ValueError(reason)
        self.horizon, self._model = horizon, model
        grid = _first_grid(model, horizon, box)
        for widenings in range(WIDENINGS + 1):
            coarse = Values(model, replace(grid, points=max(grid.points // 2, 4)), horizon)
            rough, _, wider = self._measure(coarse)
            if wider is None or box is not None or widenings == WIDENINGS:
                break
            grid = replace(wider, points=grid.points)
        del coarse
        self.grid, self._values = grid, Values(model, grid, horizon)
        self.cost, doubt, _ = self._measure(self._values)
        if not math.isfinite(self.cost):
            raise OffGridError(
                f"Optimal episodes leave the grid from {grid.low} to {grid.high}. Give a wider one as box=(low, high); "
                "or else the plant cannot be held from some of its starts."
            )
        self.error = abs(self.cost - rough) + doubt

    def _measure(self, values: Values) -> tuple[float, float, Grid | None]:
        """Return the best actions' mean cost, its doubt, and a wider grid if their episodes come close to a wall.

        V's mean over many starts is nearly that cost. Some episodes then show what interpolation adds at each step.
        """
        plant, grid, added = self._model.plant, values.grid, np.zeros(PILOT_EPISODES)
        starts = _even_starts(plant, START_POINTS)

        def act(x: Array, t: int, episodes: Array) -> Array:
            u, value = values.best(x, self.horizon - t)
            with np.errstate(invalid="ignore"):
                added[episodes] += plant.gamma**t * (value - values.interpolated(x, self.horizon - t)) if t else 0
            return u

        path = _simulate(plant, starts[:PILOT_EPISODES], act, self.horizon)
        room, half = MARGIN * (grid.high - grid.low), (grid.high - grid.low) / 2
        free = ~grid.periodic & ~np.isfinite(_hard_limits(plant))
        below, above = free & (path.min(axis=0) < grid.low + room), free & (path.max(axis=0) > grid.high - room)
        wider = replace(grid, low=grid.low - half * below, high=grid.high + half * above)
        predicted = values.best(starts, self.horizon)[1]
        if not np.isfinite(added).all() or not np.isfinite(predicted).all():
            return math.inf, math.inf, wider
        quarters = predicted.reshape(4, -1).mean(axis=1)  # Each quarter of the starts covers their distribution too.
        doubt = float(2 * added.std() / math.sqrt(PILOT_EPISODES) + quarters.std())
        return float(predicted.mean() + added.mean()), doubt, wider if np.any(below | above) else None

    def _to_go(self, t: int) -> int:
        """Past its horizon an episode goes on as it began."""
        return self.horizon - t if checks.count("t", t, 0) < self.horizon else self.horizon

    def _checked(self, values: Array, x: Array) -> Array:
        if not np.isfinite(values).all():
            state = x[np.argmin(np.isfinite(values))]
            raise OffGridError(
                f"From x = {state} the next state leaves the grid, which spans {self.grid.low} to {self.grid.high}. "
                "Give pgenvs.optimum a wider one as box=(low, high)."
            )
        return values

    def action(self, x: Any, t: int = 0) -> Array:
        x, shape = _rows("x", x, len(self.grid.low))
        u, value = self._values.best(x, self._to_go(t))
        self._checked(value, x)
        return u.reshape(*shape, -1)

    def value(self, x: Any, t: int = 0) -> Array:
        x, shape = _rows("x", x, len(self.grid.low))
        if checks.count("t", t, 0, self.horizon) == self.horizon:
            return np.zeros(shape)
        return self._checked(self._values.best(x, self._to_go(t))[1], x).reshape(shape)

    def regret(self, x: Any, u: Any, t: int = 0) -> Array:
        (x, shape), d = _rows("x", x, len(self.grid.low)), self._model.plant.dynamics
        u = d.clipped(np.broadcast_to(_rows("u", u, d.inputs)[0], (len(x), d.inputs)))
        q = self._checked(self._values.q_values(x, u[:, None], self._to_go(t))[:, 0], x)
        return np.reshape(np.maximum(q - self._values.best(x, self._to_go(t))[1], 0), shape)


def _even_starts(plant: NonlinearPlant, count: int) -> Array:
    """Return starts that cover their distribution evenly, as does any first power of two of them."""
    start, n = plant.dynamics.start, plant.dynamics.states
    cube = qmc.Sobol(2 * n, rng=0).random(count)
    states: Array = start.mean + start.half_width * (2 * cube[:, :n] - 1) + norm.ppf(cube[:, n:]) @ start.factor.T
    return states


def _simulate(plant: NonlinearPlant, x: Array, policy: Callable[[Array, int, Array], Array], horizon: int) -> Array:
    """Return every state (count, states) of some episodes. The policy gets the states, the step and which go on."""
    d, rng, path = plant.dynamics, np.random.default_rng(0), [x]
    episodes, limit = np.arange(len(x)), np.minimum(plant.state_limit, np.finfo(np.float32).max)
    for t in range(horizon):
        u, z = d.clipped(policy(x, t, episodes)), rng.standard_normal((len(x), d.noises))
        x = np.clip(d.apply("step", x, u, z)[:, :-1], -limit, limit)
        ended = np.zeros(len(x), bool) if d.terminates is None else d.apply("terminates", x, u, z)[:, 0] != 0
        x, episodes = x[~ended], episodes[~ended]
        path.append(x)
        if not len(x):
            break
    return np.concatenate(path)


def _hard_limits(plant: NonlinearPlant) -> Array:
    """Return for each state the size that the plant itself never lets it pass, or inf."""
    return np.broadcast_to(np.asarray(plant.reach, float), plant.dynamics.states)


def _periodic(plant: NonlinearPlant) -> Array:
    """Say which states can be turned by 2π without changing the cost, or anything but their own next value."""
    d, rng = plant.dynamics, np.random.default_rng(0)
    x, u, z = d.start.sample(rng, 16), rng.uniform(*d.box, (16, d.inputs)), np.zeros((16, d.noises))
    plain, found = d.apply("step", x, u, z), []
    for turn in 2 * np.pi * np.eye(d.states):
        try:
            with np.errstate(invalid="ignore"):
                changes = np.array([d.apply("step", x + k * turn, u, z) - plain for k in (1, -2)])
            ends = [d.apply("terminates", x + k * turn, u, z) for k in (0, 1, -2)] if d.terminates else [0]
        except ValueError:
            changes, ends = np.full((1, 1, d.states + 1), np.nan), [0]
        own = changes[..., np.argmax(turn)]
        with np.errstate(invalid="ignore"):
            own -= 2 * np.pi * np.round(own / (2 * np.pi))
        found.append(np.allclose(changes, 0, atol=1e-8) and not np.ptp(ends, axis=0).any())
    return np.array(found)


def _first_grid(model: Model, horizon: int, box: tuple[Array, Array] | None) -> Grid:
    """Return the finest grid that fits the limits, over the states that matter."""
    plant, d = model.plant, model.plant.dynamics
    focus, periodic = plant.equilibrium[0] if plant.equilibrium else d.start.mean, _periodic(plant)
    low, high = _usual_box(model, horizon, focus, periodic) if box is None else box
    hard = _hard_limits(plant)
    low, high = np.where(np.isfinite(hard), -hard, low), np.where(np.isfinite(hard), hard, high)
    low, high = np.where(periodic, focus - np.pi, low), np.where(periodic, focus + np.pi, high)
    per_point = (ACTIONS[d.inputs] ** d.inputs + 1) * len(model.noises)
    step: Any = d.step
    transitions = min(
        MOST_TRANSITIONS, MOST_LOOKUPS / horizon, MOST_NANOSECONDS / (step.nanoseconds or NANOSECONDS_IN_PYTHON)
    )
    points = min(transitions / per_point, MOST_VALUES) ** (1 / d.states)
    return Grid(low, high, focus, periodic, int(np.clip(points, 8, MOST_POINTS)))


def _usual_box(model: Model, horizon: int, focus: Array, periodic: Array) -> tuple[Array, Array]:
    """Return a box around the starts, LQR's episodes, and as much as is sensible of what random actions reach."""
    plant, d, rng = model.plant, model.plant.dynamics, np.random.default_rng(0)
    starts = _even_starts(plant, START_POINTS)
    x = starts[:WILD_EPISODES]
    held = np.where(rng.random((horizon, len(x), d.inputs)) < 0.5, *d.box)

    def bang(x: Array, t: int, episodes: Array) -> Array:
        """Each episode holds an extreme action for a time of its own."""
        actions: Array = held[t // (1 + episodes % max(horizon // 4, 1)), episodes]
        return actions

    wild = _simulate(plant, x, bang, horizon)
    early = wild[: WILD_EPISODES * (1 + max(horizon // 20, 1))]
    core = np.vstack([starts, focus, np.quantile(early, [0.1, 0.9], axis=0)])
    if model.gain is not None:
        whole = Grid(focus - np.pi, focus + np.pi, focus, periodic, 2)
        local = _simulate(plant, x, lambda x, t, _: model.candidates(whole, x, 1)[:, -1], horizon)
        core = np.vstack([core, np.quantile(local, [0.25, 0.75], axis=0)]) if _is_tame(local, core) else core
    low, high = core.min(axis=0), core.max(axis=0)
    half = np.where(high > low, high - low, d.start.typical) / 2
    reached = np.quantile(wild, [0.01, 0.99], axis=0)
    far = np.clip(reached, (low + high) / 2 - WILDEST * half, (low + high) / 2 + WILDEST * half)
    runs_away = np.any(far != reached)
    low, high = (low, high) if runs_away else (np.minimum(low, far[0]), np.maximum(high, far[1]))
    return low - half / 2, high + half / 2


def _is_tame(path: Array, core: Array) -> bool:
    return bool(np.all(np.ptp(path, axis=0) <= WILDEST * np.ptp(core, axis=0)))


@functools.lru_cache(maxsize=2)
def _solved(key: "_Problem") -> GridOptimum:
    return GridOptimum(key.model, key.horizon, key.box)


class _Problem:
    """Equal for plants that differ only in their sensors, so that they share one solution."""

    def __init__(self, model: Model, horizon: int, box: tuple[Array, Array] | None) -> None:
        self.model, self.horizon, self.box = model, horizon, box
        d: Any = model.plant.dynamics
        functions = [each.identity for each in (d.step, d.terminates) if isinstance(each, LaneFunction)]
        numbers = [d.start.mean, d.start.covariance, d.start.half_width, *d.box, *(box or ()), d.nominal]
        extra = horizon, model.plant.gamma, d.termination_cost, None if model.gain is None else model.gain.tobytes()
        self._key = (*functions, *(each.tobytes() for each in numbers), *extra)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Problem) and self._key == other._key


def grid_optimum(plant: NonlinearPlant, local: Oracle | None, horizon: int, box: Any = None) -> GridOptimum:
    """Return the `GridOptimum`. The last two that were solved are kept."""
    if reason := why_no_grid(plant):
        raise ValueError(reason)
    if box is not None:
        if not isinstance(box, tuple | list) or len(box) != 2:
            raise ValueError(f"box must be (low, high); got {box!r:.60}.")
        box = tuple(checks.vector("Each end of box", end, plant.dynamics.states) for end in box)
        if np.any(box[0] >= box[1]):
            raise ValueError(f"box must be (low, high), with low below high; got {box}.")
    return _solved(_Problem(Model(plant, None if local is None else local.riccati.K), horizon, box))
