"""A policy learns LQR from images in clear weather. The oracle then measures what other weather costs it."""

import sys

import gymnasium as gym
import matplotlib.pyplot as plt
from pgenvs.agents import ARS, Policy

import pgenvs

QUICK = "--quick" in sys.argv
STEPS, EPISODES = (400_000, 32) if QUICK else (3_000_000, 256)
SMALL = {"size": 16, "max_episode_steps": 15} if QUICK else {}  # Quick still learns, from a smaller picture.
ENV, LEVELS = "pgenvs/LQRPixels-v0", [0, 0.05, 0.1, 0.2, 0.4, 0.8]
agent = ARS(gym.make(ENV, **SMALL), seed=0, policy=Policy(components=6 if QUICK else 12)).learn(STEPS)

_, panels = plt.subplot_mosaic(
    [["gap", "gap", "lighting"], ["gap", "gap", "fog"]], figsize=(8, 4.5), layout="constrained"
)
for factor in ("lighting", "fog"):
    envs = [gym.make(ENV, **SMALL, **{factor: level}) for level in LEVELS]
    gaps = [
        pgenvs.optimality_gap(env, agent, episodes=EPISODES, steps=envs[0].spec.max_episode_steps).gap for env in envs
    ]
    print(factor, {level: f"{gap:.3g}" for level, gap in zip(LEVELS, gaps, strict=True)})
    panels["gap"].semilogy(LEVELS, gaps, "o-", label=factor)
    panels[factor].imshow(envs[-1].reset(seed=1)[0][..., 0], cmap="gray", vmin=0, vmax=255)
    panels[factor].set(title=f"{factor} {LEVELS[-1]}", xticks=[], yticks=[])
panels["gap"].set(xlabel="strength", ylabel="gap to the optimum")
panels["gap"].legend()
plt.savefig("pixels.png")
