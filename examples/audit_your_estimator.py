"""Write REINFORCE yourself, and let the audit find the slip that nearly everyone makes."""

import sys

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np

import pgenvs

GAMMA, STD, STEPS = 0.9, 0.5, 20
env, K = gym.make("pgenvs/LQR-v0", gamma=GAMMA), np.zeros((2, 4))


def reinforce(env, K, rng, outer_discount):
    out = pgenvs.rollout(env, K, 256, seed=rng.integers(2**32), action_std=STD, horizon=STEPS, record=True)
    discounts = GAMMA ** np.arange(STEPS)
    to_go = np.cumsum((discounts * out.costs)[:, ::-1], axis=1)[:, ::-1] / discounts
    noise = out.actions + out.observations @ K.T
    weights = to_go * discounts if outer_discount else to_go
    return -np.einsum("et,eti,etj->ij", weights, noise, out.observations) / (STD**2 * len(weights))


for label, outer in [("with γᵗ", True), ("without γᵗ", False)]:
    audit = pgenvs.audit_gradient(
        lambda env, K, rng, outer=outer: reinforce(env, K, rng, outer),
        env,
        K,
        action_std=STD,
        horizon=STEPS,
        calls=50 if "--quick" in sys.argv else 8000,
    )
    print(f"{label}: {audit}")
    plt.plot(audit.truth.ravel(), audit.mean.ravel(), "o", label=f"{label}: {audit.verdict}")
plt.axline((0, 0), slope=1, color="0.6", zorder=0)
plt.gca().set(xlabel="exact gradient, entry by entry", ylabel="mean estimate")
plt.legend()
plt.savefig("audit_your_estimator.png")
