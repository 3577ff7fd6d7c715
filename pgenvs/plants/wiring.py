"""What a plant from `shaping.py` remembers of how it was made."""

from typing import Any, NamedTuple

from ..checks import Array


class Front(NamedTuple):
    """The filter from the real signals to the env's observation: ξ⁺ = Aξ + Bs + from_input·u, and obs = Cξ + Ds.

    s is the measurement, followed by the reference's states.
    """

    A: Array
    B: Array
    from_input: Array
    C: Array
    D: Array


class Wiring(NamedTuple):
    """How a plant relates to the user's own.

    Attributes:
        core: That `LinearPlant`. Its states come first.
        signals: The states of the reference and the disturbance. No controller moves them, so they are no poles.
        acting: With a delay, the states that hold the input which acts now.
        tracked, reference: The matrices that give the tracked outputs, and their reference, from the state.
        front: None once the sensors have been replaced.
        recipe: The keywords of `load_plant` that made the plant; None once it has been changed.
    """

    core: Any
    signals: Array
    acting: Array
    tracked: Array
    reference: Array
    front: Front | None
    recipe: dict[str, Any] | None
