"""The compiled heart of every env: start a block of lanes, and advance it one step.

Each routine takes the packed `Program`, a block, and a spare block, which may be the same. It returns 0, or 1 + the
step at which a plant's function failed.
"""

import math
from typing import NamedTuple

from numba import types

from ..checks import Array
from ..kernels.arrays import clip, flush
from ..kernels.blas import apply
from ..kernels.intrinsics import FLAT, ROWS, as_whole_numbers, call, flat, part, unpack
from ..kernels.jit import helper, inline, routine
from ..kernels.noise import PARAMETERS, PLANT, SPREAD, START, fill_normal, fill_pair, uniform
from ..kernels.table import Entry
from .layouts import DIVERGED, RUNNING, TERMINATED, UNBORN, Program


class Lanes(NamedTuple):
    """Views of a block, as `Rows` describes them."""

    keys: Array
    steps: Array
    status: Array
    p: Array
    x: Array
    y: Array
    z: Array
    memory: Array
    u: Array
    regret: Array
    out: Array


@inline
def lanes_of(packed: Array, block: Array, spare: Array) -> Lanes:
    """Split a block. What does not outlive a step comes from `spare`, which thus stays in the cache."""
    rows = unpack(packed, Program).rows
    return Lanes(
        as_whole_numbers(part(block, rows.key)),
        as_whole_numbers(part(block, rows.step)),
        flat(part(block, rows.status)),
        part(block, rows.p),
        part(block, rows.x),
        part(block, rows.y),
        part(block, rows.z),
        part(block, rows.memory),
        part(spare, rows.u),
        part(spare, rows.regret),
        part(spare, rows.out),
    )


@inline
def _has_gaps(function: Entry, v: Lanes, out: Array) -> bool:
    """Call one of the plant's functions, if it has that one, and say whether some result is not finite."""
    return function.address != 0 and call(function.address, function.data, v.p, v.x, v.u, v.z, out) != 0


@routine(FLAT, ROWS, ROWS, types.int64, ROWS, types.int64)
def _ask_python(packed: Array, block: Array, spare: Array, address: int, out: Array, only_running: bool) -> int:
    """Have Python redo the lanes for which compiled code had no answer. It leaves NaN if it has none either."""
    v = lanes_of(packed, block, spare)
    for r in range(len(out) if only_running else 0):
        for i in range(len(v.keys)):
            out[r, i] = out[r, i] if v.status[i] == RUNNING else 0.0
    call(address, v.status, v.p, v.x, v.u, v.z, out)
    for i in range(len(v.keys)):
        if math.isnan(out[0, i]):
            return 1 + int(v.steps[i])
    return 0


@routine(FLAT, ROWS, ROWS)
def observe(packed: Array, block: Array, spare: Array) -> int:
    """Draw this step's noise, and measure."""
    program, v = unpack(packed, Program), lanes_of(packed, block, spare)
    for k in range(len(program.noise_pairs)):
        fill_pair(v.keys, v.steps, PLANT, int(program.noise_pairs[k]), v.z)
    if _has_gaps(program.sense, v, v.y):
        return _ask_python(packed, block, spare, program.sense.in_python, v.y, False)
    return 0


@helper
def own_product(matrices: Array, p: Array, x: Array, row: int, lane: int) -> float:
    """Return one entry of M·x, where M is the square matrix of the lane's own plant."""
    first, total = ((int(p[0, lane]) if len(p) else 0) * len(x) + row) * len(x), 0.0
    for column in range(len(x)):
        total += matrices[first + column] * x[column, lane]
    return total


@routine(FLAT, ROWS, ROWS, ROWS, types.int64)
def start(packed: Array, block: Array, spare: Array, x0: Array, offset: int) -> int:
    """Begin an episode in each UNBORN lane: from its key, or from row offset + lane of x0 if that has rows."""
    program, v = unpack(packed, Program), lanes_of(packed, block, spare)
    n, width = v.x.shape
    drawn = len(program.parameter_low)
    for r in range(drawn):
        low, high = program.parameter_low[r], program.parameter_high[r]
        for i in range(width):
            v.p[r, i] = low + (high - low) * uniform(v.keys[i], PARAMETERS, r)
    for r in range(drawn, len(v.p)):
        for i in range(width):
            v.p[r, i] = program.own_entries[int(v.p[0, i]) * (len(v.p) - drawn) + r - drawn]
    box, gaussian = v.out[: 2 * n], v.out[2 * n : 3 * n]
    if len(program.start_factor) and not len(x0):
        fill_normal(v.keys, v.steps, START, box[:n])
    apply(program.start_factor, box[:n], gaussian, 0.0)
    for i in range(width if len(program.own_means) else 0):
        for r in range(n):
            shift = program.own_means[int(v.p[0, i]) * n + r] - program.start_mean[r]
            gaussian[r, i] = shift + own_product(program.own_factors, v.p, box[:n], r, i)
    own_box = program.start_box.address != 0
    if _has_gaps(program.start_box, v, box) and _ask_python(
        packed, block, spare, program.start_box.in_python, box, False
    ):
        return 1
    for r in range(n):
        for i in range(width):
            if len(x0):
                drawn = x0[min(offset + i, len(x0) - 1), r]
            else:
                mean = box[r, i] if own_box else program.start_mean[r]
                half_width = box[n + r, i] if own_box else program.start_half_width[r]
                drawn = gaussian[r, i] + (mean + half_width * (2 * uniform(v.keys[i], SPREAD, r) - 1))
            v.x[r, i] = drawn if v.steps[i] == UNBORN else v.x[r, i]
    for i in range(width):
        if v.steps[i] == UNBORN:
            v.steps[i] = 0
            v.status[i] = RUNNING
            for r in range(len(v.memory)):
                v.memory[r, i] = program.first_memory[r]
    return observe(packed, block, spare)


@helper
def _diverge_beyond(bounds: Array, X: Array, status: Array) -> None:
    for r in range(len(bounds)):
        bound = bounds[r]
        for i in range(len(status)):
            status[i] = status[i] if abs(X[r, i]) <= bound else max(status[i], DIVERGED)


@routine(FLAT, ROWS, ROWS, types.int64)
def advance(packed: Array, block: Array, spare: Array, regret: bool) -> int:
    """Apply v.u, and leave the cost in v.out[states]. Only running lanes move."""
    program, v = unpack(packed, Program), lanes_of(packed, block, spare)
    n, width = v.x.shape
    _diverge_beyond(program.action_bound, v.u, v.status)
    for r in range(len(program.action_low)):
        low, high = program.action_low[r], program.action_high[r]
        for i in range(width):
            v.u[r, i] = clip(v.u[r, i], low, high)
    function = program.regret
    if regret and call(function.address, function.data, v.p, v.x, v.u, v.y, v.regret, v.steps, v.memory, v.out):
        _ask_python(packed, block, spare, function.in_python, v.regret, True)
    if _has_gaps(program.step, v, v.out):
        failure = _ask_python(packed, block, spare, program.step.in_python, v.out, True)
        if failure:
            return failure
    _diverge_beyond(program.state_bound, v.out, v.status)
    for r in range(n):
        for i in range(width):
            kept, moved = v.x[r, i], flush(v.out[r, i])
            v.x[r, i] = moved if v.status[i] == RUNNING else kept
    for i in range(width):
        cost, stopped = v.out[n, i], program.penalty if v.status[i] == DIVERGED else 0.0
        v.out[n, i] = cost if v.status[i] == RUNNING else stopped
        v.steps[i] += v.status[i] != TERMINATED
    for i in range(width if regret else 0):
        found = v.regret[0, i]
        v.regret[0, i] = found if v.status[i] == RUNNING else v.out[n, i]
    for i in range(width if program.last_step else 0):
        if v.steps[i] == program.last_step and v.status[i] == RUNNING:
            v.status[i] = TERMINATED
            for r in range(n):
                v.out[n, i] += v.x[r, i] * own_product(program.final_weights, v.p, v.x, r, i)
    if program.terminates.address:
        if _has_gaps(program.terminates, v, v.out):
            failure = _ask_python(packed, block, spare, program.terminates.in_python, v.out[:1], True)
            if failure:
                return failure
        for i in range(width):
            ends = (v.out[0, i] != 0) & (v.status[i] == RUNNING)
            v.out[n, i] += program.termination_cost * ends
            v.status[i] += TERMINATED * ends
    return observe(packed, block, spare)
