"""A batch of lanes, stepped from Python. The single env, the vector env and stepped rollouts each own one."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..checks import Array
from ..kernels.arrays import aligned_zeros, copy
from ..kernels.jit import helper, kernel
from ..kernels.noise import NEXT_EPISODE, bits
from ..kernels.threads import split
from .lanes import FIXED_ROWS, KEY, TIME, UNBORN, Lanes, advance, lanes_of, start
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


@helper
def _report(v: Lanes, offset: int, lanes: int, stepped: bool, out: Array) -> None:
    """Write a block's part of [observations, states, rewards, regrets, frozen], each with lanes first."""
    n, p, used = len(v.x), len(v.y), min(len(v.keys), lanes - offset)
    _to_rows(v.y, used, out[offset * p :])
    states = out[lanes * p + offset * n : lanes * p + (offset + used) * n]
    if v.y.ctypes.data == v.x.ctypes.data:
        copy(out[offset * p :], states)
    else:
        _to_rows(v.x, used, states)
    reward = out[lanes * (p + n) + offset :]
    regret, frozen = reward[lanes:], reward[2 * lanes :]
    for i in range(used):
        reward[i] = 0.0 - v.out[n, i] if stepped else 0.0
        regret[i] = v.regret[0, i] if stepped else 0.0
        frozen[i] = v.frozen[i]


@kernel
def restart(program: Array, blocks: Array, lanes: int, mask: Array, keys: Array, x0: Array, out: Array) -> int:
    """Begin new episodes where `mask` says, or everywhere. Without `keys`, each lane's key follows from its last."""
    width = blocks.shape[2]
    for b in range(len(blocks)):
        v = lanes_of(program, blocks[b], blocks[0])
        for i in range(width):
            lane = min(b * width + i, lanes - 1)  # Spare lanes of the last block mirror the last real one.
            if len(mask) == 0 or mask[lane]:
                v.keys[i] = keys[lane] if len(keys) else np.int64(bits(v.keys[i], NEXT_EPISODE, 0))
                v.steps[i] = UNBORN
        status = start(program, v, x0, b * width)
        if status:
            return status
        _report(v, b * width, lanes, len(blocks) < 0, out)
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
        v = lanes_of(program, blocks[b], blocks[first])
        mine, used = actions[b * width :], min(width, lanes - b * width)
        for r in range(m):
            for i in range(used):
                v.u[r, i] = mine[i, r]
            for i in range(used, width):
                v.u[r, np.uint64(i)] = mine[used - 1, r]
        status = advance(program, v, regret)
        if status:
            return status
        _report(v, b * width, lanes, last > first, out)
    return 0


class Report(NamedTuple):
    """What each lane shows after a reset or a step. The arrays are fresh."""

    observations: Array
    states: Array
    rewards: Array
    regrets: Array
    diverged: Array


def block_width(lanes: int, widest: int = 128) -> int:
    """Share the lanes evenly among as few blocks as will do, in whole SIMD vectors."""
    even = math.ceil(lanes / math.ceil(lanes / widest))
    return even if lanes < 4 else 8 * math.ceil(even / 8)


class Simulator:
    """The state of some lanes of one task."""

    def __init__(self, task: Task, lanes: int, regret: bool) -> None:
        self.task, self.lanes, self.regret = task, lanes, regret and task.has_regret
        width = block_width(lanes)
        self.blocks = aligned_zeros(math.ceil(lanes / width), task.rows, width)
        self.actions = np.zeros((lanes, task.inputs))
        self.size = lanes * (task.outputs + task.states + 3)

    def clock(self) -> tuple[Array, Array]:
        """Return each lane's episode key and step."""
        keys, steps = self.blocks[:, KEY : TIME + 1].view(np.int64).transpose(1, 0, 2).copy().reshape(2, -1)
        return keys[: self.lanes], steps[: self.lanes]

    def states(self) -> Array:
        """Return each lane's state."""
        x = self.blocks[:, FIXED_ROWS : FIXED_ROWS + self.task.states]
        return np.concatenate(x.transpose(0, 2, 1))[: self.lanes].copy()

    def restart(self, keys: Array | None = None, mask: Array | None = None, x0: Any = None) -> Array:
        """Begin new episodes, and return the flat results that `report` splits."""
        out, starts = np.empty(self.size), self.task.starts(x0, self.lanes)
        chosen = _EVERY_LANE if mask is None else mask, _NO_KEYS if keys is None else keys
        if status := restart(self.task.program, self.blocks, self.lanes, *chosen, starts, out):
            self.fail(status)
        return out

    def step(self, actions: Any, name: str = "actions") -> Array:
        """Apply actions (lanes, inputs), and return the flat results that `report` splits."""
        task = self.task
        self.load(actions, name, self.actions.shape)
        task.simulated += self.lanes
        out = np.empty(self.size)
        arguments = task.program, self.blocks, self.actions, self.regret, out
        nanoseconds = self.lanes * (task.dynamics.nanoseconds + 5 * bool(task.dynamics.nanoseconds))
        if status := split(step, len(self.blocks), nanoseconds, *arguments, blas=task.is_heavy):
            self.fail(status, name)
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
        lanes = self.lanes
        states, rewards = lanes * self.task.outputs, self.size - 3 * lanes
        return Report(
            out[:states].reshape(lanes, -1),
            out[states:rewards].reshape(lanes, -1),
            out[rewards : rewards + lanes],
            out[rewards + lanes : rewards + 2 * lanes],
            out[rewards + 2 * lanes :].astype(bool),
        )
