"""Two-point search needs about 1/ε rollouts for a gap ε, and one-point search 1/ε² (Malik et al.).

One-point search has to shrink its perturbation to remove bias, and its variance then grows. The
perturbation here follows that analysis: σ ∝ rollouts^(−1/4).
"""

import sys

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
from pgenvs.agents.zeroth_order import one_point, two_point

import pgenvs

SEEDS, LARGEST = (5, 13) if "--quick" in sys.argv else (200, 17)
env = gym.make("pgenvs/LQR-v0", A=0.5, B=1, W=0.5, gamma=0.7, max_episode_steps=30)
oracle, rng = env.unwrapped.oracle, np.random.default_rng(0)
curvature = oracle.hessian_vector(oracle.optimum().K, 1.0).item()


def cost(gains, noise):
    return pgenvs.rollout(env, gains, seed=int(rng.integers(2**32)), shared_noise=noise).cost


def search(estimator, rollouts):
    K, directions = np.zeros((1, 1)), rollouts // (16 if estimator is one_point else 32)
    sigma = 0.12 * (rollouts / 2048) ** -0.25 if estimator is one_point else 0.005
    for update in range(16):
        K = K - estimator(cost, K, sigma, directions, rng) / (curvature * max(update - 7, 1.5))
    return pgenvs.optimality_gap(env, K).gap


budgets = 2 ** np.arange(11, LARGEST + 1, 2)
for estimator in (one_point, two_point):  # The median, since a few of the shortest searches diverge.
    gaps = [np.median([search(estimator, budget) for _ in range(SEEDS)]) for budget in budgets]
    label = f"{estimator.__name__}: rollouts ∝ ε^{1 / np.polyfit(np.log(budgets), np.log(gaps), 1)[0]:.2f}"
    print(label)
    plt.loglog(budgets, gaps, "o-", label=label)
plt.gca().set(xlabel="rollouts", ylabel="median gap ε")
plt.legend()
plt.savefig("random_search.png")
