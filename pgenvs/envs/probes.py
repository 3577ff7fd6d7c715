"""Probes: tiny envs on which a correct learner converges to one gain, and a learner with a given bug to another.

Every observation starts with a cue c = ±1, and the best action is u = gain·c. Write a = c·u. Most rewards are

    −a²/2 + now·a + later·(the a of the step before, which the observation shows)

so a learner that discounts the next step by γ finds the gain now + γ·later. Values are linear in the observation,
which any critic learns quickly.
"""

import functools
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from .. import checks, registry
from ..checks import Array

# An observation shows an earlier a times this, so that a critic needs no large weights.
SHOWN = 2.0


class Probe(gym.Env[Array, Array]):
    """A subclass writes `begin` and `act`.

    Attributes:
        length: Steps per episode.
        terminates: Whether an episode then terminates; if not, it is truncated.
        gamma: The discount for which `expected` holds.
        expected: The right gain of each input.
        carried: What one episode leaves to the next. A reset with a seed clears it.
    """

    length: ClassVar[int] = 1
    terminates: ClassVar[bool] = False
    gamma: ClassVar[float] = 0.9
    expected: ClassVar[tuple[float, ...]] = (1.0,)
    low: ClassVar[Any] = -2.0
    high: ClassVar[Any] = 2.0
    shown: ClassVar[int] = 1

    def __init__(self) -> None:
        inputs = len(self.expected)
        self.observation_space = Box(-np.inf, np.inf, (1 + self.shown,), np.float32)
        self._low, self._high = (np.broadcast_to(end, inputs).astype(np.float32) for end in (self.low, self.high))
        self.action_space = Box(self._low, self._high, dtype=np.float32)
        self.carried: float | None = None

    def begin(self) -> tuple[float, ...]:
        """Return the first observation: the cue, and what else it shows."""
        return self.cue(), *self.np_random.uniform(-2 * SHOWN, 2 * SHOWN, self.shown)

    def act(self, a: list[float], u: list[float]) -> tuple[float, tuple[float, ...]]:
        """Return the reward and the next observation, given each input's a and u. `seen` is the last observation."""
        raise NotImplementedError

    def cue(self) -> float:
        """Return ±1."""
        return 1.0 if self.np_random.random() < 0.5 else -1.0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self.carried = None
        self.steps, self.seen = 0, self.begin()
        return np.array(self.seen, np.float32), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        clipped = np.minimum(np.maximum(np.ravel(action), self._low), self._high)
        if np.size(action) != len(self._low) or np.isnan(clipped).any():
            raise ValueError(f"action must be {len(self._low)} numbers; got {action}.")
        u = clipped.tolist()
        reward, self.seen = self.act([self.seen[0] * each for each in u], u)
        self.steps += 1
        over = self.steps >= self.length
        return (
            np.array(self.seen, np.float32),
            float(reward),
            over and self.terminates,
            over and not self.terminates,
            {},
        )


class Learning(Probe):
    """Each action is rewarded at once, and a little of that is taken back a step later. The gains are 1.25 − γ/2.

    The observation also shows the last reward, so that even a late one teaches.
    """

    length, gamma, expected, shown = 8, 0.5, (1.0, 1.0), 2

    def begin(self) -> tuple[float, ...]:
        return self.cue(), 0.0, 0.0

    def act(self, a: list[float], u: list[float]) -> tuple[float, tuple[float, ...]]:
        reward = -(u[0] ** 2 + u[1] ** 2) / 2 + 1.25 * (a[0] + a[1]) - 0.5 * self.seen[1]
        return reward, (self.cue(), a[0] + a[1], reward / 2)


class Truncation(Probe):
    """One step, cut by the time limit. Only the value of the final observation tells that the gain is +1, not −1."""

    def act(self, a: list[float], u: list[float]) -> tuple[float, tuple[float, ...]]:
        return -(a[0] ** 2) / 2 - a[0] + 2 / self.gamma * self.seen[1] / SHOWN, (self.cue(), SHOWN * a[0])


class Termination(Truncation):
    """The same step, which terminates. Neither the final observation's value counts, nor that of the next start."""

    terminates, expected = True, (-1.0,)

    def begin(self) -> tuple[float, ...]:
        cue, shown = super().begin()
        return cue, shown if self.carried is None else self.carried + shown / 2

    def act(self, a: list[float], u: list[float]) -> tuple[float, tuple[float, ...]]:
        self.carried = SHOWN * a[0]
        return super().act(a, u)


class Discount(Probe):
    """Each action has a reward now and one a step later. The gains are −1 + 4γ and 3.5 − 5γ."""

    length, gamma, expected, shown = 32, 0.5, (1.0, 1.0), 2

    def begin(self) -> tuple[float, ...]:
        return self.cue(), 0.0, 0.0

    def act(self, a: list[float], u: list[float]) -> tuple[float, tuple[float, ...]]:
        reward = (-(u[0] ** 2 + u[1] ** 2) / 2 - a[0] + 3.5 * a[1] + 4 * self.seen[1] / SHOWN) / 2
        return reward, (self.cue(), SHOWN * (a[0] - 1.25 * a[1]), reward / 2)


class RewardTiming(Discount):
    """One such action, and the step that pays for it. A reward that is late or early then falls off the episode."""

    length, terminates = 2, True

    def begin(self) -> tuple[float, ...]:
        return self.cue(), 0.0, self.carried or 0.0  # So that a late reward is no surprise to a critic.

    def act(self, a: list[float], u: list[float]) -> tuple[float, tuple[float, ...]]:
        reward, (_, *shown) = super().act(a, u)
        self.carried = shown[-1]
        return reward, (0.0, *shown)


class EpisodeLeak(Probe):
    """An episode's last action adds, unseen, to the first reward of the next. That must not count for it."""

    length, expected = 2, (-1.0,)

    def begin(self) -> tuple[float, ...]:
        return 0.0, 1.0

    def act(self, a: list[float], u: list[float]) -> tuple[float, tuple[float, ...]]:
        if self.steps == 0:
            return 2.5 * (self.carried or 0.0) - u[0] ** 2 / 2, (self.cue(), 0.0)
        self.carried = a[0]
        return -(a[0] ** 2) / 2 - a[0], self.begin()


class Autoreset(Probe):
    """The final observation shows the first input's a, to no effect. The next start shows both, and pays for them.

    Only the filler step between them ties one to the other, and so only the first gain flips if it is learnt from.
    """

    expected, shown = (-1.0, -1.0), 2

    def begin(self) -> tuple[float, ...]:
        cue, idle, worth = super().begin()
        return cue, idle, worth if self.carried is None else self.carried + worth / 2

    def act(self, a: list[float], u: list[float]) -> tuple[float, tuple[float, ...]]:
        self.carried = SHOWN * (a[0] + a[1])
        reward = -(u[0] ** 2 + u[1] ** 2) / 2 - a[0] - a[1] + 4 * self.seen[2] / SHOWN
        return reward / 2, (0.0, SHOWN * a[0], 0.0)


class ActionBounds(Probe):
    """The best actions are the corners of a lopsided box. Gains are in half-widths, from its middle."""

    length, gamma, expected = 8, 0.5, (1.0, 1.0)
    low, high = (-0.5, -2.0), (0.5, 0.5)

    def begin(self) -> tuple[float, ...]:
        return self.cue(), 0.0

    def act(self, a: list[float], u: list[float]) -> tuple[float, tuple[float, ...]]:
        reward = 16 * a[0] + 8 * (a[1] + 0.75 * self.seen[0])
        return reward, (self.cue(), reward / 16)


PROBES: dict[str, type[Probe]] = {name: globals()[name] for name in registry.PROBES}


def vector(
    name: str, num_envs: int = 1, autoreset_mode: Any = AutoresetMode.NEXT_STEP, **options: Any
) -> SyncVectorEnv:
    """The vector entry point of the probes."""
    make = functools.partial(gym.make, f"pgenvs-probes/{checks.choice('probe', name, PROBES)}-v0", **options)
    return SyncVectorEnv([make] * checks.count("num_envs", num_envs), autoreset_mode=autoreset_mode)


def single(name: str, render_mode: str | None = None) -> Probe:
    """The entry point of the probes. They draw nothing."""
    return PROBES[checks.choice("probe", name, PROBES)]()
