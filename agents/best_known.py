"""Agents that contend for the best known controller of a plant whose optimum is not known.

For our own plants with their default parameters, they were trained for long by `benchmarks/train_references.py`, and
are stored in `trained/`. For any other plant or parameters new ones are trained, and a stored one is trained on.
"""

import contextlib
from pathlib import Path
from typing import Any

from pgenvs.registry import ENVIRONMENTS
from pgenvs.rollouts.describe import describe

from .ars import ARS
from .pathwise import Pathwise
from .registry import load

FOLDER = Path(__file__).with_name("trained")
# The most steps of each kind of training, and the most nanoseconds of the plant's own time: a few seconds.
STEPS = {ARS: 20_000_000, Pathwise: 4_000_000}
NANOSECONDS = 2e9


def stored_path(plant: Any) -> Path:
    """Return where the agent for a kind of plant, its task and its observations is stored, if it is."""
    parts = type(plant).__name__.lower(), getattr(plant, "task", ""), plant.observe
    return FOLDER / f"{'-'.join(filter(None, parts))}.npz"


def contenders(env: Any, laws: list[Any]) -> list[Any]:
    """Return the controllers among which to look for the best, given those that the plant's model suggests."""
    plant, nanoseconds = describe(env).base.plant, describe(env).base.plant.dynamics.nanoseconds
    ours = f"{type(plant).__module__}:{type(plant).__name__}".removeprefix("pgenvs.plants.")
    is_ours = ours in [problem.plant for name, problem in ENVIRONMENTS.items() if name != "Nonlinear"]
    stored = load(stored_path(plant), env, seed=0) if is_ours and stored_path(plant).exists() else None
    if is_ours and _has_defaults(plant):
        return [stored] if stored else laws  # Where none is stored, the law was better.
    if not nanoseconds:  # In Python, training would take hours.
        return laws
    exact_derivatives = plant.smooth and plant.dynamics.step.formula is not None
    agents = [ARS(env, seed=0), *([Pathwise(env, seed=0)] if exact_derivatives else []), *([stored] if stored else [])]
    found = list(laws)
    for agent in agents:
        with contextlib.suppress(ValueError):  # A user's functions need not be defined wherever a learner strays.
            found.append(agent.learn(int(min(STEPS[type(agent)], NANOSECONDS / nanoseconds))))
    return found + ([load(stored_path(plant), env)] if stored else [])


def _has_defaults(plant: Any) -> bool:
    chosen = {name: value for name, value in plant.__getstate__().items() if name in ("task", "observe")}
    return bool(plant.__getstate__() == type(plant)(**chosen).__getstate__())
