"""Run a plan by the fastest route that skips nothing."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..engine.episodes import run_compiled
from ..engine.layouts import DIVERGED, TERMINATED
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
    cost, status, lengths, record, columns = run_compiled(
        task,
        policy.network,
        policy.weights,
        policy.by_time,
        policy.first_memory,
        plan.keys,
        task.starts(plan.x0, len(plan.keys)),
        np.zeros(0) if plan.std is None else plan.std,
        plan.horizon,
        plan.gamma,
        plan.record,
        plan.regret,
    )
    terminated, steps = status == TERMINATED, len(cost) * plan.horizon
    ends_early = task.dynamics.terminates is not None
    if ends_early:
        steps = int(lengths.sum())
    task.simulated += steps
    summary = (cost, status == DIVERGED, terminated, lengths, steps)
    if not len(record):
        return Rollouts(*summary)
    if ends_early:  # What a lane went on to record is not part of its episode.
        record = record[:, : lengths.max() + 1]
        past = np.arange(record.shape[1])[:, None] - lengths
        record[columns.observations][:, past > 0] = 0
        record[columns.actions.start :, past >= 0] = 0
    by_step = record[:, :-1].T
    costs, regrets = by_step[..., columns.costs.start], by_step[..., columns.regrets.start] if plan.regret else None
    if not plan.record:
        return Rollouts(*summary, costs=costs, regrets=regrets)
    window, actions = Window(task.outputs, task.inputs, facts.history or 1), by_step[..., columns.actions]
    return Rollouts(
        *summary,
        path=window.along(record[columns.observations].T, actions),
        actions=actions,
        costs=costs,
        exploration=None if plan.std is None else by_step[..., columns.exploration],
        regrets=regrets,
        limits=facts.limits,
    )
