"""Measure how well the agents learn with their default settings.

python benchmarks/learning.py [SECTION ...]

Seeds count from 0 here. The defaults were tuned on seeds from 100.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import plants
import torch
from joblib import Parallel, delayed
from pgenvs.agents import ARS, compare, make_agent
from pgenvs.agents.registry import AGENTS

import pgenvs

LQR, BASELINES = "pgenvs/LQR-v0", ["ppo", "sac", "a2c", "trpo"]
OURS = {"reinforce": 2_000_000, "ars": 2_000_000}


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


def gap(name, options, seed, steps, settings=None):
    torch.set_num_threads(1)
    env = gym.make(**options)
    agent = make_agent(name, env, seed=seed, **(settings or {})).learn(steps)
    try:
        return pgenvs.optimality_gap(env, agent).gap
    except pgenvs.PrecisionError:
        return np.inf


def gaps_table(plants, budgets, seeds):
    """Print the median and the worst gap of each agent on each plant, and how many seeds are within 2%."""
    for label, options in plants.items():
        cells = []
        for name, steps in budgets.items():
            gaps = np.array(Parallel(-1)(delayed(gap)(name, options, seed, steps) for seed in range(seeds)))
            cells.append(f"{name} {np.median(gaps):.2%} (worst {gaps.max():.2%}, {np.sum(gaps < 0.02)}/{seeds})")
        print(f"| {label} | {' | '.join(cells)} |", flush=True)


def catalogue():
    gaps_table(plants.CATALOGUE | plants.HARD, OURS, seeds=10)


def textbook():
    gaps_table(plants.TEXTBOOK, OURS, seeds=10)


def control():
    gaps_table(plants.CONTROL, OURS, seeds=5)


def baselines():
    gaps_table(plants.CATALOGUE | plants.HARD, {"ppo": 200_000, "sac": 50_000}, seeds=3)


def cost(name, options, seed, steps, settings=None, test_env=None):
    """Return the mean cost of 1,024 episodes after training, and the seconds that training took on one core."""
    pgenvs.set_num_threads(1)
    torch.set_num_threads(1)
    env, start = gym.make(**options), time.perf_counter()
    agent = make_agent(name, env, seed=seed, **(settings or {})).learn(steps)
    seconds = time.perf_counter() - start
    return pgenvs.rollout(test_env or env, agent, 1024, seed=0).cost.mean(), seconds


def costs_row(label, name, options, steps, seeds, **more):
    costs, seconds = np.transpose(
        Parallel(-1)(delayed(cost)(name, options, seed, steps, **more) for seed in range(seeds))
    )
    print(
        f"| {label} | {name} | {np.median(costs):.3g} | {np.sort(costs).round(2)} | {seconds.max():.0f} s at most |",
        flush=True,
    )


def nonlinear(names=("ars", "reinforce", "pathwise")):
    envs = {name: {"id": f"pgenvs/{name}-v0"} for name in ("Pendulum", "CartPole", "Quadrotor", "Push", "Arm")}
    envs["CartPole, swing-up"] = envs["CartPole"] | {"task": "swing-up"}
    for label, options in envs.items():
        env = gym.make(**options)
        print(
            f"| {label} | reference | {pgenvs.rollout(env, pgenvs.reference_controller(env), seed=0).cost.mean():.3g} |"
        )
        for name in names:
            costs_row(label, name, options, 20_000_000, seeds=5)


def pendulum():
    """With the full state the agents train on the twin of Gymnasium's Pendulum-v1, at RL Zoo's budgets."""
    for name, steps in (("ppo", 200_000), ("sac", 50_000)):
        costs_row("sensors", name, {"id": "pgenvs/Pendulum-v0"}, steps, seeds=3)
    twin = {"id": "pgenvs/Pendulum-v0", "observe": "state", "noise": 0}
    for name, steps in (("ppo", 100_000), ("sac", 20_000)):
        costs_row("full state", name, twin, steps, seeds=3)
    costs_row("full state, scored on Pendulum-v1", "ars", twin, 20_000_000, seeds=5, test_env="Pendulum-v1")


def parts():
    """Each part, on a plant that needs it: the median of 4 seeds with the defaults, and without the part."""
    linear = plants.CATALOGUE | plants.HARD | plants.TUNING
    for name, plant, steps, without in [
        ("ars", "cart and pole", 500_000, {"whiten": False}),
        ("ars", "large-transient", 500_000, {"adapt_step": False}),
        ("ars", "large-transient", 500_000, {"grow_horizon": False}),
        ("ars", "laplacian", 2_000_000, {"grow_batch": False}),
        ("ars", "laplacian", 2_000_000, {"tail_cost": False}),
        ("ars", "motor", 1_000_000, {"burn_in": 0}),
        ("ars", "sensed pendulum", 1_000_000, {"action_noise": 0}),
        ("reinforce", "batch-reactor", 200_000, {"grow_discount": False}),
        ("reinforce", "laplacian", 200_000, {"adapt_noise": False}),
        ("reinforce", "doyle, from its sensor", 500_000, {"policy": "history"}),
    ]:
        gaps = Parallel(-1)(
            delayed(gap)(name, linear[plant], seed, steps, each) for each in ({}, without) for seed in range(4)
        )
        print(
            f"| {without} | {name}, {plant}, {steps:,} | {np.median(gaps[:4]):.2%} | {np.median(gaps[4:]):.2%} |",
            flush=True,
        )
    for name, env, steps, without in [
        ("ars", {"id": "pgenvs/CartPole-v0"}, 20_000_000, {"grow_horizon": {"ramp": 0}}),
        ("ars", {"id": "pgenvs/Push-v0"}, 10_000_000, {"step_size": 0.3}),
        ("reinforce", {"id": "pgenvs/Pendulum-v0"}, 5_000_000, {"critic": "quadratic"}),
        ("ars", {"id": "pgenvs/CartPole-v0", "task": "swing-up"}, 20_000_000, {"boost": 1}),
    ]:
        for settings in ({}, without):
            costs_row(f"{env} {steps:,} {settings}", name, env, steps, seeds=4, settings=settings)


def pixel_score(name, options):
    env, start = gym.make(f"pgenvs/{name}-v0", **options), time.perf_counter()
    agent = ARS(env, seed=0).learn(3_000_000)
    return f"{name} {options}: {time.perf_counter() - start:.0f} s, score {pgenvs.score(env, agent):.3f}"


def pixels():
    cases = [("LQRPixels", {}), ("PendulumPixels", {"task": "balance"})]
    print(*Parallel(-1)(delayed(pixel_score)(*case) for case in cases), sep="\n")


SECTIONS = {
    f.__name__: f
    for f in (
        default_plant,
        every_agent,
        random_plants,
        laplacian,
        catalogue,
        textbook,
        control,
        baselines,
        nonlinear,
        pendulum,
        parts,
        pixels,
    )
}

if __name__ == "__main__":
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
