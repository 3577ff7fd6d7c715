"""Statistics that the audits share."""

import math

import numpy as np

from ..checks import Array

Interval = tuple[float, float]


def standard_error(values: Array) -> float:
    """Return that of the mean of independent values."""
    return float(values.std(ddof=1) / math.sqrt(len(values)))


def mean_and_error(sums: Array, starts: Array, count: int) -> tuple[Array, Array]:
    """Return the mean over episodes and its standard error, from the sums over groups that start at these."""
    mean = sums.sum(axis=0) / count
    misses = sums - np.multiply.outer(np.diff(starts, append=count), mean)
    return mean, np.sqrt(np.sum(misses**2, axis=0) * len(sums) / (len(sums) - 1)) / count
