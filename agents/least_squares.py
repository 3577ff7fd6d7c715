"""Agents that fit linear-quadratic structure to all their transitions: LSPI, and identification with Riccati."""

import contextlib

import numpy as np

from pgenvs import checks
from pgenvs.checks import Array
from pgenvs.oracles import riccati

from . import saving
from .base import SEARCH_PARTS, Agent
from .parts.part import AUTO
from .parts.quadratics import lift, quadratic, symmetric

MOST_VARIABLES = 64


class LeastSquares(Agent):
    """Explores about its current gain, and regresses on z = [x; u], scaled to unit size.

    Attributes:
        episodes: Per update.
        action_std: The exploration noise; by default it is large, since only the fit matters.
    """

    episodes: int = 1
    action_std: Array = AUTO

    def ignored(self) -> dict[str, str]:
        return dict.fromkeys(SEARCH_PARTS, "it solves for its gain")

    def setup(self) -> None:
        facts, name = self.facts, type(self).__name__
        self._n = facts.observations
        self._m = facts.actions
        flat = len(facts.observation_space.shape) == 1
        if not flat or facts.sensors or facts.partial_sensors or facts.criterion in ("finite-horizon", "terminal"):
            raise ValueError(
                f"{name} needs a linear env with no horizon whose observation is the whole state, as on LQR-v0."
            )
        if self._n + self._m > MOST_VARIABLES:
            raise ValueError(
                f"{name} fits quadratics in at most {MOST_VARIABLES} states and inputs; got {self._n + self._m}."
            )
        if self.K is None:
            raise ValueError(f"{name} needs a linear policy.")
        checks.count("episodes", self.episodes)
        loud = (1 if facts.clips else 10) * facts.action_scale
        self.action_std = checks.deviations("action_std", self.choose("action_std", loud), self._m)
        self._sums: dict[str, Array] = {}
        self._solve_at = 0.0

    @property
    def std(self) -> Array:
        return self.action_std

    def warm_up(self) -> None:
        """Its first batch already counts."""

    def update(self) -> None:
        batch = self.collect(self.episodes, action_std=self.std)
        x, u, following = (each[batch.alive].T for each in (batch.observations, batch.applied, batch.path[:, 1:]))
        # A state that stands exactly still has frozen, and the steps just before were far beyond normal play.
        moving = (x != following).any(axis=0)
        if not moving.any():
            return
        if not self._sums:
            self._sums["units"] = np.concatenate([np.median(np.abs(x[:, moving]), axis=1), self.std]) + 1e-100
        units = self._sums["units"][:, None]
        z, following = np.concatenate([x, u])[:, moving] / units, following[:, moving] / units[: self._n]
        terms = self._terms(z, batch.costs[batch.alive][moving], following)
        if self.policy.mask is not None:
            terms["states"] = following / (1 + np.sum(following**2, axis=0)) @ following.T
        for name, term in terms.items():
            self._sums[name] = self._sums.get(name, 0) + term
        if self.num_timesteps < self._solve_at:
            return
        self._solve_at = 1.02 * self.num_timesteps  # Less new data than this would hardly move the fit.
        with contextlib.suppress(ValueError, np.linalg.LinAlgError):  # Too little data so far: keep exploring.
            K = self._within_mask(self._solve())
            self.policy.weights = -checks.real_array("K", units[self._n :] * K / units[: self._n].T).ravel()

    def _within_mask(self, K: Array) -> Array:
        """Return the gain that the env allows, and that acts most like K on the states that were seen."""
        if self.policy.mask is None:
            return K
        moment, nearest = self._sums["states"], np.zeros(K.shape)
        for row, free in enumerate(self.policy.mask):
            if free.any():
                nearest[row, free] = riccati.solve_scaled(moment[np.ix_(free, free)], moment[free] @ K[[row]].T)[:, 0]
        return nearest

    def _terms(self, z: Array, costs: Array, following: Array) -> dict[str, Array]:
        """Return this batch's part of the normal equations."""
        raise NotImplementedError

    def _solve(self) -> Array:
        """Return the gain for the data so far, in scaled units."""
        raise NotImplementedError

    def _regress(self, gram: str, moments: str) -> Array:
        G = self._sums[gram]
        scale = np.sqrt(G.diagonal()) + 1e-300
        if np.linalg.eigvalsh(G / np.outer(scale, scale))[0] < 1e-14:
            raise ValueError("The data do not determine the fit yet.")
        return riccati.solve_scaled(G, self._sums[moments])

    def arrays(self) -> dict[str, Array]:
        return super().arrays() | {f"sums.{name}": value for name, value in self._sums.items()}

    def restore(self, arrays: dict[str, Array]) -> None:
        super().restore(arrays)
        self._sums = saving.under("sums", arrays)


class Identification(LeastSquares):
    """The yardstick: fit A and B, and the cost's weights, by least squares, and solve the Riccati equation."""

    def _terms(self, z: Array, costs: Array, following: Array) -> dict[str, Array]:
        weight = 1 / (len(z) + np.sum(z * z, axis=0))
        features, linear = quadratic(z) * weight, z * np.minimum(1, 1e4 * weight)
        cost_terms = {"cost_gram": features @ features.T, "cost": features @ (costs * weight)[:, None]}
        return {"gram": linear @ z.T, "next": linear @ following.T, **cost_terms}

    def _solve(self) -> Array:
        n, dynamics = self._n, self._regress("gram", "next").T
        weights = symmetric(self._regress("cost_gram", "cost")[:, 0], n + self._m)
        problem = riccati.Problem(dynamics[:, :n], dynamics[:, n:], weights[:n, :n], weights[n:, n:], weights[:n, n:])
        return riccati.solve(problem, self.gamma).K


class LSPI(LeastSquares):
    """Least-squares policy iteration (Lagoudakis and Parr), with Q(x, u) = zᵀΘz + constant.

    LSTD-Q solves Q(x, u) = c + γ·Q(x⁺, −Kx⁺) on all the data, and then K ← Θᵤᵤ⁻¹Θᵤₓ, until K settles. That is
    valid only for a stabilising K, so the first one comes from fitted value iteration. It never forms A or B.
    """

    def _terms(self, z: Array, costs: Array, following: Array) -> dict[str, Array]:
        features = np.vstack([quadratic(z), np.ones(z.shape[1])])
        # The noise in x⁺x⁺ᵀ grows with the state, so weight each sample by the inverse of that variance.
        weighted = features / (1 + np.sum(z[: self._n] ** 2, axis=0)) / np.maximum(1, 1e-4 * np.sum(z * z, axis=0))
        return {"gram": weighted @ features.T, "next": weighted @ np.vstack([costs, quadratic(following)]).T}

    def _solve(self) -> Array:
        n, size = self._n, self._n + self._m
        # The constant's row is dropped: it takes up the noise, and does not change the greedy gain.
        solved = self._regress("gram", "next")[:-1]
        cost, ahead = solved[:, 0], self.gamma * solved[:, 1:]
        upper, doubled = np.triu_indices(n), 2 - np.eye(n)

        def greedy(value: Array) -> tuple[Array, Array]:
            Theta = symmetric(cost + ahead @ value, size)
            K = np.linalg.solve(Theta[n:, n:], Theta[n:, :n])
            return K, (doubled * (Theta[:n, :n] - Theta[:n, n:] @ K))[upper]

        value = np.zeros(len(upper[0]))
        with np.errstate(over="ignore", invalid="ignore"):
            for _ in range(60):
                K, value = greedy(value)
            for _ in range(20):
                on_policy = lift(np.vstack([np.eye(n), -K])).T  # From Q's weights to V's.
                value = np.linalg.solve(np.eye(len(value)) - on_policy @ ahead, on_policy @ cost)
                P = symmetric(value, n)
                if np.linalg.eigvalsh(P)[0] < -1e-6 * np.abs(P).max():
                    break  # K does not stabilise the fitted problem, so its value means nothing.
                K, previous = greedy(value)[0], K
                if np.abs(K - previous).max() <= 1e-12 * np.abs(K).max():
                    break
        return K
