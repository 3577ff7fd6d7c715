"""All these estimators have the same mean. Their variance falls from V0 to V1 to a baseline to a critic."""

import sys

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
from pgenvs.agents import make_estimator

CALLS = 40 if "--quick" in sys.argv else 400
env, K, rng = gym.make("pgenvs/LQR-v0"), np.zeros((2, 4)), np.random.default_rng(0)
names = {
    "trajectory": "V0: whole trajectory",
    "cost-to-go": "V1: cost-to-go",
    "baseline": "baselined",
    "td": "TD residual",
}
horizons = [5, 10, 20, 50, 100]

for name, label in names.items():
    errors = []
    for horizon in horizons:
        objective = {"action_std": 0.5, "horizon": horizon}
        truth = env.unwrapped.oracle.evaluate(K, **objective).grad_C
        estimator = make_estimator(name, episodes=32, **objective)
        errors.append(32 * np.mean([np.sum((estimator(env, K, rng) - truth) ** 2) for _ in range(CALLS)]))
    print(f"{label}: {errors[-1]:.3g} at {horizons[-1]} steps")
    plt.loglog(horizons, errors, "o-", label=label)
plt.gca().set(xlabel="episode length", ylabel="variance of one episode's estimate")
plt.xticks(horizons, horizons)
plt.legend()
plt.savefig("estimator_variance.png", bbox_inches="tight")
