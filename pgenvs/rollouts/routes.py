"""Run a plan by the fastest route that skips nothing."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..engine.episodes import COST, FIXED_COLUMNS, REGRET, run_compiled
from ..engine.task import Task
from ..sensors.window import Window
from .batch import Rollouts
from .describe import Description
from .network_policy import NetworkPolicy
from .plan import Plan
from .stepped import run_stepped


def run_episodes(facts: Description, policy: Any, plan: Plan) -> Rollouts:
    """Run a `NetworkPolicy`, something with `predict`, or a function of a batch of observations."""
    if facts.task and facts.bare and facts.history and isinstance(policy, NetworkPolicy) and plan.encode is None:
        net = policy.network
        if facts.history == 1:
            return _compiled(facts, facts.task, policy, plan)
        if net.window.size == net.observations:  # The network can stack the measurements in the wrapper's place.
            stacking = replace(net, observations=facts.task.outputs, history=facts.history)
            return _compiled(facts, facts.task, replace(policy, network=stacking), plan)
    return run_stepped(facts, policy, plan)


def _compiled(facts: Description, task: Task, policy: NetworkPolicy, plan: Plan) -> Rollouts:
    episodes, horizon = len(plan.keys), plan.horizon
    (cost, frozen), record = run_compiled(
        task,
        policy.network,
        policy.weights,
        policy.by_time,
        policy.first_memory,
        plan.keys,
        task.starts(plan.x0, episodes),
        np.zeros(0) if plan.std is None else plan.std,
        horizon,
        plan.gamma,
        plan.record,
        plan.regret,
    )
    task.simulated += episodes * horizon
    summary = (cost, frozen > 0, np.zeros(episodes, bool), np.full(episodes, horizon), episodes * horizon)
    if not len(record):
        return Rollouts(*summary)
    steps = record[:, :-1].T
    costs, regrets = steps[..., COST], steps[..., REGRET] if plan.regret else None
    if not plan.record:
        return Rollouts(*summary, costs=costs, regrets=regrets)
    actions = FIXED_COLUMNS + task.outputs
    noise = actions + task.inputs
    window = Window(task.outputs, task.inputs, facts.history or 1)
    return Rollouts(
        *summary,
        path=window.along(record[FIXED_COLUMNS:actions].T, steps[..., actions:noise]),
        actions=steps[..., actions:noise],
        costs=costs,
        exploration=None if plan.std is None else steps[..., noise:],
        regrets=regrets,
        limits=facts.limits,
    )
