"""A plant with what is known about it, laid out for the engine."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from .. import checks
from ..checks import Array
from ..kernels.arrays import consecutive, pack
from ..kernels.blas import compress
from ..kernels.table import Entry
from ..oracles.truth import Truth
from ..plants.base import Dynamics
from .layouts import Backward, Program, Results, Rows


class Task:
    """What all the lanes of an env share.

    Attributes:
        plant: Anything with `dynamics`.
        simulated: The steps simulated so far, by the env or by rollouts of it.
    """

    def __init__(self, plant: Any, truth: Truth) -> None:
        self.plant = plant
        self.truth = truth
        self.simulated = 0
        d, regret = self.dynamics, truth.regret
        n, m, p = self.states, self.inputs, self.outputs = d.states, d.inputs, d.outputs
        rows = consecutive(
            key=1,
            step=1,
            status=1,
            p=len(d.ranges) + d.own_entries.shape[1],
            x=n,
            y=p if d.sense else 0,
            z=d.noises,
            memory=len(regret.memory) if regret else 0,
            u=m,
            regret=1,
            out=max(n + 1 + d.scratch, 3 * n, regret.scratch if regret else 0),
        )
        self.rows = Rows(**rows | ({} if d.sense else {"y": rows["x"]}))
        self.results = Results(**consecutive(observations=p, states=n, rewards=1, regrets=1, statuses=1))

    def __getstate__(self) -> dict[str, Any]:
        # Addresses of compiled code mean nothing in another process.
        return {name: value for name, value in self.__dict__.items() if name not in ("program", "backward", "dynamics")}

    @functools.cached_property
    def dynamics(self) -> Dynamics:
        """The plant's compiled form."""
        dynamics: Dynamics = self.plant.dynamics
        return replace(dynamics, box=self.truth.scales.box, clips=True) if self.truth.saturates else dynamics

    @functools.cached_property
    def program(self) -> Array:
        """The packed `Program`."""
        d, scales, regret, none = self.dynamics, self.truth.scales, self.truth.regret, np.zeros(0)
        ranges = np.reshape([*d.ranges.values()], (-1, 2))
        low, high = d.box if d.clips else (none, none)
        program = Program(
            rows=self.rows,
            results=self.results,
            step=d.step.entry,
            sense=d.sense.entry if d.sense else Entry(),
            terminates=d.terminates.entry if d.terminates else Entry(),
            start_box=d.start_box.entry if d.start_box else Entry(),
            regret=regret.function.entry if regret else Entry(),
            first_memory=regret.memory if regret else none,
            noise_pairs=np.unique([row // 2 for row in d.noises_read]),
            parameter_low=ranges[:, 0],
            parameter_high=ranges[:, 1],
            start_mean=d.start.mean,
            start_factor=compress(d.start.factor),
            start_half_width=d.start.half_width,
            own_entries=d.own_entries,
            own_means=d.own_means,
            own_factors=d.own_factors,
            action_low=low,
            action_high=high,
            action_bound=scales.action_bound,
            state_bound=scales.state_bound,
            penalty=scales.penalty,
            last_step=d.last_step,
            final_weights=d.final_weights,
            termination_cost=d.termination_cost,
        )
        return pack(program)

    @functools.cached_property
    def backward(self) -> Array:
        """The packed `Backward`."""
        functions = self.dynamics.derivatives
        return pack(Backward(**{name: each.entry if each else Entry() for name, each in functions.items()}))

    def check_derivatives(self) -> None:
        """Raise the error of a function that failed while it was differentiated in Python, if one did."""
        if error := self.dynamics.explain("near a point where it was differentiated"):
            raise error

    def time_limit(self, limit: int | None) -> int | None:
        """Return the most steps of an episode under a time limit, which must leave the plant its horizon."""
        last = self.dynamics.last_step
        if last > (limit or last):
            raise ValueError(f"The time limit of {limit} cuts off horizon={last}. Give max_episode_steps={last} too.")
        return last or limit

    def starts(self, x0: Any, lanes: int) -> Array:
        """Check `x0`, and return it with no row (draw the start), one row, or a row per lane."""
        if x0 is None:
            return np.empty((0, self.states))
        x0, bound = checks.real_array("x0", x0), self.truth.scales.state_bound
        if x0.shape not in ((self.states,), (lanes, self.states)) and not (self.states == 1 == x0.size):
            many = f" or {(lanes, self.states)}" if lanes > 1 else ""
            raise ValueError(f"x0 must have shape {(self.states,)}{many}; got {x0.shape}.")
        if np.any(np.abs(x0) > bound):
            raise ValueError(
                f"x0 lies beyond ±{bound}, where a lane counts as diverged. "
                "Give the plant an x0_mean or a Sigma0 of that size."
            )
        return np.reshape(x0, (-1, self.states))

    def explain(self, failure: int) -> BaseException:
        """Return the error for what a kernel of `lanes.py` returned."""
        # Ctrl-C can arrive just as Python is called, and is then not recorded.
        return self.dynamics.explain(f"at step {failure - 1}") or KeyboardInterrupt()
