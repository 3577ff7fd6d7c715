"""A critic that is a quadratic, found by least squares. On a linear plant it can be exact."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pgenvs import checks
from pgenvs.checks import Array
from pgenvs.rollouts.batch import Rollouts, rows
from pgenvs.rollouts.describe import Description
from pgenvs.sensors.window import Window

from .critics import Critic, going
from .part import AUTO
from .policy import USUAL_INPUTS, Policy
from .quadratics import lift, quadratic, symmetric

# Keeps each least-squares problem solvable when the data do not determine it yet.
RIDGE = 1e-10
# The sums move to new coordinates once the whitening is this far from the identity.
DRIFT = 0.7
# Samples per pass, so that their features stay in the cache.
CHUNK = 1024
# It remembers at least so many samples per weight.
LEAST_SAMPLES = 100
# The rounds that stand for an endless horizon.
ENDLESS = 2**16


@dataclass(kw_only=True)
class QuadraticCritic(Critic):
    """V(z) and Q(z, u) as quadratics in z = [1; window], by least-squares temporal differences (LSTD-Q).

    The cost, and the next step's features φ(z⁺), are regressed on φ(z, u). That does not depend on the policy,
    so earlier batches count too. Putting in the policy's own u gives one round of value iteration, w ← b + M·w,
    and V is many such rounds. For a stable loop that is the TD fixed point, and so holds the cost past the time
    limit. Unlike the fixed point, it stays positive for an unstable loop.

    Attributes:
        lookahead: The most rounds.
        growth: The rounds also stop before the values grow by this factor.
        memory: It remembers about this share of all the samples so far.
        most_inputs: Of a larger window it sees only the leading principal components.
    """

    lookahead: int = AUTO
    growth: float = 1e6
    memory: float = 0.5
    most_inputs: int = USUAL_INPUTS

    def setup(self, facts: Description, policy: Policy, gamma: float, horizon: int, rng: np.random.Generator) -> None:
        super().setup(facts, policy, gamma, horizon, rng)
        self.lookahead = checks.count(
            "lookahead", (ENDLESS if facts.looks_linear else horizon) if self.lookahead is AUTO else self.lookahead
        )
        checks.number("growth", self.growth, 1)
        checks.number("memory", self.memory, 0, 1)
        checks.count("most_inputs", self.most_inputs)
        self._size = 1 + min(self.window.size, self.most_inputs)  # Of z.
        self._actions = min(facts.actions, self.most_inputs)
        self._axes: Array | None = None
        self._whitening = np.eye(self._size + self._actions)  # Lower triangular, so z stays a function of z alone.
        self._samples = 0.0
        self._seen = 0
        self._start_sums()

    def _start_sums(self) -> None:
        features = len(quadratic(np.ones(len(self._whitening))))
        self._gram = np.zeros((features, features))
        self._targets = np.zeros((features, 1 + len(quadratic(np.ones(self._size)))))

    def sees_only(self, window: Window) -> bool:
        """Say whether the critic sees this window, all of it and no more."""
        return self.window == window and window.size <= self.most_inputs

    def _raw(self, batch: Rollouts, steps: Any = slice(None)) -> Array:
        """Return z before whitening, as (size, steps, episodes). It is zero once an episode has terminated."""
        windows = self.policy.windows(batch, self.window)[:, steps]
        if self.window.size > self.most_inputs:
            if self._axes is None:
                self._axes = _leading_axes(rows(windows), self.most_inputs)
            windows = windows @ self._axes
        z = np.empty((self._size, *windows.shape[1::-1]))
        z[0] = 1.0
        z[1:] = windows.T
        return z * going(batch)[:, steps].T if batch.terminated.any() else z

    def _fit(self, batch: Rollouts, counted: Array, std: Any, gamma: float) -> None:
        self.gamma = gamma
        size, chosen = self._size, rows(counted)
        z = self._raw(batch)
        now = np.vstack([z[:, :-1], batch.actions.T[: self._actions]]).reshape(len(self._whitening), -1)
        later, costs = z[:, 1:].reshape(size, -1), rows(batch.costs)
        means = rows(self.policy.means(batch))[:, : self._actions]
        if not chosen.all():
            now, later, costs, means = now[:, chosen], later[:, chosen], costs[chosen], means[chosen]
        std = (np.zeros(self.window.actions) + std)[: self._actions]
        self._learn(now, later, costs, means, std, endless=gamma == 1 and not batch.terminated.any())

    def _learn(self, now: Array, later: Array, costs: Array, means: Array, std: Array, endless: bool) -> None:
        """Take in columns of [z; u] and z⁺, with each one's cost and the policy's own action, and find V and Q."""
        size = self._size
        self._rewhiten(now @ now.T / len(costs))
        white = self._whitening @ now
        self._add(white, self._whitening[:size, :size] @ later, costs)
        # The policy as a linear function of z. That is exact for a linear policy, and the best fit for any other.
        gain = ridge_solve(white[:size] @ white[:size].T, white[:size] @ means).T
        on_policy = np.eye(len(white), size)
        from_z, from_u = self._whitening[size:, :size], self._whitening[size:, size:]
        on_policy[size:] = np.linalg.solve(self._whitening[:size, :size].T, from_z.T).T + from_u @ gain
        noise = self._whitening[:, size:] * std
        expected = lift(on_policy)
        expected[:, 0] += quadratic(noise).sum(axis=1)
        self._evaluate(expected, endless)

    def _rewhiten(self, second: Array) -> None:
        """Whiten [z; u] for these moments, and carry the sums over into the new coordinates."""
        whitening = whitener(second)
        change = np.linalg.solve(self._whitening.T, whitening.T).T
        if self._samples and np.abs(change - np.eye(len(change))).max() < DRIFT:
            return
        self._whitening = np.tril(whitening)
        if self._samples:
            lifted, before = lift(change), np.trace(self._gram)
            self._gram = lifted @ self._gram @ lifted.T
            self._targets[:, 1:] = self._targets[:, 1:] @ lift(change[: self._size, : self._size]).T
            self._targets = lifted @ self._targets
            # Samples from wilder days look huge now. They must not count for more than they did.
            self._fade(min(1.0, before / np.trace(self._gram)))

    def _fade(self, factor: float) -> None:
        self._gram *= factor
        self._targets *= factor
        self._samples *= factor

    def _add(self, now: Array, later: Array, costs: Array) -> None:
        """Add transitions to the normal equations."""
        self._seen += len(costs)
        self._fade(max(0.0, 1 - len(costs) / max(self.memory * self._seen, LEAST_SAMPLES * len(self._gram))))
        self._samples += len(costs)
        # A quadratic's errors grow with the state, so far-out samples count less.
        weights = 1 / np.sqrt(self._size + np.sum(now[: self._size] ** 2, axis=0))
        now, later, costs = now * np.sqrt(weights), later * np.sqrt(weights), costs * weights
        for first in range(0, len(costs), CHUNK):
            some = slice(first, first + CHUNK)
            features = quadratic(now[:, some])
            self._gram += features @ features.T
            self._targets[:, 0] += features @ costs[some]
            self._targets[:, 1:] += features @ quadratic(later[:, some]).T

    def _evaluate(self, expected: Array, endless: bool) -> None:
        """Find V and Q, given the matrix that turns φ(z) into the policy's expected φ(z, u)."""
        solved = ridge_solve(self._gram, self._targets)
        cost, ahead = solved[:, 0], self.gamma * solved[:, 1:]
        b, M = expected.T @ cost, expected.T @ ahead
        w, power, rounds = b, M, 1
        while rounds < self.lookahead:  # Each pass doubles the rounds.
            w, power, rounds = w + power @ w, power @ power, 2 * rounds
            left = np.abs(power[1:, 1:]).max()
            if not 1 / self.growth < left < np.sqrt(self.growth):
                break
        rate = float((b + M @ w - w)[0]) if endless else 0.0
        self._set(symmetric(w, self._size), symmetric(cost + ahead @ w, len(self._whitening)), rate, rounds)

    def _set(self, V: Array, Q: Array, rate: float, rounds: int) -> None:
        """Without a discount, V grows by the average cost with every round. Count that only to the episode's end."""
        self._V, self._Q, self._rate = V, Q, rate
        self._V[0, 0] -= self._rate * rounds
        self._Q[0, 0] -= self._rate * (rounds + 1)

    def _form(self, M: Array, raw: Array, steps: Array) -> Array:
        x = self._whitening[: len(M), : len(M)] @ raw.reshape(len(M), -1)
        values = np.einsum("is,is->s", M @ x, x).reshape(raw.shape[1:])
        result: Array = (values + self._rate * (self.horizon - steps[:, None]) * raw[0]).T
        return result

    def _values(self, batch: Rollouts) -> Array:
        return self.values_at(batch, slice(None))

    def values_at(self, batch: Rollouts, steps: Any) -> Array:
        """Return V at these steps of each episode."""
        return self._form(self._V, self._raw(batch, steps), np.arange(batch.path.shape[1])[steps])

    def q_values(self, batch: Rollouts) -> Array:
        if self.window.actions > self._actions:
            raise ValueError(f"A fitted Q function can have at most {self.most_inputs} inputs. Use estimator='gae'.")
        pairs = np.vstack([self._raw(batch, slice(-1)), batch.actions.T])
        return self._form(self._Q, pairs, np.arange(batch.costs.shape[1]))


def whitener(second: Array) -> Array:
    """Return the lower triangular matrix that whitens samples with this second moment."""
    scale = np.sqrt(second.diagonal())
    scale = np.where(scale > 0, scale, 1.0)
    root = np.linalg.cholesky(second / np.outer(scale, scale) + RIDGE * np.eye(len(scale)))
    whitening: Array = np.linalg.inv(root) / scale
    return whitening


def ridge_solve(gram: Array, targets: Array) -> Array:
    """Solve normal equations."""
    ridge = RIDGE * np.trace(gram) / len(gram) * np.eye(len(gram))
    return np.linalg.solve(gram + ridge, targets)


def _leading_axes(samples: Array, count: int) -> Array:
    """Return the leading principal axes of the rows, whatever their units."""
    scale = samples.std(axis=0) + np.finfo(float).tiny
    unit = (samples - samples.mean(axis=0)) / scale
    axes: Array = np.linalg.eigh(unit.T @ unit)[1][:, -count:] / scale[:, None]
    return axes
