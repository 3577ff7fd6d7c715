"""What the subcommands other than `compare` and `audit` do."""

import contextlib
import inspect
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pgenvs.oracles.controllers import DynamicController
from pgenvs.oracles.oracle import Oracle
from pgenvs.oracles.riccati import NoOptimumError
from pgenvs.plants.catalogue import CATALOGUE
from pgenvs.plants.linear import LinearPlant
from pgenvs.registry import ENVIRONMENTS

from .. import storage
from ..registry import AGENTS, load
from ..saving import saved_env
from . import tables
from .run import Run, train
from .study import Study


def show_catalogue() -> None:
    """Print every env, plant and agent."""
    envs = [[f"pgenvs/{name}-v0", f"pgenvs/{name}Pixels-v0", each.description] for name, each in ENVIRONMENTS.items()]
    tables.show("Environments", ["id", "through a camera", ""], envs)
    plants = []
    for name, maker in CATALOGUE.items():
        options = ",".join(f"{key}={p.default}" for key, p in inspect.signature(maker).parameters.items())
        plants.append([f"{name}:{options}".rstrip(":"), maker.__doc__ or ""])
    tables.show("Plants", ["name and options", ""], plants)
    tables.show("Agents", ["name", "class", ""], [[name, kind, text] for name, (kind, _, text) in AGENTS.items()])


def show_solution(plant: LinearPlant) -> None:
    """Print the optimum of state feedback, and of output feedback if the plant has a sensor."""
    oracle = Oracle(plant.with_full_state())
    print(plant)
    if _show_optimum(oracle, "state feedback"):
        K = oracle.optimum().K
        print(f"K* (u = -K x) =\n{K}\nclosed-loop poles = {np.real_if_close(oracle.poles(K))}")
    print(f"open-loop cost = {oracle.evaluate(0 * plant.B.T).C_K:.10g}")
    if not plant.sees_state:
        oracle = Oracle(plant)
        print("\nFrom the sensors, with a Kalman filter:")
        if _show_optimum(oracle, "output feedback"):
            print(f"Kalman gain =\n{oracle.kalman.filter_gain[-1]}")
            if isinstance(K := oracle.optimum().K, DynamicController):
                print(f"closed-loop poles = {np.real_if_close(oracle.poles(K))}")


def _show_optimum(oracle: Oracle, kind: str) -> bool:
    """Print the least cost, and say whether a controller has it."""
    try:
        print(f"C* = {oracle.optimum().C_K:.10g} ({oracle.plant.criterion} cost, {kind})")
    except NoOptimumError as error:
        print(error)
        with contextlib.suppress(NoOptimumError):
            print(f"Stable loops approach C* = {oracle.optimal_cost():.10g} ({oracle.plant.criterion} cost, {kind})")
    return oracle.has_optimum


def train_and_save(study: Study, out: Path) -> None:
    """Train a study's one agent, and save it."""
    if len(study.agents) > 1 or not hasattr(study.agents[0].kind, "save"):
        raise ValueError("pgenvs train needs one value per setting, and an agent with a save method.")
    out.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=out.parent).close()  # Find out now if the folder cannot be written.
    run = Run()
    agents: list[Any] = []
    try:
        steps = study.budget(0)
        train(study.envs[0], study.agents[0], study.seeds[0], steps, run, within_budget=False, created=agents.append)
    except BaseException:  # Ctrl-C, or an env that fails. What was learnt until then is kept.
        if agents and getattr(agents[0], "num_timesteps", None) != 0:
            agents[0].save(out)
            print(f"Training stopped early. Saved what was learnt in {out}")
        raise
    agents[0].save(out)
    result = f"gap {run.values[-1]:.4g} (against: {run.against}), " * (run.metric == "gap")
    spent = f"{run.steps[-1]:,} steps and {run.seconds[-1]:.3g} s"
    print(f"{result}return {run.episode_return:.4g} after {spent}. Saved {out}")
    if run.status == "diverged":
        print(f"The policy does not stabilise the plant. {run.advice}")


def play(path: Path, env: Any, gif: Path | None, seed: int, episodes: int) -> None:
    """Run a saved agent in a window, or into a GIF."""
    mode = {"render_mode": "human" if gif is None else "rgb_array"}
    env = saved_env(storage.read_agent(path)[0].get("env"), path, **mode) if env is None else env.make(**mode)
    agent, frames = load(path, env), []
    for episode in range(episodes):
        observation, state, total, done = env.reset(seed=seed + episode)[0], None, 0.0, False
        for _ in range(env.spec.max_episode_steps or 1000):
            action, state = agent.predict(observation, state, deterministic=True)
            observation, reward, terminated, truncated, _ = env.step(action)
            total, done = total + reward, terminated or truncated
            if gif is not None:
                frames.append(Image.fromarray(env.render()).quantize())
            if done:
                break
        print(f"episode {episode + 1}: return {total:.6g}")
    env.close()
    if gif is not None:
        with storage.atomic(gif) as file:
            frames[0].save(
                file,
                "GIF",
                save_all=True,
                append_images=frames[1:],
                duration=1000 / env.metadata.get("render_fps", 20),
                loop=0,
            )
        print(f"Saved {gif}")
