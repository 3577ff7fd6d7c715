"""Where everything is in the engine's arrays. Python and the kernels both read these by name."""

from typing import NamedTuple

from ..checks import Array
from ..kernels.table import Entry

# A lane's status. One that has diverged pays the penalty at every step, and one that has terminated pays nothing.
RUNNING, DIVERGED, TERMINATED = 0.0, 1.0, 2.0
# The step of a lane that waits for its start.
UNBORN = -1


class Rows(NamedTuple):
    """The rows of a block (rows, lanes). Lanes are innermost, so that loops over them vectorise.

    Attributes:
        key, step: The bits of whole numbers.
        p: The parameters that the episode drew.
        y: The observation. These are the rows of x if it is the state.
        z: This step's standard normals.
        memory: That of the plant's regret.
        u, regret, out: These do not outlive a step. `out` is the next state, the cost, and scratch.
    """

    key: slice
    step: slice
    status: slice
    p: slice
    x: slice
    y: slice
    z: slice
    memory: slice
    u: slice
    regret: slice
    out: slice


class Results(NamedTuple):
    """The parts of the flat array that a reset or a step returns. Each has the lanes first.

    The slices are those of one lane. For more, multiply their ends by the number of lanes.
    """

    observations: slice
    states: slice
    rewards: slice
    regrets: slice
    statuses: slice


class Columns(NamedTuple):
    """The columns of the record (columns, steps + 1, episodes) of compiled episodes. Any may be empty."""

    costs: slice
    regrets: slice
    observations: slice
    actions: slice
    exploration: slice


class Backward(NamedTuple):
    """The derivatives of the plant's block functions. They are packed apart, since most runs never compile them."""

    step: Entry
    sense: Entry


class Program(NamedTuple):
    """All that the kernels know of a task. They get it as one array, from `pack`.

    Attributes:
        step, sense, terminates, start_box, regret: The plant's block functions; see `Dynamics`.
        noise_pairs: Which pairs of rows of z need drawing.
        action_low, action_high: Actions are clipped to these, unless they are empty.
        action_bound, state_bound: Beyond ± these a lane has diverged, and pays `penalty`.
        own_entries, own_means, own_factors, last_step, final_weights, termination_cost: See `Dynamics`.
    """

    rows: Rows
    results: Results
    step: Entry
    sense: Entry
    terminates: Entry
    start_box: Entry
    regret: Entry
    first_memory: Array
    noise_pairs: Array
    parameter_low: Array
    parameter_high: Array
    start_mean: Array
    start_factor: Array
    start_half_width: Array
    own_entries: Array
    own_means: Array
    own_factors: Array
    action_low: Array
    action_high: Array
    action_bound: Array
    state_bound: Array
    penalty: float
    last_step: int
    final_weights: Array
    termination_cost: float
