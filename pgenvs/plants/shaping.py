"""Delay, rate penalties, tracking, integral action and PID. Each makes a larger linear plant of a linear plant.

So the oracle, the envs and the agents need no equations of their own for them.
"""

import contextlib
import inspect
import warnings
from typing import Any

import numpy as np
import scipy

from .. import checks
from ..checks import Array
from .base import MAX_STATES, root
from .draft import Draft
from .linear import LinearPlant
from .regulator import steady_motion
from .signals import Signal, make_signal

# The discount of a problem whose signals never fade, since nearly every controller's total cost is then infinite.
# It is nearer 1 if it would not look so many time constants of the optimal loop ahead.
LASTING_GAMMA, TIME_CONSTANTS, FURTHEST = 0.99, 5, 1e6
# By default the integral of an error that has lasted so many steps costs as much as that error.
INTEGRAL_STEPS = 10
PID = ("P", "PI", "PD", "PID")


def shape(
    core: LinearPlant,
    *,
    delay: int = 0,
    rate_weight: Any = None,
    track: Any = None,
    reference: Any = None,
    disturbance: Any = None,
    integral: bool = False,
    integral_weight: Any = None,
    pid: str | None = None,
    mask: Any = None,
) -> LinearPlant:
    """Return the plant of a control problem. docs/control.md describes the options."""
    options = {name: value for name, value in locals().items() if name != "core" and value is not None}
    if not isinstance(integral, bool | np.bool_):
        raise ValueError(f"integral must be True or False; got {integral!r:.60}. Its weight is integral_weight=.")
    if pid is not None and "I" not in checks.choice("pid", pid, PID) and integral:
        raise ValueError(f"pid={pid!r} has no integral, so it would ignore integral=True.")
    integral = integral or "I" in (pid or "")
    if integral_weight is not None and not integral:
        raise ValueError("integral_weight would be ignored without integral=True.")
    draft = Draft(core)
    if steps := checks.count("delay", delay, 0, MAX_STATES):
        _delay(draft, steps)
    if rate_weight is not None:
        _penalise_rate(draft, checks.semidefinite("rate_weight", rate_weight, core.inputs, "one row per input"))
    tracks = integral or any(each is not None for each in (track, reference, pid))
    T = tracked_outputs(track, core) if tracks else np.zeros((0, core.outputs))
    goal = make_signal("reference", {"std": 1.0} if reference is None else reference, len(T)) if tracks else None
    load = None if disturbance is None else make_signal("disturbance", disturbance, core.inputs)
    unit_cost = _cost_of_unit_errors(draft, T) if integral else None
    _follow(draft, T, goal, load)
    if unit_cost is not None:
        usual = 0.0 if pid else unit_cost / (INTEGRAL_STEPS * (core.dt or 1)) ** 2
        weight = usual if integral_weight is None else integral_weight
        _integrate(draft, T, checks.semidefinite("integral_weight", weight, len(T), "one row per tracked output"))
    if pid is not None:
        _show_pid_terms(draft, T, pid)
        mask = _separate_loops(core.inputs, len(T), pid) if mask is None else mask
    if core.gamma == 1 and not core.horizon and any(signal and signal.lasts for signal in (goal, load)):
        draft.core = core.replace(gamma=_lasting_gamma(core, steps))
    return draft.finish(mask, draft.core.recipe() | options)


OPTIONS = tuple(inspect.signature(shape).parameters)[1:]


def _lasting_gamma(core: LinearPlant, delay: int) -> float:
    """Return a discount that looks well past the time in which the plant's own optimal loop settles."""
    ahead = float(delay)
    with contextlib.suppress(np.linalg.LinAlgError, ValueError), warnings.catch_warnings():  # It has no optimum.
        warnings.simplefilter("ignore", scipy.linalg.LinAlgWarning)
        A, B = core.A, core.B
        P = scipy.linalg.solve_discrete_are(A, B, core.Q, core.R, s=core.N)
        radius = np.abs(np.linalg.eigvals(A - B @ np.linalg.solve(core.R + B.T @ P @ B, core.N.T + B.T @ P @ A))).max()
        ahead += 1 / (1 - radius) if radius < 1 - TIME_CONSTANTS / FURTHEST else 0
    return max(LASTING_GAMMA, 1 - 1 / float(f"{max(TIME_CONSTANTS * ahead, 1):.1g}"))


def _delay(draft: Draft, steps: int) -> None:
    """Let inputs wait in a queue, newest first. An input is paid for when it is chosen."""
    core, m = draft.core, draft.core.inputs
    x, queue = draft.parts["plant"], draft.grow("queue", steps * m)
    acting = slice(queue.stop - m, queue.stop)
    draft.A[x, acting], draft.A[queue, queue] = core.B, np.eye(steps * m, k=-m)
    draft.B[x], draft.B[queue] = 0, np.eye(steps * m, m)
    if core.N.any():  # The part of its cost that depends on the state is paid when it acts.
        later = core.N.T @ np.linalg.lstsq(core.Q, core.N, rcond=1e-12)[0]
        draft.Q[x, acting], draft.Q[acting, x], draft.Q[acting, acting] = core.N, core.N.T, later
        draft.N[x], draft.R = 0, root(core.R - later) @ root(core.R - later).T


def _penalise_rate(draft: Draft, weight: Array) -> None:
    """Add the cost of u − (the u before)."""
    m = draft.core.inputs
    if "queue" not in draft.parts:
        draft.grow("last input", m)
    last = draft.core.states + np.arange(m)
    draft.B[last] = np.eye(m)
    change = np.hstack([-np.eye(len(draft.A))[last], np.eye(m)])
    draft.weight = draft.weight + change.T @ weight @ change


def tracked_outputs(track: Any, core: LinearPlant) -> Array:
    """Return the matrix that picks the tracked outputs from the measurement."""
    p = core.outputs
    if track is None and p > core.inputs:
        raise ValueError(
            f"Say with track= which of the {p} measurements follow the reference, such as track=[0]. "
            f"The inputs can hold {core.inputs}."
        )
    if np.ndim(track) < 2 and np.asarray(track).dtype == bool:
        raise ValueError(f"track lists indices, such as [0], and not True or False; got {track}.")
    given = checks.real_array("track", np.arange(p) if track is None else track)
    if given.ndim == 2 and given.size:
        return checks.matrix("track", given, (len(given), p), "one column per measurement")
    indices = [checks.count("Each index in track", index, 0, p - 1) for index in given.ravel().tolist()]
    if not indices or len(set(indices)) < len(indices):
        raise ValueError(f"track must list at least one measurement, and none twice; got {track}.")
    return np.eye(p)[indices]


def _motion(draft: Draft, C: Array, signal: Signal, push: Array, wanted: Array) -> Array:
    """Return the states and inputs that keep C·(the plant's state) at wanted·s, as a matrix on the signal's state."""
    C, push = np.pad(C, ((0, 0), (0, len(draft.A) - C.shape[1]))), np.pad(push, ((0, len(draft.A) - len(push)), (0, 0)))
    start = np.column_stack([signal.mean, signal.spread])
    excited = np.hstack([start, signal.A @ start, signal.A @ signal.A @ start])
    motion = steady_motion(draft.A, draft.B, C, draft.weight, signal.A, push, wanted, excited)
    if motion is None:
        cause = f"there are more of them ({len(C)}) than of inputs ({draft.core.inputs})"
        if len(C) <= draft.core.inputs:
            cause = (
                "the plant has a zero there, or a state would grow without end, as an angle does at a constant speed"
            )
        raise ValueError(
            f"The inputs cannot hold the tracked outputs at this reference: {cause}. Track other outputs, give "
            "another reference, or leave out a state that nothing depends on."
        )
    return motion


def _cost_of_unit_errors(draft: Draft, T: Array) -> Array:
    """Return the stage cost's weight on a constant error, if the inputs can remove any such error."""
    any_level = make_signal("reference", {"std": 1.0}, len(T))
    motion = _motion(draft, T @ draft.core.C, any_level, np.zeros((0, len(T))), any_level.C)
    weight: Array = motion.T @ draft.weight @ motion
    return weight


def _follow(draft: Draft, T: Array, goal: Signal | None, load: Signal | None) -> None:
    """Add the signals, and measure the cost from the motion that follows one and cancels the other."""
    core, n, m = draft.core, len(draft.A), draft.core.inputs
    motions = [np.zeros((n + m, 0))]
    if goal and len(goal.A):
        motions.append(_motion(draft, T @ core.C, goal, np.zeros((0, len(goal.A))), goal.C))
    if load and len(load.A):
        motions.append(_motion(draft, np.eye(core.states), load, core.B @ load.C, np.zeros((core.states, len(load.A)))))
    motion, weight, Qf = np.hstack(motions), draft.weight, draft.Qf
    draft.tracked, draft.reference = T @ draft.C[: core.outputs], np.zeros((len(T), n))
    if goal:
        r = draft.add_signal("reference", goal, shown=True)
        draft.reference[:, r] = goal.C
    if load:
        d = draft.add_signal("disturbance", load, shown=False)
        draft.A[draft.parts["plant"], d] = core.B @ load.C
    deviation = np.hstack([np.eye(n + m, n), -motion, np.eye(n + m, m, -n)])
    draft.weight, draft.Qf = deviation.T @ weight @ deviation, deviation[:n, :-m].T @ Qf @ deviation[:n, :-m]


def _error(draft: Draft, T: Array) -> tuple[Array, Array]:
    """Return the measured error y − r, as matrices on the state and on the noise."""
    return draft.tracked - draft.reference, T @ draft.H[: draft.core.outputs]


def _integrate(draft: Draft, T: Array, weight: Array) -> None:
    """Add z⁺ = z + dt·error."""
    z, dt = draft.grow("integral", len(T)), draft.core.dt or 1
    draft.A[z], draft.G[z] = (dt * each for each in _error(draft, T))
    draft.A[z, z], draft.Q[z, z] = np.eye(len(T)), weight


def _show_pid_terms(draft: Draft, T: Array, pid: str) -> None:
    """Let the observation be the error, its integral and its rate of change, as far as `pid` names them."""
    if "D" in pid:
        last = draft.grow("last error", len(T))
        draft.A[last], draft.G[last] = _error(draft, T)
    (on_state, on_noise), states, dt = _error(draft, T), np.eye(len(draft.A)), draft.core.dt or 1
    terms = [(on_state, on_noise)]
    if "I" in pid:
        terms.append((states[draft.parts["integral"]], 0 * on_noise))
    if "D" in pid:
        terms.append(((on_state - states[last]) / dt, on_noise / dt))
    draft.C, draft.H = map(np.vstack, zip(*terms, strict=True))


def _separate_loops(inputs: int, outputs: int, pid: str) -> Array:
    if inputs != outputs:
        raise ValueError(
            f"pid pairs each input with one tracked output, but there are {inputs} and {outputs}. "
            f"Say which go together with a mask of shape {(inputs, len(pid) * outputs)}."
        )
    return np.tile(np.eye(inputs, dtype=bool), len(pid))
