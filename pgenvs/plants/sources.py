"""One door for every way to give a linear plant."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from .. import checks
from . import files
from .catalogue import CATALOGUE, from_name
from .linear import LinearPlant


def _from_state_space(system: Any, dt: float | None) -> dict[str, Any]:
    # SciPy marks continuous time by dt=None. python-control marks it by 0, and an unknown base by None.
    if system.dt is None and not type(system).__module__.startswith("scipy"):
        raise ValueError("The StateSpace has no time base (dt=None). Build it with dt=0 if it is continuous.")
    if not system.dt and dt is None:
        raise ValueError("The StateSpace is continuous-time. Give a sampling period with dt=.")
    if system.dt and dt is not None:
        raise ValueError("The StateSpace is already discrete-time, so leave out dt=.")
    return {name: getattr(system, name) for name in "ABCD"}


def load_plant(plant: Any = None, *, dt: float | None = None, sensors: bool = True, **matrices: Any) -> LinearPlant:
    """Build a `LinearPlant`.

    Args:
        plant: A catalogue name, a .mat, .npz or .json file, a `LinearPlant`, or a python-control or SciPy
            `StateSpace`. Leave it out to give A and B as keywords.
        dt: Says that the file or matrices are continuous-time, and gives the sampling period.
        sensors: False drops the plant's sensor, so that y = x.
        matrices: Arguments of `LinearPlant`. They override the plant's own.
    """
    matrices = {checks.choice("argument", k, files.KEYS): v for k, v in matrices.items() if v is not None}
    if isinstance(plant, str) and (plant.partition(":")[0] in CATALOGUE or not Path(plant).suffix):
        plant = from_name(plant)
    if isinstance(plant, LinearPlant):
        if dt is not None:
            raise ValueError("This plant is already discrete-time, so leave out dt=.")
        if not matrices and (sensors or plant.sees_state):
            return plant
        found = plant.arguments()
        if not plant.S.any():
            found.pop("S", None)
    elif isinstance(plant, str | os.PathLike):
        found = files.read(Path(plant), dt)
    elif all(hasattr(plant, name) for name in ("A", "B", "C", "D", "dt")):
        found = _from_state_space(plant, dt)
    elif plant is None and "A" in matrices and "B" in matrices:
        found = {}
    elif plant is None:
        raise ValueError("Give both A and B, or a plant.")
    else:
        raise ValueError(f"plant must be a name, a file, a LinearPlant or a StateSpace; got {plant!r:.60}.")
    if np.any(found.pop("D", 0)) and sensors:
        raise ValueError("D must be zero: the measurement y = Cx + v cannot depend on the action chosen from it.")
    found = {name: value for name, value in (found | matrices).items() if sensors or name not in ("C", "V", "S")}
    return LinearPlant(**found, dt=dt)
