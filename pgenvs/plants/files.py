"""Reading the variables of .mat, .npz and .json files, without pickle."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from .. import checks
from .base import check_size


class MatlabObject(str):
    """The class of a MATLAB object, such as "ss". Only MATLAB can read what is in it."""


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    names = [name for name, _ in pairs]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise ValueError(f"it gives {', '.join(sorted(repeated))} twice")
    return {name: value for name, value in pairs if value is not None}


def _read_json(path: Path) -> dict[str, Any]:
    found = json.loads(path.read_bytes(), object_pairs_hook=_unique)
    if not isinstance(found, dict):
        raise ValueError('it must hold one object, such as {"A": [[1]], "B": [[1]]}')
    return found


def _read_npz(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return dict(np.lib.npyio.NpzFile(file, allow_pickle=False))


def _from_matlab(value: Any) -> Any:
    """Return a struct as a dict, an object as its class, and a matrix as a dense one."""
    if isinstance(value, scipy.io.matlab.MatlabObject):
        return MatlabObject(value.classname)
    if isinstance(value, scipy.io.matlab.MatlabOpaque):  # Its last text field names the class.
        texts = [each for each in value.ravel()[0].tolist() if isinstance(each, bytes | str)]
        return MatlabObject(texts[-1].decode() if isinstance(texts[-1], bytes) else texts[-1])
    if scipy.sparse.issparse(value):
        check_size("states", max(value.shape))
        return value.toarray()
    if value.dtype.names and value.size == 1:
        return _variables({name: value.ravel()[0][name] for name in value.dtype.names})
    return value


def _variables(found: dict[str, Any]) -> dict[str, Any]:
    """Convert MATLAB's variables. It writes [] for one that is not set."""
    kept = {name: value for name, value in found.items() if not name.startswith("__") and 0 not in value.shape}
    return {name: _from_matlab(value) for name, value in kept.items()}


def _read_mat(path: Path) -> dict[str, Any]:
    if scipy.io.matlab.matfile_version(path)[0] == 2:
        raise ValueError("it is in MATLAB's v7.3 format; save it again with save(..., '-v7')")
    return _variables(scipy.io.loadmat(path))


READERS = {".json": _read_json, ".npz": _read_npz, ".mat": _read_mat}


def read(path: Path) -> dict[str, Any]:
    """Return a file's variables. A struct, or a JSON object, is a dict."""
    reader = READERS[checks.choice("plant file type", path.suffix.lower(), READERS)]
    if not path.is_file():
        raise ValueError(f"The plant file {path} does not exist.")
    try:
        return reader(path)
    except Exception as error:  # Each parser has its own ways to fail on a damaged file.
        raise ValueError(f"Cannot read {path} as a {path.suffix} plant: {error}") from error
