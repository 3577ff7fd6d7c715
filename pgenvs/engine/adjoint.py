"""The gradient of whole episodes in a network's weights, by back-propagation with the noise held fixed."""

import math
from typing import NamedTuple

import numpy as np

from ..checks import Array
from ..kernels.arrays import aligned_zeros, fill
from ..kernels.blas import form
from ..kernels.intrinsics import as_matrix, copy, part, unpack
from ..kernels.jit import helper, kernel
from .backward import sense_back, step_back, work_rows
from .episodes import Batch, Episodes, Tape
from .layouts import Program
from .simulator import block_width

# A block's tape stays within about so many bytes if it can, so that it is still in the cache on the way back.
_TAPE_BYTES = 8 << 20


class Gradients(NamedTuple):
    """The episodes, and for each group of episodes the sum of their gradients.

    Attributes:
        sums: (groups, *weights.shape).
        groups: The first episode of each group.
    """

    episodes: Episodes
    sums: Array
    groups: Array


@helper
def _layers_back(widths: Array, bias: int, weights: Array, values: Array, bars: Array, gradient: Array) -> None:
    """Add to the gradient and to the inputs' bars, given the outputs' bars. `bars` is laid out like `values`."""
    row, entry = len(values) - 2 - widths[-1], len(weights)
    for depth in range(len(widths) - 2, -1, -1):
        inputs, outputs = widths[depth] + bias, widths[depth + 1]
        delta = bars[row : row + outputs]
        row -= widths[depth] + 1
        entry -= inputs * outputs
        X, X_bar = values[row : row + inputs], bars[row : row + inputs]
        W, G = as_matrix(weights[entry:], outputs, inputs), as_matrix(gradient[entry:], outputs, inputs)
        form(G, G, (delta, X.T))
        if depth == 0:
            form(X_bar, X_bar, (W.T, delta))
        else:
            form(X_bar, (W.T, delta))
            for i in range(X.size):
                X_bar.flat[i] *= 1 - X.flat[i] * X.flat[i]


@helper
def _window_back(p: int, stacked: int, window: Array, u_bar: Array) -> None:
    """Turn the bars of the next step's window into what they mean for this step's window and applied action."""
    size, width = p + len(u_bar), window.shape[1]
    copy(window[p:], window[: stacked - p])
    fill(window[stacked - p : stacked], 0.0)
    fill(u_bar, 0.0)
    for r in range(len(window) - stacked):
        rate = 1 / (1 << (r // size))
        average, latest = window[stacked + r], window[r % size] if r % size < p else u_bar[r % size - p]
        for i in range(width):
            latest[i] += rate * average[i]
            average[i] *= 1 - rate


@kernel
def _back(
    packed: Array,
    backward: Array,
    widths: Array,
    bias: int,
    stacked: int,
    weights: Array,
    tape: Tape,
    discounts: Array,
    used: int,
    window: int,
    bars: Array,
    net_bars: Array,
    u_bar: Array,
    work: Array,
    gradient: Array,
) -> None:
    """Add up the gradients of the first `used` lanes of a tape. No derivative crosses a multiple of `window` steps."""
    rows = unpack(packed, Program).rows
    n, m, p = len(bars) - 1, len(u_bar), rows.y.stop - rows.y.start
    k = widths[-1] - m
    seen, memory = net_bars[: widths[0] - k], net_bars[widths[0] - k : widths[0]]
    outputs = net_bars[len(net_bars) - 2 - m - k :]
    for t in range(len(discounts) - 1, -1, -1):
        if t == len(discounts) - 1 or (t + 1) % window == 0:
            fill(bars, 0.0)
            fill(net_bars, 0.0)
        _window_back(p, stacked, seen, u_bar)
        fill(bars[n, :used], discounts[t])
        fill(bars[n, used:], 0.0)
        block, now = tape.blocks[t], min(t, len(weights) - 1)
        step_back(packed, backward, block, tape.blocks[t + 1], part(block, rows.u), bars, u_bar, work)
        copy(u_bar, outputs[:m])
        copy(memory, outputs[m : m + k])
        fill(memory, 0.0)
        _layers_back(widths, bias, weights[now], tape.values[t], net_bars, gradient[now])
        sense_back(packed, backward, block, seen[:p], bars, work)


def run_adjoint(batch: Batch, groups: int, window: int | None = None) -> Gradients:
    """Run episodes whose weights are shared, and differentiate their discounted costs.

    Args:
        batch: What to run.
        groups: The least number of groups into which to split the episodes, if there are that many.
        window: Derivatives are cut every so many steps. By default they are never cut.
    """
    task, net, count, horizon = batch.task, batch.network, len(batch.keys), batch.horizon
    kept = task.rows.u.stop, batch.value_rows
    cached = max(_TAPE_BYTES // (8 * horizon * sum(kept)) // 16 * 16, 32)
    width = min(block_width(count, min(cached, 128)), max(count // groups, 1))
    blocks = math.ceil(count / width)
    sums = np.zeros((blocks, *batch.weights.shape))
    discounts = batch.gamma ** np.arange(horizon, dtype=float)
    fixed = task.program, task.backward, net.widths, int(net.bias), net.window.stacked, batch.weights

    def new_tape() -> Tape:
        return Tape(*(aligned_zeros(horizon + 1, rows, width) for rows in kept))

    def go_back(block: int, tape: Tape) -> None:
        sizes = task.states + 1, kept[1], task.inputs, work_rows(task)
        bars, net_bars, u_bar, work = (aligned_zeros(rows, width) for rows in sizes)
        used = min(width, count - block * width)
        _back(*fixed, tape, discounts, used, window or horizon, bars, net_bars, u_bar, work, sums[block])

    episodes = batch.run(width, new_tape, go_back)
    task.check_derivatives()
    return Gradients(episodes, sums, width * np.arange(blocks))
