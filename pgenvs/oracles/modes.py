"""Which modes of a plant its inputs cannot reach, or its cost cannot see (the Hautus test)."""

import numpy as np
import scipy.linalg

from ..checks import Array

# A mode this close to the unit circle may be on it. Round-off splits a double pole by about this much.
_NEAR = 1e-7
# With more modes than this, an SVD for each would take too long.
_MOST_TESTS = 20


def on_the_circle(A: Array) -> Array:
    """Return the points of the unit circle at which A may have a mode."""
    poles = np.linalg.eigvals(A)
    near = poles[np.abs(np.abs(poles) - 1) < _NEAR]
    # Round-off scatters a chain of integrators much further.
    chains = [point for point in (1.0, -1.0) if np.sum(np.abs(poles - point) < 1e-3) > 1]
    return np.concatenate([chains, near / np.abs(near)])


def _scalings(A: Array, B: Array) -> list[Array]:
    """Return some choices of the states' units: the given ones, balanced ones, and how far the inputs move each."""
    reach = np.abs(B).sum(axis=1)
    links = np.abs(A - np.diag(np.diag(A)))
    for _ in range(len(A)):
        if reach.all():
            break
        reach = np.where(reach > 0, reach, links @ reach)
    balanced = scipy.linalg.matrix_balance(A, permute=False, separate=True)[1][0]
    return [balanced, np.ones(len(A)), np.where(reach > 0, reach, 1.0)]


def least_reached(A: Array, B: Array, modes: Array) -> tuple[float, complex]:
    """Return the smallest margin of the Hautus test over these modes, and its mode.

    A lost rank stays lost in any units, while poor units can fake one. So a mode's margin is its largest in any.
    """
    if len(modes) > _MOST_TESTS:  # Try those whose left vectors miss B most.
        values, vectors = np.linalg.eig(A.T)
        far = np.abs(values[:, None] - modes).min(axis=1) > _NEAR
        modes = values[np.argsort(np.where(far, np.inf, np.linalg.norm(B.T @ vectors, axis=0)))[:3]]
    margins = np.zeros(len(modes))
    for scale in _scalings(A, B) if len(modes) else ():
        scaled, inputs = A * scale / scale[:, None], B / scale[:, None]
        inputs = inputs / np.maximum(np.linalg.norm(inputs, axis=0), np.finfo(float).tiny)
        size = max(np.abs(scaled).max(), 1.0)  # The SVD's own round-off grows with this.
        for k, mode in enumerate(modes):
            pencil = np.hstack([scaled - mode * np.eye(len(A)), inputs])
            margins[k] = max(margins[k], scipy.linalg.svdvals(pencil)[-1] / size)
        if margins.min() > _NEAR:
            break
    return min(zip(margins, modes, strict=True), key=lambda pair: pair[0], default=(np.inf, 0j))


def without_free_mode(A: Array, weight: Array) -> Array | None:
    """Return an orthonormal basis of all but one mode on the unit circle that costs nothing; None if none is clear."""
    rows = weight / np.maximum(np.linalg.norm(weight, axis=1, keepdims=True), np.finfo(float).tiny)
    for point in on_the_circle(A):
        _, values, vectors = np.linalg.svd(np.vstack([A - point * np.eye(len(A)), rows]), full_matrices=False)
        if values[-1] < 1e-12 * max(values[0], 1.0):
            mode = np.stack([vectors[-1].real, vectors[-1].imag])
            basis: Array = scipy.linalg.null_space(mode, rcond=_NEAR)
            return basis
    return None
