"""Dynamic programming on a grid, for a plant of up to three states whose state is in view.

With k steps to go:

    Q_k(x, u) = c(x, u) + γ·E V_{k−1}(x⁺)
    V_k(x)    = min over u of Q_k(x, u),  and V_0 = 0

V is interpolated linearly between grid points. The mean over the noise is taken at ± √r standard deviations along each
of its r axes, which is exact for a cubic V. A state off the grid counts as paying the grid's worst cost for ever.
"""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..checks import Array
from ..kernels.interpolation import ENDED, sweep
from ..kernels.table import Z
from ..kernels.threads import split
from ..plants.nonlinear import NonlinearPlant
from .grid import Grid

MOST_STATES = MOST_INPUTS = 3
# The actions tried at each grid point, per input, for one, two and three inputs. LQR's action is tried too.
ACTIONS = {1: 7, 2: 5, 3: 3}
# At any other state there are about so many times more, and the best is then refined in so many rounds.
FINER, ROUNDS = 2, 5
# V_k − V_{k−1} has settled once it varies over the grid by less than this share of V's mean.
SETTLED = 1e-6
# V_k is kept once k has grown by this factor. Those between are the last one kept, plus a constant.
KEPT = 1.03
_CHUNK = 1 << 18
# Stands for a cost that has overflowed, in single precision.
_LARGEST = 1e30


class OffGridError(ValueError):
    """A state lies beyond the grid on which the optimum is known."""


@dataclass(frozen=True, eq=False)
class Model:
    """What dynamic programming needs of a plant.

    Attributes:
        gain: That of LQR at the goal, if there is one. Near the goal it is the best action, which no grid holds.
    """

    plant: NonlinearPlant
    gain: Array | None

    @property
    def noises(self) -> Array:
        """The standard normals (count, noises) over which to average."""
        d: Any = self.plant.dynamics
        rows = sorted(d.noises_read if d.step.formula is None else d.step.reads(Z))
        if d.step.formula is None:  # Any that moves the state counts.
            x, u = d.start.sample(np.random.default_rng(0), 8), np.tile(self.plant.idle_action, (8, 1))
            rows = np.flatnonzero(np.any(d.jacobians("step", x, u, np.zeros((8, d.noises)))[2], axis=(0, 1))).tolist()
        axes = np.sqrt(len(rows)) * np.eye(d.noises)[rows]
        return np.vstack([axes, -axes]) if rows else np.zeros((1, d.noises))

    def candidates(self, grid: Grid, x: Array, per_input: int) -> Array:
        """Return actions (states, candidates, inputs) that span the box."""
        low, high = self.plant.dynamics.box
        even = np.array(list(itertools.product(*np.linspace(low, high, per_input).T)))
        actions = np.broadcast_to(even, (len(x), *even.shape))
        if self.gain is None or self.plant.equilibrium is None:
            return actions
        goal, held = self.plant.equilibrium
        local = np.clip(held - (grid.wrapped(x) - goal) @ self.gain.T, low, high)
        return np.concatenate([actions, local[:, None]], axis=1)

    def transitions(self, grid: Grid, x: Array, actions: Array, noises: Array) -> tuple[Array, Array, Array]:
        """Return the mean costs (states, actions), and the next states' cells and shares, as `sweep` takes them."""
        d, (count, choices, m) = self.plant.dynamics, actions.shape
        u = np.repeat(actions.reshape(-1, m), len(noises), axis=0)
        z = np.tile(noises, (count * choices, 1))
        results = d.apply("step", np.repeat(x, choices * len(noises), axis=0), u, z)
        after, costs = results[:, :-1], results[:, -1]
        cells, shares = grid.locate(after)
        if d.terminates is not None:
            ended = np.isfinite(costs) & (d.apply("terminates", np.nan_to_num(after), u, z)[:, 0] != 0)
            cells[ended], costs = ENDED, costs + d.termination_cost * ended
        return costs.reshape(count, choices, -1).mean(axis=2), cells, shares


class Values:
    """V_k on one grid, for every k up to a horizon."""

    def __init__(self, model: Model, grid: Grid, horizon: int) -> None:
        self.model, self.grid, self.horizon = model, grid, horizon
        self._noises, self._gamma = model.noises, model.plant.gamma
        self._per_input = ACTIONS[model.plant.dynamics.inputs]
        x = grid.states()
        step = max(_CHUNK // (len(self._noises) * self._per_input**model.plant.dynamics.inputs), 1)
        costs, cells, shares = whole = [
            np.empty((len(x) * len(one), *one.shape[1:]), one.dtype) for one in self._transitions(x[:1])
        ]
        for first in range(0, len(x), step):
            for array, piece in zip(whole, self._transitions(x[first : first + step]), strict=True):
                array[first * (len(array) // len(x)) :][: len(piece)] = piece
        self._worst = float(costs.max(where=costs < _LARGEST / 2, initial=0.0))
        table = kept = np.zeros(len(x), np.float32)
        self._tables, kept_at = [(kept, 0.0)], 0
        for to_go in range(1, horizon + 1):
            last, table = table, np.empty_like(table)
            fixed = last, grid.shape, self._outside(to_go - 1), self._gamma, costs, cells, shares
            split(sweep, len(x), 2.0 * len(cells), *fixed, table)
            np.minimum(table, self._outside(to_go), out=table)
            settled = np.ptp(table - last) <= SETTLED * np.abs(table[::97]).mean()
            if to_go >= KEPT * kept_at or to_go == horizon or settled:
                kept, kept_at = table, to_go
            self._tables.append((kept, float(np.min(table - kept))))
            if settled:
                break
        self._rise = float(np.min(table - last))

    def _transitions(self, x: Array) -> tuple[Array, Array, Array]:
        actions = self.model.candidates(self.grid, x, self._per_input)
        costs, cells, shares = self.model.transitions(self.grid, x, actions, self._noises)
        return np.minimum(costs, _LARGEST).astype(np.float32), cells, shares

    def _outside(self, to_go: int) -> float:
        return self._worst * float(np.sum(self._gamma ** np.arange(to_go)))

    def _later(self, to_go: int) -> tuple[Array, float]:
        """Return V as a table and a constant. Once the table has settled, only the constant grows."""
        known = len(self._tables) - 1
        table, constant = self._tables[min(to_go, known)]
        return table, constant + self._rise * float(np.sum(self._gamma ** np.arange(1, to_go - known + 1)))

    def interpolated(self, x: Array, to_go: int) -> Array:
        """Return V as the grid has it. `best` is one step of look-ahead more accurate."""
        (table, constant), values = self._later(to_go), np.empty(len(x), np.float32)
        sweep(
            0,
            len(x),
            table,
            self.grid.shape,
            np.inf,
            1.0,
            np.zeros((len(x), 1), np.float32),
            *self.grid.locate(x),
            values,
        )
        return np.add(values, constant, dtype=float)

    def q_values(self, x: Array, actions: Array, to_go: int) -> Array:
        """Return Q (states, actions) for actions (states, actions, inputs); inf if the next state is off the grid."""
        costs, cells, shares = self.model.transitions(self.grid, x, actions, self._noises)
        (table, constant), q = self._later(to_go - 1), np.empty(costs.size, np.float32)
        # In single precision, as on the grid, but relative to each state's least cost, so that no digits are lost.
        least = np.nan_to_num(costs.min(axis=1, keepdims=True), posinf=0)
        above = np.minimum(costs - least, _LARGEST).astype(np.float32).reshape(-1, 1)
        sweep(0, len(q), table, self.grid.shape, np.inf if to_go > 1 else 0.0, self._gamma, above, cells, shares, q)
        result: Array = q.reshape(costs.shape) + least + self._gamma * constant
        return result

    def best(self, x: Array, to_go: int) -> tuple[Array, Array]:
        """Return the best action and V at states (count, states). V is inf where every action leaves the grid."""
        (low, high), rows = self.model.plant.dynamics.box, np.arange(len(x))
        per_input = FINER * (self._per_input - 1) + 1
        actions, reach = self.model.candidates(self.grid, x, per_input), (high - low) / (per_input - 1)
        best, value = actions[:, 0], np.full(len(x), np.inf)
        for _ in range(1 + ROUNDS):
            q = self.q_values(x, actions, to_go)
            choice = q.argmin(axis=1)
            better = q[rows, choice] < value
            best, value = np.where(better[:, None], actions[rows, choice], best), np.minimum(q[rows, choice], value)
            reach = reach / 2
            actions = np.clip(best[:, None] + np.vstack([np.diag(reach), -np.diag(reach)]), low, high)
        return best, value
