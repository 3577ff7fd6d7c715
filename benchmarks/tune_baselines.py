"""Random search around the SB3 baselines' settings, on seeds and linear plants that learning.py does not measure.

    python benchmarks/tune_baselines.py PPO linear 30

The present settings always take part. The best few are run again on fresh seeds, and printed in the form that
agents/sb3/settings.py holds.
"""

import sys

import gymnasium as gym
import numpy as np
import plants
import torch
from joblib import Parallel, delayed
from pgenvs.agents import make_agent
from pgenvs.agents.sb3 import settings

import pgenvs

TABLES = {"linear": settings.LINEAR, "network": settings.NETWORK}
ENVS = {
    "linear": [plants.TUNING[name] for name in ("random, unstable", "from rest", "sensed spring")],
    "network": [{"id": "pgenvs/Pendulum-v0"}, {"id": "pgenvs/Pendulum-v0", "observe": "state"}],
}
STEPS = {"PPO": 100_000, "A2C": 100_000, "TRPO": 100_000, "SAC": 30_000}
# Each of these that a table has is halved, kept or doubled.
SCALED = ("learning_rate", "anneal", "tau", "target_kl", "pace")
CHOICES = {"gae_lambda": [0.5, 0.7, 0.8, 0.9], "gamma": [0.9, 0.95, 0.98], "log_std_init": [-1.0, -0.3, 0.0, 0.5]}


def draw(table, rng):
    def vary(key, value):
        if isinstance(value, dict):
            return draw(value, rng)
        if key in CHOICES:
            return float(rng.choice(CHOICES[key]))
        return value * float(rng.choice([0.5, 1, 2])) if key in SCALED else value

    return {key: vary(key, value) for key, value in table.items()}


def trial(name, tuned, options, seed):
    """Return the logarithm of the cost, over the optimum's where that is known, so that every env counts the same."""
    torch.set_num_threads(1)
    env = gym.make(**options)
    agent = make_agent(name.lower(), env, seed=seed, tuned=tuned).learn(STEPS[name])
    if agent.is_linear:
        return np.log1p(min(pgenvs.optimality_gap(env, agent).gap, 100))
    return np.log(pgenvs.rollout(env, agent, seed=0).cost.mean())


def rank(name, kind, candidates, seeds):
    results = Parallel(-1)(
        delayed(trial)(name, tuned, env, seed) for tuned in candidates for env in ENVS[kind] for seed in seeds
    )
    return sorted(
        zip(np.reshape(results, (len(candidates), -1)).mean(axis=1), candidates, strict=True), key=lambda pair: pair[0]
    )


def main(name, kind, trials):
    rng, present = np.random.default_rng(0), TABLES[kind][name]
    first = rank(name, kind, [present, *(draw(present, rng) for _ in range(trials))], [100])
    for loss, tuned in rank(name, kind, [tuned for _, tuned in first[:3]], [101, 102]):
        print(f"{name}: mean log cost {loss:.3f}{' (the present ones)' * (tuned == present)} with {tuned}")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
