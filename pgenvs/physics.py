"""What a plant's methods can build on: integrators, a few functions, shapes, and annotations for parameters."""

from .kernels.lanewise import SlowPlantWarning
from .kernels.tracing import iterate
from .plants.maths import integrate, runge_kutta, soft_square, wrap
from .plants.parameters import NonNegative, Positive
from .plants.scenes import BLUE, GREEN, GREY, RED, YELLOW, Capsule, disc

__all__ = [
    "BLUE",
    "GREEN",
    "GREY",
    "RED",
    "YELLOW",
    "Capsule",
    "NonNegative",
    "Positive",
    "SlowPlantWarning",
    "disc",
    "integrate",
    "iterate",
    "runge_kutta",
    "soft_square",
    "wrap",
]
