"""The compiled heart of every env: start a block of lanes, and advance it one step.

A block is one array (rows, lanes), with lanes innermost so that loops vectorise. The program is one flat
array that describes the plant; `Task` writes it.
"""

from typing import NamedTuple

from numba import types

from ..checks import Array
from ..kernels.arrays import as_whole_numbers, copy, unpack
from ..kernels.blas import apply, each_product
from ..kernels.elementary import clip, flush
from ..kernels.jit import FLAT, ROWS, WHOLE, call, helper, inline, routine
from ..kernels.noise import PLANT, SPREAD, START, fill_normal, uniform
from ..plants.base import REASONS

# Slots of the program.
SIZES, PARAMETERS, MEAN, FACTOR, HALF_WIDTH, ACTION_LIMIT, ACTION_BOUND, STATE_BOUND, REGRET_MATRICES = range(9)
# Entries of its SIZES. OBSERVE is 0 if y is x itself.
STEP, OBSERVE, STATES, INPUTS, OUTPUTS, NOISES, ESTIMATES, PENALTY = range(8)
# Slots of its REGRET_MATRICES.
_ROOT_H, _ROOT_H_K, _A, _B, _MINUS_C, _ROOT_H_J, _PREDICTOR, _ESTIMATE = range(8)
# The first rows of a block.
KEY, TIME, FROZEN, REGRET, FIXED_ROWS = range(5)
# The step of a lane that waits for `start`.
UNBORN = -1


class Lanes(NamedTuple):
    """Views of a block. `out` is the next state, the cost, and scratch."""

    keys: Array
    steps: Array
    frozen: Array
    regret: Array
    x: Array
    y: Array
    z: Array
    estimate: Array
    u: Array
    out: Array


_LANES = types.NamedTuple([WHOLE, WHOLE, FLAT, *[ROWS] * 7], Lanes)


@inline
def lanes_of(program: Array, block: Array, spare: Array) -> Lanes:
    """Split a block. What does not outlive a step comes from `spare`, which thus stays in the cache."""
    sizes = unpack(program, SIZES)
    y = FIXED_ROWS + int(sizes[STATES])
    z = y + int(sizes[OUTPUTS])
    estimate = z + int(sizes[NOISES])
    u = estimate + int(sizes[ESTIMATES])
    out = u + int(sizes[INPUTS])
    return Lanes(
        as_whole_numbers(block[KEY]),
        as_whole_numbers(block[TIME]),
        block[FROZEN],
        spare[REGRET : REGRET + 1],
        block[FIXED_ROWS:y],
        block[y:z] if sizes[OBSERVE] else block[FIXED_ROWS:y],
        block[z:estimate],
        block[estimate:u],
        spare[u:out],
        spare[out:],
    )


@inline
def _failure(status: int, v: Lanes) -> int:
    """Swap the lane in a plant's status for that lane's step."""
    return status % REASONS + REASONS * int(v.steps[status // REASONS])


@helper
def _observe(program: Array, v: Lanes) -> int:
    if len(v.z):
        fill_normal(v.keys, v.steps, PLANT, v.z)
    sensor = int(unpack(program, SIZES)[OBSERVE])
    status = call(sensor, unpack(program, PARAMETERS), v.x, v.u, v.z, v.y) if sensor else 0
    return _failure(status, v) if status else 0


@routine(FLAT, _LANES, ROWS, types.int64)
def start(program: Array, v: Lanes, x0: Array, offset: int) -> int:
    """Begin an episode in each UNBORN lane: from its key, or from row offset + lane of x0 if that has rows."""
    n, width = v.x.shape
    drawn, normals = v.out[:n], v.out[n : 2 * n]
    mean, half_width, factor = unpack(program, MEAN), unpack(program, HALF_WIDTH), unpack(program, FACTOR)
    if len(factor) and not len(x0):
        fill_normal(v.keys, v.steps, START, normals)
    apply(factor, normals, drawn, 0.0)
    for r in range(n):
        for i in range(width):
            if len(x0):
                drawn[r, i] = x0[min(offset + i, len(x0) - 1), r]
            else:
                drawn[r, i] += mean[r] + half_width[r] * (2 * uniform(v.keys[i], SPREAD, r) - 1)
            v.x[r, i] = drawn[r, i] if v.steps[i] == UNBORN else v.x[r, i]
    for i in range(width):
        if v.steps[i] == UNBORN:
            v.steps[i], v.frozen[i] = 0, 0.0
            for r in range(len(v.estimate)):
                v.estimate[r, i] = unpack(unpack(program, REGRET_MATRICES), _ESTIMATE)[r]
    return _observe(program, v)


@helper
def _add_scheduled(table: Array, steps: Array, X: Array, out: Array) -> None:
    """Add table[step]·X to out, where each lane has its own step and the last matrix holds."""
    rows, columns = len(out), len(X)
    length = len(table) // (rows * columns)
    if length == 1:
        apply(table, X, out, 1.0)
        return
    for i in range(len(steps)):
        first = min(steps[i], length - 1) * rows * columns
        for r in range(rows):
            total = out[r, i]
            for k in range(columns):
                total += table[first + r * columns + k] * X[k, i]
            out[r, i] = total


@routine(FLAT, _LANES)
def _regret(matrices: Array, v: Lanes) -> int:
    """Regret = ‖√H·(u + K·x̂ + J·e)‖², where x̂ is the state or else the Kalman prediction."""
    m, p, k = len(v.u), len(v.y), len(v.estimate)
    miss, innovation, following = v.out[:m], v.out[m : m + p], v.out[m + p : m + p + k]
    apply(unpack(matrices, _ROOT_H), v.u, miss, 0.0)
    apply(unpack(matrices, _ROOT_H_K), v.estimate if k else v.x, miss, 1.0)
    if k:
        copy(v.y, innovation)
        apply(unpack(matrices, _MINUS_C), v.estimate, innovation, 1.0)
        _add_scheduled(unpack(matrices, _ROOT_H_J), v.steps, innovation, miss)
        apply(unpack(matrices, _A), v.estimate, following, 0.0)
        apply(unpack(matrices, _B), v.u, following, 1.0)
        _add_scheduled(unpack(matrices, _PREDICTOR), v.steps, innovation, following)
        for i in range(following.size):
            v.estimate.flat[i] = flush(following.flat[i])
    return each_product(miss, miss, v.regret, 0.0)


@helper
def _freeze_beyond(bounds: Array, X: Array, frozen: Array) -> None:
    for r in range(len(bounds)):
        bound = bounds[r]
        for i in range(len(frozen)):
            frozen[i] = frozen[i] if abs(X[r, i]) <= bound else 1.0


@routine(FLAT, _LANES, types.int64)
def advance(program: Array, v: Lanes, regret: bool) -> int:
    """Apply v.u, leaving the cost in v.out[states]. A lane that leaves its bounds freezes and pays the penalty."""
    sizes, limits = unpack(program, SIZES), unpack(program, ACTION_LIMIT)
    (n, width), penalty = v.x.shape, sizes[PENALTY]
    _freeze_beyond(unpack(program, ACTION_BOUND), v.u, v.frozen)
    for r in range(len(limits)):
        limit = limits[r]
        for i in range(width):
            v.u[r, i] = clip(v.u[r, i], -limit, limit)
    if len(limits):  # A user's functions must not be asked about lanes that have run away.
        copy(v.frozen, v.out[n])
    if regret:
        _regret(unpack(program, REGRET_MATRICES), v)
    status = call(int(sizes[STEP]), unpack(program, PARAMETERS), v.x, v.u, v.z, v.out)
    if status:
        return _failure(status, v)
    _freeze_beyond(unpack(program, STATE_BOUND), v.out, v.frozen)
    for r in range(n):
        for i in range(width):
            kept, moved = v.x[r, i], flush(v.out[r, i])
            v.x[r, i] = kept if v.frozen[i] else moved
    for i in range(width):
        cost = v.out[n, i]
        v.out[n, i] = penalty if v.frozen[i] else cost
        v.steps[i] += 1
    for i in range(width if regret else 0):
        v.regret[0, i] = penalty if v.frozen[i] else v.regret[0, i]
    return _observe(program, v)
