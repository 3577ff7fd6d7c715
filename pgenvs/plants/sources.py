"""One door for every way to give a linear plant."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from .. import checks
from . import files, shaping, variables
from .catalogue import CATALOGUE, from_name
from .linear import LinearPlant
from .plant_set import PlantSet
from .variables import KEYS, Contents

# A mass matrix that is conditioned worse than this, once its rows are scaled, counts as singular.
_SINGULAR = 1e12
# Every keyword that describes a linear problem.
KEYWORDS = (*KEYS, "time", "horizon", "Qf", *shaping.OPTIONS)


def load_plant(plant: Any = None, *, sensors: bool = True, **keywords: Any) -> Any:
    """Build a `LinearPlant`, or from a list a `PlantSet`.

    Args:
        plant: A catalogue name, a .mat, .npz or .json file, a `LinearPlant`, a python-control or SciPy state-space
            model or transfer function, a table of keywords, or a list of any of those. Leave it out to give the
            matrices as keywords.
        sensors: False drops the plant's sensor, so that y = x.
        keywords: Arguments of `LinearPlant`, a mass matrix E, a noise input G, or `num` and `den` in place of A, B
            and C; they override the plant's own. `dt` is the sampling period, and unless the plant or `time`
            ("continuous" or "discrete") says otherwise, it also says that the plant is continuous-time. A file that
            holds a loose Ts or dt needs `time`. The options of `shaping.shape` pose a control problem.
    """
    given = {checks.choice("argument", k, KEYWORDS): v for k, v in keywords.items() if v is not None}
    if isinstance(plant, LinearPlant | PlantSet) and not given and (sensors or plant.sees_state):
        return plant
    if isinstance(plant, list | tuple | PlantSet):
        return _load_set(getattr(plant, "members", plant), sensors, given)
    if isinstance(plant, LinearPlant) and plant.wiring and not plant.wiring.recipe:
        raise ValueError("This plant has been posed as a problem and then changed, so it can only be used as it is.")
    if isinstance(plant, dict):
        return load_plant(sensors=sensors, **plant | given)
    if isinstance(plant, LinearPlant) and plant.wiring:
        posed = {name: value for name, value in plant.recipe().items() if name in shaping.OPTIONS}
        plant, given = plant.wiring.core, posed | given
    options = {name: given.pop(name) for name in shaping.OPTIONS if name in given}
    if options.keys() <= {"mask"}:
        return _load_matrices(plant, sensors, given | options)
    core = _load_matrices(plant, sensors, given)
    tracks = options.keys() & {"track", "reference", "pid"} or options.get("integral")
    if not sensors and tracks and np.ndim(options.get("track", 0)) < 2:
        sensed = _load_matrices(plant, True, given)
        if not sensed.sees_state:  # Outputs are the plant's own, although the controller sees the state.
            options["track"] = shaping.tracked_outputs(options.get("track"), sensed) @ sensed.C
    if core.mask is not None:
        core, options = core.replace(mask=None), {"mask": core.mask} | options
    shaped = shaping.shape(core, **options)
    if shaped.gamma != given.get("gamma", shaped.gamma):
        raise ValueError(
            "A reference or disturbance that never fades makes the total cost infinite. Give a gamma below 1, a "
            "horizon, or neither."
        )
    return shaped


def _load_set(plants: Any, sensors: bool, given: dict[str, Any]) -> PlantSet | LinearPlant:
    members = []
    for index, plant in enumerate(plants):
        try:
            if isinstance(plant, list | tuple | PlantSet):
                raise ValueError("It is itself a list. Give matrices as a table, such as {'A': A, 'B': B}.")
            members.append(load_plant(plant, sensors=sensors, **given))
        except ValueError as error:
            raise ValueError(f"plant[{index}]: {error}") from error
    gammas = {member.gamma for member in members}
    if len(gammas) > 1 and all(member.signals for member in members):  # Each has chosen its own.
        return _load_set(plants, sensors, given | {"gamma": max(gammas)})
    return members[0] if len(members) == 1 else PlantSet(members)


def _load_matrices(plant: Any, sensors: bool, matrices: dict[str, Any]) -> LinearPlant:
    matrices = dict(matrices)
    dt, time = matrices.pop("dt", None), matrices.pop("time", None)
    if isinstance(plant, str) and (plant.partition(":")[0] in CATALOGUE or not Path(plant).suffix):
        plant = from_name(plant)
    contents = _contents(plant, matrices)
    dt, sampled = _period(contents, dt, time, plant if isinstance(plant, str | os.PathLike) else "The plant")
    inherited = contents.matrices
    if "G" in matrices and isinstance(plant, LinearPlant):  # Its own noise has no place behind another input.
        inherited = {name: value for name, value in inherited.items() if name not in ("W", "S")}
    found = _standard_form(inherited | matrices)
    if np.any(found.pop("D", 0)) and sensors:
        raise ValueError("D must be zero: the measurement y = Cx + v cannot depend on the action chosen from it.")
    kept = {name: value for name, value in found.items() if sensors or name not in ("C", "V", "S")}
    return LinearPlant(**kept, dt=dt, sampled=sampled)


def _contents(plant: Any, matrices: dict[str, Any]) -> Contents:
    if isinstance(plant, LinearPlant):
        matrices = {k: v for k, v in plant.arguments().items() if k != "S" or v.any()}
        return Contents(matrices, "discrete", plant.dt)
    if isinstance(plant, str | os.PathLike):
        return variables.interpret(Path(plant), files.read(Path(plant)), matrices)
    if is_system(plant):
        return _from_system(plant)
    if plant is not None:
        raise ValueError(
            f"plant must be a name, a file, a LinearPlant, a StateSpace, a TransferFunction or a list; got"
            f" {plant!r:.60}."
        )
    if not (matrices.keys() >= {"A", "B"} or matrices.keys() >= {"num", "den"}):
        raise ValueError("Give both A and B, or a plant.")
    return Contents({})


def is_system(controller: Any) -> bool:
    """Say whether this is a state-space model or transfer function of python-control or SciPy."""
    return hasattr(controller, "dt") and any(hasattr(controller, name) for name in ("A", "num", "to_ss"))


def _from_system(system: Any) -> Contents:
    """Read a model of python-control or SciPy."""
    # SciPy marks continuous time by dt=None. python-control marks it by 0, and an unknown base by None.
    if system.dt is None and not type(system).__module__.startswith("scipy"):
        raise ValueError(f"The {type(system).__name__} has no time base (dt=None). Give it dt=0 if it is continuous.")
    model = system if hasattr(system, "A") else system.to_ss()
    matrices = {name: getattr(model, name) for name in "ABCD"}
    if model is not system:  # Its states are arbitrary, so only the output can have a cost.
        matrices["Q"] = model.C.T @ model.C
    period = None if not system.dt or system.dt is True else float(system.dt)
    return Contents(matrices, "discrete" if system.dt else "continuous", period)


def _period(contents: Contents, dt: float | None, time: str | None, source: Any) -> tuple[float | None, bool]:
    """Return the sampling period, if one is known, and whether the matrices are discrete-time."""
    said_discrete = time == "discrete"
    dt = None if dt is None else checks.number("dt", dt, above=True)
    if time is not None and checks.choice("time", time, ("continuous", "discrete")) != (contents.time or time):
        raise ValueError(f"{source} is {contents.time}-time, so leave out time={time!r}.")
    time = time or contents.time
    if time is None and contents.period is not None:
        raise ValueError(
            f"{source} holds dt or Ts = {contents.period:g}, which could mean sampled already or still to be sampled. "
            'Say which with time="discrete" or time="continuous" (in the command: --time).'
        )
    if time == "continuous":
        if (dt or contents.period) is None:
            raise ValueError(f"{source} is continuous-time. Give a sampling period with dt=.")
        return dt or contents.period, False
    if time is None:
        return dt, dt is None
    if dt is not None and not math.isclose(dt, contents.period or dt * said_discrete, rel_tol=1e-6):
        every = f", sampled every {contents.period:g}" if contents.period else ""
        raise ValueError(f"{source} is already discrete-time{every}, so leave out dt=.")
    return dt or contents.period, True


def _standard_form(found: dict[str, Any]) -> dict[str, Any]:
    """Reduce a transfer function, or E·x⁺ = Ax + Bu + Gw, to the arguments of `LinearPlant`."""
    found = dict(found)
    if found.keys() & {"num", "den"}:
        if found.keys() & set("ABC") or not found.keys() >= {"num", "den"}:
            raise ValueError("Give either A, B and C, or both num and den.")
        num, den = (np.atleast_1d(checks.real_array(name, found.pop(name)).squeeze()) for name in ("num", "den"))
        leading = int(np.argmax(np.atleast_2d(num).any(axis=0)))  # A row per output, padded with zeros.
        found = _from_system(scipy.signal.TransferFunction(num[..., leading:], den)).matrices | found
    if not found.keys() & {"E", "G"}:
        return found
    n = len(np.atleast_2d(checks.real_array("A", found["A"])))
    G: Any = np.eye(n)
    if "G" in found:
        G = checks.real_array("G", found.pop("G"))
        G = checks.matrix("G (the noise's input)", G, (n, max(G.size // n, 1)), "one row per state")
        found.setdefault("W", 1.0)
    if "E" in found:
        E = checks.matrix("E (the mass matrix)", found.pop("E"), (n, n), "like A")
        if not E.any(axis=1).all() or np.linalg.cond(E / np.abs(E).max(axis=1, keepdims=True)) > _SINGULAR:
            raise ValueError("E is singular, so this is a descriptor system with constraints. Eliminate those first.")
        plain = LinearPlant(found["A"], found["B"])
        found["A"], found["B"], G = (np.linalg.solve(E, M) for M in (plain.A, plain.B, G))
    W = checks.semidefinite("W", found.get("W", 0.0), G.shape[1], "one row and column per column of G")
    found["W"] = G @ W @ G.T
    if "S" in found:
        S = checks.real_array("S", found["S"])
        found["S"] = G @ checks.matrix("S", S, (len(W), max(S.size // len(W), 1)), "one row per row of W")
    return found
