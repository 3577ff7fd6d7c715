"""The `pgenvs` command. Heavy imports wait until a subcommand needs them, so that --help is quick."""

import contextlib
import io
import os
import sys
import tomllib
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import tyro

_LQR = "pgenvs/LQR-v0"


def _pairs(flag: str, items: Sequence[str]) -> dict[str, Any]:
    """Read KEY=VALUE. A value is TOML if it can be, and else text."""
    pairs: dict[str, Any] = {}
    for item in items:
        key, equals, text = item.partition("=")
        if not equals:
            raise ValueError(f"{flag} takes KEY=VALUE; got {item!r}.")
        pairs[key] = text
        with contextlib.suppress(tomllib.TOMLDecodeError):
            pairs[key] = tomllib.loads(f"value = {text.lower() if text in ('True', 'False') else text}")["value"]
    return pairs


def _env(name: str, plant: str | None, dt: float | None, time: str | None, options: Sequence[str]) -> dict[str, Any]:
    given = {key: value for key, value in (("plant", plant), ("dt", dt), ("time", time)) if value is not None}
    return {"id": name, **given, **_pairs("--env-set", options)}


def compare(
    study: tyro.conf.Positional[Path | None] = None,
    suite: str | None = None,
    envs: tuple[str, ...] = (),
    agents: tuple[str, ...] = (),
    seeds: int | None = None,
    steps: float | None = None,
    target: float | None = None,
    plant: str | None = None,
    dt: float | None = None,
    time: str | None = None,
    env_set: tuple[str, ...] = (),
    set: tuple[str, ...] = (),
    sweep: tuple[str, ...] = (),
    out: Path | None = None,
    workers: int | None = None,
    cluster: str | None = None,
) -> int:
    """Train agents over many seeds, and write a report. The same command resumes.

    Args:
        study: A TOML file with envs, agents, seeds, steps and target. Flags override it.
        suite: standard or quick: fixed envs, budgets and seeds. The first has stored baselines.
        envs: Ids. Without any: pgenvs/LQR-v0.
        agents: Names from `pgenvs list`, or module:Class. Without any: reinforce ars.
        seeds: How many; 10 if not given.
        steps: Each run's budget; 40000 if not given.
        target: The gap at which to report steps and seconds; 0.05 if not given.
        plant: A name or a file, for the linear envs.
        dt: Says that the plant file is continuous-time, and gives the sampling period.
        time: continuous or discrete, for a file that holds a loose Ts or dt.
        env_set: KEY=VALUE keywords of every env.
        set: AGENT.KEY=VALUE settings, such as ars.step_size=0.1.
        sweep: AGENT.KEY=[VALUE,VALUE]: one entry in the comparison for each value.
        out: The output folder; runs/DIGEST if not given.
        workers: Local processes; one per core if not given.
        cluster: The address of a Dask scheduler.
    """
    from pgenvs import checks

    from .compare import run_study
    from .study import listed, make_study, read_study, with_defaults

    arguments = {} if study is None else read_study(study)
    flags = {"envs": envs or None, "agents": agents or None, "seeds": seeds, "steps": steps, "target": target}
    arguments = with_defaults(arguments | {k: v for k, v in (flags | {"suite": suite}).items() if v is not None})
    shared = _env(_LQR, os.path.abspath(plant) if plant and os.path.isfile(plant) else plant, dt, time, env_set)
    del shared["id"]
    arguments["envs"] = [
        (each if isinstance(each, dict) else {"id": each}) | shared for each in listed(arguments["envs"])
    ]
    tables = arguments["agents"] = [
        each if isinstance(each, dict) else {"name": each} for each in listed(arguments["agents"])
    ]
    for flag, items in (("--set", set), ("--sweep", sweep)):
        for key, value in _pairs(flag, items).items():
            name, _, setting = key.rpartition(".")
            if not name:
                raise ValueError(f"{flag} takes AGENT.KEY=VALUE, such as ars.{key}=...")
            checks.choice(f"agent in {flag}:", name, [str(table.get("name")) for table in tables])
            for table in (table for table in tables if table.get("name") == name):
                (table if flag == "--set" else table.setdefault("sweep", {}))[setting] = value
    failed = run_study(make_study(**arguments), out, workers, cluster).failed
    if failed:
        print(
            f"{failed} runs failed. The report has their tracebacks; the same command tries them again.",
            file=sys.stderr,
        )
    return int(failed > 0)


def report(folder: tyro.conf.Positional[Path], target: float | None = None) -> None:
    """Rebuild the tables, figures and page of a stored study, without training.

    Args:
        folder: What `pgenvs compare` wrote, in this release or an earlier one.
        target: The gap at which to report steps and seconds; the study's own if not given.
    """
    from .report import report

    report(folder, target=target)


def train(
    env: str = _LQR,
    agent: str = "ars",
    steps: float = 40_000,
    seed: int = 0,
    plant: str | None = None,
    dt: float | None = None,
    time: str | None = None,
    env_set: tuple[str, ...] = (),
    set: tuple[str, ...] = (),
    out: Path = Path("agent.npz"),
    overwrite: bool = False,
) -> None:
    """Train one agent, and save it.

    Args:
        env: An id.
        agent: A name from `pgenvs list`, or module:Class.
        steps: The budget.
        seed: Fixes the run.
        plant: A name or a file, for the linear envs.
        dt: Says that the plant file is continuous-time, and gives the sampling period.
        time: continuous or discrete, for a file that holds a loose Ts or dt.
        env_set: KEY=VALUE keywords of the env.
        set: KEY=VALUE settings of the agent.
        out: The file to write.
        overwrite: Replace it if it exists.
    """
    from .commands import train_and_save
    from .study import make_study

    if out.is_dir() or (out.exists() and not overwrite):
        raise ValueError(f"{out} exists. Choose another --out file, or add --overwrite.")
    budget: Any = steps
    train_and_save(
        make_study(_env(env, plant, dt, time, env_set), {"name": agent, **_pairs("--set", set)}, [seed], budget, 0.05),
        out,
    )


def play(
    agent: tyro.conf.Positional[Path],
    gif: Path | None = None,
    plot: Path | None = None,
    env: str | None = None,
    env_set: tuple[str, ...] = (),
    seed: int = 0,
    episodes: int = 1,
    agent_class: str | None = None,
) -> None:
    """Show a saved agent in a window, or write a GIF or a plot.

    Args:
        agent: The file that `pgenvs train` wrote.
        gif: Write this file instead of opening a window.
        plot: Draw the first episode's states, outputs and inputs in this file, beside the best controller's.
        env: An id to use instead of the env that the agent was trained on.
        env_set: KEY=VALUE keywords of that env.
        seed: Of the first episode.
        episodes: How many.
        agent_class: module:Class, if the file holds an agent of your own.
    """
    from pgenvs import checks

    from .. import registry
    from . import commands
    from .study import choose_env

    if env_set and env is None:
        raise ValueError("--env-set needs --env.")
    if gif is not None and gif.suffix.lower() != ".gif":
        raise ValueError(f"--gif must end in .gif; got {gif}.")
    if agent_class is not None:
        registry.agent_class(agent_class)  # Once it is imported, `load` finds it.
    choice = None if env is None else choose_env(_env(env, None, None, None, env_set))
    commands.play(
        agent, choice, gif, _figure_file(plot), checks.count("--seed", seed, 0), checks.count("--episodes", episodes)
    )


def _figure_file(path: Path | None) -> Path | None:
    if path is not None and path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ValueError(f"--plot must end in .png, .pdf or .svg; got {path}.")
    return path


def solve(
    plant: tyro.conf.Positional[str],
    dt: float | None = None,
    time: str | None = None,
    gamma: float | None = None,
    env_set: tuple[str, ...] = (),
    hinf_bound: float | None = None,
    plot: Path | None = None,
) -> None:
    """Print a linear plant's optimal gain and cost, closed-loop poles, margins and open-loop cost.

    Args:
        plant: A name from `pgenvs list`, or a .mat, .npz or .json file.
        dt: Says that the file is continuous-time, and gives the sampling period.
        time: continuous or discrete, for a file that holds a loose Ts or dt.
        gamma: The discount per step.
        env_set: KEY=VALUE keywords that change the plant or pose a problem, such as track=[0] or delay=2.
        hinf_bound: Find the best gain whose H∞ norm is below this.
        plot: Draw an episode's states, outputs and inputs in this file.
    """
    import gymnasium as gym

    from pgenvs import load_plant

    from . import commands
    from .responses import plot_responses

    plot, options = _figure_file(plot), _pairs("--env-set", env_set)
    given: Any = {name: value for name, value in {"dt": dt, "time": time, "gamma": gamma}.items() if value is not None}
    steps = options.pop("max_episode_steps", None) if plot else None
    found = load_plant(plant, **options | given)
    if dt is None and time is None and Path(plant).is_file():
        print("Taken as discrete-time. For a continuous-time file, give --dt.")
    best = commands.show_solution(found, hinf_bound)
    if plot is not None:
        env = gym.make("pgenvs/LQG-v0", plant=found, max_episode_steps=steps or found.horizon)
        commands.save_figure(plot_responses(env, {} if hinf_bound is None else {"bounded": best}), plot)


def audit(
    plant: str | None = None,
    dt: float | None = None,
    time: str | None = None,
    action_std: float | None = None,
    horizon: int = 20,
    calls: int = 100,
    seed: int = 0,
    out: Path = Path("runs/audit.png"),
) -> None:
    """Rank the built-in gradient estimators by their error per sample.

    Args:
        plant: A name or a file; that of LQR-v0 if not given.
        dt: Says that the plant file is continuous-time, and gives the sampling period.
        time: continuous or discrete, for a file that holds a loose Ts or dt.
        action_std: The exploration noise; a tenth of the action bound if not given.
        horizon: Steps per episode.
        calls: The most calls per estimator, of 4,096 episodes each.
        seed: Fixes the result.
        out: The figure, as .png or .pdf.
    """
    from pgenvs import checks

    from .ranking import rank_estimators, show_ranking

    checks.choice("figure type", out.suffix, (".png", ".pdf"))
    show_ranking(rank_estimators(gym.make(_LQR, plant=plant, dt=dt, time=time), action_std, horizon, calls, seed), out)


def audit_learner(
    train: tyro.conf.Positional[str],
    seed: int = 0,
    most_steps: float = 200_000,
    minutes: float = 15.0,
    workers: int | None = None,
) -> int:
    """Train your learner on probes with known answers, and name its bug. The status is 1 unless it passes.

    Args:
        train: module:function, where function(env_id, *, steps, gamma, seed) returns a trained policy.
        seed: Of the seeds that it gets.
        most_steps: The largest budget.
        minutes: After so long, no further round of training starts.
        workers: Local processes; one per core if not given.
    """
    from pgenvs import audit_learner

    from ..registry import imported

    budget: Any = most_steps
    function = imported(train, "learner", "function")
    return int(not audit_learner(function, seed=seed, most_steps=budget, minutes=minutes, workers=workers))


def catalogue() -> None:
    """List the environments, plants and agents."""
    from .commands import show_catalogue

    show_catalogue()


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return 0, or 1 if a run failed, or 2 after a user's mistake."""
    commands: dict[str, Any] = {
        "compare": compare,
        "report": report,
        "train": train,
        "play": play,
        "solve": solve,
        "audit": audit,
        "audit-learner": audit_learner,
        "list": catalogue,
    }
    if isinstance(sys.stdout, io.TextIOWrapper):  # Tables hold symbols that not every console has.
        sys.stdout.reconfigure(errors="replace")
    warnings.formatwarning = lambda message, *_: f"pgenvs: {message}\n"
    try:
        status = tyro.extras.subcommand_cli_from_dict(
            commands, prog="pgenvs", description="The RL benchmark that knows the right answer.", args=arguments
        )
    except (ValueError, ImportError, OSError, gym.error.Error) as error:
        print(f"pgenvs: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("pgenvs: interrupted. A comparison resumes with the same command.", file=sys.stderr)
        return 130
    return int(status or 0)
