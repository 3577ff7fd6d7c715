"""A plant with everything that the simulator and `info` derive from it, worked out once."""

import dataclasses
import functools
import importlib
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from .. import checks
from ..checks import Array
from ..kernels.arrays import pack
from ..kernels.blas import compress
from ..kernels.jit import address_of
from ..oracles.oracle import Oracle
from ..oracles.riccati import NoOptimumError
from ..plants.base import REASONS, Dynamics, observe_state, root
from ..plants.linear import LinearPlant
from ..plants.nonlinear import NonlinearPlant
from ..plants.scenes import slider_look
from ..plants.sources import load_plant
from .lanes import FIXED_ROWS
from .scales import linear_scales, nonlinear_scales

_NONLINEAR = {
    "Pendulum": "Pendulum",
    "CartPole": "CartPole",
    "Quadrotor": "Quadrotor",
    "Push": "Push",
    "Nonlinear": "CustomPlant",
}


class Task:
    """What all the lanes of an env share.

    Attributes:
        oracle: Exact for a linear plant, that of the linearisation for a smooth one, else None.
        simulated: The steps simulated so far, by the env or by rollouts of it.
    """

    def __init__(self, plant: LinearPlant | NonlinearPlant, action_bound: Any = None) -> None:
        self.plant, self.simulated = plant, 0
        d = plant.dynamics
        self.states, self.inputs, self.outputs = len(d.start), len(d.action_limit), d.observations
        self.is_linear = isinstance(plant, LinearPlant)
        self.is_heavy = self.is_linear and self.states + self.inputs > 40
        self.oracle: Oracle | None
        if isinstance(plant, LinearPlant):
            box = None if action_bound is None else checks.vector("action_bound", action_bound, self.inputs)
            if box is not None and not 0 < box.min() <= box.max() < 1e30:
                raise ValueError(f"action_bound must be above 0 and below 1e30; got {action_bound}.")
            self.oracle = Oracle(plant)
            self.scales, typical = linear_scales(self.oracle.nearby, box)
            self.look = slider_look(typical)
        else:
            self.oracle, self.scales, self.look = _local_oracle(plant), nonlinear_scales(plant), plant.look
        self.has_regret = self.is_linear and self.oracle is not None and _has_regret(self.oracle)
        self._estimates = self.states if self.has_regret and not plant.sees_state else 0
        n, m, p, k = self.states, self.inputs, self.outputs, self._estimates
        self.rows = FIXED_ROWS + n + p + d.noises + k + m + max(n + 1 + d.scratch, 2 * n, m + p + k)

    def __getstate__(self) -> dict[str, Any]:
        # Addresses of compiled code mean nothing in another process.
        return {name: value for name, value in self.__dict__.items() if name not in ("program", "dynamics")}

    @functools.cached_property
    def dynamics(self) -> Dynamics:
        """The plant's compiled form."""
        return self.plant.dynamics

    @functools.cached_property
    def program(self) -> Array:
        """Everything that `lanes.py` needs, in the order of its slots."""
        d, scales = self.dynamics, self.scales
        sizes: list[float] = [
            address_of(d.step),
            0 if d.observe is observe_state else address_of(d.observe),
            self.states,
            self.inputs,
            self.outputs,
            d.noises,
        ]
        start = d.start, compress(d.start_factor), d.start_spread
        # A linear plant's actions freeze the lane instead of being clipped, and the other way round.
        actions = ((), scales.action_bound) if self.is_linear else (d.action_limit, ())
        sizes += [self._estimates, scales.penalty]
        return pack([sizes, d.parameters, *start, *actions, scales.state_bound, self._regret_matrices()])

    def _regret_matrices(self) -> Array:
        if self.oracle is None or not self.has_regret:
            return np.zeros(0)
        plant, control = self.oracle.plant, self.oracle.limit
        factor = root(control.H).T
        parts = [compress(factor), compress(factor @ control.K)]
        if self._estimates:
            estimator = self.oracle.kalman
            parts += [compress(plant.A), compress(plant.B), compress(-plant.C)]
            J = estimator.innovation_gain(plant, control, slice(None))
            parts += [factor @ J, estimator.predictor_gain, estimator.start]
        return pack(parts)

    def spaces(self) -> tuple[Box, Box]:
        """Return new observation and action spaces."""
        box = self.scales.box.astype(np.float32)
        return Box(-np.inf, np.inf, (self.outputs,), np.float64), Box(-box, box, dtype=np.float32)

    def metadata(self) -> dict[str, Any]:
        """Return what agents must know, in a form that passes through every wrapper and vector env."""
        plant = self.plant
        facts = {"gamma": plant.gamma, "unbounded_actions": self.is_linear, "partial_sensors": not plant.sees_state}
        return facts | {"criterion": plant.criterion if isinstance(plant, LinearPlant) else "finite-horizon"}

    def starts(self, x0: Any, lanes: int) -> Array:
        """Check `x0`, and return it with no row (draw the start), one row, or a row per lane."""
        if x0 is None:
            return np.empty((0, self.states))
        x0 = checks.real_array("x0", x0)
        if x0.shape not in ((self.states,), (lanes, self.states)) and not (self.states == 1 == x0.size):
            many = f" or {(lanes, self.states)}" if lanes > 1 else ""
            raise ValueError(f"x0 must have shape {(self.states,)}{many}; got {x0.shape}.")
        if np.any(np.abs(x0) > self.scales.state_bound):
            raise ValueError(
                f"x0 lies beyond ±{self.scales.state_bound}, where a lane counts as diverged. "
                "Give the plant an x0_mean or a Sigma0 of that size."
            )
        return np.reshape(x0, (-1, self.states))

    def explain(self, status: int) -> Exception:
        """Return the error for a status of the engine."""
        return self.dynamics.explain(status % REASONS, f"at step {status // REASONS}")


def _has_regret(oracle: Oracle) -> bool:
    """Say whether there is a best action to measure from: that of the optimum, or of the limit of stable loops."""
    try:
        return oracle.limit is not None and (oracle.plant.sees_state or oracle.kalman is not None)
    except NoOptimumError:
        return False


def _local_oracle(plant: NonlinearPlant) -> Oracle | None:
    try:
        oracle = Oracle(plant.linearise())
        oracle.optimum()
    except ValueError:
        # A goal that the user named must work. Otherwise the plant simply has no local oracle.
        if getattr(plant, "goal", None) is not None or np.any(getattr(plant, "goal_action", 0)):
            raise
        return None
    return oracle


def make_task(problem: str, options: dict[str, Any]) -> Task:
    """Build the task of a registered problem from the keywords of `gym.make`."""
    if not isinstance(problem, str):
        raise ValueError(f'The first argument names a problem, such as "LQR". Give {problem!r:.60} as plant=.')
    if checks.choice("problem", problem, ["LQR", "LQG", *_NONLINEAR]) in _NONLINEAR:
        name = _NONLINEAR[problem]
        kind = getattr(importlib.import_module(f"..plants.{name.removesuffix('Plant').lower()}", __package__), name)
        fields = dataclasses.fields(kind)
        for key in options:
            checks.choice(f"argument of {problem}-v0", key, [*(field.name for field in fields), "K", "oracle"])
        if missing := [f.name for f in fields if f.default is dataclasses.MISSING and f.name not in options]:
            raise ValueError(f"{problem}-v0 needs the arguments {', '.join(missing)}.")
        return Task(kind(**options))
    options = dict(options)
    action_bound, sensors = options.pop("action_bound", None), problem == "LQG"
    if not sensors and (given := [name for name in "CVS" if options.get(name) is not None]):
        hint = ", or N= for the cost's cross weight" if given == ["S"] else ""
        raise ValueError(f"LQR-v0 shows the whole state, so it takes no {given[0]}. Use pgenvs/LQG-v0{hint}.")
    if all(options.get(name) is None for name in ("plant", "A", "B", "num", "den")):
        options["plant"] = "noisy-carts" if sensors else "two-carts"
    return Task(load_plant(sensors=sensors, **options), action_bound)
