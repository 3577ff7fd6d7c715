"""From a nonlinear plant's plain functions to the `Dynamics` that the engine runs."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..checks import Array
from ..kernels.lanewise import ORDINARY, Checked, FaultError, LaneFunction
from ..kernels.rebinding import Function
from ..kernels.table import Z
from .base import Dynamics, Start
from .parameters import Ranges

# Compiled code is compared with Python at the mean start, at random ones, and at so many times their distance.
_FAR_PROBES = np.array([3, -3, 30, -30])
# What a sensor reads where it overflows.
_LARGEST_READING = 1e30


@dataclass(frozen=True, eq=False, kw_only=True)
class Definition:
    """A nonlinear plant as functions of one lane's (p, x, u, w), each of which returns a flat array.

    p holds the parameters that are drawn, in the order of `ranges`, and w holds standard normals times `noise`.

    Attributes:
        step: Gives the next state and then the cost.
        names: For errors, the names of the user's functions that give those two.
        witness: As in `LaneFunction`, for the step.
        sense, terminates, start_box: As in `Dynamics`. `sense` may leave its size open.
        others: Further functions, which compile only if they are used.
        author: The user's function or class, of which a warning is given only once.
        digest: As in `LaneFunction`.
    """

    step: Function
    names: tuple[str, str]
    witness: Function | None = None
    sense: Checked | None
    terminates: Checked | None
    start_box: Checked | None = None
    others: dict[str, Checked] = field(default_factory=dict)
    start: Start
    limits: tuple[Array, Array]
    clips: bool = True
    noises: int
    author: Any
    digest: Callable[[], str | None] | None


def rest_action(low: Array, high: Array) -> Array:
    """Return the action of doing nothing: zero, or the middle of an input's range if zero is not within it."""
    nearest, bounded = np.clip(0.0, low, high), np.isfinite(low) & np.isfinite(high)
    return np.where((nearest != 0) & bounded, np.where(bounded, low, 0) / 2 + np.where(bounded, high, 0) / 2, nearest)


def at_the_start(function: Function, *point: Array) -> Array:
    """Call a function in Python, twice. This is where most mistakes show."""
    try:
        with np.errstate(all="ignore"):
            first, second = function(*point), function(*point)
    except FaultError as fault:
        raise fault.at("at step 0") from fault.__cause__
    if not np.array_equal(first, second, equal_nan=True):
        name = getattr(function, "name", "f or cost")
        raise ValueError(f"{name} gave two results for the same arguments. Take its noise from w or e instead.")
    return np.asarray(first)


def _probes(definition: Definition, ranges: Ranges) -> list[Array]:
    """Return (p, x, u, z) at a few points, of which the first is the mean start."""
    rng, count = np.random.default_rng(0), ORDINARY + len(_FAR_PROBES)
    low, high = np.reshape([*ranges.values()], (-1, 2)).T
    p, x = rng.uniform(low, high, (count, len(low))), definition.start.sample(rng, count)
    u = rng.uniform(*definition.limits, (count, len(definition.limits[0])))
    z = rng.standard_normal((count, definition.noises))
    p[0], x[0], u[0], z[0] = (low + high) / 2, definition.start.mean, rest_action(*definition.limits), 0
    x[ORDINARY:] += _FAR_PROBES[:, None] * definition.start.typical * rng.uniform(0.5, 1, x[ORDINARY:].shape)
    return [p, x, u, z]


def compile_plant(definition: Definition, noise: float, ranges: Ranges, termination_cost: float) -> Dynamics:
    """Check a plant's functions at its start, and compile them."""
    probes, n = _probes(definition, ranges), len(definition.start.mean)
    digest = definition.digest and functools.cache(definition.digest)

    def compiled(function: Any, names: list[str] | None = None, overflow: float = np.inf) -> LaneFunction:
        witness = definition.witness if function is definition.step else None
        results = at_the_start(witness or function, *(each[0] for each in probes))
        if names is None:
            names, function = [function.name] * len(results), Checked(function.name, function.function, results.shape)
        if not np.isfinite(results).all():
            name = names[int(np.argmin(np.isfinite(results)))]
            raise ValueError(f"What {name} returns at step 0 must be finite; got {results}.")
        lanes = LaneFunction(
            lambda p, x, u, z: function(p, x, u, noise * z), probes, names, digest, overflow, witness=witness
        )
        lanes.warn_if_slow(definition.author)
        return lanes

    step = compiled(definition.step, [definition.names[0]] * n + [definition.names[1]])
    sense = compiled(definition.sense, overflow=_LARGEST_READING) if definition.sense else None
    terminates = compiled(definition.terminates, overflow=1.0) if definition.terminates else None
    functions = [each for each in (step, sense, terminates) if each]
    every = set(range(definition.noises if noise else 0))
    return Dynamics(
        step=step,
        sense=sense,
        terminates=terminates,
        start_box=compiled(definition.start_box, overflow=0.0) if definition.start_box else None,
        lazy={name: functools.cache(functools.partial(compiled, f)) for name, f in definition.others.items()},
        start=definition.start,
        inputs=len(definition.limits[0]),
        outputs=len(sense.names) if sense else n,
        noises=definition.noises,
        noises_read=frozenset().union(*(every if each.formula is None else each.reads(Z) for each in functions)),
        box=definition.limits,
        clips=definition.clips,
        ranges=ranges,
        termination_cost=termination_cost,
        nanoseconds=sum(each.nanoseconds for each in functions) * all(each.nanoseconds for each in functions),
    )
