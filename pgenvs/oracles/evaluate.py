"""Run the compiled equations on a stack of gains, and settle the cases that they find doubtful."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..checks import Array
from ..kernels.jit import unchecked
from ..kernels.threads import split
from . import lyapunov, sums
from .controllers import System
from .equations import close_loop
from .lyapunov import DOUBTFUL, INFINITE, SOLVED
from .sums import COST, FINITE, SCALARS, SCALED, SOURCE, STABLE, STAGE, Work


class Sums(NamedTuple):
    """Results for a stack. The columns of `scalars` are named in `sums.py`."""

    P: Array
    Sigma: Array
    grad: Array
    scalars: Array


class Evaluator:
    """Evaluates static gains on one system. It is safe to share between threads."""

    def __init__(self, system: System, gamma: float) -> None:
        self.system, self.gamma = system, gamma
        self._n, self._m = system.B.shape
        self._nanoseconds = 3000 + self._n**3 / 2
        self._local = threading.local()
        self._compiled: Callable[..., int] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Evaluator, (self.system, self.gamma)

    @property
    def _work(self) -> Work:
        if not hasattr(self._local, "work"):
            self._local.work = Work.like(self.system)
        work: Work = self._local.work
        return work

    def _empty(self, gains: Array) -> Sums:
        count, dtype = len(gains), gains.dtype
        square = (count, self._n, self._n)
        return Sums(
            np.zeros(square, dtype),
            np.zeros(square, dtype),
            np.zeros(gains.shape, dtype),
            np.zeros((count, SCALARS + self._m), dtype),
        )

    def _stationary(self, first: int, last: int, gains: Array, std: Array, h: float, given: bool, out: Sums) -> int:
        arguments = first, last, self.system, gains, std, self.gamma, h, given, self._work, *out
        if self._compiled is None:
            self._compiled = unchecked(sums.stationary, *arguments)
        return self._compiled(*arguments)

    def stationary(self, gains: Array, std: Array, h: float) -> Sums:
        """Evaluate gains (count, m, p) over an infinite horizon, with noise of total weight h."""
        gains = np.ascontiguousarray(gains, self.system.A.dtype)
        out, count = self._empty(gains), len(gains)
        nanoseconds = count * self._nanoseconds
        if split(self._stationary, count, nanoseconds, gains, std, h, False, out, blas=self._n > 48) != SOLVED:
            for g in np.flatnonzero(out.scalars[:, FINITE] == DOUBTFUL).tolist():
                self._stationary(g, g + 1, gains, std, h, True, out)  # Leaves this gain's equations in `work`.
                solved = lyapunov.by_schur(*self._work.square[[SCALED, STAGE, SOURCE]])
                out.grad[g] = out.scalars[g] = 0
                if solved is None:
                    out.scalars[g, [FINITE, STABLE]] = INFINITE
                else:
                    out.P[g], out.Sigma[g] = solved
                    self._stationary(g, g + 1, gains, std, h, True, out)
            _mark_infinite(out)
            self._settle_stability(gains, out)
        return out

    def _finite(self, first: int, last: int, gains: Array, std: Array, horizon: int, out: Sums) -> int:
        BPs = np.empty((horizon, self._m, self._n), gains.dtype)
        return sums.finite(first, last, self.system, gains, std, self.gamma, self._work, BPs, *out)

    def finite(self, schedules: Array, std: Array, horizon: int, final: Array | float = 0.0) -> Sums:
        """Evaluate schedules (count, length, m, p) over `horizon` steps, after which the value is `final`."""
        out, count = self._empty(schedules), len(schedules)
        out.P[...] = final
        nanoseconds = count * horizon * self._nanoseconds / 5
        if split(self._finite, count, nanoseconds, schedules, std, horizon, out, blas=self._n > 48) == DOUBTFUL:
            _mark_infinite(out)
            self._settle_stability(schedules[:, min(horizon, schedules.shape[1]) - 1], out)
        self._check_cancellation(out)
        return out

    def schedule(self, gains: Array, std: Array, h: float) -> Sums:
        """Evaluate gains (length, m, p) over an infinite horizon: the listed steps, then the last for ever."""
        tail = self.stationary(gains[-1:], std, h)
        steps = len(gains) - 1
        forgets_start = self.gamma == 1 and h > 0
        if steps and not forgets_start and tail.scalars[0, FINITE] == SOLVED:
            head = self.finite(gains[None], std, steps, tail.P)
            weight = self.gamma**steps
            later = self.system._replace(M0=self._work.square[SOURCE].copy())
            tail = Evaluator(later, self.gamma).stationary(gains[-1:], std, h * weight)
            head.grad[0, -1] = tail.grad[0]
            tail.scalars[0, COST] += head.scalars[0, COST]
            tail.scalars[0, SCALARS:] += head.scalars[0, SCALARS:]
            return Sums(head.P, head.Sigma + tail.Sigma, head.grad, tail.scalars)
        grad = np.full((1, *gains.shape), 0.0 if tail.scalars[0, FINITE] == SOLVED else np.inf, gains.dtype)
        grad[0, -1] = tail.grad[0]
        return tail._replace(grad=grad)

    def _check_cancellation(self, out: Sums) -> None:
        """Refuse a cost that is the small difference of huge terms, as when a growing mode is exactly unexcited."""
        finite, Q, M0 = out.scalars[:, FINITE] == SOLVED, self.system.Q.diagonal(), self.system.M0.diagonal()
        with np.errstate(over="ignore"):
            cost = out.scalars[finite, COST].real
            terms = np.abs(np.einsum("gii->gi", out.P[finite]) * M0).sum(axis=1)
            terms += np.abs(np.einsum("gii->gi", out.Sigma[finite]) * Q).sum(axis=1)
            if np.any(1e-11 * terms > np.maximum(cost, np.where(cost < -1e-9 * abs(Q @ M0), cost, 1e-5 * abs(Q @ M0)))):
                raise lyapunov.PrecisionError(
                    "float64 cannot give this finite-horizon cost: it is the small difference of huge terms. "
                    "Shorten the horizon, or use better conditioned state coordinates."
                )

    def _settle_stability(self, gains: Array, out: Sums) -> None:
        for g in np.flatnonzero(out.scalars[:, STABLE] == DOUBTFUL):
            with np.errstate(over="ignore", invalid="ignore"):
                loop = close_loop(self.system, gains[g] @ self.system.C)[0].real
            out.scalars[g, STABLE] = SOLVED if lyapunov.is_stable(loop) else INFINITE


def _mark_infinite(out: Sums) -> None:
    g = out.scalars[:, FINITE] != SOLVED
    out.P[g] = out.Sigma[g] = out.grad[g] = out.scalars[g, COST] = out.scalars[g, SCALARS:] = np.inf
