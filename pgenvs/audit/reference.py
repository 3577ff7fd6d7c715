"""What a policy on one of our envs is measured from: the optimum, or else the best known controller."""

import contextlib
import importlib
import weakref
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .. import checks
from ..checks import Array
from ..engine.layouts import TERMINATED
from ..engine.network import Network
from ..engine.simulator import Simulator
from ..engine.task import Task
from ..envs.vector import PlantVectorEnv
from ..kernels.noise import checked_seed, episode_keys
from ..oracles.optima import ExactOptimum, Optimum, grid_optimum, why_no_grid
from ..oracles.programming import OffGridError
from ..oracles.reference import ReferenceController, local_law
from ..rollouts.describe import Description, describe
from ..rollouts.network_policy import NetworkPolicy
from ..rollouts.plan import Plan
from ..rollouts.rollout import episode_length, runnable
from .inner import run_inner

# A grid's solution counts as the optimum if its error is estimated below this share of its cost.
ACCURATE = 0.05
# Candidates for the best known controller are compared on so many episodes of this seed, which no default uses.
PILOT_EPISODES, PILOT_SEED = 256, 2**62
# For each env, the costs of so many of the last sets of episodes are kept.
_KEPT = 16


class NoReferenceError(ValueError):
    """No controller is known for a plant."""


class Reference(NamedTuple):
    """A nonlinear plant's controller for its own observations, and its optimum with the state in view, if known."""

    controller: Any
    optimum: Optimum | None


_KNOWN: "weakref.WeakKeyDictionary[Task, dict[Any, Any]]" = weakref.WeakKeyDictionary()


def _known(task: Task) -> dict[Any, Any]:
    """Return what has been worked out for a task. Functions in Python read their variables afresh, so nothing has."""
    known = _KNOWN.setdefault(task, {}) if task.dynamics.nanoseconds else {}
    for key in [key for key in known if key[0] != "reference"][:-_KEPT]:
        del known[key]
    return known


def our_task(facts: Description, caller: str) -> Task:
    """Return the task of a pgenvs env, or say that it is none."""
    if facts.task is None:
        raise ValueError(f"{caller} needs a pgenvs env, single or from gym.make_vec; got {facts.base}.")
    return facts.task


def optimum(env: Any, *, horizon: int | None = None, box: Any = None) -> Optimum:
    """Return the optimum of a nonlinear env with its state in view: `cost`, `error`, `action`, `value` and `regret`.

    It is exact on Arm-v0. A plant of up to three states is solved on a grid, in a few seconds, and that is kept.

    Args:
        env: A nonlinear pgenvs env.
        horizon: Steps per episode; the env's by default.
        box: The lowest and the highest state of the grid; by default it covers what matters.
    """
    facts = describe(env)
    task = our_task(facts, "optimum")
    if task.truth.is_linear:
        raise ValueError("A linear env's optimum is env.unwrapped.oracle.optimum().")
    return _optimum(task, episode_length(replace(facts, bare=True), horizon), box)


def _optimum(task: Task, horizon: int, box: Any = None) -> Optimum:
    if task.truth.equivalent is not None:
        if box is not None:
            raise ValueError("This optimum is exact everywhere, so it would ignore box. Leave it out.")
        return ExactOptimum(task.plant, task.truth.equivalent, horizon)
    if task.dynamics.ranges and not why_no_grid(task.plant):
        raise ValueError(
            "Dynamic programming solves one plant, and this env draws its parameters. Leave out randomise."
        )
    return grid_optimum(task.plant, task.truth.oracle, horizon, box)


def bare_env(task: Task, horizon: int) -> Description:
    """Describe a task's env with the plant's own sensors and no wrapper."""
    return describe(PlantVectorEnv(task, 1, max(horizon, task.dynamics.last_step), oracle="off"))


def _reference(task: Task, horizon: int) -> Reference:
    known = _known(task)
    if ("reference", horizon) not in known:
        known["reference", horizon] = _find_reference(task, horizon)
    found: Reference = known["reference", horizon]
    return found


def _find_reference(task: Task, horizon: int) -> Reference:
    plant, solution, bare = task.plant, None, bare_env(task, horizon)
    if task.truth.equivalent is not None:
        solution = _optimum(task, horizon)
    elif not why_no_grid(plant) and task.dynamics.nanoseconds:  # In Python, even a coarse grid takes a minute.
        with contextlib.suppress(OffGridError):
            solution = grid_optimum(plant, task.truth.oracle, horizon)
    candidates = [] if solution is None else [ReferenceController(plant, solution.action)]
    knows_all = task.truth.equivalent is not None or not task.dynamics.ranges
    if solution is not None and knows_all and solution.error <= ACCURATE * abs(solution.cost):
        return Reference(candidates[0], solution)
    if task.truth.oracle is not None or plant.writes("steer"):
        candidates.append(ReferenceController(plant, local_law(plant, task.truth.oracle)))
    # The one import from a later layer: a controller that agents cannot beat has to be one of them, trained for longer.
    candidates = importlib.import_module("pgenvs.agents.best_known").contenders(bare.env, candidates)
    if not candidates:
        raise NoReferenceError("This plant has no reference controller. Give it an equilibrium as goal=.")
    plan = Plan(episode_keys(PILOT_SEED, np.arange(PILOT_EPISODES)), horizon, plant.gamma)
    costs = [_mean_cost(bare, each, plan) for each in candidates] if len(candidates) > 1 else [0.0]
    return Reference(candidates[int(np.argmin(costs))], None)


def _mean_cost(facts: Description, policy: Any, plan: Plan) -> float:
    try:
        return float(run_inner(facts, runnable(policy, facts), plan).cost.mean())
    except OffGridError:
        return np.inf


def reference_controller(env: Any) -> Any:
    """Return the best controller that is known for a pgenvs env, for the plant's own observations.

    On a linear env that is the optimal gain or controller, or as near as there is one. Otherwise it has `predict`:
    the optimal policy, behind an extended Kalman filter if the sensors are partial; or else the best known controller.
    """
    facts = describe(env)
    task = our_task(facts, "reference_controller")
    if (oracle := facts.linear_oracle) is None:
        return _reference(task, facts.time_limit or task.plant.usual_steps).controller
    limit_acts = oracle.against == "optimum" and not oracle.has_optimum and oracle.plant.sees_state
    return oracle.limit.K if limit_acts else oracle.nearby.optimum().K


def reference_costs(task: Task, plan: Plan) -> tuple[Array, bool]:
    """Return the cost of each of a plan's episodes on a nonlinear plant, and whether that is of the optimum."""
    (controller, solution), known = _reference(task, plan.horizon), _known(task)
    key = "costs", plan.keys.tobytes(), plan.horizon, plan.gamma
    if key not in known:
        bare = bare_env(task, plan.horizon)
        known[key] = (
            _optimal_costs(task, solution, plan) if solution else run_inner(bare, runnable(controller, bare), plan).cost
        )
    return known[key], solution is not None


def _optimal_costs(task: Task, solution: Any, plan: Plan) -> Array:
    """Run the optimal policy on the true states, and with the parameters that each episode drew."""
    simulator, costs = Simulator(task, len(plan.keys), regret=False), np.zeros(len(plan.keys))
    report = simulator.report(simulator.restart(plan.keys))
    for t in range(plan.horizon):
        going, actions = report.statuses != TERMINATED, np.zeros((len(costs), task.inputs))
        if going.any():
            drawn = [simulator.parameters[going]] * bool(task.dynamics.ranges)
            actions[going] = solution.action(report.states[going], t, *drawn)
        report = simulator.report(simulator.step(actions))
        costs -= plan.gamma**t * report.rewards
    return costs


def _idle(facts: Description) -> NetworkPolicy:
    """Return the policy without feedback: it holds the action of the goal, which is zero unless the user gave one."""
    network = Network(facts.observations, facts.actions, bias=True)
    weights = np.zeros((1, network.size))
    network.layers(weights)[0][..., -1] = getattr(facts.base.plant, "idle_action", 0.0)
    return NetworkPolicy(network, weights)


def _anchors(task: Task, plan: Plan) -> tuple[float, float]:
    """Return the mean cost of doing nothing, and of the reference controller, on the env without its wrappers."""
    bare, known, key = bare_env(task, plan.horizon), _known(task), ("anchors", plan.keys.tobytes(), plan.horizon)
    if key not in known:
        best, idle = (_mean_cost(bare, policy, plan) for policy in (reference_controller(bare.env), _idle(bare)))
        if not best < idle:
            raise ValueError(
                "On this plant the reference controller is no better than doing nothing, so it sets no scale."
            )
        known[key] = idle, best
    anchors: tuple[float, float] = known[key]
    return anchors


def score(env: Any, policy: Any, *, episodes: int = 256, seed: int | None = 0, horizon: int | None = None) -> float:
    """Return a policy's mean cost as a share of the way from doing nothing (0) to the reference controller (1).

    All three run on the same starts and noise. Where doing nothing is very costly it flatters; see `optimality_gap`.
    """
    facts = describe(env)
    task = our_task(facts, "score")
    if not facts.own_rewards:
        raise ValueError(f"score compares the env's own rewards, so remove the reward wrapper from {facts.env}.")
    keys = episode_keys(checked_seed(seed), np.arange(checks.count("episodes", episodes)))
    plan = Plan(keys, episode_length(facts, horizon), facts.gamma)
    out = run_inner(facts, runnable(policy, facts), plan)
    idle, best = _anchors(task, replace(plan, horizon=out.steps))
    return float((idle - out.cost.mean()) / (idle - best))
