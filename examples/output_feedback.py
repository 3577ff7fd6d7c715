"""With noisy position sensors, a controller needs memory. How much?"""

import sys

import gymnasium as gym
import matplotlib.pyplot as plt
from pgenvs.agents import ARS, LBFGS, Policy

import pgenvs

STEPS = 20_000 if "--quick" in sys.argv else 3_000_000
env = gym.make("pgenvs/LQG-v0")
policies = {f"last {n}": Policy(history=n) for n in (1, 2, 3, 4)} | {"dynamic, order 4": Policy(memory=4)}

for kind, label, marker in [(LBFGS, "exact gradients", "o"), (ARS, "random search", "s")]:
    gaps = [
        pgenvs.optimality_gap(env, kind(env, seed=0, policy=policy).learn(STEPS)).gap for policy in policies.values()
    ]
    print(label, {name: f"{gap:.2%}" for name, gap in zip(policies, gaps, strict=True)})
    plt.semilogy(list(policies), [max(gap, 1e-5) for gap in gaps], marker, label=label)
plt.gca().set(xlabel="measurements that the controller sees", ylabel="gap to Kalman filter + LQR (floor 1e-5)")
plt.legend()
plt.savefig("output_feedback.png")
