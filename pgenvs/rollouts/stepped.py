"""Episodes that are stepped from Python: those of any policy, through any wrappers."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..checks import Array
from ..kernels.noise import EXPLORATION, normals
from .actors import Actors, as_array
from .batch import Rollouts, clipped
from .describe import Description
from .plan import Plan
from .steppers import Stepped, choose_stepper

NO_REGRET = 'The env\'s info has no "regret". Make a linear env without oracle="off".'


class _Log:
    """Gathers the steps of a plan's episodes, one group of lanes at a time."""

    def __init__(self, plan: Plan, inputs: int) -> None:
        self.plan = plan
        episodes = len(plan.keys)
        self.cost = np.zeros(episodes)
        self.lengths = np.zeros(episodes, int)
        self.diverged = np.zeros(episodes, bool)
        self.terminated = np.zeros(episodes, bool)
        self.path: Any = None
        each_step = (episodes, plan.horizon)
        self.records = {"costs": np.zeros(each_step)} if plan.record or plan.regret else {}
        if plan.regret:
            self.records["regrets"] = np.zeros(each_step)
        if plan.record:
            self.records["actions"] = np.zeros((*each_step, inputs))
        if plan.record and plan.std is not None:
            self.records["exploration"] = np.zeros((*each_step, inputs))

    def see(self, episodes: slice, t: int, observations: Array, alive: Array) -> None:
        """Keep the observations of the lanes that are alive."""
        if self.plan.record:
            if self.path is None:
                shape = (len(self.cost), self.plan.horizon + 1, *observations.shape[1:])
                self.path = np.zeros(shape, observations.dtype)
            self.path[episodes, t][alive] = observations[alive]

    def add(self, episodes: slice, t: int, step: Stepped, alive: Array, **actions: Any) -> None:
        """Keep a step of the lanes that are alive."""
        if self.plan.regret and step.regrets is None:
            raise ValueError(NO_REGRET)
        costs = np.where(alive, -step.rewards, 0.0)
        self.cost[episodes] += self.plan.gamma**t * costs
        self.lengths[episodes] += alive
        self.diverged[episodes] |= step.diverged & alive
        self.terminated[episodes] |= step.terminated & alive
        values = {"costs": costs, "regrets": step.regrets, **actions}
        for name, record in self.records.items():
            record[episodes, t][alive] = values[name][alive]

    def rollouts(self, steps: int, limits: tuple[Array, Array] | None) -> Rollouts:
        """Return the episodes, cut to the longest."""
        if not np.isfinite(self.cost).all():
            raise ValueError("The env returned a reward that is not finite.")
        longest = self.lengths.max()
        records: dict[str, Any] = {name: record[:, :longest] for name, record in self.records.items()}
        path = None if self.path is None else self.path[:, : longest + 1]
        return Rollouts(self.cost, self.diverged, self.terminated, self.lengths, steps, path, **records, limits=limits)


def run_stepped(facts: Description, policy: Any, plan: Plan) -> Rollouts:
    """Run a plan's episodes, as many at once as the env allows."""
    actors = Actors(policy, facts.observation_space)
    batch = _run(facts, actors, plan)
    while not actors.confirm():
        again = _run(facts, actors, plan)
        batch = replace(again, steps=batch.steps + again.steps)
    return batch


def _run(facts: Description, actors: Actors, plan: Plan) -> Rollouts:
    count = len(plan.keys)
    stepper = choose_stepper(facts, 1 if actors.alone else count, plan.regret)
    together = 1 if actors.alone else stepper.lanes
    encode = plan.encode or np.asarray
    x0 = plan.x0
    if x0 is not None:
        x0 = facts.task.starts(x0, count) if facts.task else np.atleast_2d(x0)
        x0 = np.broadcast_to(x0, (count, x0.shape[1]))
    log, steps = _Log(plan, facts.actions), 0
    for first in range(0, count, together):
        episodes = slice(first, first + together)
        keys = plan.keys[episodes]
        actor = actors.start(episodes, len(keys))
        alive = np.ones(len(keys), bool)
        seen = encode(stepper.reset(keys, None if x0 is None else x0[episodes]))
        log.see(episodes, 0, seen, alive)
        for t in range(plan.horizon):
            noise = 0.0 if plan.std is None else plan.std * normals(keys, t, EXPLORATION, facts.actions)
            chosen = _checked(facts, actor(seen.copy() if plan.watch else seen), len(keys), t)
            if plan.watch:
                plan.watch(seen, chosen)
            actions = chosen + noise
            applied = clipped(actions, facts.limits)
            actor.remember(applied)
            step = stepper.step(actions if facts.bare or not facts.clips else applied.astype(facts.action_space.dtype))
            steps += stepper.lanes
            seen = encode(step.observations)
            log.see(episodes, t + 1, seen, alive)
            log.add(episodes, t, step, alive, actions=actions, exploration=noise)
            alive = alive & ~step.done
            if not alive.any():
                break
    return log.rollouts(steps, facts.limits)


def _checked(facts: Description, actions: Any, lanes: int, step: int) -> Array:
    found, shape = as_array(actions), (lanes, *facts.action_space.shape)
    if found.shape not in (shape, (lanes, facts.actions)) and not (facts.actions == 1 and found.shape == (lanes,)):
        raise ValueError(
            f"The policy gets a batch of {lanes} observations, and must return actions of shape {shape}; "
            f"got {found.shape}."
        )
    if not np.isfinite(found).all():
        raise ValueError(f"The policy's actions must be finite; got NaN or inf at step {step}.")
    return found.reshape(lanes, facts.actions)
