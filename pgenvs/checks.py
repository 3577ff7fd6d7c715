"""Validation at the boundary. Each function returns a checked copy or raises a ValueError."""

import difflib
import math
import numbers
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

ROUND_OFF = 1e-10


def real_array(name: str, value: Any) -> Array:
    """Return a finite, C-ordered float64 copy of `value`."""
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} must be a rectangular array; its rows differ in length.") from None
    if array.dtype.kind not in "biuf":
        found = "complex numbers" if array.dtype.kind == "c" else f"{value!r:.60}"
        raise ValueError(f"{name} must hold real numbers; got {found}.")
    array = array.astype(np.float64, order="C")
    if np.count_nonzero(np.isfinite(array)) != array.size:
        where = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0].tolist()
        raise ValueError(f"{name} must be finite; got NaN or inf at index {where}.")
    return array


def matrix(name: str, value: Any, shape: tuple[int, int], why: str, *, stack: bool = False) -> Array:
    """Return a matrix of this shape, or a stack of them. A single row or column may come flat."""
    array = real_array(name, value)
    if array.shape == shape or (stack and array.shape[-2:] == shape and array.size):
        return array
    if array.ndim < 2 and 1 in shape and array.size == shape[0] * shape[1]:
        return array.reshape(shape)
    transposed = f" Try {name}.T." if name.isidentifier() else " It is transposed."
    hint = transposed if array.shape == shape[::-1] else ""
    raise ValueError(f"{name} must have shape {shape}, {why}; got {array.shape}.{hint}")


def vector(name: str, value: Any, size: int) -> Array:
    """Return a flat vector, from a row, a column or one number for every entry."""
    array = real_array(name, value)
    if array.size == 1:
        return np.full(size, array.item())
    if array.size != size or max(array.shape) != size:
        raise ValueError(f"{name} must have {size} entries, or be one number; got shape {array.shape}.")
    return array.reshape(size)


def deviations(name: str, value: Any, size: int) -> Array:
    """Return one standard deviation per input."""
    if type(value) is float and 0 <= value < math.inf:
        array = np.empty(size)
        array.fill(value)
        return array
    array = vector(name, value, size)
    if array.min() < 0:
        raise ValueError(f"{name} is a standard deviation, so it cannot be negative; got {value}.")
    return array


def semidefinite(name: str, value: Any, size: int, why: str, tolerance: float = ROUND_OFF) -> Array:
    """Return a symmetric positive semidefinite matrix. One number means that multiple of I, and a list its diagonal."""
    array = real_array(name, value)
    if array.size == 1:
        array = array.item() * np.eye(size)
    elif array.size == size == max(array.shape):
        array = np.diag(array.ravel())
    array = matrix(name, array, (size, size), why)
    # Judge each entry against its own row and column, so that the units of the states do not matter.
    diagonal = np.abs(np.diag(array))
    scale = np.sqrt(np.maximum(diagonal, 1e-5 * tolerance * diagonal.max() or 1.0))
    unit = array / np.outer(scale, scale)
    if np.abs(unit - unit.T).max() > tolerance:
        raise ValueError(f"{name} must be symmetric; it differs from {name}.T. Try ({name} + {name}.T) / 2.")
    symmetric: Array = (array + array.T) / 2
    lowest = np.diag(unit).min() if is_diagonal(unit) else np.linalg.eigvalsh(unit)[0]
    if lowest < -tolerance * size:
        raise ValueError(
            f"{name} must be positive semidefinite; it has the eigenvalue {np.linalg.eigvalsh(array)[0]:.3g}."
        )
    return symmetric


def is_diagonal(M: Array) -> bool:
    """Say whether M is square with nothing off its diagonal."""
    return bool(M.shape[0] == M.shape[1] and np.count_nonzero(M) == np.count_nonzero(np.diag(M)))


def count(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    """Return a whole number in [low, high]. Floats such as 1e6 pass."""
    if type(value) is int and low <= value <= high:
        return value
    whole = isinstance(value, numbers.Real) and not isinstance(value, bool) and float(value).is_integer()
    if not whole or not low <= value <= high:
        needed = f"of at least {low}" if high == math.inf else f"from {low} to {high:,}"
        raise ValueError(f"{name} must be a whole number {needed}; got {value!r}.")
    return int(value)


def number(name: str, value: Any, low: float = 0.0, high: float = math.inf, *, above: bool = False) -> float:
    """Return a finite number in [low, high], or in (low, high] with `above`."""
    array = real_array(name, value)
    if array.size != 1 or not low <= array.item() <= high or (above and array.item() == low):
        needed = f"{'above' if above else 'of at least'} {low:g}"
        needed += f" and at most {high:g}" if high < math.inf else ""
        raise ValueError(f"{name} must be a number {needed}; got {value!r}.")
    return float(array.item())


def choice(name: str, value: Any, options: Iterable[str]) -> str:
    """Return `value` if it is among the options; else name the nearest one."""
    options = list(options)
    if isinstance(value, str) and value in options:
        return value
    lowered = {option.lower(): option for option in options}
    nearest = difflib.get_close_matches(str(value).lower(), lowered, n=1)
    hint = f" Did you mean {lowered[nearest[0]]!r}?" if nearest else ""
    raise ValueError(f"Unknown {name} {value!r}.{hint} Choose from: {', '.join(options) or 'none'}.")
