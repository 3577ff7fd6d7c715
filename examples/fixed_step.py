"""K ← K − α·∇C(K) with a fixed α, on a cost from the Kronecker form of P_K. Too large an α leaves the stable set."""

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
from pgenvs.agents import GradientDescent

import pgenvs  # noqa: F401 (registers the ids)

env = gym.make("pgenvs/LQR-v0")
oracle, Sigma0 = env.unwrapped.oracle, env.unwrapped.plant.Sigma0
best = oracle.optimum().C_K

for alpha in (0.0005, 0.002, 0.008, 0.2):
    agent, gains = GradientDescent(env, step_size=alpha, line_search=False), [np.zeros((2, 4))]
    try:
        agent.learn(100_000, lambda agent, gains=gains: gains.append(agent.K))
    except ValueError as error:
        print(error)
        continue
    gaps = [np.trace(oracle.kronecker(K) @ Sigma0) / best - 1 for K in gains]
    print(f"α = {alpha}: gap {gaps[-1]:.1e} after {len(gains) - 1} updates")
    plt.semilogy(np.maximum(gaps, 1e-14), label=f"α = {alpha}")
plt.gca().set(xlabel="update", ylabel="gap to the optimum", title="Gradient descent with a fixed step")
plt.legend()
plt.savefig("fixed_step.png")
