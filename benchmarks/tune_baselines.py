"""Random search over the SB3 baselines' settings, for the gap on LQR-v0 after 40,000 steps.

    python benchmarks/tune_baselines.py PPO 60

The best few are run again on fresh seeds, and printed in the form that agents/tuned.py holds.
"""

import sys
import time

import gymnasium as gym
import numpy as np
import pgenvs.agents
from joblib import Parallel, delayed

import pgenvs

ON_POLICY = {
    "gamma": [0.9, 0.95, 0.98],
    "gae_lambda": [0.3, 0.6, 0.9, 0.95],
    "log_std_init": [-3, -2.5, -2],
    "net_arch": [{"pi": [], "vf": [64, 64]}, {"pi": [], "vf": [128, 128]}],
    "activation": ["ReLU", "SiLU"],
}
SPACES = {
    "PPO": ON_POLICY
    | {
        "n_steps": [25, 50, 100],
        "batch_size": [100, 200, 400],
        "n_epochs": [3, 5, 10],
        "learning_rate": [2e-4, 3e-4, 5e-4, 1e-3],
        "max_grad_norm": [0.5, 5.0],
        "anneal": [True, False],
    },
    "A2C": ON_POLICY
    | {
        "n_steps": [2, 5, 10],
        "learning_rate": [3e-4, 1e-3, 3e-3],
        "normalize_advantage": [True, False],
        "use_rms_prop": [True, False],
        "anneal": [True, False],
    },
    "TRPO": ON_POLICY
    | {
        "n_steps": [25, 50, 100],
        "batch_size": [100, 200],
        "learning_rate": [1e-3, 3e-3, 1e-2],
        "target_kl": [0.001, 0.003, 0.01],
    },
    "SAC": {
        "gamma": [0.9, 0.95, 0.98],
        "learning_rate": [1e-3, 2e-3, 4e-3],
        "batch_size": [128, 256],
        "tau": [0.1, 0.2, 0.5],
        "ent_coef": [1e-5, 1e-4, 1e-3, 3e-3],
        "net_arch": [{"pi": [], "qf": [64, 64]}],
        "activation": ["SiLU", "GELU"],
        "gradient_steps": [1, 2],
        "learning_starts": [320, 1600],
        "anneal": [True, False],
    },
}
POLICY_KEYS = ("log_std_init", "net_arch")


def trial(name, settings, seed):
    import torch
    from pgenvs.agents import tuned

    torch.set_num_threads(1)
    tuned.LINEAR[name] = {"num_envs": 16} | settings
    env, start = gym.make("pgenvs/LQR-v0"), time.perf_counter()
    agent = getattr(pgenvs.agents, name)(env, seed=seed).learn(40_000)
    return pgenvs.optimality_gap(env, agent).gap, time.perf_counter() - start


def draw(space, rng):
    settings = {key: values[rng.integers(len(values))] for key, values in space.items()}
    settings["policy_kwargs"] = {key: settings.pop(key) for key in POLICY_KEYS if key in settings}
    return settings


def rank(name, candidates, seeds):
    results = Parallel(-1)(delayed(trial)(name, settings, seed) for settings in candidates for seed in seeds)
    medians = np.median(np.reshape(results, (len(candidates), len(seeds), 2)), axis=1)
    return sorted(zip(medians.tolist(), candidates, strict=True), key=lambda pair: pair[0])


def main(name, trials):
    rng = np.random.default_rng(0)
    first = rank(name, [draw(SPACES[name], rng) for _ in range(trials)], [100])
    for (gap, seconds), settings in rank(name, [settings for _, settings in first[:4]], [101, 102, 103]):
        print(f"{name}: median gap {gap:.2%} in {seconds:.0f} s with {settings}")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
