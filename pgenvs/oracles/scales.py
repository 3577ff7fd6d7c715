"""How large a plant's states and actions are in normal play, and where a lane has diverged."""

from dataclasses import dataclass

import numpy as np

from ..checks import Array
from ..plants.base import root
from ..plants.nonlinear import NonlinearPlant
from .controllers import as_feedback, augment
from .equations import close_loop, loop_noise, propagate
from .oracle import Oracle

STEPS = 100
# Costs reach the square of this. Adam squares gradients again, and must stay within float32.
FAR = 1e5
LEAST_PENALTY, UNKNOWN_PENALTY, MOST_PENALTY = 1e6, 1e15, 1e30


@dataclass(frozen=True)
class Scales:
    """The action space's box (low, high), the bounds beyond which a lane freezes, and what it then pays."""

    box: tuple[Array, Array]
    action_bound: Array
    state_bound: Array
    penalty: float


def widest(each: list[Scales]) -> Scales:
    """Return the scales that suit all of some linear plants."""
    box = np.max([s.box[1] for s in each], axis=0)
    actions, states = [s.action_bound for s in each], [s.state_bound for s in each]
    return Scales((-box, box), np.max(actions, axis=0), np.max(states, axis=0), max(s.penalty for s in each))


def _optimal_action_rms(oracle: Oracle) -> Array:
    """Return the largest RMS of each input under the optimal controller, over the first steps."""
    plant = oracle.plant
    if plant.sees_state:
        feedback = as_feedback(oracle.riccati.K, plant.inputs, plant.outputs)
    else:
        feedback = as_feedback(oracle.optimum().K, plant.inputs, plant.outputs)
    s, m = augment(plant, start=feedback.start), plant.inputs
    gains = feedback.gain if feedback.by_time else feedback.gain[None]
    moment, largest = s.M0, np.zeros(m)
    for t in range(STEPS):
        if t < len(gains):
            F = gains[t] @ s.C
            L, _ = close_loop(s, F)
            U, noise = loop_noise(s, gains[t], np.zeros((len(F), len(F))))
            view, sensed = F[:m], np.diag(U)[:m]
        largest = np.maximum(largest, np.sum(view @ moment * view, axis=1) + sensed)
        if t < len(gains) - 1:
            moment = propagate(noise, 1, L, moment)
        else:  # The loop is fixed from here on, so move the few rows of `view` instead of the whole moment.
            sensed, view = sensed + np.sum(view @ noise * view, axis=1), np.clip(view @ L, -1e100, 1e100)
    return np.sqrt(largest)


def _state_rms(oracle: Oracle, action_std: Array) -> Array:
    """Sample each state's largest RMS while exploring about the optimum, and about a stable open loop."""
    plant, rng, probes = oracle.plant, np.random.default_rng(0), 32
    largest, process = np.diag(plant.Sigma0) + plant.x0_mean**2, root(plant.W)
    idle = [plant.A] if oracle.evaluate(np.zeros((plant.inputs, plant.outputs))).stable else []
    first = plant.x0_mean[:, None] + root(plant.Sigma0) @ rng.standard_normal((plant.states, probes))
    kicks = plant.B * action_std @ rng.standard_normal((plant.inputs, probes))
    kicks += process @ rng.standard_normal((plant.states, probes))
    for L in (close_loop(plant, oracle.riccati.K)[0], *idle):
        x = first
        for _ in range(STEPS):
            x = np.clip(L @ x + kicks[:, rng.permutation(probes)], -1e100, 1e100)
            largest = np.maximum(largest, np.mean(x * x, axis=1))
    return np.asarray(np.sqrt(largest))


def linear_scales(oracle: Oracle, box: Array | None) -> tuple[Scales, Array]:
    """Return the scales of a linear plant, and the typical size of each state."""
    plant, rms = oracle.plant, np.minimum(_optimal_action_rms(oracle), 1e10)
    effort = rms * np.sqrt(np.diag(oracle.riccati.H))
    natural = np.where(effort > 1e-12 * effort.max(), 5 * rms, 1.0)
    box = natural if box is None else box
    state = np.minimum(_state_rms(oracle, natural / 5), 1e10)
    state = np.where(state > 0, state, state.max() or 1.0)
    # An optimum that hardly uses an input must not make ordinary use of it count as divergence.
    affordable = np.sqrt(np.abs(np.diag(plant.Q)) @ state**2 / np.diag(oracle.riccati.H))
    action_bound, state_bound = FAR * np.maximum(np.maximum(natural, box) / 5, affordable), FAR * state
    worst = np.sqrt(np.abs(np.diag(plant.Q))) @ state_bound + np.sqrt(np.abs(np.diag(plant.R))) @ action_bound
    start = np.sqrt(np.diag(plant.Sigma0) + plant.x0_mean**2)
    scales = Scales((-box, box), action_bound, state_bound, float(worst**2) or 1.0)
    return scales, np.where(start > state / 10, start, state)


def nonlinear_scales(plant: NonlinearPlant) -> Scales:
    """Return the scales of a nonlinear plant. The penalty is the worst cost found on the way to the bounds, doubled."""
    d, rng, probes = plant.dynamics, np.random.default_rng(0), 32
    signs, penalty = rng.choice([-1.0, 1.0], (probes, d.states + d.inputs)), LEAST_PENALTY
    x, u = np.hsplit(np.vstack([signs, -signs]), [d.states])
    reach, u = np.minimum(plant.state_limit, FAR * FAR), np.where(u < 0, *d.box)
    action_bound = np.zeros(0) if d.clips else FAR / 5 * np.abs(d.box).max(axis=0)
    try:
        for share in np.geomspace(1e-6, 1, 13):
            costs = plant.costs(d.start.mean + share * x * reach, u if d.clips else share * np.sign(u) * action_bound)
            if np.isnan(costs).any():
                raise ValueError
            penalty = max(penalty, min(2 * costs.max(), MOST_PENALTY))
    except (ValueError, OverflowError):  # A user's functions need not be defined so far out.
        penalty = UNKNOWN_PENALTY
    return Scales(d.box, action_bound, plant.state_limit, float(penalty))
