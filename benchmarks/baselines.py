"""Train the stored baselines of the standard suite, and print the manual's table.

    python benchmarks/baselines.py [AGENT ...]

Each agent's runs are kept under runs/baselines, so the script resumes. Seconds are not stored: they would be compared
with those of another machine.
"""

import dataclasses
import json
import sys
import time
from pathlib import Path

import gymnasium as gym
from pgenvs.agents import compare, make_agent, storage
from pgenvs.agents.experiments.folder import Folder
from pgenvs.agents.experiments.suites import SUITES, read_baselines

from pgenvs.shipping import one_thread

SUITE, MOST_SECONDS, TRIAL_SECONDS = SUITES["standard"], 600, 3


def is_quick_enough(name, problem):
    """Say whether a run would take at most ten minutes of one core, from a few seconds of it after a warm-up."""
    env = gym.make(**{key: value for key, value in problem.entry().items() if key not in ("label", "steps")})
    with one_thread():
        agent = make_agent(name, env, seed=0).learn(2000)
        steps, start = agent.num_timesteps, time.process_time()
        agent.learn(problem.steps, lambda _: time.process_time() < start + TRIAL_SECONDS)
    return (time.process_time() - start) / (agent.num_timesteps - steps) * problem.steps <= MOST_SECONDS


def thinned(run):
    """Keep a run's result, and of its curve a point whenever the steps have grown by a quarter."""
    kept = [0]
    for index, steps in enumerate(run.steps):
        if steps > 1.25 * run.steps[kept[-1]] or index == len(run.steps) - 1:
            kept.append(index)
    curve = {"steps": [run.steps[i] for i in kept], "values": [f"{run.values[i]:.5g}" for i in kept]}
    return {key: value for key, value in dataclasses.asdict(run).items() if key not in ("seconds", "gains")} | curve


def train(name):
    problems = [problem for problem in SUITE.problems if is_quick_enough(name, problem)]
    out = Path("runs/baselines", name)
    assert not compare([problem.entry() for problem in problems], name, seeds=SUITE.seeds, out=out).failed
    folder = Folder(out)
    envs = {
        label: {"help": folder.help[e][0], "runs": [thinned(folder.load((e, 0), seed)) for seed in range(SUITE.seeds)]}
        for e, label in enumerate(folder.envs)
    }
    return {"versions": folder.versions | {"platform": sys.platform}, "envs": envs}


if __name__ == "__main__":
    for name in sys.argv[1:] or ("reinforce", "ars", "ppo", "sac"):
        trained = {name: train(name)}
        content = {"suite": SUITE.stamp, "agents": read_baselines(SUITE.path, SUITE.stamp) | trained}
        SUITE.path.write_text(json.dumps(json.loads(storage.stamped("baselines", content)), separators=",:"), "utf-8")
    print((compare(suite="standard", quiet=True).folder / "table.md").read_text("utf-8"))
