"""Quadratic forms as linear functions of the features φ(x) = [xᵢxⱼ for i ≤ j]."""

import functools

import numpy as np

from pgenvs.checks import Array


@functools.cache
def _pairs(size: int) -> tuple[Array, ...]:
    return np.triu_indices(size)


def quadratic(x: Array) -> Array:
    """Return φ(x), for x with its entries along the first axis."""
    size, first = len(x), 0
    products = np.empty((size * (size + 1) // 2, *x.shape[1:]))
    for i in range(size):
        np.multiply(x[i], x[i:], out=products[first : first + size - i])
        first += size - i
    return products


def symmetric(coefficients: Array, size: int) -> Array:
    """Return the M with xᵀMx = coefficients·φ(x)."""
    upper = np.zeros((size, size))
    upper[_pairs(size)] = coefficients
    return (upper + upper.T) / 2


def lift(S: Array) -> Array:
    """Return the L with φ(Sx) = L·φ(x)."""
    (i, j), (k, l) = _pairs(S.shape[0]), _pairs(S.shape[1])
    at_k, at_l = S[:, k] * np.where(k == l, 0.5, 1.0), S[:, l]
    lifted: Array = at_k[i] * at_l[j] + at_l[i] * at_k[j]
    return lifted
