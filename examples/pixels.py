"""A policy learns LQR from images in clear weather. The oracle then measures what other weather costs it."""

import sys

import gymnasium as gym
import matplotlib.pyplot as plt
from pgenvs.agents import ARS

import pgenvs

STEPS, EPISODES = (1, 8) if "--quick" in sys.argv else (4_000_000, 256)
ENV, LEVELS = "pgenvs/LQRPixels-v0", [0, 0.05, 0.1, 0.2, 0.4, 0.8]
agent = ARS(ENV, seed=0).learn(STEPS)

_, panels = plt.subplot_mosaic(
    [["gap", "gap", "lighting"], ["gap", "gap", "fog"]], figsize=(8, 4.5), layout="constrained"
)
for factor in ("lighting", "fog"):
    envs = [gym.make(ENV, **{factor: level}) for level in LEVELS]
    gaps = [pgenvs.optimality_gap(env, agent, episodes=EPISODES).gap for env in envs]
    print(factor, {level: f"{gap:.3g}" for level, gap in zip(LEVELS, gaps, strict=True)})
    panels["gap"].semilogy(LEVELS, gaps, "o-", label=factor)
    panels[factor].imshow(envs[-1].reset(seed=1)[0][..., 0], cmap="gray", vmin=0, vmax=255)
    panels[factor].set(title=f"{factor} {LEVELS[-1]}", xticks=[], yticks=[])
panels["gap"].set(xlabel="strength", ylabel="gap to the optimum")
panels["gap"].legend()
plt.savefig("pixels.png")
