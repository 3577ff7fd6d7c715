"""Linear controllers as python-control's `StateSpace`."""

from typing import Any

import numpy as np

from ..plants.wiring import Front
from .controllers import ONE_CONTROLLER, DynamicController, Feedback


def as_dynamic(feedback: Feedback, inputs: int, outputs: int) -> DynamicController:
    """Return a controller with its past measurements, if it has any, as part of its state."""
    if feedback.gain.ndim > 2 or feedback.start.any():
        raise ValueError(ONE_CONTROLLER)
    past, memory = (feedback.history - 1) * outputs, len(feedback.start)
    shift = np.eye(past, outputs + past + memory)
    return DynamicController.from_block(
        np.vstack([-feedback.gain[:inputs], shift, -feedback.gain[inputs:]]), past + memory
    )


def behind(front: Front, c: DynamicController) -> DynamicController:
    """Return the controller of the real signals: a `Front`, followed by a controller of what that puts out."""
    C, D = np.hstack([c.D @ front.C, c.C]), c.D @ front.D
    own = np.hstack([front.A, np.zeros((len(front.A), len(c.A)))]) + front.from_input @ C
    A, B = np.vstack([own, np.hstack([c.B @ front.C, c.A])]), np.vstack([front.B + front.from_input @ D, c.B @ front.D])
    return DynamicController.from_block(np.block([[D, C], [B, A]]), len(A))


def exported(c: DynamicController, dt: float | None, **names: Any) -> Any:
    """Return the `StateSpace`."""
    try:
        import control
    except ModuleNotFoundError as error:
        raise ImportError('This needs python-control. In the pgenvs checkout, run: pip install ".[control]"') from error
    return control.ss(c.A, c.B, c.C, c.D, dt or True, **names)
