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

from .. import storage
from .run import Run
from .study import Study

_PACKAGES = ("gymnasium", "numpy", "scipy", "numba", "torch", "stable-baselines3", "sb3-contrib", "cma")
_OUTPUTS = ("runs", "results.csv", "curves.csv", "summary.csv", "report.html", "curves-*", "landscape-*")


def _versions() -> dict[str, str]:
    found = {"pgenvs": pgenvs.__version__, "python": platform.python_version(), "platform": platform.platform()}
    for package in _PACKAGES:
        for distribution in importlib.metadata.distributions(name=package):
            found[package] = distribution.version
    return found


def _digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:12]


class Folder:
    """Claims a folder for a study, or finds that study already there.

    Attributes:
        record: What study.json holds.
    """

    def __init__(self, path: Path | None, study: Study) -> None:
        identity = study.identity()
        self._digest = _digest(identity | {"seeds": None})
        self.path = Path("runs", _digest(identity)) if path is None else path
        manifest = self.path / "study.json"
        if manifest.exists():
            with storage.reading(manifest, "study"):
                self.record: dict[str, Any] = storage.unstamped("study", manifest.read_bytes())
                changed = [key for key, value in identity.items() if self.record["settings"][key] != value]
                more_seeds = changed == ["seeds"] and set(self.record["settings"]["seeds"]) < set(study.seeds)
            if more_seeds:
                self.record["settings"] = identity
                self.write(manifest.name, storage.stamped("study", self.record).encode())
            elif changed:
                raise ValueError(
                    f"{self.path} holds a study with other {' and '.join(changed)}. Choose another output folder."
                )
        elif taken := [found.name for pattern in _OUTPUTS for found in self.path.glob(pattern)]:
            raise ValueError(
                f"{self.path} already holds {taken[0]}, from something else. Choose another output folder."
            )
        else:
            self.record = {"settings": identity, "versions": _versions()}
            self.write(manifest.name, storage.stamped("study", self.record).encode())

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
        return content["study"], Run(
            **content["run"] | {"values": [float(value) for value in content["run"]["values"]]}
        )
