"""Run a plan by the fastest route that skips nothing."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..engine.adjoint import Gradients, run_adjoint
from ..engine.episodes import Batch, Episodes
from ..engine.layouts import DIVERGED, TERMINATED
from ..sensors.window import Window
from .batch import Rollouts
from .describe import Description
from .network_policy import NetworkPolicy
from .plan import Plan
from .stepped import run_stepped


def run_episodes(facts: Description, policy: Any, plan: Plan) -> Rollouts:
    """Run a `NetworkPolicy`, something with `predict`, or a function of a batch of observations."""
    batch = compiled_batch(facts, policy, plan)
    return run_stepped(facts, policy, plan) if batch is None else _as_rollouts(facts, batch, batch.run())


def run_gradients(
    facts: Description, policy: Any, plan: Plan, groups: int, window: int | None = None
) -> tuple[Rollouts, Gradients] | None:
    """Run episodes and back-propagate through them, if the engine can do both by itself. See `run_adjoint`."""
    batch = compiled_batch(facts, policy, plan)
    if batch is None:
        return None
    gradients = run_adjoint(batch, groups, window)
    return _as_rollouts(facts, batch, gradients.episodes), gradients


def compiled_batch(facts: Description, policy: Any, plan: Plan) -> Batch | None:
    """Return the plan in the engine's form, unless that would skip a wrapper or some code."""
    if not (facts.task and facts.bare and facts.history and isinstance(policy, NetworkPolicy) and plan.encode is None):
        return None
    task, net = facts.task, policy.network
    if facts.history > 1:
        if net.window.size != net.observations:
            return None
        net = replace(net, observations=task.outputs, history=facts.history)  # It stacks in the wrapper's place.
    x0, std = task.starts(plan.x0, len(plan.keys)), np.zeros(0) if plan.std is None else plan.std
    form = net, policy.weights, policy.by_time, policy.first_memory
    return Batch(task, *form, plan.keys, x0, std, plan.horizon, plan.gamma, plan.record, plan.regret)


def _as_rollouts(facts: Description, batch: Batch, episodes: Episodes) -> Rollouts:
    task, (cost, status, lengths, record, columns) = batch.task, episodes
    terminated, steps = status == TERMINATED, len(cost) * batch.horizon
    ends_early = task.dynamics.may_terminate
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
    costs, regrets = by_step[..., columns.costs.start], by_step[..., columns.regrets.start] if batch.regret else None
    if not batch.record:
        return Rollouts(*summary, costs=costs, regrets=regrets)
    window, actions = Window(task.outputs, task.inputs, facts.history or 1), by_step[..., columns.actions]
    return Rollouts(
        *summary,
        path=window.along(record[columns.observations].T, actions),
        actions=actions,
        costs=costs,
        exploration=None if not len(batch.std) else by_step[..., columns.exploration],
        regrets=regrets,
        limits=facts.limits,
    )
