"""What a file's variables mean. The same letters stand for different things in MATLAB, SciPy and COMPleib."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import checks
from ..checks import Array
from .files import MatlabObject
from .linear import LinearPlant

# The arguments of LinearPlant; a mass matrix, a noise input and a feedthrough; and a transfer function.
# What a file can hold.
KEYS = (*"ABQRNW", "Sigma0", "x0_mean", "gamma", *"CVS", "dt", *"EGD", "num", "den")
PERIODS = ("Ts", "dt")
_COMPLEIB = ("A", "B1", "B2", "C", "C1", "D12", "D21")
# What MATLAB's lqr and kalman leave in a workspace.
_RESULTS = ("K", "L", "P", "S", "E", "e")


class Contents(NamedTuple):
    """A plant as some source holds it.

    Attributes:
        matrices: By the names in `KEYS`.
        time: "continuous" or "discrete", if the source says which.
        period: The sampling period that it names, if any.
    """

    matrices: dict[str, Any]
    time: str | None = None
    period: float | None = None


def interpret(path: Path, variables: dict[str, Any], given: dict[str, Any]) -> Contents:
    """Return the plant among a file's variables. `given` holds the keywords beside the file."""
    found, in_struct = _flatten(path, variables)
    if "B1" in found and "C1" in found:
        rest = {name: value for name, value in found.items() if name not in (*_COMPLEIB, "B", "D11", "D22")}
        found = _compleib(path, found) | {"time": "continuous"} | rest
    else:
        found = _capitals(found)
        if "num" not in found or "A" in found:
            _require(path, found, ("A", "B"))
            found = {name: value for name, value in found.items() if name not in ("num", "den")}
            found = _without_results(path, found, given)
    time = np.ravel(found.pop("time")).item() if np.asarray(found.get("time")).dtype.kind == "U" else None
    time = None if time is None else checks.choice(f"time in {path}:", time, ("continuous", "discrete"))
    _check_the_rest(path, found)
    matrices = {name: value for name, value in found.items() if name in KEYS and _is_numbers(value, name)}
    periods = {name: checks.number(name, matrices.pop(name, found[name]), -1) for name in PERIODS if name in found}
    if len(set(periods.values())) > 1:
        raise ValueError(f"{path} holds both Ts={periods['Ts']:g} and dt={periods['dt']:g}. Remove one.")
    period = next(iter(periods.values()), None)
    if time or period is None or (period > 0 and "Ts" not in in_struct):
        return Contents(matrices, time, period if period and period > 0 else None)
    # MATLAB's convention: 0 is continuous, and −1 is discrete with no particular period.
    return Contents(matrices, "discrete" if period else "continuous", period if period > 0 else None)


def _is_numbers(value: Any, name: str) -> bool:
    """Say whether a variable is meant as a matrix. A workspace's G is often a transfer function."""
    return name not in ("G", "E") or not isinstance(value, str | dict)


def _has_plant(variables: dict[str, Any]) -> bool:
    return any(variables.keys() >= set(names) for names in ("AB", "ab", ("A", "B2"), ("num", "den")))


def _flatten(path: Path, variables: dict[str, Any]) -> tuple[dict[str, Any], set[str]]:
    """Return the variables with the fields of each struct that holds part of the plant among them, and those fields."""
    structs = {name: value for name, value in variables.items() if isinstance(value, dict)}
    plants = [name for name, fields in structs.items() if _has_plant(fields)]
    if len(plants) > 1:
        raise ValueError(f"{path} holds a plant in each of {', '.join(plants)}. Save one of them alone.")
    if plants and not variables.keys() >= set("AB"):  # Then a loose a, b, num or den is something else.
        variables = {name: value for name, value in variables.items() if name not in (*"abcde", "num", "den")}
    found, in_struct = dict(variables), set[str]()
    for name, fields in structs.items():
        numbers = {key: value for key, value in _capitals(fields).items() if not _is_text(value) or key == "time"}
        if name not in plants and not numbers.keys() & set(KEYS):
            continue
        del found[name]
        for key in numbers.keys() & found.keys() & {*KEYS, *PERIODS}:
            if not np.array_equal(found[key], numbers[key]):
                raise ValueError(f"{path} holds both {key} and {name}.{key}, and they differ. Remove one.")
        found |= numbers
        in_struct |= numbers.keys() if name in plants else set()
    return found, in_struct


def _is_text(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, np.ndarray) and value.dtype.kind == "U")


def _capitals(found: dict[str, Any]) -> dict[str, Any]:
    """Read a, b, c, d, q and r as matrices if there is no A, as in MATLAB's own ss. So is e, if it is square."""
    if "A" in found or "a" not in found:
        return found
    letters = "abcdqr" + "e" * (np.shape(found.get("e", 0)) == np.shape(found["a"]))
    return {
        name.upper() if name in set(letters) and name.upper() not in found else name: v for name, v in found.items()
    }


def _require(path: Path, found: dict[str, Any], names: tuple[str, ...]) -> None:
    if not (missing := [name for name in names if name not in found]):
        return
    if objects := [value for value in found.values() if isinstance(value, MatlabObject)]:
        raise ValueError(
            f"{path} holds a MATLAB {objects[0]} object, which only MATLAB can read. There, export its matrices: "
            "[p.A, p.B, p.C, p.D, p.Ts] = ssdata(sys); save('plant.mat', 'p')"
        )
    raise ValueError(f"{path} lacks {' and '.join(missing)}. It holds: {', '.join(found) or 'nothing'}.")


def _without_results(path: Path, found: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Drop what `[K, S, E] = lqr(...)` left, and tell which of its three meanings S has."""
    found = dict(found)
    A = np.atleast_2d(checks.real_array("A", found["A"]))
    n = len(A)
    if "E" in found and np.size(found["E"]) == n and _are_poles(np.ravel(found["E"]), A, found):
        del found["E"]
    if "S" not in found:
        return found
    S = np.atleast_2d(checks.real_array("S", found["S"]))
    inputs = np.size(found["B"]) // n
    symmetric = S.shape == (n, n) and np.allclose(S, S.T, rtol=1e-5)
    every = found | given
    noisy = np.any(every.get("V", 0)) and np.any(every.get("W", "G" in every))
    if symmetric and ((inputs != n and not noisy) or _solves_riccati(A, S, found)):
        del found["S"]
    elif not noisy:  # So S cannot be E[wvᵀ]. It is the cross weight, as SciPy and python-control name it.
        if "N" in found:
            raise ValueError(f"{path} holds both N and S, and each could be the cost's cross weight. Remove one.")
        found["N"] = checks.matrix("S (the cost's cross weight)", found.pop("S"), (n, inputs), "like B")
    return found


def _are_poles(values: Array, A: Array, found: dict[str, Any]) -> bool:
    """Say whether E holds the poles of the loop that some gain in the file closes."""
    B = np.reshape(found["B"], (len(A), -1))
    gains = [K for K in found.values() if isinstance(K, np.ndarray) and K.shape == B.T.shape and K.dtype.kind == "f"]
    poles = (np.linalg.eigvals(A - B @ K) for K in gains if np.isfinite(K).all())
    return np.iscomplexobj(values) or any(np.allclose(np.poly(each), np.poly(values), rtol=1e-4) for each in poles)


def _solves_riccati(A: Array, S: Array, found: dict[str, Any]) -> bool:
    """Say whether S solves this plant's Riccati equation, in continuous or in discrete time, or gave the gain K."""
    if "K" in found and not found.keys() >= set("QR"):  # The weights were typed into the call, so there is no telling.
        return True
    try:
        p = LinearPlant(A, found["B"], **{name: found[name] for name in "QRN" if name in found})
        G, H = p.B.T @ S @ A + p.N.T, p.R + p.B.T @ S @ p.B
        discrete = A.T @ S @ A - S - G.T @ np.linalg.solve(H, G)
        continuous = A.T @ S + S @ A - (S @ p.B + p.N) @ np.linalg.solve(p.R, p.B.T @ S + p.N.T)
    except ValueError:
        return False
    return bool(min(np.abs(each + p.Q).max() for each in (discrete, continuous)) < 1e-6 * np.abs(S).max())


def _check_the_rest(path: Path, found: dict[str, Any]) -> None:
    """A saved workspace holds much else, but a misspelt weight must not silently become the default."""
    known = {name.lower(): name for name in (*KEYS, *PERIODS)}
    states, unused = len(np.atleast_2d(found.get("A", 0))), []
    for name in sorted(found.keys() - known.values()):
        value = np.asarray(found[name], object if path.suffix.lower() == ".json" else None)
        labels = all(isinstance(each, str | dict | np.ndarray) for each in value.flat)
        if labels or name in ("version", "id"):
            continue
        meant = known.get(name.strip().lower())
        misspelt = meant and meant not in found and (len(name) > 1 or (meant in "QRWVC" and value.size > 1))
        if misspelt or path.suffix.lower() == ".json":
            checks.choice(f"key in {path}:", name, known.values())
        if name not in _RESULTS and value.ndim == 2 and len(value) == states > 1:
            unused.append(name)
    if unused:
        warnings.warn(f"{path} also holds {', '.join(unused)}, which are no part of the plant.", stacklevel=2)


def _compleib(path: Path, found: dict[str, Any]) -> dict[str, Any]:
    """Translate cost ‖C1·x + D12·u‖², disturbance B1·w and sensor C·x + D21·w, for unit white w."""
    found = {"B2": found["B"]} | found if "B" in found else found
    _require(path, found, _COMPLEIB)
    A, B1, B2, C, C1, D12, D21 = (np.atleast_2d(checks.real_array(name, found[name])) for name in _COMPLEIB)
    D12 = checks.matrix("D12", D12, (len(C1), B2.shape[1]), "one row per row of C1")
    D21 = checks.matrix("D21", D21, (len(C), B1.shape[1]), "one column per column of B1")
    cost = {"Q": C1.T @ C1, "R": D12.T @ D12, "N": C1.T @ D12}
    return {"A": A, "B": B2, "C": C, "W": B1 @ B1.T, "V": D21 @ D21.T, "S": B1 @ D21.T, **cost}
