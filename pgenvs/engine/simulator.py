"""A batch of lanes, stepped from Python. The single env, the vector env and stepped rollouts each own one."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numba import types

from ..checks import Array
from ..kernels.arrays import aligned_zeros
from ..kernels.intrinsics import FLAT, ROWS, copy, part, unpack
from ..kernels.jit import helper, inline, kernel, routine, unchecked
from ..kernels.noise import NEXT_EPISODE, bits
from ..kernels.threads import split
from ..sensors.base import Moment
from .lanes import advance, lanes_of, observe, start
from .layouts import UNBORN, Program
from .task import Task

NOT_FINITE = -1
_NO_KEYS, _EVERY_LANE = np.zeros(0, np.int64), np.zeros(0, bool)


@helper
def _to_rows(block: Array, used: int, out: Array) -> None:
    rows = len(block)
    for r in range(0, rows - 1, 2):  # In pairs, which are written together.
        for i in range(used):
            out[np.uint64(i * rows + r)], out[np.uint64(i * rows + r + 1)] = block[r, i], block[r + 1, i]
    for i in range(used if rows % 2 else 0):
        out[np.uint64(i * rows + rows - 1)] = block[rows - 1, i]


@inline
def _span(span: slice, lanes: int, first: int, last: int) -> slice:
    """Return the entries of lanes first..last in one part of the results."""
    size = span.stop - span.start
    return slice(lanes * span.start + first * size, lanes * span.start + last * size)


@routine(FLAT, ROWS, ROWS, types.int64, types.int64, types.int64, FLAT)
def _report(program: Array, block: Array, spare: Array, first: int, lanes: int, stepped: bool, out: Array) -> int:
    """Write the results of a block, whose lanes begin at `first`."""
    v = lanes_of(program, block, spare)
    results, last = unpack(program, Program).results, min(first + len(v.keys), lanes)
    observations = part(out, _span(results.observations, lanes, first, last))
    states = part(out, _span(results.states, lanes, first, last))
    _to_rows(v.y, last - first, observations)
    if v.y.ctypes.data == v.x.ctypes.data:
        copy(observations, states)
    else:
        _to_rows(v.x, last - first, states)
    rewards = part(out, _span(results.rewards, lanes, first, last))
    regrets = part(out, _span(results.regrets, lanes, first, last))
    for i in range(last - first):
        rewards[i] = 0.0 - v.out[len(v.x), i] if stepped else 0.0
        regrets[i] = v.regret[0, i] if stepped else 0.0
    copy(v.status, part(out, _span(results.statuses, lanes, first, last)))
    return 0


@kernel
def restart(program: Array, blocks: Array, lanes: int, mask: Array, keys: Array, x0: Array, out: Array) -> int:
    """Begin new episodes where `mask` says, or everywhere. Without `keys`, each lane's key follows from its last."""
    width = blocks.shape[2]
    for b in range(len(blocks)):
        block, spare = blocks[b], blocks[0]
        v = lanes_of(program, block, spare)
        for i in range(width):
            lane = min(b * width + i, lanes - 1)  # Spare lanes of the last block mirror the last real one.
            if len(mask) == 0 or mask[lane]:
                v.keys[i] = keys[lane] if len(keys) else np.int64(bits(v.keys[i], NEXT_EPISODE, 0))
                v.steps[i] = UNBORN
        status = start(program, block, spare, x0, b * width)
        if status:
            return status
        _report(program, block, spare, b * width, lanes, False, out)
    return 0


@kernel
def _place(program: Array, blocks: Array, lanes: int, x: Array, out: Array) -> int:
    width = blocks.shape[2]
    for b in range(len(blocks)):
        states = lanes_of(program, blocks[b], blocks[0]).x
        for r in range(len(states)):
            for i in range(width):
                states[r, i] = x[min(b * width + i, len(x) - 1), r]
        status = observe(program, blocks[b], blocks[0])
        if status:
            return status
        _report(program, blocks[b], blocks[0], b * width, lanes, False, out)
    return 0


@kernel
def step(first: int, last: int, program: Array, blocks: Array, actions: Array, regret: bool, out: Array) -> int:
    """Advance blocks[first:last]. If any action at all is not finite, change nothing and say so."""
    finite = True
    for i in range(actions.size):
        finite &= math.isfinite(actions.flat[i])
    if not finite:
        return NOT_FINITE
    (lanes, m), width = actions.shape, blocks.shape[2]
    for b in range(first, last):
        block, spare = blocks[b], blocks[first]
        v = lanes_of(program, block, spare)
        mine, used = actions[b * width :], min(width, lanes - b * width)
        for r in range(m):
            for i in range(used):
                v.u[r, i] = mine[i, r]
            for i in range(used, width):
                v.u[r, np.uint64(i)] = mine[used - 1, r]
        status = advance(program, block, spare, regret)
        if status:
            return status
        _report(program, block, spare, b * width, lanes, True, out)
    return 0


@functools.cache
def unchecked_step() -> Any:
    """Return `step` for arrays that a `Simulator` has made."""
    flat, square, cube = np.zeros(1), np.zeros((2, 2)), np.zeros((2, 2, 2))
    return unchecked(step, 0, 0, flat, cube, square, True, flat)


class Report(NamedTuple):
    """What each lane shows after a reset or a step, as `Results` lays it out. The arrays are fresh."""

    observations: Array
    states: Array
    rewards: Array
    regrets: Array
    statuses: Array


class Transition(NamedTuple):
    """What it takes to go back over a step: the blocks' lasting rows on each side of it, its actions and results.

    A start has no rows of actions.
    """

    before: Array
    after: Array
    actions: Array
    report: Report


def block_width(lanes: int, widest: int = 128) -> int:
    """Share the lanes evenly among as few blocks as will do, in whole SIMD vectors."""
    even = math.ceil(lanes / math.ceil(lanes / widest))
    return even if lanes < 4 else 8 * math.ceil(even / 8)


class Simulator:
    """The state of some lanes of one task.

    Attributes:
        parameters: (lanes, drawn) What each lane's episode drew. Each start replaces the array.
        size: That of the flat results.
        keeps_transitions: Whether to keep the `Transition` of the `last_step`, and of the `last` step or start.
    """

    def __init__(self, task: Task, lanes: int, regret: bool) -> None:
        self.task = task
        self.lanes = lanes
        self.regret = regret and task.truth.regret is not None
        width = block_width(lanes)
        self.blocks = aligned_zeros(math.ceil(lanes / width), task.rows.out.stop, width)
        self.actions = np.zeros((lanes, task.inputs))
        self.parameters = np.zeros((lanes, len(task.dynamics.ranges)))
        self._parts = [slice(lanes * span.start, lanes * span.stop) for span in task.results]
        self.size = self._parts[-1].stop
        self.keeps_transitions = False
        self.last: Transition
        self.last_step: Transition

    def _keep(self, out: Array, stepped: bool) -> None:
        now = self.blocks[:, : self.task.rows.z.stop].copy()
        before, actions = (self.last.after, self.actions.copy()) if stepped else (now, self.actions[:0])
        self.last = Transition(before, now, actions, self.report(out))
        if stepped:
            self.last_step = self.last

    def place(self, x: Array) -> None:
        """Move the lanes to one state or to one each, as `Task.starts` gives them, and measure again."""
        out = np.empty(self.size)
        if failure := _place(self.task.program, self.blocks, self.lanes, x, out):
            self.fail(failure)
        self._keep(out, False)

    def _by_lane(self, rows: slice) -> Array:
        return np.concatenate(self.blocks[:, rows].transpose(0, 2, 1))[: self.lanes].copy()

    def clock(self) -> tuple[Array, Array]:
        """Return each lane's episode key and step."""
        rows, whole = self.task.rows, self.blocks.view(np.int64)
        return whole[:, rows.key.start].flatten()[: self.lanes], whole[:, rows.step.start].flatten()[: self.lanes]

    def moment(self, states: Array | None = None) -> Moment:
        """Return what sensors need to know of each lane. Giving the states saves gathering them."""
        states = self._by_lane(self.task.rows.x) if states is None else states
        return Moment(states, np.asarray(self.parameters, float), *self.clock())

    def restart(self, keys: Array | None = None, mask: Array | None = None, x0: Any = None) -> Array:
        """Begin new episodes, and return the flat results that `report` splits."""
        out, starts = np.empty(self.size), self.task.starts(x0, self.lanes)
        chosen = _EVERY_LANE if mask is None else mask, _NO_KEYS if keys is None else keys
        if status := restart(self.task.program, self.blocks, self.lanes, *chosen, starts, out):
            self.fail(status)
        if self.parameters.size:
            first = self.task.rows.p.start
            drawn = self._by_lane(slice(first, first + self.parameters.shape[1]))
            self.parameters = drawn.astype(int) if self.task.dynamics.whole_parameters else drawn
        if self.keeps_transitions:
            self._keep(out, False)
        return out

    def step(self, actions: Any, name: str = "actions") -> Array:
        """Apply actions (lanes, inputs), and return the flat results that `report` splits."""
        task, out = self.task, np.empty(self.size)
        if type(actions) is np.ndarray and actions.shape == self.actions.shape and actions.dtype.kind == "f":
            self.actions[...] = actions
        else:
            self.load(actions, name, self.actions.shape)
        task.simulated += self.lanes
        arguments = task.program, self.blocks, self.actions, self.regret, out
        if len(self.blocks) == 1:
            status = unchecked_step()(0, 1, *arguments)
        else:
            nanoseconds = self.lanes * (task.dynamics.nanoseconds + 5 * bool(task.dynamics.nanoseconds))
            status = split(unchecked_step(), len(self.blocks), nanoseconds, *arguments, blas=task.dynamics.uses_blas)
        if status:
            self.fail(status, name)
        if self.keeps_transitions:
            self._keep(out, True)
        return out

    def load(self, actions: Any, name: str, shape: tuple[int, ...]) -> None:
        """Copy actions of this shape to where the kernel reads them. With one input, its axis may be missing."""
        try:
            actions = np.asarray(actions)
        except ValueError:
            raise ValueError(f"{name} must have shape {shape}; its rows differ in length.") from None
        if actions.shape != shape and not (shape[-1] == 1 and actions.shape == shape[:-1]):
            raise ValueError(f"{name} must have shape {shape}; got {actions.shape}.")
        if actions.dtype.kind not in "biuf":
            raise ValueError(f"{name} must hold real numbers; got dtype {actions.dtype}.")
        self.actions[...] = actions.reshape(self.actions.shape)

    def fail(self, status: int, name: str = "actions") -> None:
        """Raise the error for a kernel's status."""
        if status == NOT_FINITE:
            lane = int(np.argmin(np.isfinite(self.actions).all(axis=1)))
            where = f" in lane {lane}" if self.lanes > 1 else ""
            raise ValueError(f"{name} must be finite; got {self.actions[lane]}{where}. Check the policy's weights.")
        raise self.task.explain(status)

    def report(self, out: Array) -> Report:
        """Split flat results."""
        observations, states, rewards, regrets, statuses = self._parts
        shape = self.lanes, -1
        parts = out[observations].reshape(shape), out[states].reshape(shape), out[rewards], out[regrets], out[statuses]
        return tuple.__new__(Report, parts)  # Half the time of Report(...).
