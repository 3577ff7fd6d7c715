"""Learned changes of coordinates, which make agents indifferent to the units of their observations."""

from dataclasses import dataclass

import numpy as np

from pgenvs.checks import Array


@dataclass(frozen=True, eq=False)
class Whitener:
    """z = matrix·(x − mean) has about unit second moment."""

    mean: Array
    matrix: Array

    @classmethod
    def from_moments(cls, mean: Array, second: Array, floor: float) -> "Whitener":
        """Build it from E[x] and E[xxᵀ]. A large `floor` only rescales each entry; a small one decorrelates."""
        covariance = second - mean[:, None] * mean
        variance = covariance.diagonal()
        # An entry that never varies keeps its own units.
        scale = np.sqrt(np.where(variance > 1e-12 * second.diagonal() + 1e-280, variance, 1.0))
        values, vectors = np.linalg.eigh(covariance / (scale[:, None] * scale))
        return cls(mean, (vectors * np.sqrt((1 + floor) / (np.abs(values) + floor))) @ vectors.T / scale)

    def __call__(self, x: Array) -> Array:
        z: Array = (x - self.mean) @ self.matrix.T
        return z


@dataclass(frozen=True, eq=False)
class Encoder:
    """Projects each channel of an image (height, width, channels) on the leading principal components."""

    basis: Array
    offset: Array

    @classmethod
    def fit(cls, images: Array, components: int, rng: np.random.Generator) -> "Encoder":
        """Find the components of images (count, height, width, channels), by randomised subspace iteration."""
        chosen = images[rng.permutation(len(images))[:2000]]
        planes = np.moveaxis(chosen, -1, 1).reshape(-1, images[0, ..., 0].size).astype(np.float32)
        mean = planes.mean(axis=0)
        planes -= mean
        basis = rng.standard_normal((planes.shape[1], components + 8), np.float32)
        for _ in range(4):
            basis = np.linalg.svd(planes.T @ (planes @ basis), full_matrices=False)[0]
        basis = np.ascontiguousarray(basis[:, :components].T / 255)
        return cls(basis, basis @ mean)

    def __call__(self, images: Array) -> Array:
        planes = np.moveaxis(images, -1, 1).astype(np.float32, order="C").reshape(-1, self.basis.shape[1])
        return np.asarray(planes @ self.basis.T - self.offset, float).reshape(len(images), -1)


def quadratic(z: Array) -> Array:
    """Return the products zᵢzⱼ for i ≤ j, of z with its entries along the first axis."""
    size, first = len(z), 0
    products = np.empty((size * (size + 1) // 2, *z.shape[1:]))
    for i in range(size):
        np.multiply(z[i], z[i:], out=products[first : first + size - i])
        first += size - i
    return products


def symmetric(coefficients: Array, size: int) -> Array:
    """Return the M with zᵀMz = coefficients·quadratic(z)."""
    upper = np.zeros((size, size))
    upper[np.arange(size)[:, None] <= np.arange(size)] = coefficients
    return (upper + upper.T) / 2
