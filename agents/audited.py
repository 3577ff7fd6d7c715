"""The built-in estimators, in the form that `pgenvs.audit_gradient` takes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pgenvs import checks
from pgenvs.audit.gap import linear_oracle
from pgenvs.checks import Array
from pgenvs.envs.rollout import rollout
from pgenvs.envs.sampler import Rollouts, Sampler

from . import estimators
from .critics import Critic, ExactCritic, QuadraticCritic
from .zeroth_order import ZEROTH_ORDER

ESTIMATORS = (*estimators.PSI, "importance", *ZEROTH_ORDER)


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
    known: dict[tuple[Any, bytes], Critic] = {}

    def run(env: Any, K: Array, rng: np.random.Generator, count: int, **options: Any) -> Rollouts:
        return rollout(env, K, count, seed=int(rng.integers(2**63)), action_std=action_std, horizon=horizon, **options)

    def critic_for(env: Any, K: Array, rng: np.random.Generator) -> Critic:
        if (env, K.tobytes()) not in known:
            sampler = Sampler(env)
            steps, found = (
                horizon or sampler.horizon or 100,
                QuadraticCritic(sampler.gamma, horizon or sampler.horizon or 100),
            )
            known.clear()
            if critic == "exact":
                oracle = linear_oracle(sampler, 'critic="exact"')
                if not oracle.plant.sees_state:
                    raise ValueError('critic="exact" needs an env that shows its state. Use critic="fitted".')
                known[env, K.tobytes()] = ExactCritic(oracle.values(K, action_std=action_std, horizon=steps))
            else:
                found.fit(run(env, K, rng, 256, record=True))
                known[env, K.tobytes()] = found
        return known[env, K.tobytes()]

    def estimator(env: Any, K: Any, rng: np.random.Generator) -> Array:
        K, gamma = np.atleast_2d(checks.real_array("K", K)), env.metadata.get("gamma", 1.0)
        if name in ZEROTH_ORDER:
            directions = episodes if name == "one-point" else max(episodes // 2, 1)
            return ZEROTH_ORDER[name](
                lambda gains, noise: run(env, gains, rng, len(gains), shared_noise=noise).cost,
                K,
                perturbation,
                directions,
                rng,
            )
        std, judge = (
            checks.deviations("action_std", action_std, len(K)),
            None if name in estimators.NO_CRITIC else critic_for(env, K, rng),
        )
        old = K + perturbation * rng.standard_normal(K.shape) if name == "importance" else K
        batch = run(env, old, rng, episodes, record=True)
        weights = estimators.occupancy(batch, gamma, rng) if name == "occupancy" else estimators.discounts(batch, gamma)
        if name == "importance":
            noise = batch.actions + batch.observations @ K.T
            return estimators.gain_gradient(
                batch, weights * estimators.reweighted(batch, noise, std, gamma, judge), std, noise
            )
        return estimators.gain_gradient(batch, weights * estimators.PSI[name](batch, gamma, judge, lam), std)

    return estimator
