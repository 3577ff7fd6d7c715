"""From the keywords of `gym.make` to a `Task`."""

import dataclasses
import importlib
from typing import Any

from .. import checks
from ..engine.task import Task
from ..oracles.truth import linear_truth, nonlinear_truth
from ..plants.nonlinear import NonlinearPlant
from ..plants.sources import load_plant
from ..plants.user_functions import from_system
from ..registry import ENVIRONMENTS


def make_task(problem: Any, options: dict[str, Any]) -> Task:
    """Build the task of one of our problems, by name, or of a subclass of `NonlinearPlant`."""
    if isinstance(problem, type) and issubclass(problem, NonlinearPlant):
        return _nonlinear_task(problem.__name__, problem, options)
    if not isinstance(problem, str):
        raise ValueError(f'The first argument names a problem, such as "LQR". Give {problem!r:.60} as plant=.')
    home = ENVIRONMENTS[checks.choice("problem", problem, ENVIRONMENTS)].plant
    if home is None:
        return _linear_task(problem == "LQG", dict(options))
    module, name = home.split(":")
    kind = getattr(importlib.import_module(f"pgenvs.plants.{module}"), name)
    if problem == "Nonlinear":
        kind, options = _own_plant(kind, dict(options))
    return _nonlinear_task(f"{problem}-v0", kind, options)


def _own_plant(usual: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return the class and the keywords for what Nonlinear-v0 was given as `plant`, if anything."""
    plant = options.pop("f") if hasattr(options.get("f"), "updfcn") else options.pop("plant", None)
    if isinstance(plant, NonlinearPlant):
        drawn = options.get("randomise", plant.randomise) or ()
        return type(plant), {key: value for key, value in plant.__getstate__().items() if key not in drawn} | options
    if isinstance(plant, type) and issubclass(plant, NonlinearPlant):
        return plant, options
    if plant is not None and not hasattr(plant, "updfcn"):
        raise ValueError(f"Here plant= must be a NonlinearPlant or python-control's nlsys; got {plant!r:.60}.")
    return usual, options if plant is None else from_system(plant, options)


def _nonlinear_task(name: str, kind: Any, options: dict[str, Any]) -> Task:
    fields = dataclasses.fields(kind)
    for key in options:
        checks.choice(f"argument of {name}", key, [*(field.name for field in fields), "K", "oracle"])
    needed = [field.name for field in fields if field.default is field.default_factory is dataclasses.MISSING]
    if missing := [key for key in needed if key not in options]:
        raise ValueError(f"{name} needs the arguments {', '.join(missing)}.")
    plant = kind(**options)
    if both := [key for key in plant.randomise if key in options and key in plant.own_numbers()]:
        raise ValueError(f"{both[0]} has both a value and a range in randomise. Leave one out.")
    return Task(plant, nonlinear_truth(plant))


def _linear_task(sensors: bool, options: dict[str, Any]) -> Task:
    if "randomise" in options:
        raise ValueError("randomise is for the nonlinear envs. Here, give a list of plants as plant=.")
    if not sensors and (given := [name for name in "CVS" if options.get(name) is not None]):
        hint = ", or N= for the cost's cross weight" if given == ["S"] else ""
        raise ValueError(f"LQR-v0 shows the whole state, so it takes no {given[0]}. Use pgenvs/LQG-v0{hint}.")
    if all(options.get(name) is None for name in ("plant", "A", "B", "num", "den")):
        options["plant"] = "noisy-carts" if sensors else "two-carts"
    bound, clip = options.pop("action_bound", None), options.pop("clip", False)
    if not isinstance(clip, bool):
        raise ValueError(f"clip must be True or False; got {clip!r:.60}. The limits are action_bound=.")
    plant = load_plant(sensors=sensors, **options)
    box = None if bound is None else checks.vector("action_bound", bound, plant.inputs)
    if box is not None and not 0 < box.min() <= box.max() < 1e30:
        raise ValueError(f"action_bound must be above 0 and below 1e30; got {bound}.")
    return Task(plant, linear_truth(plant, box, clip))
