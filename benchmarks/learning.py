"""Measure how well the agents learn with their default settings.

python benchmarks/learning.py [SECTION ...]
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from joblib import Parallel, delayed
from pgenvs.agents import ARS, compare, make_agent
from pgenvs.agents.registry import AGENTS

import pgenvs

LQR, BASELINES = "pgenvs/LQR-v0", ["ppo", "sac", "a2c", "trpo"]


def study(*arguments, figure=None, **options):
    with tempfile.TemporaryDirectory() as out:
        compare(*arguments, out=out, **options)
        if figure:
            shutil.copy(Path(out, "curves-1.png"), figure)


def default_plant():
    """This also draws the README's figure."""
    figure = Path(__file__).parents[1] / "docs/comparison.png"
    study(LQR, ["reinforce", "ars", *BASELINES[:2]], seeds=10, steps=40_000, target=0.01, figure=figure)
    study(LQR, BASELINES[2:], seeds=10, steps=40_000, target=0.01)


def every_agent():
    quick = ["actor-critic", "npg", "acktr", "svpg", "lspi", "identification"]
    study(LQR, quick, seeds=10, steps=100_000, target=0.01)
    study(
        LQR,
        [name for name in AGENTS if name not in [*quick, *BASELINES, "reinforce", "ars"]],
        seeds=10,
        steps=2_000_000,
        target=0.01,
    )


def random_plant_gap(name, seed):
    """2 to 10 states, 1 to 4 inputs, ρ from 0.5 to 1.05; each state's, input's and the cost's unit from 1e-3 to 1e3."""
    rng = np.random.default_rng(seed)
    n, m = rng.integers(2, 11), rng.integers(1, 5)
    A, B = rng.standard_normal((n, n)), rng.standard_normal((n, m))
    A *= rng.uniform(0.5, 1.05) / np.abs(np.linalg.eigvals(A)).max()
    x, u, c = (10 ** rng.uniform(-3, 3, size) for size in (n, m, 1))
    env = gym.make(
        LQR, A=x[:, None] * A / x, B=x[:, None] * B / u, Q=np.diag(c / x**2), R=np.diag(c / u**2), Sigma0=np.diag(x**2)
    )
    return pgenvs.optimality_gap(env, make_agent(name, env, seed=seed).learn(1_000_000)).gap


def random_plants():
    for name in ("reinforce", "ars"):
        gaps = np.array(Parallel(-1)(delayed(random_plant_gap)(name, seed) for seed in range(50)))
        print(f"{name}: within 2% on {np.sum(gaps < 0.02)} of 50 random plants; median gap {np.median(gaps):.2g}")


def laplacian():
    env, agents = {"id": LQR, "plant": "laplacian"}, [{"name": "lspi", "horizon": 20}]
    agents += [{"name": name, "horizon": 20, "action_std": 1.0} for name in ("identification", "lspi")]
    study(env, agents, seeds=100, steps=5000)


def nonlinear():
    envs = [f"pgenvs/{name}-v0" for name in ("Pendulum", "CartPole", "Quadrotor", "Push")]
    study([*envs, {"id": "pgenvs/CartPole-v0", "task": "swing-up"}], "ars", seeds=5, steps=20_000_000, target=0.1)
    env = gym.make("pgenvs/LQG-v0")
    print("LQG-v0 score", np.median([pgenvs.score(env, ARS(env, seed=seed).learn(1_000_000)) for seed in range(5)]))


def pixel_score(name, options, seed):
    env, start = gym.make(f"pgenvs/{name}-v0", **options), time.perf_counter()
    agent = ARS(env, seed=seed).learn(3_000_000)
    return time.perf_counter() - start, pgenvs.score(env, agent)


def pixels():
    for name, options in [("LQRPixels", {}), ("PendulumPixels", {"task": "balance"})]:
        seconds, scores = np.transpose(Parallel(-1)(delayed(pixel_score)(name, options, seed) for seed in range(2)))
        print(f"{name} {options}: scores {scores.round(3)}, median {np.median(seconds):.0f} s")


def gymnasium_pendulum():
    twin = gym.make("pgenvs/Pendulum-v0", observe="state", noise=0)
    for seed in range(5):
        start = time.perf_counter()
        agent = ARS(twin, seed=seed).learn(20_000_000)
        seconds, costs = time.perf_counter() - start, pgenvs.rollout("Pendulum-v1", agent, 1000, seed=0).cost
        print(
            f"seed {seed}: trained in {seconds:.1f} s; Pendulum-v1 returns {-costs.mean():.1f} ± {costs.std() / 1000**0.5:.1f}"
        )


SECTIONS = {
    f.__name__: f for f in (default_plant, every_agent, random_plants, laplacian, nonlinear, pixels, gymnasium_pendulum)
}

if __name__ == "__main__":
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
