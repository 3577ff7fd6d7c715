"""Search coordinates, in which inputs are white and actions have unit size. They make agents free of units."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pgenvs import checks
from pgenvs.checks import Array
from pgenvs.engine.network import Network
from pgenvs.rollouts.batch import rows

from .part import AUTO, Part

# A variance below this share of the mean square is round-off: the entry never varies, and keeps its own units.
CONSTANT = 1e-12
# Of a larger batch, only so many episodes and steps are looked at.
LEAST_EPISODES = 24
LEAST_STEPS = 2400


def whitening_matrix(mean: Array, second: Array, floor: float) -> Array:
    """Return the M for which M·(x − mean) is white, from E[x] and E[xxᵀ]. See `Whitening.floor`."""
    covariance = second - mean[:, None] * mean
    variance = covariance.diagonal()
    scale = np.sqrt(np.where(variance > CONSTANT * second.diagonal() + np.finfo(float).tiny, variance, 1.0))
    values, vectors = np.linalg.eigh(covariance / (scale[:, None] * scale))
    matrix: Array = (vectors * np.sqrt((1 + floor) / (np.abs(values) + floor))) @ vectors.T / scale
    return matrix


@dataclass
class Coordinates(Part):
    """The linear map between steps in search coordinates and changes of a network's weights.

    Weights stay in the env's own units, so new coordinates never change a policy, and a linear one stays −K·y.

    Attributes:
        network: Whose weights. None leaves steps as they are.
        mean, matrix: The first layer is searched as if its inputs were matrix·(window − mean).
        scale: The last layer is searched as if its outputs were actions / scale.
        free: Which weights may change, if not all. `matrix` must not mix them with the others.
    """

    network: Network | None
    mean: Array
    matrix: Array
    scale: Array
    free: Array | bool = True

    saved = ("mean", "matrix", "scale")

    def whiten(self, windows: Array) -> Array:
        """Return windows (..., size) in search coordinates."""
        white: Array = (windows - self.mean) @ self.matrix.T
        return white

    def to_weights(self, steps: Array) -> Array:
        """Turn steps (..., size) into changes of the weights."""
        changes = steps * self.free
        if self.network is not None:
            layers = self.network.layers(changes)
            first = layers[0][..., : len(self.mean)]
            first[:] = first @ self.matrix
            if self.network.bias:
                layers[0][..., -1] -= first @ self.mean
            layers[-1][..., : len(self.scale), :] *= self.scale[:, None]
        return changes

    def to_search(self, gradients: Array) -> Array:
        """Turn gradients (..., size) in the weights into gradients in search coordinates: `to_weights` transposed."""
        gradients = gradients * self.free
        if self.network is not None:
            layers = self.network.layers(gradients)
            first = layers[0][..., : len(self.mean)]
            if self.network.bias:
                first -= layers[0][..., -1:] * self.mean
            first[:] = first @ self.matrix.T
            layers[-1][..., : len(self.scale), :] *= self.scale[:, None]
        return gradients


@dataclass(kw_only=True)
class Whitening(Part):
    """Keeps the search coordinates matched to what the policy sees. For a linear policy that is a natural gradient.

    Attributes:
        floor: Added to the eigenvalues of the inputs' correlation. A large one only rescales each input.
        weight: That of the newest batch in the running moments.
        peak: Whether inputs have unit size at the step where they are largest, and not on average. The action
            box is sized by the peak too, so a step then means the same however long the episode is.
    """

    floor: float = AUTO
    weight: float = 0.5
    peak: bool = AUTO

    saved = ("moments",)

    def __post_init__(self) -> None:
        if self.floor is not AUTO:
            checks.number("floor", self.floor, above=True)
        checks.number("weight", self.weight, 0, 1, above=True)
        self.moments: Array | None = None  # E[x] in the first row, and then E[xxᵀ].

    def fit(
        self, windows: Array, weights: Array, centre: bool, least: Any = 0.0, mask: Array | None = None
    ) -> tuple[Array, Array]:
        """Add a batch to the moments, and return the mean and the matrix of `Coordinates`.

        Args:
            windows: (episodes, steps, size).
            weights: (episodes, steps) How much each step counts.
            centre: Whether to subtract the mean, which a policy without a constant term cannot do.
            least: (size,) Each input is taken to vary by at least this much.
            mask: (actions, size) Only inputs that the same actions may use are then mixed.
        """
        enough = max(LEAST_EPISODES, LEAST_STEPS // windows.shape[1])
        windows, weights = windows[:enough], weights[:enough]
        x = rows(windows)
        shares = rows(weights) / weights.sum()
        moments = np.vstack([centre * (shares @ x), x.T @ (x * shares[:, None])])
        if self.peak and not centre:
            units = 1 / (moments[1:].diagonal() + np.finfo(float).tiny)
            power = ((x * x) @ units * shares).reshape(-1, len(windows)).sum(axis=1)  # At each step.
            moments *= power.max() / (power.sum() or 1.0) * weights.sum() / len(windows)
        self.moments = moments if self.moments is None else self.moments + self.weight * (moments - self.moments)
        together = True if mask is None else np.all(mask[:, :, None] == mask[:, None, :], axis=0)
        second = self.moments[1:] * together + np.eye(x.shape[1]) * least**2
        return self.moments[0], whitening_matrix(self.moments[0], second, self.floor) * together
