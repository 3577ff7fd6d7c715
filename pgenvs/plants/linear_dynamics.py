"""The compiled form of a linear plant, or of a set of them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..checks import Array
from ..kernels import linear, uncertain
from ..kernels.blas import compress
from .base import Dynamics, Start, root

# From so many states and inputs on, BLAS starts threads of its own.
_BLAS_THREADS = 41
# A lane keeps a copy of up to so many entries of its own plant.
_MOST_COPIED = 256
# For each block function: its matrices, and its form and data when they differ between plants.
_FORMS: dict[Any, tuple[Any, Any, Any]] = {
    linear.step: (linear.StepMatrices, uncertain.step, uncertain.StepTerms),
    linear.step_back: (linear.StepBackMatrices, uncertain.step_back, uncertain.StepBackTerms),
    linear.sense: (linear.SensorMatrices, uncertain.sense, uncertain.SensorTerms),
    linear.sense_back: (linear.SensorMatrices, uncertain.sense_back, uncertain.SensorTerms),
}


def _kernel(
    function: Callable[..., int], stacks: Sequence[Array], derivative: Any = None, copied: Any = None
) -> linear.Kernel:
    """Return a block function, given each of its matrices as a stack over the plants.

    As far as there is room, the rows of values that differ are added to the list `copied`, for lanes to keep.
    """
    matrices, by_plant, terms = _FORMS[function]
    shared, differing = zip(*map(uncertain.Terms.split, stacks), strict=True)
    kernel = linear.Kernel(function, matrices(*map(compress, shared)), derivative)
    if not any(len(each.rows) for each in differing):
        return kernel
    placed = []
    for each in differing:
        fits = copied is not None and len(copied) + len(each.rows) <= _MOST_COPIED
        placed.append(each._replace(first=1 + len(copied)) if fits else each)
        if fits:
            copied += list(each.values)
    return linear.Kernel(by_plant, terms(kernel.entry, *placed), derivative)


def linear_dynamics(plants: Sequence[Any]) -> Dynamics:
    """Compile `LinearPlant`s that have the same sizes and horizon. Each episode draws one of them."""
    first, count = plants[0], len(plants)
    n, m = first.B.shape
    A, B, C, Q, R, N, Qf = (np.stack([getattr(plant, name) for plant in plants]) for name in (*"ABCQRN", "Qf"))
    noisy_sensors = any(plant.V.any() for plant in plants)
    noise = np.stack([root(np.block([[p.W, p.S], [p.S.T, p.V]]) if noisy_sensors else p.W) for p in plants])
    noise = noise[..., noise.any(axis=(0, 1))]
    step_back = _kernel(linear.step_back, (A.mT, B.mT, 2 * Q, 2 * N, 2 * N.mT, 2 * R))
    sense, copied = None, list[Array]()
    step = _kernel(linear.step, (A, B, noise[:, :n], Q, R, 2 * N.mT), step_back, copied)
    if not all(plant.sees_state for plant in plants):
        sense = _kernel(linear.sense, (C, noise[:, n:]), _kernel(linear.sense_back, (C.mT, noise[:, :0])), copied)
    own_starts = any(np.any(p.x0_mean != first.x0_mean) or np.any(p.Sigma0 != first.Sigma0) for p in plants[1:])
    return Dynamics(
        step=step,
        sense=sense,
        start=Start(mean=first.x0_mean, factor=np.eye(n) if own_starts else root(first.Sigma0), half_width=np.zeros(n)),
        own_means=np.array([plant.x0_mean for plant in plants if own_starts]),
        own_factors=np.array([root(plant.Sigma0) for plant in plants if own_starts]),
        inputs=m,
        outputs=first.outputs,
        noises=noise.shape[2],
        noises_read=frozenset(range(noise.shape[2])),
        ranges={"plant": (0, count)} if count > 1 else {},
        whole_parameters=True,
        own_entries=np.reshape(copied, (-1, count)).T,
        last_step=first.horizon or 0,
        final_weights=first.gamma * Qf if first.horizon else np.zeros(0),
        scratch=max(n, m),
        nanoseconds=n + (n + m) ** 2 / (15 if count == 1 else 2),
        uses_blas=n + m >= _BLAS_THREADS,
    )
