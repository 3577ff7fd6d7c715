"""Split a kernel's work over the cores.

Numba's own `parallel=True` kills forked workers and resets torch's thread count, so kernels release the
GIL and run on plain threads.
"""

import contextlib
import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from threadpoolctl import ThreadpoolController

from ..checks import count

# Waking a thread takes about 50 µs, so shorter work stays on the caller's.
_WORTH_A_THREAD_NS = 200_000
# Work that may take longer than this runs wholly on other threads, since compiled code does not hear signals.
_WORTH_LISTENING_NS = 20_000_000

_threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def set_num_threads(threads: int) -> int:
    """Set how many threads large batches use, and return the previous number. Results do not change."""
    global _threads
    previous, _threads = _threads, count("threads", threads)
    return previous


@functools.cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """A forked child inherits no threads, so each process has its own pool."""
    return ThreadPoolExecutor(threads, "pgenvs")


@functools.cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def split(
    function: Callable[..., int], items: int, nanoseconds: float, *arguments: Any, blas: bool = False, stop: Any = None
) -> int:
    """Run `function(first, last, *arguments)` over `range(items)`, and return its largest status.

    Args:
        function: A kernel.
        items: How many independent pieces of work there are.
        nanoseconds: A rough estimate of the time that all of them take.
        arguments: Passed on.
        blas: Whether BLAS would start threads of its own, which would fight with ours.
        stop: An array that the kernel watches. Long work then leaves the caller free to hear Ctrl-C, and sets it.
    """
    listening = stop is not None and nanoseconds > _WORTH_LISTENING_NS
    if items == 1 and not listening:
        return function(0, 1, *arguments)
    pieces = max(min(items, int(nanoseconds // (_WORTH_A_THREAD_NS / 2))), 1)
    helpers = min(_threads, pieces) - (not listening)
    with _libraries().limit(limits=1) if blas and items > 1 else contextlib.nullcontext():
        if helpers < 1:
            return function(0, items, *arguments)
        # Each thread takes the next piece when it is free, so that a slow core does not hold up the rest.
        pieces = min(pieces, 4 * _threads)
        spans = iter([(items * k // pieces, items * (k + 1) // pieces) for k in range(pieces)])

        def work() -> int:
            return max((function(*span, *arguments) for span in spans), default=0, key=abs)

        futures = [_pool(os.getpid(), _threads).submit(work) for _ in range(helpers)]
        try:
            return max(0 if listening else work(), *(future.result() for future in futures), key=abs)
        except BaseException:
            if stop is not None:
                stop[0] = 1
            wait(futures)
            raise
