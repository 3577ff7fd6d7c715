"""A plant from the user's own f, g and cost."""

import math
from typing import Any

import numpy as np

from .. import checks
from ..checks import Array
from ..fingerprint import Fingerprint
from ..kernels.lanewise import Checked, FaultError, warn_once
from ..kernels.rebinding import Function
from .base import Start, check_size, root
from .compiling import Definition, at_the_start, rest_action
from .maths import integrate
from .nonlinear import NonlinearPlant, checked_limits
from .user_functions import named_numbers, of_a_lane, takes_noise

# At so many random points, near the start and far from it, f is asked whether it uses an input.
PROBES = 200
# An ODE's steps are at most this share of its fastest time constant, and there are at most so many in a period.
RESOLUTION, MOST_SUBSTEPS = 0.5, 2**14


class CustomPlant(NonlinearPlant):
    """x⁺ = f(x, u, w) and y = g(x, e), for functions of one state at a time.

    Attributes:
        f: `f(x, u, w)`, or `f(x, u)`, returns the next state; with `dt`, it returns ẋ.
        g: `g(x, e)`, or `g(x)`, returns the measurement; the state by default.
        cost: `cost(x, u)` returns a number; with `dt`, a rate that is integrated over each period.
        terminate: `terminate(x)` says whether an episode ends when a step leads to x.
        x0_mean: Mean of x₀. Its length is the number of states.
        Sigma0: Covariance of x₀.
        action_bound: Actions are clipped to ± this. Its length is the number of inputs; one, within ±1, by default.
        action_low, action_high: The limits of each input, in place of `action_bound`.
        W: Covariance of w; with `dt`, its spectral density. A number means one entry of w per state.
        V: Likewise for e. A number means one entry of e per measurement.
        dt: The sampling period of an ODE. The input and w are held over it.
        goal: A rough guess of the equilibrium to hold; the origin by default, if it is one.
        goal_action: The action that holds the goal. If it is left out, it is found.
        state_bound: A lane freezes beyond ± this; by default 100,000 times the size of x₀.
        compile: False keeps the functions in Python, where a debugger can reach them. Functions that read a list,
            dict or object stay there too, since that may change, unless this is "frozen".
    """

    f: Function
    cost: Function
    x0_mean: Any
    g: Function | None = None
    terminate: Function | None = None
    Sigma0: Any = 1.0
    action_bound: Any = None
    action_low: Any = None
    action_high: Any = None
    W: Any = 0.0
    V: Any = 0.0
    dt: float | None = None
    goal: Any = None
    goal_action: Any = None
    state_bound: Any = None
    compile: bool | str = True

    @property
    def _functions(self) -> dict[str, Function]:
        given = {"f": self.f, "cost": self.cost, "g": self.g, "terminate": self.terminate}
        for name, function in given.items():
            if not callable(function) and (function is not None or name in ("f", "cost")):
                raise ValueError(f"{name} must be a function; got {function!r:.60}.")
        return {name: function for name, function in given.items() if function is not None}

    def parameter_names(self) -> list[str]:
        return list(dict.fromkeys(each for item in self._functions.items() for each in named_numbers(*item)))

    def check(self) -> None:
        if isinstance(self.compile, str):
            checks.choice("value of compile", self.compile, ["frozen"])
        if self.dt is not None:
            checks.number("dt", self.dt, above=True)
            if "dt" in named_numbers("f", self.f):
                raise ValueError(
                    "dt= says that f returns ẋ, but f has a dt of its own. If it returns x⁺, leave out dt=."
                )
        if np.any(self.W) and not takes_noise("f", self.f):
            raise ValueError("W is given, but f takes no noise. Write f(x, u, w), or leave out W.")
        if np.any(self.V) and not (self.g and takes_noise("g", self.g)):
            raise ValueError("V is given, but there is no g that takes noise. Write g(x, e), or leave out V.")

    def limits(self) -> tuple[Array, Array]:
        if self.action_low is None and self.action_high is None:
            bound = checks.real_array("action_bound", 1.0 if self.action_bound is None else self.action_bound).ravel()
            if not len(bound) or bound.min() <= 0:
                raise ValueError("action_bound needs one entry above 0 per input. Or give action_low and action_high.")
            return -bound, bound
        if self.action_low is None or self.action_high is None or self.action_bound is not None:
            raise ValueError("Give both action_low and action_high, or else action_bound.")
        m = max(np.size(self.action_low), np.size(self.action_high))
        return checked_limits(*(checks.vector(name, getattr(self, name), m) for name in ("action_low", "action_high")))

    def operating_point(self) -> tuple[Any, Any] | None:
        if self.goal is None and not np.any(self.goal_action):
            return None
        return 0.0 if self.goal is None else self.goal, self.goal_action

    @property
    def sees_state(self) -> bool:
        return self.g is None or self.observe == "state"

    @property
    def state_limit(self) -> Array:
        if self.state_bound is None:
            return super().state_limit
        return checks.vector("state_bound", self.state_bound, self.dynamics.states)

    def costs(self, x: Array, u: Array) -> Array:
        cost, p = self._checked("cost", 1), self.dynamics.nominal
        with np.errstate(all="ignore"):
            rates: Array = np.concatenate([cost(p, *point, p[:0]) for point in zip(x, u, strict=True)])
        return rates * (self.dt or 1.0)

    def _checked(self, name: str, size: int | None) -> Checked:
        return Checked(name, of_a_lane(name, self._functions[name], list(self.randomise)), (size,))

    def _factor(self, name: str, default: int) -> Array:
        """Return the matrix that turns standard normals into w or e."""
        covariance = getattr(self, name)
        size = len(covariance) if np.ndim(covariance) else default
        return root(checks.semidefinite(name, covariance, size, "square") / (self.dt or 1.0))

    def definition(self) -> Definition:
        mean = checks.real_array("x0_mean", self.x0_mean).ravel()
        n = checks.count("The length of x0_mean", len(mean))
        check_size("states", n)
        spread = root(checks.semidefinite("Sigma0", self.Sigma0, n, "one row per entry of x0_mean"))
        start, limits = Start(mean=mean, factor=spread, half_width=np.zeros(n)), self.limits()
        f, cost, process = self._checked("f", n), self._checked("cost", 1), self._factor("W", n)
        p = np.array([(low + high) / 2 for low, high in self.randomise.values()])
        point = p, mean, rest_action(*limits), np.zeros(len(process))
        self._check_arguments(f, cost, point)
        sense, errors = self._sensor(point)
        once = _discrete(f, cost, process)
        return Definition(
            step=once if self.dt is None else _sampled(f, cost, process, self.dt, start, point),
            witness=None if self.dt is None else once,
            names=("f", "cost"),
            sense=sense,
            terminates=self.terminate and self._checked("terminate", 1),
            start=start,
            limits=limits,
            noises=len(process) + errors,
            author=self.f,
            digest=self.digest if self._may_compile() else None,
        )

    def _may_compile(self) -> bool:
        changeable = self.compile is True and Fingerprint(*self._functions.values()).changeable
        if changeable:
            advice = 'If it does not, pass compile="frozen"'
            warn_once(self.f, "plant", f"Its functions read a {changeable}, which may change while it runs. {advice}")
        return bool(self.compile and not changeable)

    def _check_arguments(self, f: Checked, cost: Checked, point: tuple[Array, ...]) -> None:
        """Refuse functions that read more than they are given, or fewer inputs."""
        _, x, u, w = point
        for function in (f, cost):
            try:
                at_the_start(function, *point)
            except ValueError as error:
                if not isinstance(error.__cause__, IndexError):
                    raise
                raise ValueError(
                    f"{function.name} reads past the {len(x)} states of x0_mean, the {len(u)} inputs of the action's "
                    f"limits, or the {len(w)} entries of W: {error.__cause__}"
                ) from error.__cause__
        for index in range(1, len(u)):
            if not self._depends_on(f, index, point):
                raise ValueError(
                    f"The action's limits have {len(u)} entries, which means {len(u)} inputs; but f does not use "
                    f"u[{index}]. For one input between two limits, give action_low and action_high, not action_bound."
                )

    def _depends_on(self, f: Checked, index: int, point: tuple[Array, ...]) -> bool:
        """Say whether an input can change what f returns. A NaN spreads to whatever reads it, however faintly."""
        rng, (p, mean, _, w), (low, high) = np.random.default_rng(0), point, self.limits()
        for reach in np.geomspace(0.01, 1e4, PROBES):
            x = mean + reach * rng.standard_normal(len(mean)) * np.maximum(np.abs(mean) / 10, 1)
            u, results = rng.uniform(low, high), []
            for value in (low[index], high[index], np.nan):
                u[index] = value
                try:
                    with np.errstate(all="ignore"):
                        results.append(f(p, x, u, w))
                except (ArithmeticError, FaultError):  # It is not defined there, so it may well use the input.
                    return True
            if not all(np.array_equal(results[0], each, equal_nan=True) for each in results):
                return True
        return False

    def _sensor(self, point: tuple[Array, ...]) -> tuple[Checked | None, int]:
        """Return the sensor, and the length of e. With a number for V, e is as long as y, or as g needs."""
        (p, x, u, w), sizes = point, [len(self.V)] if np.ndim(self.V) else range(1, 2 * len(point[1]) + 9)
        if self.sees_state:
            return None, len(self._factor("V", len(x)))
        g, skipped = self._checked("g", None), len(w)
        for size in sizes:
            try:
                outputs = len(at_the_start(g, p, x, u, np.zeros(size)))
                break
            except ValueError as error:
                if size == sizes[-1] or not isinstance(error.__cause__, IndexError):
                    raise
        factor, measure = self._factor("V", max(size, outputs)), g.function
        return Checked("g", lambda p, x, u, z: measure(p, x, u, factor @ z[skipped:]), (None,)), len(factor)


def _discrete(f: Checked, cost: Checked, process: Array) -> Function:
    def step(p: Array, x: Array, u: Array, z: Array) -> Array:
        w = process @ z[: len(process)]
        return np.concatenate((f(p, x, u, w), cost(p, x, u, w)))

    return step


def _sampled(f: Checked, cost: Checked, process: Array, dt: float, start: Start, point: tuple[Array, ...]) -> Function:
    """Return the step of an ODE. The cost so far is integrated as one more state."""
    p, _, u, w = point
    nudges, rate, usual_cost = np.diag(1e-6 * start.typical), 0.0, 0.0
    rng = np.random.default_rng(0)
    for x in start.sample(rng, 5) + 1e-3 * start.typical * rng.standard_normal((5, 1)):  # Not just on a jump.
        try:
            with np.errstate(all="ignore"):
                jacobian = np.array([(f(p, x + each, u, w) - f(p, x, u, w)) / each.max() for each in nudges])
                rate, usual_cost = (
                    max(rate, *np.abs(np.linalg.eigvals(jacobian))),
                    max(usual_cost, *abs(cost(p, x, u, w))),
                )
        except (ArithmeticError, ValueError):  # It is not defined there.
            continue
    if rate * dt > RESOLUTION * MOST_SUBSTEPS:
        raise ValueError(
            f"f is too stiff for dt={dt:g}: its fastest time constant is {1 / rate:.2g}. Shorten dt, or take the "
            "fastest states out of the model."
        )
    longest = 2.0 ** -math.ceil(math.log2(max(rate * dt / RESOLUTION, 1)))
    spread = np.sqrt(np.diag(start.covariance))
    scale = np.append(np.where(spread > 0, spread, 1e-3 * start.typical), dt * (usual_cost or 1.0))

    def slope(state: Array, p: Array, u: Array, w: Array) -> Array:
        return np.concatenate((f(p, state[:-1], u, w), cost(p, state[:-1], u, w)))

    def step(p: Array, x: Array, u: Array, z: Array) -> Any:
        return integrate(slope, np.concatenate((x, np.zeros(1))), dt, scale, longest, p, u, process @ z[: len(process)])

    return step
