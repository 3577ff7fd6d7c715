"""The regulator equations: the states and inputs that keep some outputs on a signal."""

import functools

import numpy as np
import scipy.linalg

from ..checks import Array

# An equation holds if it is off by less than this share of its terms.
_HOLDS = 1e-7


def steady_motion(
    A: Array, B: Array, C: Array, weight: Array, S: Array, push: Array, wanted: Array, excited: Array
) -> Array | None:
    """Return [Π; Γ], such that x = Πs and u = Γs keep Cx = wanted·s, while x⁺ = Ax + Bu + push·s and s⁺ = Ss.

    Of several, it is the one with the least [x; u]ᵀ·weight·[x; u]. It is None if there is none for the values of s
    that the columns of `excited` span.
    """
    n, m = B.shape
    T, U = scipy.linalg.schur(S, output="complex")  # In these coordinates each column needs only those before it.

    @functools.cache
    def solver(mode: complex) -> tuple[Array, Array, Array]:
        equations = np.block([[A - mode * np.eye(n), B], [C, np.zeros((len(C), m))]])
        rows, columns = _equilibrate(np.block([[np.abs(A) + np.eye(n), B], [C, np.zeros((len(C), m))]]))
        scaled = rows * equations * columns.T
        inverse = columns * scipy.linalg.pinv(scaled, rtol=1e-12)
        free = columns * scipy.linalg.null_space(scaled, 1e-12)
        inverse -= free @ np.linalg.lstsq(free.conj().T @ weight @ free, free.conj().T @ weight @ inverse)[0]
        return rows * equations, inverse, rows

    motion, misses, sizes = np.zeros((n + m, len(S)), complex), [], []
    for j in range(len(S)):
        equations, inverse, rows = solver(T[j, j])
        right = rows[:, 0] * np.concatenate([motion[:n, :j] @ T[:j, j] - push @ U[:, j], wanted @ U[:, j]])
        motion[:, j] = inverse @ right
        misses.append(equations @ motion[:, j] - right)
        sizes.append(right)
    miss = np.abs(np.transpose(misses) @ U.conj().T @ excited).max(axis=0)
    size = (np.abs(sizes).T @ np.abs(U.T) @ np.abs(excited)).max(axis=0)
    found: Array = (motion @ U.conj().T).real
    return found if np.all(miss <= _HOLDS * size) else None


def _equilibrate(M: Array) -> tuple[Array, Array]:
    """Return factors for the rows and for the columns, both as columns, that bring their largest entries near 1."""
    rows, columns = np.ones((len(M), 1)), np.ones((M.shape[1], 1))
    for _ in range(20):
        scaled = np.abs(rows * M * columns.T)
        for factors, largest in ((rows, scaled.max(axis=1)), (columns, scaled.max(axis=0))):
            factors[:, 0] /= np.sqrt(np.where(largest > 0, largest, 1))
    return rows, columns
