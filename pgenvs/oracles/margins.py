"""How much a loop can change at the plant's inputs before it is unstable."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..checks import Array
from ..plants.linear import LinearPlant
from .controllers import System
from .equations import close_loop
from .frequency import Response
from .lyapunov import is_stable
from .mixed import hinf_norm

# A plant with an integrator has a limit at the gain 0, which round-off moves by up to about this.
_ROUND_OFF = 1e-9


@dataclass(frozen=True)
class Margins:
    """The robustness of a loop. With several plants, each figure is the worst. An unstable loop has no room at all.

    Attributes:
        hinf_norm: From a disturbance W^½·d on the state (d itself if W = 0) to the z whose zᵀz is the stage cost.
        disk_margin: The largest α for which all inputs at once may be multiplied by (2 + δ)/(2 − δ), for any
            complex δ below α in size.
        gain_range: The lowest and the highest factor on any one input, between which the loop is stable.
        phase_margin: The least change of phase on any one input, in degrees, that makes it unstable.
    """

    hinf_norm: float
    disk_margin: float
    gain_range: tuple[float, float]
    phase_margin: float

    @property
    def gain_margin(self) -> float:
        """The end of `gain_range` that is nearer in decibels, as in python-control. So it can be below 1."""
        low, high = self.gain_range
        return low if low > 1 / high else high

    def __str__(self) -> str:
        return (
            f"H∞ norm {self.hinf_norm:.6g}, disk margin {self.disk_margin:.4g}, "
            f"gain from {self.gain_range[0]:.4g} to {self.gain_range[1]:.4g}, phase margin {self.phase_margin:.4g}°"
        )


def worst_margins(plants: Sequence[LinearPlant], systems: Sequence[System], K: Array) -> Margins:
    """Return those of the static gain K on the augmented loops of some plants."""
    each = [_margins(plant, s, K) for plant, s in zip(plants, systems, strict=True)]
    return Margins(
        max(m.hinf_norm for m in each),
        min(m.disk_margin for m in each),
        (max(m.gain_range[0] for m in each), min(m.gain_range[1] for m in each)),
        min(m.phase_margin for m in each),
    )


def _margins(plant: LinearPlant, s: System, K: Array) -> Margins:
    """All follow from G = S − ½, where S is the sensitivity at the inputs.

    With the other loops closed, one input's loop gain is (½ − G)/(½ + G), for its own entry of G. So that is real
    where G is, and has size 1 where G is imaginary.
    """
    L, inputs, wiring = close_loop(s, K @ s.C)[0], plant.inputs, plant.wiring
    # The loop is cut at the actuator itself: a controller's own record of its inputs does not change with that.
    own = wiring.core.B if wiring else plant.B
    B = np.pad(own, ((0, len(L) - len(own)), (0, 0)))
    F = -np.eye(len(L))[wiring.acting] if wiring and len(wiring.acting) else K @ s.C
    if not is_stable(L):
        return Margins(math.inf, 0.0, (1.0, 1.0), 0.0)
    factors, phases = [0.0, math.inf], [math.inf]
    for i in range(inputs):
        G = Response(L, B[:, [i]], -F[[i]], np.array([[0.5]]))
        real = [G(angle).item().real for angle in G.axis_crossings(np.imag)]
        factors += [(g + 0.5) / (g - 0.5) for g in real if abs(g) > 0.5 + _ROUND_OFF]
        imaginary = [G(angle).item() for angle in G.axis_crossings(np.real)]
        phases += [abs(np.angle((g - 0.5) / (g + 0.5), deg=True)) for g in imaginary]
    disk = 1 / Response(L, B, -F[:inputs], np.eye(inputs) / 2).structured_peak()
    gain_range = max(k for k in factors if k < 1), min(k for k in factors if k > 1)
    return Margins(hinf_norm(s, K), disk, gain_range, float(min(phases)))
