"""Test a whole learner: train it on the probes, and name the bug that its gains point to."""

import contextlib
import functools
import pickle
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import joblib
import numpy as np
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from .. import checks
from ..envs.probes import PROBES
from ..rollouts.rollout import is_controller, rollout
from ..shipping import ONE_THREAD, one_thread, with_own_code
from .findings import FINDINGS, OPEN, RIGHT, WRONG, Trial, diagnose, format_gains, meaning

Train = Callable[..., Any]
# A probe, a budget and a seed.
Job = tuple[str, int, int]

# Budgets double from this.
FIRST_STEPS = 1500
# In multiples of the budget that learnt the first probe: nothing counts as wrong before, and a probe is given up after.
PATIENCE, GIVING_UP = 8, 32
# A learner that has learnt nothing after so many steps is also tried on rewards that come early.
SUSPICIOUS_STEPS = 6000
# A learner with a bug passes these on its way to the wrong gain, so they wait until its critic has had the time.
WAITING = ("Termination", "Discount", "Autoreset")
# Worker processes take seconds to start, so they are used once a call has taken this long.
WORTH_WORKERS = 0.7
EPISODES = 64


@dataclass(frozen=True, eq=False)
class LearnerAudit:
    """What the probes show of a learner.

    Attributes:
        verdict: "passed", "failed" or "inconclusive".
        findings: The names of bugs, the likeliest cause first.
        outcomes: For each probe that was run, "right", "wrong" or "open".
        trials: Every call of `train`.
    """

    verdict: str
    findings: list[str]
    outcomes: dict[str, str]
    trials: list[Trial]

    def __bool__(self) -> bool:
        return self.verdict == "passed"

    def __repr__(self) -> str:
        return f"<LearnerAudit {self.verdict}: {', '.join(self.findings) or 'no findings'}>"

    def __str__(self) -> str:
        last = {trial.probe: trial for trial in self.trials}
        lines = [f"{'probe':<14}{'steps':>8}  {'expected':<13}{'learnt':<13}meaning"]
        for probe, outcome in self.outcomes.items():
            trial = last[probe]
            text = {RIGHT: "right", OPEN: "not settled", WRONG: f"wrong: {meaning(trial)}"}[outcome]
            expected, learnt = format_gains(PROBES[probe].expected), format_gains(trial.gains)
            lines.append(f"{probe:<14}{trial.steps:>8,}  {expected:<13}{learnt:<13}{text}")
        lines += ["", f"Verdict: {self.verdict}."]
        if self.verdict == "inconclusive":
            lines[-1] += " It may only be slow: give it a larger learning rate, or a larger most_steps or minutes."
        if self.findings:
            what, fix = FINDINGS[self.findings[0]]
            lines += [f"Likeliest bug: {self.findings[0]}. {what}", f"Usual fix: {fix}"]
        if self.findings[1:]:
            lines.append(f"Also possible, or caused by that: {', '.join(self.findings[1:])}.")
        return "\n".join(lines)


def audit_learner(
    train: Train,
    *,
    seed: int = 0,
    most_steps: int = 200_000,
    minutes: float = 15.0,
    workers: int | None = None,
    quiet: bool = False,
) -> LearnerAudit:
    """Train a learner on probes whose right gains are known, and print what its gains mean. It is true if it passed.

    Budgets double until each gain is right, or is wrong twice running and not improving.

    Args:
        train: `train(env_id, *, steps, gamma, seed)` trains afresh, and returns the policy: anything with `predict`,
            a torch module, or a function from a batch of observations to actions.
        seed: Of the seeds that `train` gets.
        most_steps: The largest budget.
        minutes: After so long, no further round of training starts.
        workers: Processes; one per core by default. 1 calls `train` in this process.
        quiet: Print nothing.
    """
    if not callable(train):
        raise ValueError(f"train must be a function train(env_id, *, steps, gamma, seed); got {train!r:.60}.")
    most_steps, rng = checks.count("most_steps", most_steps), np.random.default_rng(checks.count("seed", seed, 0))
    deadline = time.monotonic() + 60 * checks.number("minutes", minutes, above=True)
    schedule = _Schedule(most_steps)
    with _runner(train, checks.count("workers", joblib.cpu_count() if workers is None else workers)) as run:
        while (budgets := schedule.next_round()) and (not schedule.trials or time.monotonic() < deadline):
            for trial in run([(probe, steps, int(rng.integers(2**31))) for probe, steps in budgets.items()]):
                schedule.add(trial)
    outcomes = {probe: schedule.outcomes[probe] for probe in PROBES if probe in schedule.outcomes}
    passed = list(outcomes.values()) == [RIGHT] * len(PROBES)
    verdict = "passed" if passed else "failed" if WRONG in outcomes.values() else "inconclusive"
    audit = LearnerAudit(verdict, diagnose(outcomes, schedule.last), outcomes, schedule.trials)
    if not quiet:
        print(audit)
    return audit


class _Schedule:
    """Which probes to run next, and for how long."""

    def __init__(self, most_steps: int) -> None:
        self.trials: list[Trial] = []
        self.last: dict[str, Trial] = {}
        self.outcomes: dict[str, str] = {}
        self._most_steps = most_steps
        self._pace = 0  # The budget that learnt the first probe, once one has.

    def add(self, trial: Trial) -> None:
        """Take in a result."""
        earlier = self.last.get(trial.probe)
        long_enough = trial.steps >= (PATIENCE * self._pace or SUSPICIOUS_STEPS)
        wrong = earlier is not None and long_enough and trial.confirms(earlier)
        if trial.probe == "RewardTiming" and not self._pace:  # Only an early reward shows in a learner that is slow.
            wrong = wrong and trial.shares.argmin() == 1
        self.outcomes[trial.probe] = RIGHT if trial.looks == RIGHT else WRONG if wrong else OPEN
        if not self._pace and self.outcomes["Learning"] == RIGHT:
            self._pace = trial.steps
        self.last[trial.probe] = trial
        self.trials.append(trial)

    def next_round(self) -> dict[str, int]:
        """Return each probe's next budget, the longest first; nothing when the audit is over."""
        failed, pace = WRONG in self.outcomes.values(), self._pace
        if not pace:
            steps = 2 * self.last["Learning"].steps if self.last else min(FIRST_STEPS, self._most_steps)
            probes = ["Learning", *["RewardTiming"] * (steps >= SUSPICIOUS_STEPS)]
            settled = failed and "RewardTiming" in self.last and self.last["RewardTiming"].steps > SUSPICIOUS_STEPS
            return dict.fromkeys(probes, steps) if steps <= self._most_steps and not settled else {}
        most = min(self._most_steps, (PATIENCE if failed else GIVING_UP) * pace)
        budgets = {}
        for probe in PROBES:
            if self.outcomes.get(probe, OPEN) == OPEN and (steps := self._budget(probe, most)):
                budgets[probe] = steps
        if failed and self.last["Learning"].steps == pace < most:  # A learner that only wanders may have been lucky.
            budgets["Learning"] = min(PATIENCE // 2 * pace, most)
        return dict(sorted(budgets.items(), key=lambda item: -item[1]))

    def _budget(self, probe: str, most: int) -> int:
        """Return an open probe's next budget, or 0 if it is to wait or has had its last."""
        if probe in self.last:
            steps = 2 * self.last[probe].steps
            # What looks wrong gets the one more trial that would confirm it.
            return steps if steps <= min(2 * most if self.last[probe].looks == WRONG else most, self._most_steps) else 0
        if probe not in WAITING:
            return min(2 * self._pace, most)
        critic = self.last.get("Truncation")
        if critic is None or (
            self.outcomes["Truncation"] == OPEN and critic.steps < min(PATIENCE // 2 * self._pace, most // 2)
        ):
            return 0
        return min(2 * critic.steps if self.outcomes["Truncation"] == RIGHT else critic.steps, most)


@contextlib.contextmanager
def _runner(train: Train, workers: int) -> Iterator[Callable[[list[Job]], list[Trial]]]:
    """Yield the function that does a round of jobs: in other processes, if that pays and `train` can be sent there."""
    pool: list[Any] = []
    state = {"slow": False, "can": workers > 1}

    def run(jobs: list[Job]) -> list[Trial]:
        if state["slow"] and state["can"] and len(jobs) > 1:
            try:
                pool[:] = pool or [ProcessPoolExecutor(workers, env=ONE_THREAD), with_own_code(train, [train])]
                return list(pool[0].map(functools.partial(_sent_trial, pool[1]), jobs))
            except (_CannotTravelError, BrokenProcessPool, pickle.PicklingError, TypeError):
                state["can"] = False
        began = time.monotonic()
        trials = [run_trial(train, job) for job in jobs]
        state["slow"] = time.monotonic() - began > WORTH_WORKERS * len(jobs)
        return trials

    try:
        yield run
    finally:
        if pool:
            pool[0].shutdown(kill_workers=True)


class _CannotTravelError(Exception):
    """`train` cannot be rebuilt in another process."""


def _sent_trial(payload: bytes, job: Job) -> Trial:
    try:
        train = pickle.loads(payload)
    except Exception as error:
        raise _CannotTravelError from error
    return run_trial(train, job)


def run_trial(train: Train, job: Job) -> Trial:
    """Train on one probe, and measure the gains."""
    probe, steps, seed = job
    env_id = f"pgenvs:pgenvs-probes/{probe}-v0"
    with one_thread():
        try:
            policy = train(env_id, steps=steps, gamma=PROBES[probe].gamma, seed=seed)
        except Exception as error:
            cause = "".join(traceback.format_exception(error, limit=-3))
            raise ValueError(f"train failed on the probe {probe} ({env_id}, {steps:,} steps):\n{cause}") from error
        try:
            if is_controller(policy) and not isinstance(policy, np.ndarray):
                raise ValueError("it has no predict method, and cannot be called")
            envs: Any = gym.make_vec(env_id, EPISODES)
            out = rollout(envs, policy, EPISODES, seed=0, record=True)
        except Exception as error:
            raise ValueError(
                f"On the probe {probe} ({env_id}), train returned {policy!r:.60}, which does not act as a policy: "
                f"{type(error).__name__}: {error}"
            ) from error
    low, high = envs.single_action_space.low, envs.single_action_space.high
    cues = out.observations[..., 0]
    actions = (out.applied - (low + high) / 2) / ((high - low) / 2 if probe == "ActionBounds" else 1)
    return Trial(probe, steps, (actions[cues > 0].mean(axis=0) - actions[cues < 0].mean(axis=0)) / 2)
