"""What the subcommands other than `compare` and `audit` do."""

import contextlib
import inspect
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pgenvs.oracles.controllers import TimeVaryingGain
from pgenvs.oracles.oracle import Oracle
from pgenvs.oracles.riccati import NoOptimumError
from pgenvs.plants.catalogue import CATALOGUE
from pgenvs.registry import ENVIRONMENTS

from .. import storage
from ..registry import AGENTS, load
from ..saving import saved_env
from . import tables
from .figures import encoded
from .responses import plot_responses
from .run import MARGIN_STATES, Run, has_quick_margins, train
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


def show_solution(plant: Any, hinf_bound: float | None = None) -> Any:
    """Print the optimum of state feedback, and of output feedback if the plant has a sensor. Return the last one."""
    oracle = Oracle(plant)
    print(plant)
    if hinf_bound is not None or oracle.against != "optimum":
        return _show_optimum(oracle, "best known" if oracle.against != "optimum" else "within the bound", hinf_bound)
    best = _show_optimum(Oracle(plant.with_full_state()), "state feedback")
    print(f"open-loop cost = {oracle.evaluate(np.zeros((plant.inputs, plant.outputs))).C_K:.10g}")
    if not plant.sees_state:
        print("\nFrom the sensors, with a Kalman filter:")
        if (best := _show_optimum(oracle, "output feedback")) is not None:
            print(f"Kalman gain =\n{oracle.kalman.filter_gain[-1]}")
    elif plant.states <= MARGIN_STATES and best is not None and not plant.signals:
        print(f"least H∞ norm of any gain = {oracle.least_hinf_norm()[0]:.7g}")
    return best


def _show_optimum(oracle: Oracle, kind: str, hinf_bound: float | None = None) -> Any:
    """Print the least cost and what has it, and return that, if anything does."""
    try:
        best = oracle.optimum(hinf_bound=hinf_bound)
    except NoOptimumError as error:
        if oracle.against != "optimum" or hinf_bound is not None:
            raise
        print(error)
        with contextlib.suppress(NoOptimumError):
            print(f"Stable loops approach C* = {oracle.optimal_cost():.10g} ({oracle.plant.criterion} cost, {kind})")
        return None
    print(f"C* = {best.C_K:.10g} ({best.criterion} cost, {kind})")
    K, seen = best.K, "x" if oracle.plant.sees_state else "y"
    if best.C_each is not None:
        print(f"on the worst plant, plant[{best.C_each.argmax()}]: {best.C_worst:.10g}")
    if isinstance(K, np.ndarray):
        print(f"K* (u = -K {seen}) =\n{K}")
    if isinstance(K, TimeVaryingGain):
        print("It varies with time" + (f". At step 0, K* (u = -K x) =\n{K[0]}" if seen == "x" else "."))
        return K
    print(f"closed-loop poles = {np.real_if_close(oracle.poles(K))}")
    if has_quick_margins(oracle):
        print(oracle.margins(K))
    return K


def save_figure(figure: Any, path: Path) -> None:
    """Write a figure."""
    with storage.atomic(path) as file:
        file.write(encoded(figure, path.suffix[1:].lower()))
    print(f"Saved {path}")


def train_and_save(study: Study, out: Path) -> None:
    """Train a study's one agent, and save it."""
    if len(study.agents) > 1 or not hasattr(study.agents[0].kind, "save"):
        raise ValueError("pgenvs train needs one value per setting, and an agent with a save method.")
    out.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=out.parent).close()  # Find out now if the folder cannot be written.
    run = Run()
    agents: list[Any] = []
    try:
        steps = study.budget(0, 0)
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


def play(path: Path, env: Any, gif: Path | None, plot: Path | None, seed: int, episodes: int) -> None:
    """Run a saved agent in a window, or into a GIF or a plot."""
    mode = {"render_mode": "human" if gif is None and plot is None else "rgb_array"}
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
    if plot is not None:
        save_figure(plot_responses(env, {"learnt": agent}, seed=seed), plot)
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
