"""Reading a linear plant's matrices from .mat, .npz and .json files, without pickle."""

import inspect
import json
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from .. import checks
from .base import check_size
from .linear import LinearPlant

KEYS = tuple(inspect.signature(LinearPlant).parameters)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    names = [name for name, _ in pairs]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise ValueError(f"it gives {', '.join(sorted(repeated))} twice")
    return dict(pairs)


def _read_json(path: Path) -> dict[str, Any]:
    found = json.loads(path.read_bytes(), object_pairs_hook=_unique)
    if not isinstance(found, dict):
        raise ValueError('it must hold one object, such as {"A": [[1]], "B": [[1]]}')
    return {name: value for name, value in found.items() if value is not None}


def _read_npz(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return dict(np.lib.npyio.NpzFile(file, allow_pickle=False))


def _read_mat(path: Path) -> dict[str, Any]:
    if scipy.io.matlab.matfile_version(path)[0] == 2:
        raise ValueError("it is in MATLAB's v7.3 format; save it again with save(..., '-v7')")
    return {name: value for name, value in scipy.io.loadmat(path).items() if not name.startswith("__")}


READERS = {".json": _read_json, ".npz": _read_npz, ".mat": _read_mat}


def _dense(value: Any) -> Any:
    if not scipy.sparse.issparse(value):
        return value
    check_size("states", max(value.shape))
    return value.toarray()


def _require(path: Path, found: dict[str, Any], names: tuple[str, ...]) -> None:
    if missing := [name for name in names if name not in found]:
        raise ValueError(f"{path} lacks {' and '.join(missing)}. It holds: {', '.join(found) or 'nothing'}.")


def _compleib(path: Path, found: dict[str, Any]) -> dict[str, Any]:
    """Translate cost ‖C1·x + D12·u‖², disturbance B1·w and sensor C·x + D21·w, for unit white w."""
    control = "B2" if "B2" in found else "B"
    names = ("A", "B1", control, "C", "C1", "D12", "D21")
    _require(path, found, names)
    A, B1, B2, C, C1, D12, D21 = (np.atleast_2d(checks.real_array(name, found[name])) for name in names)
    D12 = checks.matrix("D12", D12, (len(C1), B2.shape[1]), "one row per row of C1")
    D21 = checks.matrix("D21", D21, (len(C), B1.shape[1]), "one column per column of B1")
    cost = {"Q": C1.T @ C1, "R": D12.T @ D12, "N": C1.T @ D12}
    return {"A": A, "B": B2, "C": C, "W": B1 @ B1.T, "V": D21 @ D21.T, "S": B1 @ D21.T, **cost}


def read(path: Path, dt: float | None) -> dict[str, Any]:
    """Return the arguments of `LinearPlant` that the file holds, with `D` if it has one."""
    reader = READERS[checks.choice("plant file type", path.suffix.lower(), READERS)]
    if not path.is_file():
        raise ValueError(f"The plant file {path} does not exist.")
    try:
        found = reader(path)
    except Exception as error:  # Each parser has its own ways to fail on a damaged file.
        raise ValueError(f"Cannot read {path} as a {path.suffix} plant: {error}") from error
    found = {name: _dense(value) for name, value in found.items()}
    if "B1" in found and "C1" in found:
        if dt is None:
            raise ValueError(f"{path} has COMPleib's layout, which is continuous-time. Give a period with dt=.")
        return _compleib(path, found)
    _require(path, found, ("A", "B"))
    if "dt" in found:
        raise ValueError(
            f"{path} holds dt, which could mean sampled already or still to be sampled. Remove it from the "
            "file, and give dt= beside the file only if A and B are continuous-time."
        )
    # A saved workspace holds much else, but a misspelt weight must not silently become the default.
    known = {name.lower(): name for name in (*KEYS, "D")}
    for name in found.keys() - known.values():
        meant = known.get(name.strip().lower())
        if (
            (path.suffix.lower() == ".json" and name not in ("name", "description"))
            or (len(name) > 1 and meant and meant not in found)
            or (meant in ("Q", "R", "W", "V") and meant not in found and np.size(found[name]) > 1)
        ):
            checks.choice(f"key in {path}:", name, known.values())
    return {name: value for name, value in found.items() if name in known.values()}
