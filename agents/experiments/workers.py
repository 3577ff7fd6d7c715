"""Where jobs run: in this process, on the local cores, or on a Dask cluster."""

import importlib.util
import itertools
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, NamedTuple

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from pgenvs.shipping import ONE_THREAD, with_own_code

from .run import Run, execute
from .study import AgentChoice, EnvChoice


class Job(NamedTuple):
    """A run to do, and the (env, agent) indices that it belongs to."""

    group: tuple[int, int]
    payload: bytes
    seed: int
    steps: int


def pack(env: EnvChoice, agent: AgentChoice) -> bytes:
    """Serialise an env and an agent with the user's own code inside, since workers may not have its files."""
    options = getattr(env.source, "kwargs", {}) | env.options
    parts = [env.source, agent.kind, *options.values(), *agent.settings.values()]
    return with_own_code((env, agent, uuid.uuid4()), parts)  # Workers cache by payload, within a study.


def _as_finished(
    executor: Any, jobs: Iterator[Job], window: int, running: dict[Future[Run], Job]
) -> Iterator[tuple[Job, Run]]:
    """Keep `window` jobs in flight, so that memory does not grow with their number."""
    while True:
        for job in itertools.islice(jobs, window - len(running)):
            waiting: Future[Run] = Future()
            running[waiting] = job  # If submitting fails, the job is still on record.
            running[executor.submit(execute, *job[1:])] = running[waiting]
            del running[waiting]
        if not running:
            return
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            error = future.exception()
            if isinstance(error, BrokenProcessPool):
                raise error
            yield running.pop(future), future.result() if error is None else _lost(error)


def _lost(error: BaseException) -> Run:
    return Run(
        status="failed",
        error=f"{type(error).__name__}: the worker died or could not do the job. {' '.join(str(error).split())}",
    )


def _local(jobs: Iterator[Job], workers: int, window: int) -> Iterator[tuple[Job, Run]]:
    while True:
        running: dict[Future[Run], Job] = {}
        executor = ProcessPoolExecutor(workers, timeout=20, env=ONE_THREAD)
        try:
            yield from _as_finished(executor, jobs, window, running)
            return
        except BrokenProcessPool as error:
            # One crash takes down the pool. Running each of its jobs alone shows which was at fault.
            for job in running.values():
                yield from [(job, _lost(error))] if window == 1 else _local(iter([job]), 1, 1)
        finally:
            executor.shutdown(kill_workers=True)


def _cluster(jobs: Iterator[Job], address: str) -> Iterator[tuple[Job, Run]]:
    from distributed import Client

    with Client(address, timeout=20, set_as_default=False) as client:
        yield from _as_finished(client.get_executor(pure=False), jobs, 1024, {})


def check_cluster(cluster: str | None) -> None:
    """Say what to install for a cluster."""
    if cluster is not None and importlib.util.find_spec("distributed") is None:
        raise ImportError('A cluster needs Dask. In the pgenvs checkout, run: pip install ".[cluster]"')


def run_jobs(jobs: Iterable[Job], workers: int, cluster: str | None) -> Iterator[tuple[Job, Run]]:
    """Yield each job with its result, as it finishes."""
    if cluster is not None:
        return _cluster(iter(jobs), cluster)
    if workers == 1:
        return ((job, execute(*job[1:])) for job in jobs)
    return _local(iter(jobs), workers, 2 * workers)
