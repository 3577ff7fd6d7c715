"""The cost is not convex, yet exact descent converges (Fazel, Ge, Kakade and Mesbahi)."""

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
from pgenvs.agents import make_agent

import pgenvs

env = gym.make("pgenvs/LQR-v0", A=np.eye(3), B=np.eye(3))
K1 = np.array([[1, 0, -10], [-1, 1, 0], [0, 0, 1]])
K2 = np.array([[1, -10, 0], [0, 1, 0], [-1, 0, 1]])
figure, (left, right) = plt.subplots(1, 2, figsize=(11.5, 4), layout="constrained")

# Both ends stabilise, and the middle does not.
shares = np.linspace(0, 1, 401)
radii = np.abs(env.unwrapped.oracle.poles(K1 + shares[:, None, None] * (K2 - K1))).max(axis=1)
left.plot(shares, radii)
left.axhspan(1, radii.max() + 0.2, color="0.9")
left.set(xlabel="share of the way from K₁ to K₂", ylabel="spectral radius", title="The stabilising set is not convex")

for name in ("gradient-descent", "natural-gradient", "gauss-newton", "policy-iteration", "lbfgs"):
    gains = [K1]
    make_agent(name, env, K0=K1).learn(200_000, lambda agent, gains=gains: gains.append(agent.K))
    gaps = pgenvs.optimality_gap(env, gains).gap
    print(f"{name}: gap {gaps[-1]:.1e} after {len(gaps) - 1} updates")
    right.loglog(np.arange(1, len(gaps) + 1), np.maximum(gaps, 1e-14), label=name)
right.set(xlabel="update", ylabel="gap to the optimum", title="Every method converges from K₁")
figure.legend(loc="outside right center", frameon=False)
plt.savefig("exact_methods.png")
