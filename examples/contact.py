"""Random search needs no gradient through contact: it learns to push from positions alone."""

import sys

import gymnasium as gym
import matplotlib.pyplot as plt
from pgenvs.agents import ARS

import pgenvs

env = gym.make("pgenvs/Push-v0")
agent = ARS(env, seed=0).learn(20_000 if "--quick" in sys.argv else 20_000_000)

_, panels = plt.subplots(1, 2, figsize=(10, 3.8), sharex=True, sharey=True, layout="constrained")
for panel, (name, policy) in zip(
    panels, {"the best known controller": pgenvs.reference_controller(env), "ARS": agent}.items(), strict=True
):
    title = f"{name}: gap {pgenvs.optimality_gap(env, policy).gap:.0%}"
    print(title)
    paths = pgenvs.rollout(env, policy, 8, seed=1, record=True).observations
    finger = panel.plot(paths[..., 0].T, paths[..., 1].T, color="#0072B2", linewidth=0.7)
    puck = panel.plot(paths[..., 2].T, paths[..., 3].T, color="#D55E00")
    panel.legend([finger[0], puck[0], *panel.plot(0, 0, "k+", markersize=14)], ["finger", "puck", "goal"])
    panel.set(title=title, aspect="equal", xlabel="x (m)")
panels[0].set_ylabel("y (m)")
plt.savefig("contact.png")
