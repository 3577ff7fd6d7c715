"""Statistics that the audits share."""

import math

from ..checks import Array

Interval = tuple[float, float]


def standard_error(values: Array) -> float:
    """Return that of the mean of independent values."""
    return float(values.std(ddof=1) / math.sqrt(len(values)))
