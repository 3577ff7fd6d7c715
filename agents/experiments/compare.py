"""`compare`: run a study, resume it if it was interrupted, and report."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import joblib
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from pgenvs import checks

from .folder import Folder
from .report import Comparison, last_line, write_report
from .study import Study, make_study, with_defaults
from .workers import Job, check_cluster, pack, run_jobs


def compare(
    envs: Any = None,
    agents: Any = None,
    *,
    seeds: Any = None,
    steps: int | None = None,
    target: float = 0.05,
    suite: str | None = None,
    out: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    quiet: bool = False,
) -> Comparison:
    """Train every agent on every env with every seed, print a table, and write a report.

    Args:
        envs: Each is an id, an env from `gym.make`, a function that makes one, or a dict with "id", "label",
            "steps" and the keywords of `gym.make`. By default LQR-v0.
        agents: Each is a name, "module:Class", a class, or a dict with "name", "label", settings, and
            lists of settings under "sweep". By default REINFORCE and ARS.
        seeds: How many, or a list; 10 by default.
        steps: Each run's budget; 40,000 by default.
        target: The gap at which to report steps and seconds.
        suite: "standard" or "quick": its envs, budgets and seeds, with any stored baselines beside the agents.
        out: The folder. Finished runs found there are kept. By default it is runs/<digest of the settings>.
        workers: Local processes; one per core by default. 1 runs in this process.
        cluster: The address of a Dask scheduler, to use instead.
        quiet: Print nothing.
    """
    given = {"envs": envs, "agents": agents, "seeds": seeds, "steps": steps, "target": target, "suite": suite}
    return run_study(make_study(**with_defaults(given)), out, workers, cluster, quiet)


def run_study(
    study: Study, out: str | os.PathLike[str] | None, workers: int | None, cluster: str | None, quiet: bool = False
) -> Comparison:
    """Do the runs of a checked study that its folder lacks. Failed ones are tried again."""
    workers = checks.count("workers", joblib.cpu_count() if workers is None else workers)
    check_cluster(cluster)
    payloads = {(e, a): pack(study.envs[e], study.agents[a]) for e, a in study.groups()}
    folder = Folder.claim(None if out is None else Path(out), study)
    missing = {
        group: [seed for seed in study.seeds if (run := folder.load(group, seed)) is None or run.status == "failed"]
        for group in study.groups()
    }

    def jobs() -> Iterator[Job]:
        for group, seeds in missing.items():
            yield from (Job(group, payloads[group], seed, study.budget(*group)) for seed in seeds)

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True, quiet=quiet), disable=quiet) as progress:
        total, names = (
            len(study.seeds),
            {(e, a): f"{study.agents[a].label} on {study.envs[e].label}" for e, a in missing},
        )
        bars = {
            group: progress.add_task(names[group], total=total, completed=total - len(left))
            for group, left in missing.items()
        }
        for job, run in run_jobs(jobs(), workers, cluster) if any(missing.values()) else ():
            folder.save(job.group, job.seed, run)
            progress.advance(bars[job.group])
            if run.error:
                progress.console.out(
                    f"{names[job.group]}, seed {job.seed}, failed: {last_line(run.error)}", highlight=False
                )
    return write_report(folder, study.envs, quiet)
