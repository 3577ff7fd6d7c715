"""The oracle in ten lines: every step's `info` holds the exact gradient of the gain that you set."""

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np

import pgenvs  # noqa: F401 (registers the ids)

env, K, gaps = gym.make("pgenvs/LQR-v0"), np.zeros((2, 4)), []
for _ in range(200):
    _, info = env.reset(options={"K": K})
    gaps.append(info["C_K"] / info["C_opt"] - 1)
    K = K - 0.02 * info["grad_C"] / max(1, np.linalg.norm(info["grad_C"]) / 5)
print(f"gap {gaps[0]:.3g} -> {gaps[-1]:.3g}")

plt.semilogy(gaps)
plt.gca().set(xlabel="gradient step", ylabel="gap to the optimum", title="Gradient descent from info")
plt.savefig("oracle.png")
