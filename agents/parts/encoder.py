"""Images as a few numbers, for policies that are too small to look at pixels."""

import functools
from dataclasses import dataclass

import numpy as np

from pgenvs.checks import Array
from pgenvs.kernels.projection import project

# Enough for the leading components to settle. Halko, Martinsson and Tropp advise 5 to 10 spare directions.
MOST_IMAGES = 2000
SPARE_DIRECTIONS = 8
ITERATIONS = 4


@dataclass(frozen=True, eq=False)
class Encoder:
    """Projects each channel of an image (height, width, channels) on the leading principal components."""

    basis: Array
    offset: Array

    @classmethod
    def fit(cls, images: Array, components: int, rng: np.random.Generator) -> "Encoder":
        """Find the components of images (count, height, width, channels), by randomised subspace iteration."""
        chosen = images[rng.permutation(len(images))[:MOST_IMAGES]]
        planes = np.moveaxis(chosen, -1, 1).reshape(-1, images[0, ..., 0].size).astype(np.float32)
        mean = planes.mean(axis=0)
        planes -= mean
        basis = rng.standard_normal((planes.shape[1], components + SPARE_DIRECTIONS), np.float32)
        for _ in range(ITERATIONS):
            basis = np.linalg.svd(planes.T @ (planes @ basis), full_matrices=False)[0]
        basis = np.ascontiguousarray(basis[:, :components].T / 255)
        return cls(basis, basis @ mean)

    @functools.cached_property
    def _by_pixel(self) -> Array:
        return np.ascontiguousarray(self.basis.T, float)

    def __call__(self, images: Array) -> Array:
        return np.reshape(project(images, self._by_pixel) - self.offset, (len(images), -1))
