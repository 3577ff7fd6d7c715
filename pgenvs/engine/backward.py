"""One step of the engine, backwards: from the derivatives in what it gave to those in what it took.

A bar, as in `x_bar`, is the derivative of some total in that quantity. The noise is held fixed. An action beyond its
limit has the derivative 0. A lane that has stopped holds its state, and its cost depends on nothing.
"""

import numpy as np

from ..checks import Array
from ..kernels.arrays import aligned_zeros, clip
from ..kernels.intrinsics import FLAT, ROWS, call, copy, unpack
from ..kernels.jit import helper, kernel, routine
from ..kernels.threads import split
from .lanes import lanes_of, own_product
from .layouts import DIVERGED, RUNNING, TERMINATED, Backward, Program
from .task import Task


def work_rows(task: Task) -> int:
    """Return how many spare rows the routines here need."""
    return 2 * (task.states + task.inputs) + task.dynamics.noises + task.dynamics.scratch


@routine(FLAT, FLAT, ROWS, ROWS, ROWS, ROWS, ROWS, ROWS)
def step_back(
    packed: Array, backward: Array, before: Array, after: Array, u: Array, bars: Array, u_bar: Array, work: Array
) -> int:
    """Go back over a step.

    Args:
        packed, backward: The task's `Program` and `Backward`.
        before, after: The block on each side of the step.
        u: The action, before it was clipped.
        bars: Those of the next state and the cost. The state's rows become those of the state before.
        u_bar: That of the clipped action through anything but the plant. It becomes that of u.
        work: Spare rows.
    """
    program, function = unpack(packed, Program), unpack(backward, Backward).step
    v, later = lanes_of(packed, before, before), lanes_of(packed, after, after).status
    (n, width), m = v.x.shape, len(u)
    applied, out = work[:m], work[m:]
    copy(u, applied)
    for r in range(len(program.action_low)):
        for i in range(width):
            applied[r, i] = clip(u[r, i], program.action_low[r], program.action_high[r])
    for i in range(width if program.last_step else 0):
        for r in range(n if v.status[i] == RUNNING and later[i] == TERMINATED else 0):
            bars[r, i] += (
                2 * bars[n, i] * own_product(program.final_weights, v.p, lanes_of(packed, after, after).x, r, i)
            )
    call(function.address, function.data, v.p, v.x, applied, v.z, out, bars)
    for r in range(n):
        for i in range(width):
            held, moved = bars[r, i], out[r, i]
            bars[r, i] = moved if (v.status[i] == RUNNING) & (later[i] != DIVERGED) else held
    for r in range(m):
        for i in range(width):
            counts = (v.status[i] == RUNNING) & (later[i] != DIVERGED) & (applied[r, i] == u[r, i])
            total = u_bar[r, i] + out[n + r, i]
            u_bar[r, i] = total if counts else 0.0
    return 0


@routine(FLAT, FLAT, ROWS, ROWS, ROWS, ROWS)
def sense_back(packed: Array, backward: Array, block: Array, y_bar: Array, bars: Array, work: Array) -> int:
    """Add what the observation's bar means for the state's, in the first rows of `bars`."""
    function, v = unpack(backward, Backward).sense, lanes_of(packed, block, block)
    if function.address:  # No sensor reads the action, so any rows serve for it.
        call(function.address, function.data, v.p, v.x, work[-len(v.u) :], v.z, work, y_bar)
    found = work if function.address else y_bar
    for i in range(v.x.size):
        bars.flat[i] += found.flat[i]
    return 0


@helper
def _to_block(rows: Array, first: int, block: Array) -> None:
    """Copy a block's lanes from an array that has the lanes first. Spare lanes get zeros."""
    used = min(block.shape[1], len(rows) - first)
    for r in range(len(block)):
        for i in range(used):
            block[r, i] = rows[np.uint64(first + i), r]
        for i in range(used, block.shape[1]):
            block[r, np.uint64(i)] = 0.0


@helper
def _from_block(block: Array, first: int, rows: Array) -> None:
    for r in range(len(block)):
        for i in range(min(block.shape[1], len(rows) - first)):
            rows[np.uint64(first + i), r] = block[r, i]


@kernel
def _pull_back(
    first: int,
    last: int,
    packed: Array,
    backward: Array,
    before: Array,
    after: Array,
    actions: Array,
    x_bar: Array,
    y_bar: Array,
    reward_bar: Array,
    earlier_x_bar: Array,
    u_bar: Array,
    spare: Array,
) -> int:
    n, m, p, width = x_bar.shape[1], actions.shape[1], y_bar.shape[1], after.shape[2]
    bars, seen = spare[: n + 1], spare[n + 1 : n + 1 + p]
    u, pushed, work = (
        spare[n + 1 + p : n + 1 + p + m],
        spare[n + 1 + p + m : n + 1 + p + 2 * m],
        spare[n + 1 + p + 2 * m :],
    )
    for b in range(first, last):
        _to_block(x_bar, b * width, bars[:n])
        _to_block(y_bar, b * width, seen)
        sense_back(packed, backward, after[b], seen, bars, work)
        if len(actions):
            _to_block(reward_bar, b * width, bars[n:])
            _to_block(actions, b * width, u)
            for i in range(width):
                bars[n, i] = -bars[n, i]
            for i in range(pushed.size):
                pushed.flat[i] = 0.0
            step_back(packed, backward, before[b], after[b], u, bars, pushed, work)
            _from_block(pushed, b * width, u_bar)
        _from_block(bars[:n], b * width, earlier_x_bar)
    return 0


def pull_back(
    task: Task, before: Array, after: Array, actions: Array, x_bar: Array, y_bar: Array, reward_bar: Array
) -> tuple[Array, Array]:
    """Return the bars of the states and the actions before a step of a `Simulator`. All have the lanes first.

    `before` and `after` are its snapshots. With no rows of actions, only the measurement is gone back over.
    """
    results = np.empty(x_bar.shape), np.empty(actions.shape)
    fixed = task.program, task.backward, before, after, actions, x_bar, y_bar, reward_bar.reshape(-1, 1), *results
    rows = task.states + 1 + task.outputs + 2 * task.inputs + work_rows(task)

    def run(first: int, last: int) -> int:
        return _pull_back(first, last, *fixed, aligned_zeros(rows, after.shape[2]))

    split(run, len(after), 2 * len(x_bar) * task.dynamics.nanoseconds, blas=task.dynamics.uses_blas)
    task.check_derivatives()
    return results
