"""Zeroth-order search needs no sum over steps: here it minimises the peak overshoot."""

import sys

import matplotlib.pyplot as plt
import numpy as np
from pgenvs.agents import ZerothOrder
from pgenvs.agents.zeroth_order import peak_overshoot

import pgenvs

ENV = "pgenvs/LQR-v0"
agent = ZerothOrder(ENV, seed=0, objective=peak_overshoot).learn(50_000 if "--quick" in sys.argv else 1_000_000)
for label, K in {"LQR": pgenvs.Oracle("two-carts").optimum().K, "searched for overshoot": agent.K}.items():
    peaks = peak_overshoot(pgenvs.rollout(ENV, K, 4096, seed=1, record=True))
    print(f"{label}: mean peak {peaks.mean():.3f}")
    plt.hist(peaks, np.linspace(0, 1.8, 60), alpha=0.6, label=label)
plt.gca().set(xlabel="largest ‖x‖ after the start, over ‖x₀‖", ylabel="episodes")
plt.legend()
plt.savefig("overshoot.png")
