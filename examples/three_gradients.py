"""Likelihood-ratio, zeroth-order and pathwise gradients beside the truth, on a smooth plant and with contact."""

import sys

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
import torch

import pgenvs

QUICK = "--quick" in sys.argv
EPISODES, REPEATS, STD, DELTA = 256, 3 if QUICK else 100, 0.2, 0.1
HORIZONS = (5, 10) if QUICK else (10, 20, 40, 80)


def likelihood_ratio(env, K, steps, rng):
    out = pgenvs.rollout(env, K, EPISODES, seed=rng.integers(2**32), action_std=STD, horizon=steps, record=True)
    to_go = np.cumsum(out.costs[:, ::-1], axis=1)[:, ::-1]
    return (
        -np.einsum("et,eti,etj->ij", to_go - to_go.mean(axis=0), out.exploration, out.observations) / STD**2 / EPISODES
    )


def zeroth_order(env, K, steps, rng):
    v, seed = rng.standard_normal((EPISODES // 2, *K.shape)), rng.integers(2**32)
    ahead, behind = (
        pgenvs.rollout(env, K + s * DELTA * v, seed=seed, action_std=STD, horizon=steps).cost for s in (1, -1)
    )
    return np.tensordot(ahead - behind, v, 1) / (DELTA * EPISODES)


def pathwise(env, K, steps, rng):
    envs, gain = pgenvs.TorchEnv(env.spec, EPISODES), torch.tensor(K, requires_grad=True)
    y, cost = envs.reset(seed=rng.integers(2**32))[0], 0
    for _ in range(steps):
        y, rewards, *_ = envs.step(-y @ gain.T + torch.tensor(rng.normal(0, STD, envs.action_space.shape)))
        cost = cost - rewards.mean()
    cost.backward()
    return gain.grad.numpy()


problems = {
    "Pendulum, balancing": (gym.make("pgenvs/Pendulum-v0", task="balance", observe="state"), [[0.0, 15, 1]]),
    # The finger is drawn to the puck, and pushes with a little less force than static friction holds.
    "Push": (gym.make("pgenvs/Push-v0"), [[5.0, 0, -5, 0], [0, 5, 0, -5]]),
}
figure, panels = plt.subplots(2, 2, figsize=(9, 6), sharex=True, sharey="row", layout="constrained")
for (top, bottom), (title, (env, K)) in zip(panels.T, problems.items(), strict=True):
    K, rng = np.array(K), np.random.default_rng(0)
    options = {"episodes": 256 if QUICK else 16_384, "action_std": STD}
    truths = [pgenvs.reference_gradient(env, K, horizon=steps, **options) for steps in HORIZONS]
    print(title, "- the truth is from:", ", ".join(truth.method for truth in truths))
    for estimator in (likelihood_ratio, zeroth_order, pathwise):
        misses = np.array([
            [(estimator(env, K, steps, rng) - truth.grad).ravel() / np.linalg.norm(truth.grad) for _ in range(REPEATS)]
            for steps, truth in zip(HORIZONS, truths, strict=True)
        ])  # fmt: skip
        top.loglog(HORIZONS, np.sqrt(misses.var(axis=1).sum(axis=1)), "o-", label=estimator.__name__.replace("_", " "))
        bottom.loglog(HORIZONS, np.linalg.norm(misses.mean(axis=1), axis=1), "o-")
    top.set_title(title)
    bottom.set_xlabel("steps per episode")
    bottom.set_xticks(HORIZONS, HORIZONS)
    bottom.set_xticks([], minor=True)
panels[0, 0].set_ylabel(f"noise of {EPISODES} episodes")
panels[1, 0].set_ylabel(f"error of {EPISODES * REPEATS:,} episodes")
figure.suptitle("As shares of the true gradient's length. With contact the pathwise estimate is quiet, and wrong.")
figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
figure.savefig("three_gradients.png")
