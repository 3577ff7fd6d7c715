"""The mean over a set of plants of whatever an `Evaluator` gives for one."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..checks import Array
from ..kernels.threads import split
from . import sums
from .controllers import System
from .evaluate import Evaluator, Sums
from .lyapunov import SOLVED
from .sums import COST, FINITE, STABLE, Work


class MeanEvaluator:
    """Has the methods of an `Evaluator`. The results' `scalars` end with a column for each plant's own cost.

    Attributes:
        stack: The plants' matrices, with a leading axis.
        system: Their mean.
    """

    def __init__(self, members: Sequence[Evaluator]) -> None:
        self.members, self.gamma = members, members[0].gamma
        self.stack = System(*map(np.stack, zip(*(each.system for each in members), strict=True)))
        self.system = System(*(M.mean(axis=0) for M in self.stack))

    def stationary(self, gains: Array, std: Array, h: float) -> Sums:
        """As `Evaluator.stationary`."""
        if len(gains) > len(self.members) // 16 or gains.dtype.kind == "c" or type(self.members[0]) is not Evaluator:
            return self._mean(lambda each: each.stationary(gains, std, h))
        return Sums(*map(np.concatenate, zip(*(self._of_one_gain(gain, std, h) for gain in gains), strict=True)))

    def _of_one_gain(self, gain: Array, std: Array, h: float) -> Sums:
        """With many plants, the compiled loop runs over them and not over gains."""
        first, count = self.members[0], len(self.members)
        gains = np.repeat(gain[None], count, axis=0)
        out = first.empty(gains)

        def run(start: int, stop: int) -> int:
            return sums.each_plant(start, stop, self.stack, gains, std, self.gamma, h, Work.like(first.system), *out)

        split(run, count, count * first.nanoseconds, blas=len(first.system.A) > 48)
        for index in np.flatnonzero(out.scalars[:, STABLE] != SOLVED).tolist():
            for whole, own in zip(out, self.members[index].stationary(gains[:1], std, h), strict=True):
                whole[index] = own[0]
        return _averaged(Sums(*(each[:, None] for each in out)))

    def finite(self, schedules: Array, std: Array, horizon: int, ends: bool = False) -> Sums:
        """As `Evaluator.finite`."""
        return self._mean(lambda each: each.finite(schedules, std, horizon, ends))

    def schedule(self, gains: Array, std: Array, h: float) -> Sums:
        """As `Evaluator.schedule`."""
        return self._mean(lambda each: each.schedule(gains, std, h))

    def _mean(self, function: Callable[[Any], Sums]) -> Sums:
        return _averaged(Sums(*map(np.stack, zip(*map(function, self.members), strict=True))))

    def complex(self) -> "MeanEvaluator":
        """As `Evaluator.complex`."""
        return MeanEvaluator([each.complex() for each in self.members])


def _averaged(each: Sums) -> Sums:
    """Reduce results (plants, gains, ...). A loop is stable, or has finite cost, if it does on every plant."""
    with np.errstate(invalid="ignore"):
        P, Sigma, grad, scalars = (X.mean(axis=0) for X in each)
    scalars[:, [FINITE, STABLE]] = each.scalars[..., [FINITE, STABLE]].real.max(axis=0)
    return Sums(P, Sigma, grad, np.hstack([scalars, each.scalars[..., COST].T]))
