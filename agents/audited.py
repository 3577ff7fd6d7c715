"""The built-in estimators, in the form that `pgenvs.audit_gradient` takes. They run the agents' own functions."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pgenvs import checks
from pgenvs.checks import Array
from pgenvs.rollouts.batch import Rollouts
from pgenvs.rollouts.describe import Description, describe
from pgenvs.rollouts.rollout import episode_length, rollout

from . import estimators
from .parts.critics import Critic, ExactCritic
from .parts.policy import Policy
from .parts.quadratic_critic import QuadraticCritic
from .zeroth_order import ZEROTH_ORDER

ESTIMATORS = (*estimators.PSI, "importance", *ZEROTH_ORDER)
# A fitted critic learns from so many episodes of its own.
CRITIC_EPISODES = 256


@dataclass
class _Estimator:
    """See `make_estimator`."""

    name: str
    action_std: Any
    horizon: int | None
    episodes: int
    critic: str
    lam: float
    perturbation: float
    _known: dict[tuple[Any, bytes], tuple[Description, Policy, Any]] = field(default_factory=dict)

    def __call__(self, env: Any, K: Any, rng: np.random.Generator) -> Array:
        K = np.atleast_2d(checks.real_array("K", K))
        if self.name in ZEROTH_ORDER:

            def cost(gains: Array, noise: Array) -> Array:
                return self._run(env, gains, rng, len(gains), shared_noise=noise).cost

            directions = self.episodes if self.name == "one-point" else max(self.episodes // 2, 1)
            return ZEROTH_ORDER[self.name](cost, K, self.perturbation, directions, rng)
        if (env, K.tobytes()) not in self._known:
            self._known = {(env, K.tobytes()): self._prepare(env, K, rng)}
        facts, policy, critic = self._known[env, K.tobytes()]
        std = checks.deviations("action_std", self.action_std, len(K))
        if self.name == "importance":
            old = self._run(env, K + self.perturbation * rng.standard_normal(K.shape), rng, self.episodes, record=True)
            batch, psi = estimators.reweighted(policy, old, std, facts.gamma, critic)
        else:
            batch = self._run(env, K, rng, self.episodes, record=True)
            psi = estimators.PSI[self.name](batch, facts.gamma, critic, self.lam)
        if self.name == "occupancy":
            psi = psi * estimators.occupancy(batch, facts.gamma, rng)
        return -estimators.policy_gradient(policy, batch, psi, std, facts.gamma).reshape(K.shape)  # The weights are −K.

    def _run(self, env: Any, K: Array, rng: np.random.Generator, count: int, **options: Any) -> Rollouts:
        seed = int(rng.integers(2**63))
        return rollout(env, K, count, seed=seed, action_std=self.action_std, horizon=self.horizon, **options)

    def _prepare(self, env: Any, K: Array, rng: np.random.Generator) -> tuple[Description, Policy, Critic | None]:
        """Return the policy u = −Ky, and its critic."""
        facts, policy = describe(env), Policy()
        policy.setup(facts)
        policy.weights = -checks.matrix("K", K, (facts.actions, facts.observations), "one row per input").ravel()
        if self.name in estimators.NO_CRITIC:
            return facts, policy, None
        steps = episode_length(facts, self.horizon)
        critic = ExactCritic() if self.critic == "exact" else QuadraticCritic(lookahead=steps)
        critic.setup(facts, policy, facts.gamma, steps, rng)
        batch = self._run(env, K, rng, CRITIC_EPISODES, record=True)
        critic.fit(batch, batch.alive, self.action_std, facts.gamma)
        return facts, policy, critic


def make_estimator(
    name: str,
    *,
    action_std: Any = 0.0,
    horizon: int | None = None,
    episodes: int = 32,
    critic: str = "exact",
    lam: float = 0.5,
    perturbation: float = 0.01,
) -> Callable[[Any, Any, np.random.Generator], Array]:
    """Return `estimator(env, K, rng) -> gradient`.

    Args:
        name: One of `ESTIMATORS`.
        action_std: The exploration noise; above 0 for the likelihood-ratio estimators.
        horizon: Steps per episode; the env's by default.
        episodes: Per call.
        critic: "exact", from the oracle, or "fitted", once per gain, on episodes of its own.
        lam: λ of "gae".
        perturbation: How far the zeroth-order estimators move each entry of K, and how far from K the
            policy lies whose episodes "importance" reuses.
    """
    checks.choice("estimator", name, ESTIMATORS)
    checks.choice("critic", critic, ("exact", "fitted"))
    if name not in ZEROTH_ORDER and not np.all(action_std):
        raise ValueError(f"The {name!r} estimator needs a random policy: give action_std above 0.")
    return _Estimator(name, action_std, horizon, episodes, critic, lam, perturbation)
