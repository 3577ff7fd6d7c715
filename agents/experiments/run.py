"""One run: train one agent on one env with one seed, and measure it on the way."""

import contextlib
import copy
import functools
import math
import pickle
import random
import sys
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import pgenvs
from pgenvs.audit.gap import episode_return, exact_form, has_gap
from pgenvs.audit.linearity import fitted_gain
from pgenvs.oracles.controllers import Feedback
from pgenvs.rollouts.describe import describe
from pgenvs.rollouts.rollout import runnable
from pgenvs.shipping import one_thread

from ..base import Agent
from .advice import advice
from .study import AgentChoice, EnvChoice

# Seeds of global generators, and thread limits, belong to the whole process.
_ONE_AT_A_TIME = threading.Lock()
_EPISODES = 256
LARGEST_DRAWN_GAIN = 256
# Margins are worked out unasked for so many states, and so many inputs over all the plants.
MARGIN_STATES, MARGIN_LOOPS = 40, 32


@dataclass
class Run:
    """A run's measurements. The lists have an entry per evaluation; the last one is the result.

    Attributes:
        metric: "gap" on our envs, and "return" where there is nothing to measure from. Runs of 0.1.0 have "score".
        against: What the gap is measured from; see `Gap`.
        episode_return: The mean sum of an episode's rewards, in the end.
        gains: The policy's gain, or the one that fits it best, where the report can draw it.
        status: "ok", "diverged" (infinite cost) or "failed" (an exception, which `error` holds).
        advice: What to try if it diverged.
        margins: A linear policy's H∞ norm, disk margin, lowest and highest gain, and phase margin, in the end.
    """

    metric: str = "gap"
    status: str = "ok"
    steps: list[int] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    gains: list[Any] = field(default_factory=list)
    stable: bool | None = None
    exact: bool = False
    settled: bool = True
    uses_model: bool = False
    given_start: bool = False
    error: str = ""
    advice: str = ""
    against: str = "optimum"
    episode_return: float | None = None
    margins: list[float] | None = None


def has_quick_margins(oracle: Any) -> bool:
    """Say whether margins take well under a second."""
    plant = oracle.plant
    return bool(plant.states <= MARGIN_STATES and len(plant.members) * plant.inputs <= MARGIN_LOOPS)


class Meter:
    """The callback that evaluates an agent, on an env of its own and with the clock stopped."""

    def __init__(self, run: Run, env: Any, training_env: Any, budget: int) -> None:
        self.run, self._env, self._budget = run, env, budget
        self._task = describe(training_env).task
        facts = describe(env)
        small = facts.observations * facts.actions <= LARGEST_DRAWN_GAIN
        self._draws = facts.shows_state and run.metric == "gap" and small and facts.is_linear
        self._is_linear = facts.is_linear
        self._facts = facts
        self._final: tuple[float, Feedback | None] | None = None
        self.agent: Any = None
        self._due, self._last, self._start = 0.0, 0, time.perf_counter()

    def steps(self) -> int:
        """Return the agent's own count, or the env's if that is larger."""
        return max(int(getattr(self.agent, "num_timesteps", 0)), self._task.simulated if self._task else 0)

    def __call__(self, *arguments: Any, **keywords: Any) -> bool:
        steps = self.steps()
        stride, self._last = steps - self._last, steps
        last_within_budget = steps + stride > self._budget
        if stride and (steps >= self._due or last_within_budget):
            self.measure(steps, last=last_within_budget)
        # Our agents' updates are even, so stop before the one that would overshoot.
        return (
            not (last_within_budget and isinstance(self.agent, Agent) and self.agent.updates > 1)
            and steps < self._budget
        )

    def measure(self, steps: int, within_budget: bool = True, last: bool = False) -> None:
        """Evaluate now. An update that ends past the budget counts only if it was the first."""
        run, agent, paused = self.run, self.agent, time.perf_counter()
        if run.steps and (steps == run.steps[-1] > 0 or (within_budget and steps > self._budget and run.steps[-1] > 0)):
            if last and self._final is None and steps == run.steps[-1]:
                self._keep_final()
            return
        if run.metric == "gap":
            try:
                gap = pgenvs.optimality_gap(self._env, agent, episodes=_EPISODES)
                value, run.exact, run.settled, run.against = gap.gap, gap.exact, gap.settled, gap.against
                run.stable = bool(gap.stable) if self._is_linear else None
            except pgenvs.PrecisionError:  # So close to unstable that float64 cannot tell.
                value, run.stable = math.inf, False
        else:
            value = -pgenvs.rollout(self._env, agent, 10, seed=0).cost.mean()
        if last:
            self._keep_final()
        run.steps.append(steps)
        run.seconds.append(paused - self._start)
        run.values.append(float(value))
        if self._draws:
            K = agent.K if isinstance(agent, Agent) and agent.compiled else None
            run.gains.append((fitted_gain(self._env, agent) if K is None else K).ravel().tolist())
        # An exact gap is nearly free; a sampled one takes as long as many updates.
        self._due = 1.03 * steps if run.exact else max(1.2 * steps, self._budget / 100)
        self._start += time.perf_counter() - paused

    def _keep_final(self) -> None:
        """Keep the return, and the linear controller if there is one, of what may be the last policy."""
        feedback = exact_form(runnable(self.agent, self._facts), self._facts)
        self._final = episode_return(self._env, self.agent), feedback

    def finish(self) -> None:
        """Add what is measured only of the last policy."""
        (self.run.episode_return, feedback), oracle = self._final or (None, None), self._facts.linear_oracle
        if feedback and not feedback.by_time and oracle is not None and has_quick_margins(oracle):
            with contextlib.suppress(pgenvs.PrecisionError):
                found = oracle.margins(feedback)
                self.run.margins = [found.hinf_norm, found.disk_margin, *found.gain_range, found.phase_margin]


def train(
    env: EnvChoice,
    choice: AgentChoice,
    seed: int,
    steps: int,
    run: Run,
    scoring_env: Any = None,
    *,
    within_budget: bool = True,
    created: Callable[[Any], None] | None = None,
) -> None:
    """Train an agent, and fill in `run`.

    The result is that of the last policy `within_budget`, or else of the very last. `created` hears of the agent
    before it trains.
    """
    training_env, scoring_env = env.make(), scoring_env or env.make()
    run.metric = "gap" if has_gap(scoring_env) else "return"
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002 (a user's agent may draw from it)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)
    training_env.reset(seed=seed)
    training_env.action_space.seed(seed)
    meter = Meter(run, scoring_env, training_env, steps)
    agent = meter.agent = choice.kind(training_env, seed=seed, **copy.deepcopy(choice.settings))
    run.uses_model, run.given_start = (bool(getattr(agent, "uses_model", False)), choice.settings.get("K0") is not None)
    if isinstance(agent, Agent):
        meter.measure(0)
    if created is not None:
        created(agent)
    agent.learn(steps, callback=meter)
    if not isinstance(agent, Agent) and run.steps[-1:] == [meter.steps()]:
        # Someone else's agent may have changed its policy after its last callback.
        del run.steps[-1:], run.seconds[-1:], run.values[-1:], run.gains[-1:]
    meter.measure(meter.steps() or steps, within_budget, last=True)
    meter.finish()
    if not math.isfinite(run.values[-1]):
        run.status, run.advice = "diverged", advice(agent, choice, describe(scoring_env), steps)


@functools.lru_cache(maxsize=8)
def _prepared(payload: bytes) -> tuple[EnvChoice, AgentChoice, Any]:
    """Unpack a job, and get compiling and importing done before any clock starts."""
    env, choice, _ = pickle.loads(payload)
    scoring_env = env.make()
    if isinstance(choice.kind, type) and issubclass(choice.kind, Agent):
        choice.kind(env.make(), seed=0, **copy.deepcopy(choice.settings)).learn(1)
    elif (facts := describe(scoring_env)).task and facts.history:
        pgenvs.rollout(scoring_env, np.zeros((facts.actions, facts.observations)), 1, seed=0)
        scoring_env.reset(seed=0)
        scoring_env.step(np.zeros(facts.actions))
    return env, choice, scoring_env


def execute(payload: bytes, seed: int, steps: int) -> Run:
    """Do one job on one thread, so that its result does not depend on where it runs. Failure is a result."""
    run = Run()
    with _ONE_AT_A_TIME:
        ours = pgenvs.set_num_threads(1)
        try:
            env, choice, scoring_env = _prepared(payload)
            with one_thread():
                train(env, choice, seed, steps, run, scoring_env)
        except (Exception, SystemExit):
            run.status, run.error = "failed", traceback.format_exc()
        finally:
            pgenvs.set_num_threads(ours)
    return run
