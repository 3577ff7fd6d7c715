"""A plant from the user's own Python functions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import checks
from ..checks import Array
from .base import Dynamics, check_size, observe_state, root
from .nonlinear import NonlinearPlant
from .scenes import Look, slider_look, sliders
from .user_functions import Function, UserFunctions, takes_noise

# At so many random points, near the start and far from it, f is asked whether it uses an input.
PROBES = 200


def _whole_state(x: Array) -> Array:
    return x


def _probe(name: str, function: Function, *arguments: Array) -> Array:
    """Call a user's function at the start state, twice."""
    arguments = arguments if name == "cost" or takes_noise(name, function) else arguments[:-1]
    with np.errstate(all="ignore"):
        first, second = (function(*(argument.copy() for argument in arguments)) for _ in range(2))
    result = np.atleast_1d(checks.real_array(f"What {name} returns at step 0", first))
    if not np.array_equal(first, second):
        raise ValueError(f"{name} gave two results for the same arguments. Take its noise from w or e instead.")
    return result


@dataclass(frozen=True, kw_only=True, eq=False)
class CustomPlant(NonlinearPlant):
    """x⁺ = f(x, u, w) and y = g(x, e), for functions of one state at a time.

    Attributes:
        f: `f(x, u, w)`, or `f(x, u)`, returns the next state.
        g: `g(x, e)`, or `g(x)`, returns the measurement; the state by default.
        cost: `cost(x, u)` returns a number.
        x0_mean: Mean of x₀. Its length is the number of states.
        Sigma0: Covariance of x₀.
        action_bound: Actions are clipped to ± this. Its length is the number of inputs.
        W: Covariance of w. A number means one entry of w per state.
        V: Covariance of e. A number means one entry of e per measurement.
        goal: The equilibrium to linearise at; the origin by default, if it is one.
        goal_action: The action that holds the goal.
        state_bound: A lane freezes beyond ± this; by default 100,000 times the size of x₀.
        compile: False keeps the functions in Python, where a debugger can reach them.
    """

    f: Function
    cost: Function
    x0_mean: Any
    g: Function | None = None
    Sigma0: Any = 1.0
    action_bound: Any = 1.0
    W: Any = 0.0
    V: Any = 0.0
    goal: Any = None
    goal_action: Any = 0.0
    state_bound: Any = None
    compile: bool = True

    def _build(self) -> Dynamics:
        start = checks.real_array("x0_mean", self.x0_mean).ravel()
        limit = checks.real_array("action_bound", self.action_bound).ravel()
        n, g = len(start), _whole_state if self.sees_state or self.g is None else self.g
        check_size("states", n)
        if not n or not len(limit) or limit.min() <= 0:
            raise ValueError("x0_mean needs one entry per state, and action_bound one above 0 per input.")
        for name, function in (("f", self.f), ("g", g), ("cost", self.cost)):
            if not callable(function):
                raise ValueError(f"{name} must be a function; got {function!r:.60}.")
        process = self._factor("W", self.W, n)
        try:
            after = _probe("f", self.f, start, 0 * limit, np.zeros(len(process)))
            cost = _probe("cost", self.cost, start, 0 * limit)
        except IndexError as error:
            raise ValueError(
                f"f or cost reads past the {n} states of x0_mean, the {len(limit)} inputs of action_bound, or the "
                f"{len(process)} entries of W: {error}"
            ) from error
        for name, result, shape in (("f", after, (n,)), ("cost", cost, (1,))):
            if result.shape != shape:
                needed = f"shape {shape}, like x0_mean" if name == "f" else "one number"
                raise ValueError(f"{name} must return {needed}; at step 0 it returned shape {result.shape}.")
        self._refuse_what_has_no_effect(start, limit, len(process))
        errors, outputs = self._sensor_sizes(g, start)
        sensor = self._factor("V", self.V, errors)
        functions = UserFunctions(self.f, g, self.cost, n, outputs, self.compile)
        return Dynamics(
            functions.step,
            observe_state if g is _whole_state else functions.observe,
            sliders,
            np.concatenate([[functions.handle, len(process)], process.ravel(), sensor.ravel()]),
            observations=outputs,
            noises=len(process) + len(sensor),
            start=start,
            start_factor=root(checks.semidefinite("Sigma0", self.Sigma0, n, "one row per entry of x0_mean")),
            start_spread=np.zeros(n),
            action_limit=limit,
            nanoseconds=200 if functions.compiled else 0,
            explain=functions.explain,
        )

    def _refuse_what_has_no_effect(self, start: Array, limit: Array, noises: int) -> None:
        if np.any(self.W) and not takes_noise("f", self.f):
            raise ValueError("W is given, but f takes no noise. Write f(x, u, w), or leave out W.")
        if np.any(self.V) and not (self.g and takes_noise("g", self.g)):
            raise ValueError("V is given, but there is no g that takes noise. Write g(x, e), or leave out V.")
        for index in range(1, len(limit)):
            if not self._depends_on(index, start, limit, noises):
                raise ValueError(
                    f"action_bound has {len(limit)} entries, which means {len(limit)} inputs, each within ± its own; "
                    f"but f does not use u[{index}]. For one input between two limits, add their middle to u in f, "
                    "and give half their distance."
                )

    def _depends_on(self, index: int, start: Array, limit: Array, noises: int) -> bool:
        """Say whether an input can change what f returns. A NaN spreads to whatever reads it, however faintly."""
        rng = np.random.default_rng(0)
        for reach in np.geomspace(0.01, 1e4, PROBES):
            x = start + reach * rng.standard_normal(len(start)) * np.maximum(np.abs(start) / 10, 1)
            u = limit * rng.uniform(-1, 1, len(limit))
            results = []
            for value in (u[index], -u[index], np.nan):
                u[index] = value
                arguments = (x.copy(), u.copy(), np.zeros(noises))[: 2 + takes_noise("f", self.f)]
                try:
                    with np.errstate(all="ignore"):
                        results.append(np.asarray(self.f(*arguments), float))
                except (ArithmeticError, ValueError):  # It is not defined there, so it may well use the input.
                    return True
            if not all(np.array_equal(results[0], each, equal_nan=True) for each in results):
                return True
        return False

    def _factor(self, name: str, covariance: Any, default: int) -> Array:
        size = len(covariance) if np.ndim(covariance) else default
        return self.noise * root(checks.semidefinite(name, covariance, size, "square"))

    def _sensor_sizes(self, g: Function, start: Array) -> tuple[int, int]:
        """Return the lengths of e and y. With a number for V, e is as long as y, or as g needs."""
        sizes = [len(self.V)] if np.ndim(self.V) else range(1, 2 * len(start) + 9)
        for size in sizes:
            try:
                y = _probe("g", g, start, np.zeros(size))
                break
            except IndexError:
                if size == sizes[-1]:
                    raise
        if y.ndim != 1 or not y.size:
            raise ValueError(f"g must return a flat array; at step 0 it returned shape {y.shape}.")
        return size if np.ndim(self.V) else max(size, len(y)), len(y)

    @property
    def sees_state(self) -> bool:
        return self.g is None or self.observe == "state"

    @property
    def _typical(self) -> Array:
        size = np.hypot(self.dynamics.start, np.linalg.norm(self.dynamics.start_factor, axis=1))
        return np.where(size > 0, size, size.max() or 1)

    @property
    def look(self) -> Look:
        return slider_look(self._typical)

    @property
    def state_limit(self) -> Array:
        if self.state_bound is None:
            return 1e5 * np.maximum(self._typical, 1)
        return checks.vector("state_bound", self.state_bound, len(self._typical))

    @property
    def _goal(self) -> Array:
        return checks.vector("goal", 0.0 if self.goal is None else self.goal, len(self._typical))

    @property
    def equilibrium(self) -> tuple[Array, Array] | None:
        d, goal = self.dynamics, self._goal
        action = checks.vector("goal_action", self.goal_action, len(d.action_limit))
        if np.any(np.abs(action) > d.action_limit):
            raise ValueError(f"goal_action={action} lies outside the actions' box of ±{d.action_limit}.")
        after = d.apply("step", goal[None], action[None], np.zeros((1, d.noises)))[0, :-1]
        if np.allclose(after, goal, rtol=1e-8, atol=1e-8 * self._typical):
            return goal, action
        if self.goal is not None or action.any():
            raise ValueError(f"goal must be an equilibrium, but f(goal, goal_action) = {after}. Check goal_action.")
        return None

    def error(self, x: Array) -> Array:
        return x - self._goal
