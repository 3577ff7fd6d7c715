"""Elementary functions as plain arithmetic, without branches or library calls, so that many lanes share each step.

They take symbols. Each is right to round-off.
"""

import math
from collections.abc import Callable

from .symbols import Value, apply, floor, where

# Taylor coefficients, highest power first.
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(7, -1, -1))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(8, -1, -1))
_EXPM1 = tuple(1 / math.factorial(k) for k in range(13, 0, -1))
_ARTANH = tuple(1 / (2 * k + 1) for k in range(10, -1, -1))
# Each constant in two parts. The first has few enough digits for its product with a whole number to be exact.
_HALF_PI = 1.57079632673412561417, 6.07710050650619224932e-11
_LOG_2 = 0.693147180369123816490, 1.90821492927058770002e-10
# Beyond this the parts are not enough. The result is NaN, and so the function is asked again in Python.
_LARGEST_ANGLE = 1e12


def _polynomial(coefficients: tuple[float, ...], x: Value) -> Value:
    total: Value = 0.0
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


def _reduced(x: Value, period: tuple[float, float]) -> tuple[Value, Value]:
    """Return the whole number k and the rest r, with x = k·period + r and |r| ≤ period / 2."""
    k = floor(x * (1 / sum(period)) + 0.5)
    return k, (x - k * period[0]) - k * period[1]


def _within(x: Value, low: float, high: float) -> Value:
    return where(x < low, low, where(x > high, high, x))


def sincos(angle: Value) -> tuple[Value, Value]:
    """Return the sine and the cosine."""
    quarters, r = _reduced(angle, _HALF_PI)
    r = where(abs(angle) < _LARGEST_ANGLE, r, math.nan)
    sine, cosine = r * _polynomial(_SINE, r * r), _polynomial(_COSINE, r * r)
    quadrant = quarters - 4 * floor(quarters * 0.25)
    odd = abs(quadrant - 2) == 1
    first, second = where(odd, cosine, sine), where(odd, sine, cosine)
    return where(quadrant >= 2, -first, first), where(abs(quadrant - 1.5) < 1, -second, second)


def exp(x: Value) -> Value:
    """Return eˣ = 2ᵏ·eʳ. 2ᵏ comes in two halves, so that the product overflows and underflows as it should."""
    k, r = _reduced(_within(x, -750.0, 710.0), _LOG_2)
    half = floor(k * 0.5)
    return (1 + r * _polynomial(_EXPM1, r)) * apply("power_of_two", half) * apply("power_of_two", k - half)


def tanh(x: Value) -> Value:
    """Return (e²ˣ − 1) / (e²ˣ + 1)."""
    k, r = _reduced(2 * _within(x, -20.0, 20.0), _LOG_2)
    power = apply("power_of_two", k)
    expm1 = power * (r * _polynomial(_EXPM1, r)) + (power - 1)
    return expm1 / (expm1 + 2)


def log(x: Value) -> Value:
    """Return k·log 2 + log m, where x = 2ᵏ·m with m near 1, and log m = 2·artanh((m − 1) / (m + 1))."""
    shift = where(x < 1, 64.0, -64.0)  # Towards the middle of the range of floats, where exponents are plain.
    shifted = x * apply("power_of_two", shift)
    k = apply("exponent", shifted * math.sqrt(2))
    m = shifted * apply("power_of_two", -k)
    s = (m - 1) / (m + 1)
    result = (k - shift) * _LOG_2[0] + (2 * s * _polynomial(_ARTANH, s * s) + (k - shift) * _LOG_2[1])
    return where(x > 0, where(x < math.inf, result, x), where(x == 0, -math.inf, math.nan))


EXPANSIONS: dict[str, Callable[[Value], Value]] = {
    "sin": lambda angle: sincos(angle)[0],
    "cos": lambda angle: sincos(angle)[1],
    "exp": exp,
    "log": log,
    "tanh": tanh,
}
