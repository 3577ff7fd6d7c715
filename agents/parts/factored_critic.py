"""The quadratic critic of a large linear plant whose state is in view."""

from dataclasses import dataclass

import numpy as np

from pgenvs.checks import Array
from pgenvs.oracles.riccati import solve_scaled
from pgenvs.rollouts.describe import Description

from .quadratic_critic import QuadraticCritic, ridge_solve, whitener
from .quadratics import quadratic, symmetric

# It takes over above so many states and inputs together, and takes at most so many states.
LEAST_VARIABLES, MOST_STATES = 16, 64
# The cost is fitted to so many samples per weight. It is fitted again only if it misses by more than this share,
# and the steps have grown by this factor.
SAMPLES_PER_WEIGHT, MISS, PATIENCE = 3, 1e-4, 1.5


@dataclass(kw_only=True)
class FactoredCritic(QuadraticCritic):
    """As `QuadraticCritic`, but it regresses the next z itself on [z; u], and not the features of both.

    That amounts to fitting a linear model. On a linear plant it has the same V and Q in the end, and a sample takes
    size² operations in place of size⁴.
    """

    most_inputs: int = MOST_STATES

    @staticmethod
    def suits(facts: Description) -> bool:
        """Say whether it is the default on an env."""
        large = facts.observations + facts.actions > LEAST_VARIABLES
        plain = not (facts.needs_memory or facts.clips or facts.uncertain or facts.criterion == "terminal")
        return facts.looks_linear and plain and large and max(facts.observations, facts.actions) <= MOST_STATES

    def _start_sums(self) -> None:
        size = len(self._whitening)
        self._gram, self._targets, self._cost = (
            np.zeros((size, size)),
            np.zeros((size, self._size)),
            np.zeros((size, size)),
        )
        self._kept = np.zeros((size + 1, 0))
        self._refit_at = 0.0

    def _learn(self, now: Array, later: Array, costs: Array, means: Array, std: Array, endless: bool) -> None:
        units = np.sqrt(np.mean(now**2, axis=1, keepdims=True)) + np.finfo(np.float32).tiny
        weighted = now / np.sum((now / units) ** 2, axis=0)  # Far-out samples count less.
        self._seen += len(costs)
        if self._gram.any():  # Samples from wilder days must not count for more than they did.
            fresh = len(costs) / (self.memory * self._seen + len(costs))
            self._fade(min(1.0, len(costs) / fresh / np.sum(self._gram.diagonal() / units[:, 0] ** 2)))
        self._gram += weighted @ now.T
        self._targets += weighted @ later.T
        self._fit_cost(now, costs)
        F, z = solve_scaled(self._gram, self._targets).T, now[: self._size]
        F[0] = np.eye(len(now))[0]
        misses = later - F @ now
        on_policy = np.vstack([np.eye(len(z)), solve_scaled(z @ z.T, z @ means).T])
        self._whitening = np.eye(len(now))
        self._iterate(F, misses @ misses.T / len(costs), on_policy, std, units[: self._size], endless)

    def _fit_cost(self, now: Array, costs: Array) -> None:
        miss = np.abs(np.sum(self._cost @ now * now, axis=0) - costs).sum()
        if miss <= MISS * np.abs(costs).sum():
            return
        wanted = SAMPLES_PER_WEIGHT * len(now) * (len(now) + 1) // 2
        fresh = np.vstack([now, costs])[:, :: max(len(costs) // wanted, 1)]
        self._kept = np.hstack([fresh, self._kept])[:, :wanted]
        if self._seen >= self._refit_at:
            self._refit_at = PATIENCE * self._seen
            points, values = self._kept[:-1], self._kept[-1]
            whitening = whitener(points @ points.T / len(values))
            white = whitening @ points
            weights = 1 / np.sum(white**2, axis=0)
            features = quadratic(white * np.sqrt(weights))
            found = ridge_solve(features @ features.T, features @ (values * weights))
            self._cost = whitening.T @ symmetric(found, len(white)) @ whitening

    def _iterate(self, F: Array, noise: Array, on_policy: Array, std: Array, units: Array, endless: bool) -> None:
        """Find V and Q by rounds of value iteration, for z⁺ = F·[z; u] + noise."""
        size, gamma = self._size, self.gamma
        F, noise = np.sqrt(gamma) * F, gamma * noise  # With the discount inside, nothing overflows on the way.
        loop, spread = F @ on_policy, noise + F[:, size:] * std**2 @ F[:, size:].T
        stage = on_policy.T @ self._cost @ on_policy
        stage[0, 0] += self._cost.diagonal()[size:] @ std**2
        V, power, covariance, rounds = stage, loop, spread, 1
        while rounds < self.lookahead:  # Each pass doubles the rounds.
            V = V + _expected(V, power, covariance)
            covariance = gamma**rounds * covariance + power @ covariance @ power.T
            power, rounds = power @ power, 2 * rounds
            left = np.abs(power * units.T / units)[1:, 1:].max() ** 2
            if not 1 / self.growth < left < np.sqrt(self.growth):
                break
        rate = float((stage + _expected(V, loop, spread) - V)[0, 0]) if endless else 0.0
        self._set(V, self._cost + _expected(V, F, noise), rate, rounds)


def _expected(V: Array, step: Array, covariance: Array) -> Array:
    """Return the quadratic in z that is the mean of V at step·z + noise. The first entry of z is 1."""
    expected: Array = step.T @ V @ step
    expected[0, 0] += np.sum(V * covariance)
    return expected
