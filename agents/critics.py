"""Critics: estimates of the cost still to come, at every step of a batch."""

from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from pgenvs.checks import Array
from pgenvs.envs.sampler import Rollouts
from pgenvs.oracles.values import Values

from .features import Whitener, quadratic, symmetric

# Beyond this many inputs, only the leading principal components are used.
MOST_INPUTS = 32


class Critic(Protocol):
    """What the likelihood-ratio estimators ask for."""

    def values(self, batch: Rollouts) -> Array:
        """Return V at each observation, (episodes, steps + 1). It is 0 once an episode has terminated."""

    def q_values(self, batch: Rollouts) -> Array:
        """Return Q at each observation and action, (episodes, steps)."""


class ExactCritic:
    """The oracle's V and Q, for an env that shows its state."""

    def __init__(self, exact: Values) -> None:
        self._exact = exact

    def values(self, batch: Rollouts) -> Array:
        return self._exact.value(batch.path, np.arange(batch.path.shape[1]))

    def q_values(self, batch: Rollouts) -> Array:
        return self._exact.q_value(batch.observations, batch.actions, np.arange(batch.costs.shape[1]))


class QuadraticCritic:
    """V and Q as quadratics in the policy's inputs, fitted to earlier batches only, so they bias no baseline.

    The cost and the next step's features are regressed on quadratics in the input and the exploration noise.
    Averaging over that noise gives one round of fitted value iteration, w ← b + M·w, and V is `horizon` such
    rounds. For a stable loop that is the temporal-difference fixed point; unlike the fixed point, it stays
    positive for an unstable loop. An episode cut by the time limit is bootstrapped.
    """

    def __init__(
        self, gamma: float, horizon: int, inputs: Callable[[Rollouts], Array] = lambda batch: batch.path
    ) -> None:
        self._gamma, self._horizon, self._inputs = gamma, horizon, inputs
        self._recent: deque[Rollouts] = deque()

    def _states(self, batch: Rollouts) -> Array:
        """Return [1; whitened inputs] as (size, steps + 1, episodes), and zeros once an episode has terminated."""
        x = self._inputs(batch).T
        z = np.ones((1 + len(self._whitening), *x.shape[1:]))
        z[1:] = (self._whitening @ (x.reshape(len(x), -1) - self._mean)).reshape(-1, *x.shape[1:])
        if batch.terminated.any():
            z *= np.arange(x.shape[1])[:, None] < batch.lengths + ~batch.terminated
        return z

    def _pairs(self, batch: Rollouts, z: Array) -> Array:
        """Put the whitened exploration noise before the states, so that their own products come last."""
        return np.concatenate([batch.exploration.T[: len(self._std)] / self._std, z[:, :-1]])

    def _rescale(self, batch: Rollouts) -> None:
        alive = batch.alive.T
        x, noise = self._inputs(batch).T[:, :-1][:, alive], batch.exploration.T[:, alive]
        self._mean, second = x.mean(axis=1, keepdims=True), x @ x.T / x.shape[1]
        self._whitening = Whitener.from_moments(self._mean[:, 0], second, 1e-6).matrix
        if len(x) > MOST_INPUTS:
            scale = x.std(axis=1) + 1e-300
            variances, axes = np.linalg.eigh((second - self._mean * self._mean.T) / np.outer(scale, scale))
            self._whitening = (axes / np.sqrt(np.abs(variances) + 1e-6)).T[-MOST_INPUTS:] / scale
        self._std = np.sqrt(np.mean(noise * noise, axis=1))[:MOST_INPUTS, None, None] + 1e-300

    def fit(self, batch: Rollouts) -> None:
        """Refit to this batch, and to as many before it as make about eight samples per weight."""
        self._rescale(batch)
        m, size = len(self._std), len(self._whitening) + 1
        self._recent.appendleft(batch)
        while sum(each.lengths.sum() for each in self._recent) - self._recent[-1].lengths.sum() >= 4 * (m + size) ** 2:
            self._recent.pop()
        gram: Any = 0.0
        moments: Any = 0.0
        for each in self._recent:
            z = self._states(each)
            # A quadratic's errors grow with the state, so far-out samples count less.
            weight = np.sqrt(each.alive.T / (size + np.einsum("ite,ite->te", z[:, :-1], z[:, :-1])))
            now = quadratic((self._pairs(each, z) * np.sqrt(weight)).reshape(m + size, -1))
            later = quadratic((z[:, 1:] * np.sqrt(weight)).reshape(size, -1))
            gram = gram + now @ now.T
            moments = moments + np.column_stack([now @ (each.costs.T * weight).ravel(), now @ later.T])
        gram.flat[:: len(gram) + 1] += 1e-10 * gram.diagonal() + 1e-12
        solved = np.linalg.solve(gram, moments)
        solved[:, 1:] *= self._gamma
        averaged = solved[len(solved) - len(later) :].copy()
        averaged[0] += solved[[k * (m + size) - k * (k - 1) // 2 for k in range(m)]].sum(axis=0)  # E[εₖ²] = 1
        b, M = averaged[:, 0], averaged[:, 1:]
        power, w, rounds = M, b, 1
        while rounds < self._horizon and np.abs(power).max() < 1e12:
            w, power, rounds = w + power @ w, power @ power, 2 * rounds
        self._v, self._q = symmetric(w, size), symmetric(solved[:, 0] + solved[:, 1:] @ w, m + size)
        # Without a discount V grows by the average cost with every round, and so with every step still to go.
        self._rate = float((b + M @ w - w)[0]) if self._gamma == 1 and not batch.terminated.any() else 0.0
        self._v[0, 0] -= self._rate * rounds
        self._q[m, m] -= self._rate * rounds

    def _form(self, M: Array, z: Array, going: Array, steps_ahead: int) -> Array:
        values = np.einsum("ite,ite->te", (M @ z.reshape(len(z), -1)).reshape(z.shape), z)
        remaining = self._horizon - steps_ahead - np.arange(z.shape[1])[:, None]
        result: Array = (values + self._rate * remaining * going).T
        return result

    def values(self, batch: Rollouts) -> Array:
        z = self._states(batch)
        return self._form(self._v, z, z[0], 0)

    def q_values(self, batch: Rollouts) -> Array:
        if batch.exploration.shape[-1] > MOST_INPUTS:
            raise ValueError(f"A fitted Q function can have at most {MOST_INPUTS} inputs. Use estimator='gae'.")
        z = self._states(batch)
        return self._form(self._q, self._pairs(batch, z), z[0, :-1], 1)
