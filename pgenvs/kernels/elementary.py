"""Elementary functions without branches or library calls, so that loops over lanes vectorise."""

import math
from typing import Any

import numpy as np
from numba.core import cgutils

from .jit import inline, intrinsic

_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(7, -1, -1))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(8, -1, -1))
_EXPM1 = tuple(1 / math.factorial(k) for k in range(12, 0, -1))


@intrinsic
def polynomial(typing: Any, coefficients: Any, x: Any) -> Any:
    """Horner's rule on a tuple, highest power first. Written as a loop, it would stop its caller vectorising."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, *rest = cgutils.unpack_tuple(builder, arguments[0])
        for coefficient in rest:
            total = builder.fadd(builder.fmul(total, arguments[1], flags=["contract"]), coefficient, flags=["contract"])
        return total

    return coefficients.dtype(coefficients, coefficients.dtype), generate


@inline
def clip(x: float, low: float, high: float) -> float:
    """Limit x to [low, high]. NaN becomes `low`."""
    x = x if x > low else low
    return x if x < high else high


@inline
def flush(x: float) -> float:
    """Round a decayed state to zero before it, or its square, becomes a slow subnormal number."""
    return 0.0 if abs(x) < 1e-100 else x


@inline
def sincos(angle: float) -> tuple[float, float]:
    """Return the sine and cosine, to round-off for angles up to a million."""
    quarters = np.floor(angle * (2 / math.pi) + 0.5)
    # π/2 in two parts; the first has few enough digits for its product to be exact.
    r = (angle - quarters * 1.57079632673412561417) - quarters * 6.07710050650619224932e-11
    sine, cosine = r * polynomial(_SINE, r * r), polynomial(_COSINE, r * r)
    quadrant = np.int64(quarters)
    first = cosine if quadrant & 1 else sine
    second = sine if quadrant & 1 else cosine
    return -first if quadrant & 2 else first, -second if (quadrant + 1) & 2 else second


@inline
def wrap(angle: float) -> float:
    """Return the same angle in [−π, π)."""
    return angle - 2 * math.pi * float(np.floor(angle * (0.5 / math.pi) + 0.5))


@inline
def tanh(x: float) -> float:
    """Return tanh x = (e²ˣ − 1) / (e²ˣ + 1), to round-off."""
    twice = 2 * clip(x, -20.0, 20.0)
    k = np.floor(twice * (1 / math.log(2)) + 0.5)
    r = twice - k * math.log(2)
    power = np.int64((np.int64(k) + 1023) << 52).view(np.float64)
    expm1: float = power * (r * polynomial(_EXPM1, r)) + (power - 1)
    return expm1 / (expm1 + 2)
