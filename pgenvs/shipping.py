"""Running a user's code in another process: sending it there, and keeping it to one thread."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import cloudpickle
from threadpoolctl import threadpool_limits

from .fingerprint import Fingerprint, is_users_own

# The environment of a worker.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def with_own_code(value: Any, parts: list[Any]) -> bytes:
    """Serialise a value with the user's own modules that these parts of it reach, since a worker may not have them."""
    own = {getattr(part, "__module__", None) or "builtins" for part in parts} | Fingerprint(*parts).modules
    modules = [sys.modules[name] for name in own - {"__main__"} if name in sys.modules and is_users_own(name)]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        payload: bytes = cloudpickle.dumps(value)
        return payload
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Keep BLAS, and torch if it is loaded, to one thread, so that a result does not depend on where it runs."""
    torch = sys.modules.get("torch")
    before = torch and torch.get_num_threads()
    try:
        if torch:
            torch.set_num_threads(1)
        with threadpool_limits(1):
            yield
    finally:
        if torch:
            torch.set_num_threads(before)
