"""Run a plan by the fastest route that skips nothing."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..engine.episodes import run_compiled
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
        plan.record or plan.regret,
        plan.regret,
    )
    task.simulated += episodes * horizon
    summary = (cost, frozen > 0, np.zeros(episodes, bool), np.full(episodes, horizon), episodes * horizon)
    if not len(record):
        return Rollouts(*summary)
    p, m = task.outputs, task.inputs
    rest = record[p:, :-1].T
    return Rollouts(
        *summary,
        path=Window(p, m, facts.history or 1).along(record[:p].T, rest[..., :m]),
        actions=rest[..., :m],
        costs=rest[..., m],
        exploration=None if plan.std is None else rest[..., m + 2 :],
        regrets=rest[..., m + 1] if plan.regret else None,
        limits=facts.limits,
    )
