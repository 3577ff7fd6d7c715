"""What a user's f, g and cost look like, and how to call each of them as a function of (p, x, u, w)."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..checks import Array
from ..kernels.rebinding import Function

# The arguments that each function always takes. f and g may take their noise after those.
_ARGUMENTS = {"f": ["x", "u"], "g": ["x"], "cost": ["x", "u"], "terminate": ["x"]}
# An optional last parameter is the noise only if it has such a name, and is 0 or None.
# A required one is the noise unless its name says that it is time.
_NOISE_NAMES = ("w", "e", "v", "noise", "disturbance")
_TIME_NAMES = ("t", "dt", "h", "ts", "tau", "delta_t", "time", "timestep", "time_step", "step", "period", "params")


def _parameters(function: Function) -> list[inspect.Parameter] | None:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # A built-in, such as np.sin.
        return None


def takes_noise(name: str, function: Function) -> bool:
    """Say whether f has a parameter for w after (x, u), or g one for e after x."""
    before, parameters = len(_ARGUMENTS[name]), _parameters(function)
    if parameters is None or name not in ("f", "g"):
        return False
    if any(each.kind is each.VAR_POSITIONAL for each in parameters):
        return True
    positional = [each for each in parameters if each.kind not in (each.KEYWORD_ONLY, each.VAR_KEYWORD)]
    required = [each.name for each in positional if each.default is each.empty]
    like_an_ode = len(required) > before and required[0] == "t" and required[1] in ("x", "y")
    timed = any(each.lower() in _TIME_NAMES for each in required[before:]) or "t" in required[1:before]
    if len(positional) < before or len(required) > before + 1 or timed or like_an_ode:
        expected = "f(x, u) or f(x, u, w)" if name == "f" else "g(x) or g(x, e)"
        raise ValueError(
            f"{name} must be {expected}; got {name}({', '.join(each.name for each in positional)}). "
            "Give any other parameter a default, or bind it with a lambda."
        )
    if len(required) > before or len(positional) == before:
        return len(required) > before
    last = positional[before]
    return last.name.lower() in _NOISE_NAMES and (last.default is None or not np.any(last.default))


def named_numbers(name: str, function: Function) -> list[str]:
    """Return a function's parameters that have a number as their default. `randomise` can draw those."""
    if isinstance(function, SystemFunction):
        return [key for key, value in function.parameters.items() if _is_number(value)]
    rest = (_parameters(function) or [])[len(_ARGUMENTS[name]) + takes_noise(name, function) :]
    return [each.name for each in rest if _is_number(each.default) and each.kind is not each.POSITIONAL_ONLY]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.floating) and not isinstance(value, bool)


def of_a_lane(name: str, function: Function, drawn: Sequence[str]) -> Function:
    """Return a function as one of (p, x, u, w), where p holds the parameters with these names.

    It is written as text, since Numba takes no `**keywords`.
    """
    own = named_numbers(name, function)
    arguments = _ARGUMENTS[name] + ["w"] * takes_noise(name, function)
    arguments += [f"{each}=p[{row}]" for row, each in enumerate(drawn) if each in own and each.isidentifier()]
    lane: Function = eval(f"lambda p, x, u, w: function({', '.join(arguments)})", {"function": function})
    return lane


@dataclass(frozen=True, eq=False)
class SystemFunction:
    """The update or the output function of python-control's `nlsys`, with noise added to its result.

    Attributes:
        function: Of (t, x, u, params).
        inputs: The length of u. An output function is given zeros.
    """

    function: Function
    parameters: dict[str, Any]
    inputs: int

    def __call__(self, *arrays: Array, t: float = 0.0, **drawn: Any) -> Any:
        x, *u, noise = arrays
        result = np.ravel(self.function(t, x, u[0] if u else np.zeros(self.inputs), self.parameters | drawn))
        return result + noise[: len(result)] if len(noise) >= len(result) else result

    def for_symbols(self, rebind: Function) -> "SystemFunction":
        """Return the form that is traced."""
        return SystemFunction(rebind(self.function), self.parameters, self.inputs)


def from_system(system: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords of `CustomPlant` for python-control's `nlsys`, joined with the user's."""
    if "f" in options or ("g" in options and system.outfcn is not None):
        raise ValueError("The system brings its own f, and its own g if it has an output function. Leave them out.")
    if system.dt not in (0, None, True) and options.get("dt") not in (None, system.dt):
        raise ValueError(f"The system is discrete with dt={system.dt}, so dt={options['dt']} cannot hold.")
    if not system.dt and options.get("dt") is None:
        raise ValueError("The system is continuous-time. Give its sampling period as dt=.")
    x = np.ravel(options.get("x0_mean", np.zeros(system.nstates or 0))).astype(float)
    if len(x) != system.nstates or not system.ninputs:
        raise ValueError(f"The system has {system.nstates} states and {system.ninputs} inputs; x0_mean has {len(x)}.")
    found: dict[str, Any] = {"x0_mean": x} | ({"dt": None} if system.dt else {})
    if not options.keys() & {"action_bound", "action_low", "action_high"}:
        found["action_bound"] = np.ones(system.ninputs)
    for key in options.keys() & {"action_bound", "action_low", "action_high"}:
        found[key] = np.resize(options[key], system.ninputs) if np.size(options[key]) == 1 else options[key]
    x, u = x + 0.1, np.full(system.ninputs, 0.3)
    methods = {"f": system.dynamics} | ({"g": system.output} if system.outfcn is not None else {})
    for name, method in methods.items():
        with np.errstate(all="ignore"):
            usual, *later, idle = (method(t, x, each) for t, each in ((0, u), (1.7, u), (1e6, u), (0, 0 * u)))
        if not all(np.array_equal(usual, each, equal_nan=True) for each in later):
            raise ValueError("The system depends on t. Make time one of its states.")
        if name == "g" and not np.array_equal(usual, idle, equal_nan=True):
            raise ValueError("The system's output depends on u, but a measurement comes before the action.")
        plain = system.updfcn if name == "f" else system.outfcn
        function = plain if type(system).__name__ == "NonlinearIOSystem" else method
        found[name] = SystemFunction(function, dict(system.params), system.ninputs)
    return options | found
