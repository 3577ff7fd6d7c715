"""Suites: versioned problems with fixed budgets and seeds, and the baselines that are stored for them.

A released suite never changes. A new problem, budget or seed makes a new version, with new baselines.
"""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

from pgenvs import checks

from .. import storage

FOLDER = Path(__file__).with_name("baselines")
_LQR = "pgenvs/LQR-v0"


class Problem(NamedTuple):
    """An env that is there for one difficulty: what it is in words, each run's budget, and its keywords."""

    difficulty: str
    what: str
    steps: int
    env: dict[str, Any]

    def entry(self) -> dict[str, Any]:
        """Return it as one of a study's envs."""
        return {"id": _LQR, **self.env, "label": self.difficulty, "steps": self.steps}


class Suite(NamedTuple):
    """Some problems, and the seeds that each is run with."""

    name: str
    version: int
    seeds: int
    problems: tuple[Problem, ...]

    @property
    def stamp(self) -> dict[str, Any]:
        """What a study and a set of baselines must share, to be shown together."""
        content = json.dumps([self.seeds, [problem.entry() for problem in self.problems]], sort_keys=True)
        return {"name": self.name, "version": self.version, "digest": hashlib.sha256(content.encode()).hexdigest()[:12]}

    @property
    def path(self) -> Path:
        """Where its baselines are stored."""
        return FOLDER / f"{self.name}-{self.version}.json"

    def arguments(self) -> dict[str, Any]:
        """Return those of `make_study`."""
        return {"envs": [problem.entry() for problem in self.problems], "seeds": self.seeds}


_SPRINGS = [{"A": [[0, 1], [-k, -0.2]], "B": [0, b], "dt": 0.2} for k in (-0.5, 1, 3) for b in (0.7, 1.4)]
_STANDARD = (
    Problem("plain", "two carts on springs", 40_000, {}),
    Problem("instability", "a batch reactor", 100_000, {"plant": "batch-reactor"}),
    Problem("noise", "a barely unstable network", 200_000, {"plant": "laplacian"}),
    Problem("scaling", "a Boeing 747, in its own units", 100_000, {"plant": "boeing-747"}),
    Problem("dimension", "a chain with 16 states", 200_000, {"plant": "chain:masses=8"}),
    Problem("partial sensing", "the carts, from noisy positions", 200_000, {"id": "pgenvs/LQG-v0"}),
    Problem("tracking", "a set-point, an integral and a delay", 100_000, {"track": [0], "integral": True, "delay": 1}),
    Problem("uncertainty", "one of six springs, two of them unstable", 100_000, {"plant": _SPRINGS}),
    Problem("saturation", "the carts, with weak actuators", 100_000, {"clip": True, "action_bound": 0.5}),
    Problem("nonlinearity", "a pendulum to swing up", 200_000, {"id": "pgenvs/Pendulum-v0", "observe": "state"}),
    Problem("contact", "a puck to push", 2_000_000, {"id": "pgenvs/Push-v0"}),
    Problem("pixels", "the carts, through a camera", 500_000, {"id": "pgenvs/LQRPixels-v0"}),
)  # fmt: skip
_QUICK = ("instability", "noise", "partial sensing", "tracking", "uncertainty", "nonlinearity")
SUITES = {
    "standard": Suite("standard", 1, 5, _STANDARD),
    "quick": Suite("quick", 1, 3, tuple(problem for problem in _STANDARD if problem.difficulty in _QUICK)),
}


def find_suite(name: str) -> Suite:
    """Return a suite by its name."""
    return SUITES[checks.choice("suite", name, SUITES)]


def read_baselines(path: Path, stamp: dict[str, Any] | None) -> dict[str, Any]:
    """Return each stored agent's versions, help and runs; nothing unless they are of this very suite."""
    if stamp is None or not path.exists():
        return {}
    with storage.reading(path, "set of baselines"):
        content = storage.unstamped("baselines", path.read_bytes())
        agents: dict[str, Any] = content["agents"] if content["suite"] == stamp else {}
        return agents
