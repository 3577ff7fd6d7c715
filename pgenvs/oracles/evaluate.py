"""Run the compiled equations on a stack of gains, and settle the cases that they find doubtful."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..checks import Array
from ..kernels.jit import unchecked
from ..kernels.threads import split
from . import lyapunov, sums
from .controllers import System, without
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
    """Evaluates static gains on one system. It is safe to share between threads.

    Attributes:
        final: The weight of the state in which an episode ends.
        signals: The states that stability is not about.
    """

    def __init__(self, system: System, gamma: float, final: Any = 0.0, signals: Any = ()) -> None:
        self.system, self.gamma, self.final, self.signals = system, gamma, final, list(signals)
        self._n, self._m = system.B.shape
        self.nanoseconds = 3000 + self._n**3 / 2
        self._local = threading.local()
        self._compiled: Callable[..., int] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Evaluator, (self.system, self.gamma, self.final, self.signals)

    def complex(self) -> "Evaluator":
        """Return the one that takes complex gains."""
        return Evaluator(System(*(M.astype(complex) for M in self.system)), self.gamma, self.final, self.signals)

    @property
    def _work(self) -> Work:
        if not hasattr(self._local, "work"):
            self._local.work = Work.like(self.system)
        work: Work = self._local.work
        return work

    def empty(self, gains: Array) -> Sums:
        """Return zeros for the results of these gains."""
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
        out, count = self.empty(gains), len(gains)
        nanoseconds = count * self.nanoseconds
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
            mark_infinite(out)
            self._settle_stability(gains, out)
        return out

    def _finite(self, first: int, last: int, gains: Array, std: Array, horizon: int, out: Sums) -> int:
        BPs = np.empty((horizon, self._m, self._n), gains.dtype)
        return sums.finite(first, last, self.system, gains, std, self.gamma, self._work, BPs, *out)

    def finite(self, schedules: Array, std: Array, horizon: int, ends: bool = False) -> Sums:
        """Evaluate schedules (count, length, m, p) over `horizon` steps, with the final cost if the episode `ends`."""
        return self._before(schedules, std, horizon, self.final if ends else 0.0)

    def _before(self, schedules: Array, std: Array, horizon: int, final: Array | float) -> Sums:
        """Evaluate the steps before a state whose value is xᵀ·final·x, and add that."""
        out, count = self.empty(schedules), len(schedules)
        out.P[...] = final
        nanoseconds = count * horizon * self.nanoseconds / 5
        if split(self._finite, count, nanoseconds, schedules, std, horizon, out, blas=self._n > 48) != SOLVED:
            mark_infinite(out)
            self._settle_stability(schedules[:, min(horizon, schedules.shape[1]) - 1], out)
        self._check_cancellation(out)
        return out

    def schedule(self, gains: Array, std: Array, h: float) -> Sums:
        """Evaluate gains (length, m, p) over an infinite horizon: the listed steps, then the last for ever."""
        tail = self.stationary(gains[-1:], std, h)
        steps = len(gains) - 1
        forgets_start = self.gamma == 1 and h > 0
        if steps and not forgets_start and tail.scalars[0, FINITE] == SOLVED:
            head = self._before(gains[None], std, steps, tail.P)
            weight = self.gamma**steps
            later = self.system._replace(M0=self._work.square[SOURCE].copy())
            head.scalars[0, COST] -= np.sum(tail.P * later.M0)
            tail = Evaluator(later, self.gamma, signals=self.signals).stationary(gains[-1:], std, h * weight)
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
        statuses = out.scalars[:, STABLE]
        for g in np.flatnonzero(statuses != SOLVED if self.signals else statuses == DOUBTFUL):
            with np.errstate(over="ignore", invalid="ignore"):
                loop = close_loop(self.system, gains[g] @ self.system.C)[0].real
            out.scalars[g, STABLE] = SOLVED if lyapunov.is_stable(without(self.signals, loop)) else INFINITE


def mark_infinite(out: Sums) -> None:
    """Fill the results with inf where the cost is infinite."""
    g = out.scalars[:, FINITE] != SOLVED
    out.P[g] = out.Sigma[g] = out.grad[g] = out.scalars[g, COST] = out.scalars[g, SCALARS:] = np.inf
