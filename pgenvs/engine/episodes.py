"""Whole episodes of a network in one compiled call."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..checks import Array
from ..kernels.arrays import aligned_zeros, clip, consecutive, fill, flush, pack, tanh
from ..kernels.blas import each_product, product
from ..kernels.intrinsics import copy, unpack
from ..kernels.jit import helper, kernel
from ..kernels.noise import EXPLORATION, fill_normal
from ..kernels.threads import split
from .lanes import advance, lanes_of, start
from .layouts import UNBORN, Columns
from .network import MEMORY_LIMIT, Network
from .simulator import block_width
from .task import Task


class Episodes(NamedTuple):
    """Each episode's discounted cost, last status and length; and the record, which `columns` describes."""

    cost: Array
    status: Array
    lengths: Array
    record: Array
    columns: Columns


class Tape(NamedTuple):
    """What back-propagation needs of one block: at each step its first rows, and the network's values."""

    blocks: Array
    values: Array


_NO_TAPE = Tape(np.zeros((0, 2, 2)), np.zeros((0, 2, 2)))


@helper
def _layer(shared: Array, each: Array, X: Array, out: Array) -> None:
    """Multiply by each lane's own weights, or by the shared ones if it has none."""
    if len(each):
        each_product(each, X, out, 0.0)
    else:
        product(shared, X, out, 0.0)


@helper
def _forward(widths: Array, bias: int, shared: Array, each: Array, values: Array) -> None:
    """Run the layers. `values` holds the inputs and then each layer's outputs, each followed by a row of ones."""
    row = entry = 0
    for depth in range(len(widths) - 1):
        X = values[row : row + widths[depth] + bias]
        row += widths[depth] + 1
        out = values[row : row + widths[depth + 1]]
        _layer(shared[entry:], each[entry:], X, out)
        entry += len(X) * len(out)
        for i in range(out.size if depth < len(widths) - 2 else 0):
            out.flat[i] = tanh(out.flat[i])


@helper
def _remember(y: Array, u: Array, averages: Array) -> None:
    """`Window.remember`, with lanes innermost."""
    p, size = len(y), len(y) + len(u)
    for r in range(len(averages)):
        rate = 1 / (1 << (r // size))
        latest = y[r % size] if r % size < p else u[r % size - p]
        for i in range(len(latest)):
            averages[r, i] = flush(averages[r, i] + rate * (latest[i] - averages[r, i]))


@helper
def _record(source: Array, record: Array, columns: slice, t: int, offset: int, used: int) -> None:
    for r in range(columns.stop - columns.start):
        target = record[columns.start + r, t, offset:]
        for i in range(used):
            target[i] = source[r, i]


@kernel
def _run(
    first: int,
    last: int,
    program: Array,
    widths: Array,
    bias: int,
    stacked: int,
    weights: Array,
    memory: Array,
    keys: Array,
    x0: Array,
    std: Array,
    horizon: int,
    gamma: float,
    regret: bool,
    block: Array,
    each: Array,
    values: Array,
    cost: Array,
    ends: Array,
    lengths: Array,
    record: Array,
    layout: Array,
    stop: Array,
    tape: Tape,
) -> int:
    v = lanes_of(program, block, block)
    episodes, width, n, m, p, k = len(keys), block.shape[1], len(v.x), len(v.u), len(v.y), len(memory)
    window = widths[0] - k
    columns = unpack(layout, Columns)
    outputs, total, noise = values[-m - k - 2 :], values[-1], v.out[:m]
    is_gain = len(widths) == 2 and widths[0] + bias == p and not len(tape.values)
    for b in range(first, last):
        offset = b * width
        used = min(width, episodes - offset)
        for i in range(width):
            lane = min(offset + i, episodes - 1)
            v.keys[i], v.steps[i] = keys[lane], UNBORN
            for entry in range(len(each)):
                each[entry, i] = weights[np.uint64(lane), entry]
        status = start(program, block, block, x0, offset)
        if status:
            return status
        fill(values, 1.0)
        fill(values[:window], 0.0)
        fill(total, 0.0)
        for r in range(k):
            fill(values[window + r], memory[r])
        discount = 1.0
        for t in range(horizon):
            if stop[0]:
                return 0
            shared = weights[min(t, len(weights) - 1)]
            if is_gain:  # It needs no staging of inputs and outputs.
                _layer(shared, each, v.y, v.u)
            else:
                for lag in range(stacked - p, 0, -p):
                    copy(values[lag - p : lag], values[lag : lag + p])
                copy(v.y, values[:p])
                if bias and t == 0:  # Prime the averages.
                    for row in range(stacked, window, p + m):
                        copy(v.y, values[row : row + p])
                _forward(widths, bias, shared, each, values)
                copy(outputs[:m], v.u)
                if len(tape.values):
                    copy(values, tape.values[t])
            for r in range(k):
                for i in range(width):
                    values[window + r, i] = flush(clip(outputs[m + r, i], -MEMORY_LIMIT, MEMORY_LIMIT))
            if len(std):
                fill_normal(v.keys, v.steps, EXPLORATION, noise)
                for r in range(m):
                    scale = std[r]
                    for i in range(width):
                        noise[r, i] *= scale
                        v.u[r, i] += noise[r, i]
            if len(record):
                _record(v.y, record, columns.observations, t, offset, used)
                _record(v.u, record, columns.actions, t, offset, used)
                _record(noise, record, columns.exploration, t, offset, used)
            if len(tape.blocks):
                copy(block, tape.blocks[t])
            status = advance(program, block, block, regret)
            if status:
                return status
            _remember(values[:p], v.u, values[stacked:window])
            for i in range(width):
                total[i] += discount * v.out[n, i]
            discount = flush(discount * gamma)
            if len(record):
                _record(v.out[n : n + 1], record, columns.costs, t, offset, used)
                _record(v.regret, record, columns.regrets, t, offset, used)
        _record(v.y, record, columns.observations, horizon, offset, used)
        if len(tape.blocks):
            copy(block, tape.blocks[horizon])
        for i in range(used):
            cost[offset + i] = total[i]
            ends[offset + i] = v.status[i]
            lengths[offset + i] = v.steps[i]
    return 0


@functools.cache
def _columns(outputs: int, inputs: int, explored: int, record: bool, regret: bool) -> tuple[Columns, Array]:
    steps = {"observations": outputs * record, "actions": inputs * record, "exploration": explored * record}
    columns = Columns(**consecutive(costs=int(record or regret), regrets=int(regret), **steps))
    return columns, pack(columns)


@dataclass(frozen=True, eq=False)
class Batch:
    """An episode per key. `weights`, `by_time` and the first `memory` are those of a `NetworkPolicy`.

    Attributes:
        x0: From `Task.starts`.
        std: The exploration noise of each input; empty for none.
        record, regret: Whether to keep every step; and whether to keep its cost and regret.
    """

    task: Task
    network: Network
    weights: Array
    by_time: bool
    memory: Array
    keys: Array
    x0: Array
    std: Array
    horizon: int
    gamma: float
    record: bool
    regret: bool

    @property
    def value_rows(self) -> int:
        """The rows that the network needs: see `_forward`. The last holds the cost so far."""
        return int(sum(self.network.widths.tolist())) + len(self.network.widths) + 1

    def run(
        self,
        width: int | None = None,
        new_tape: Callable[[], Tape] | None = None,
        go_back: Callable[[int, Tape], None] | None = None,
    ) -> Episodes:
        """Run the episodes, in blocks of this width. With a tape, `go_back` gets each block's when it is full."""
        task, net, episodes, horizon = self.task, self.network, len(self.keys), self.horizon
        own_weights = net.size if len(self.weights) > 1 and not self.by_time else 0
        # Narrower blocks keep each lane's own weights in the cache.
        widest = 128 if own_weights < 512 else 64 if own_weights < 1024 else 32
        if task.rows.out.stop + net.size <= 48 and episodes >= 2048:  # Here the calls between the loops show.
            widest = 256
        lanes = width or block_width(episodes, widest)
        columns, layout = _columns(task.outputs, task.inputs, len(self.std), self.record, self.regret)
        kept = np.empty((columns.exploration.stop, horizon + 1, episodes))
        results = np.empty(episodes), np.empty(episodes), np.empty(episodes, int), kept
        stop = np.zeros(1)
        policy = (net.widths, int(net.bias), net.window.stacked, self.weights, self.memory)
        fixed = (task.program, *policy, self.keys, self.x0, self.std, horizon, self.gamma, self.regret)
        rows = task.rows.out.stop, own_weights, self.value_rows

        def run(first: int, last: int) -> int:
            block, each, values = (aligned_zeros(count, lanes) for count in rows)
            if new_tape is None or go_back is None:
                return _run(first, last, *fixed, block, each, values, *results, layout, stop, _NO_TAPE)
            tape = new_tape()
            for b in range(first, last):
                if (failure := _run(b, b + 1, *fixed, block, each, values, *results, layout, stop, tape)) or stop[0]:
                    return failure
                go_back(b, tape)
            return 0

        per_step = task.dynamics.nanoseconds and (task.dynamics.nanoseconds / 2 + net.size / 5) * (3 if go_back else 1)
        blas = task.dynamics.uses_blas or net.size > 2000
        if failure := split(run, math.ceil(episodes / lanes), episodes * horizon * per_step, blas=blas, stop=stop):
            raise task.explain(failure)
        return Episodes(*results, columns)
