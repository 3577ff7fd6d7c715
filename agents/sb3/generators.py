"""SB3 draws from the global generators of Python, NumPy and torch. Here each agent gets its own."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch


def _exchange(states: tuple[Any, ...] | None) -> tuple[Any, ...]:
    before = random.getstate(), np.random.get_state(), torch.get_rng_state()  # noqa: NPY002
    if states is not None:
        random.setstate(states[0])
        np.random.set_state(states[1])  # noqa: NPY002
        torch.set_rng_state(states[2])
    return before


class Generators:
    """States of the global generators, which are in place only within `with generators.in_use()`."""

    def __init__(self) -> None:
        self._states: tuple[Any, ...] | None = None

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Swap these states with the global ones, and back afterwards. Nested, it lends the outer ones again."""
        self._states = _exchange(self._states)
        try:
            yield
        finally:
            self._states = _exchange(self._states)
