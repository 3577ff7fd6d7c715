"""The output folder: one study, and a file per finished run."""

import dataclasses
import hashlib
import importlib.metadata
import json
import math
import platform
from pathlib import Path
from typing import Any

import pgenvs

from .. import format_1, storage
from .run import Run
from .study import Study
from .suites import read_baselines

_PACKAGES = ("gymnasium", "numpy", "scipy", "numba", "torch", "stable-baselines3", "sb3-contrib", "cma")
_OUTPUTS: tuple[str, ...] = (
    "runs",
    "results.csv",
    "curves.csv",
    "summary.csv",
    "report.html",
    "curves-*",
    "landscape-*",
)
_OUTPUTS += ("table.md", "table.tex", "profile.*", "sensitivity-*", "aggregate.csv", "baselines.json")
MANIFEST = "study.json"


def _versions() -> dict[str, str]:
    found = {"pgenvs": pgenvs.__version__, "python": platform.python_version(), "platform": platform.platform()}
    for package in _PACKAGES:
        for distribution in importlib.metadata.distributions(name=package):
            found[package] = distribution.version
    return found


def _digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:12]


class Folder:
    """A stored study, from this release or an earlier one.

    Attributes:
        settings: Everything that decides the results: see `Study.identity`.
        versions: Of pgenvs and its dependencies, when the study began.
        target: The gap at which to report steps and seconds.
        help: For each env and agent, what the agent saw and what help it had. 0.1.0 did not record that.
        sweeps: For each agent, see `Study.sweeps`.
        suite: The `Suite.stamp`, if the study is one.
        baselines: That suite's, as they were when the study was run; see `read_baselines`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        if not (path / MANIFEST).is_file():
            raise ValueError(f"{path} holds no study: it has no {MANIFEST}. Give the folder that pgenvs compare wrote.")
        with storage.reading(path / MANIFEST, "study"):
            record = storage.unstamped("study", (path / MANIFEST).read_bytes())
            self.settings: dict[str, Any] = record["settings"]
            self.versions: dict[str, str] = record["versions"]
            self.target: float = format_1.study_target(path) if record["format"] == 1 else record["target"]
            self.help: list[list[list[str]]] | None = record.get("help")
            self.envs: list[str] = [env["label"] for env in self.settings["envs"]]
            self.agents: list[str] = [agent["label"] for agent in self.settings["agents"]]
            self.sweeps: list[dict[str, Any]] = record.get("sweeps", [{"values": {}}] * len(self.agents))
            self.suite: dict[str, Any] | None = self.settings.get("suite")
        self.baselines = read_baselines(path / "baselines.json", self.suite)
        self._digest = _digest(self.settings | {"seeds": None})

    @classmethod
    def claim(cls, path: Path | None, study: Study) -> "Folder":
        """Start a folder for a study, or find that very study already there."""
        identity, versions = study.identity(), _versions()
        path = Path("runs", _digest([identity, pgenvs.__version__])) if path is None else path
        if (path / MANIFEST).exists():
            stored = cls(path)
            stored._check_same(identity)
            versions = stored.versions
        elif taken := [found.name for pattern in _OUTPUTS for found in path.glob(pattern)]:
            raise ValueError(f"{path} already holds {taken[0]}, from something else. Choose another output folder.")
        record = {"settings": identity, "versions": versions, "target": study.target, "help": study.help}
        with storage.atomic(path / MANIFEST) as file:
            file.write(storage.stamped("study", record | {"sweeps": study.sweeps()}).encode())
        if study.suite and study.suite.path.exists():
            with storage.atomic(path / "baselines.json") as file:
                file.write(study.suite.path.read_bytes())
        return cls(path)

    def _check_same(self, identity: dict[str, Any]) -> None:
        """Refuse to add runs that would not be comparable with those that are here. More seeds are fine."""
        if (begun := self.versions.get("pgenvs")) != pgenvs.__version__:
            raise ValueError(
                f"{self.path} holds runs of pgenvs {begun}, which are not mixed with those of {pgenvs.__version__}. "
                f"Choose another output folder. To see the old results: pgenvs report {self.path}"
            )
        changed = [key for key in identity | self.settings if self.settings.get(key) != identity.get(key)]
        if "seeds" in changed and set(self.settings["seeds"]) < set(identity["seeds"]):
            changed.remove("seeds")
        if changed:
            raise ValueError(
                f"{self.path} holds a study with other {' and '.join(changed)}. Choose another output folder."
            )

    def write(self, name: str, content: bytes) -> None:
        """Write a whole file, or none."""
        with storage.atomic(self.path / name) as file:
            file.write(content)

    def _name(self, group: tuple[int, int], seed: int) -> str:
        # Numbers, because a user's labels could hold anything.
        return f"runs/env{group[0] + 1}-agent{group[1] + 1}-seed{seed}.json"

    def save(self, group: tuple[int, int], seed: int, run: Run) -> None:
        """Keep a finished run."""
        values = [value if math.isfinite(value) else str(value) for value in run.values]  # JSON has no inf.
        content = {"study": self._digest, "run": dataclasses.asdict(run) | {"values": values}}
        self.write(self._name(group, seed), storage.stamped("run", content).encode())

    def load(self, group: tuple[int, int], seed: int) -> Run | None:
        """Return a finished run, or None."""
        path = self.path / self._name(group, seed)
        if not path.exists():
            return None
        study, run = read_run(path)
        if study != self._digest:
            raise ValueError(f"{path} belongs to another study. Move it away.")
        return run


def read_run(path: Path) -> tuple[str, Run]:
    """Return the digest of a run's study, and the run."""
    with storage.reading(path, "run (delete it to run it again)"):
        content = storage.unstamped("run", path.read_bytes())
        return content["study"], as_run(content["run"])


def as_run(stored: dict[str, Any]) -> Run:
    """Return a run from its JSON data. A stored baseline has no seconds."""
    values = [float(value) for value in stored["values"]]
    run: dict[str, Any] = {"seconds": [math.nan] * len(values)} | stored | {"values": values}
    return Run(**run)
