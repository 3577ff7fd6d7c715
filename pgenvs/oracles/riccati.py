"""The Riccati equation P = Q + AᵀPA − GᵀH⁻¹G, with H = R + BᵀPB and G = Nᵀ + BᵀPA.

Any stabilising gain is a valid start for Newton's method, which then converges to the stabilising solution.
So a quick solver only has to stabilise; Newton's steps supply the digits.
"""

import contextlib
import functools
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from ..checks import Array
from . import modes
from .equations import close_loop, propagate, slopes
from .lyapunov import SMALL, PrecisionError, Schur, is_stable, polish, solve_value


class Problem(NamedTuple):
    """The matrices of a Riccati equation."""

    A: Array
    B: Array
    Q: Array
    R: Array
    N: Array

    @classmethod
    def of_control(cls, plant: Any) -> "Problem":
        """Return that of a plant's optimal gain."""
        return cls(plant.A, plant.B, plant.Q, plant.R, plant.N)

    @classmethod
    def of_filtering(cls, plant: Any) -> "Problem":
        """Return its dual, that of the Kalman filter."""
        return cls(plant.A.T, plant.C.T, plant.W, plant.V, plant.S)

    def discounted(self, gamma: float) -> "Problem":
        """Return the problem without a discount that has the same solution."""
        return self._replace(A=self.A * gamma**0.5, B=self.B * gamma**0.5)

    def without_cross_weight(self) -> "Problem":
        """Return the same problem in the input u + R⁻¹Nᵀx."""
        RN = solve_scaled(self.R, self.N.T)
        return self._replace(A=self.A - self.B @ RN, Q=self.Q - self.N @ RN, N=np.zeros_like(self.N))


class Solution(NamedTuple):
    """The value matrix, the gain K = H⁻¹G, and H."""

    P: Array
    K: Array
    H: Array


class NoOptimumError(ValueError):
    """The cost only approaches its infimum as a pole approaches the unit circle; or a search found no controller."""


class Wording(NamedTuple):
    """How errors name the problem, which may be control or its dual, filtering."""

    hidden: str
    marginal: str
    singular: str


CONTROL = Wording(
    "(A, B) is not stabilisable: the inputs cannot reach the mode at {mode}. Change A or B.",
    "There is no stabilising optimum: the mode at {mode} lies on the unit circle and costs nothing. "
    "Give it weight in Q, or give a gamma below 1.",
    "The optimal gain is not unique: R + BᵀPB is singular. Give every input weight in R.",
)
FILTER = Wording(
    "(A, C) is not detectable: the sensors cannot see the mode at {mode}. Change A or C.",
    "There is no stable Kalman filter: the mode at {mode} lies on the unit circle and no noise drives it. "
    "Give it noise in W, or give a gamma below 1.",
    "The Kalman gain is not unique: V + CΠCᵀ is singular. Give every sensor noise in V.",
)


def solve_scaled(H: Array, G: Array) -> Array:
    """Return a least-squares solution of HX = G for semidefinite H, whatever the units of its rows."""
    scale = np.sqrt(np.abs(np.diag(H)))[:, None]
    scale[scale == 0] = 1
    X: Array = np.linalg.lstsq(H / (scale * scale.T), G / scale, rcond=1e-14)[0] / scale
    return X


def improve(s: Problem, P: Array) -> Solution:
    """Return the gain that is best for one step, when the value afterwards is P."""
    H, minus_G = slopes(s, np.zeros_like(s.B.T), s.A, s.B.T @ P)
    return Solution(P, -solve_scaled(H, minus_G) + 0.0, H)


def _doubling(A: Array, B: Array, Q: Array, R: Array, N: Array) -> Array:
    """Double the horizon until the value stops changing. It needs only products and LU factors."""
    RN, RB = np.linalg.solve(R, N.T), np.linalg.solve(R, B.T)
    A, G, P = A - B @ RN, B @ RB, Q - N @ RN
    for _ in range(50):
        WA, WG = np.hsplit(np.linalg.solve(np.eye(len(A)) + G @ P, np.hstack([A, G])), 2)
        change = A.T @ P @ WA
        A, G, P = A @ WA, G + A @ WG @ A.T, P + (change + change.T) / 2
        A[np.abs(A) < 1e-100] = 0
        if not np.any(np.abs(np.diag(change)) > 1e-9 * np.abs(np.diag(P))):
            break
    return P


def _starts(s: Problem) -> Iterator[Array]:
    """Yield gains that may stabilise, cheapest first."""
    # The last start weights everything, so it stabilises whenever anything does.
    Q, R = (M + (np.abs(M).max() or 1) * np.eye(len(M)) for M in (s.Q, s.R))
    for solver, problem in ((_doubling, s), (_qz, s), (_doubling, s._replace(Q=Q, R=R))):
        with contextlib.suppress(np.linalg.LinAlgError, ValueError):
            if np.isfinite(P := solver(*problem)).all():
                yield improve(problem, P).K


def _qz(A: Array, B: Array, Q: Array, R: Array, N: Array) -> Array:
    P: Array = scipy.linalg.solve_discrete_are(A, B, Q, R, s=N)
    return P


def _newton(s: Problem, K: Array) -> Solution | None:
    """Run policy iteration until P stops changing. None if it cannot converge."""
    last, previous = np.zeros_like(s.A), np.inf
    for _ in range(100):
        P = solve_value(*close_loop(s, K))
        if P is None or not np.isfinite(P).all():
            return None
        solution, change = improve(s, P), np.abs(P - last).max() / (np.abs(P).max() or 1)
        if change < 1e-13 or np.abs(solution.K - K).max() <= 1e-12 * np.abs(K).max() or previous / 1.2 < change < 1e-4:
            best = improve(s, polish(P, functools.partial(_correction, s)))
            # With a pole on the unit circle to within round-off, the last step can cross it.
            return best if len(P) > SMALL or is_stable(close_loop(s, best.K)[0]) else None
        last, previous, K = P, change, solution.K
    return None


def _correction(s: Problem, P: Array) -> Array:
    """Return Newton's step from P, with the residual in extended precision."""
    L, Q_K = close_loop(s, improve(s, P).K.astype(np.longdouble))
    return Schur(L.astype(float)).solve((propagate(Q_K, 1, L.T, P) - P).astype(float), transposed=True)


def _format(mode: complex) -> str:
    return f"{mode.real:.6g}" if abs(mode.imag) < 1e-7 else f"{mode.real:.6g} ± {abs(mode.imag):.6g}j"


def _check_reach(A: Array, B: Array, wording: Wording, gamma: float) -> None:
    """Name a mode that is not stable and that the inputs cannot reach, if there is one."""
    poles = np.linalg.eigvals(A)
    margin, mode = modes.least_reached(A, B, poles[np.abs(poles) > 1 - 1e-12])
    if margin < 1e-11:
        raise ValueError(wording.hidden.format(mode=_format(mode / gamma**0.5)))


def _check_weight(s: Problem, wording: Wording, gamma: float) -> None:
    """Name a mode on the unit circle that costs nothing, if there is one."""
    free, _, weight, _, _ = s.without_cross_weight()
    weight[np.abs(weight) < 1e-14 * np.abs(s.Q)] = 0
    margin, mode = modes.least_reached(free.T, weight, modes.on_the_circle(free))
    if margin < 1e-13:
        raise NoOptimumError(wording.marginal.format(mode=_format(mode / gamma**0.5)))


def solve(problem: Problem, gamma: float = 1.0, wording: Wording = CONTROL) -> Solution:
    """Return the stabilising solution, with A and B scaled by √gamma.

    Raises:
        ValueError: If there is none, naming the mode at fault.
    """
    s = problem.discounted(gamma)
    A, B = s.A, s.B
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", scipy.linalg.LinAlgWarning)
        for attempt, K in enumerate(_starts(s)):
            solution = _newton(s, K)
            # Round-off can fake a solution with a pole that hugs the unit circle or with an enormous P.
            if attempt == 0 or solution is not None:
                sound = solution is not None and _decays(close_loop(s, solution.K)[0])
                if not sound or (len(A) <= SMALL and solution is not None and _enormous(A, B, solution.K)):
                    _check_reach(A, B, wording, gamma)
                if not sound or len(A) <= SMALL:
                    _check_weight(s, wording, gamma)
            if solution is not None:
                scale = np.sqrt(np.diag(solution.H))
                if not scale.all() or np.linalg.eigvalsh(solution.H / np.outer(scale, scale))[0] < 1e-14:
                    raise ValueError(wording.singular)
                return solution
        _check_reach(A, B, wording, gamma)
        _check_weight(s, wording, gamma)
    raise PrecisionError(
        "float64 cannot give a stabilising solution of this Riccati equation: a mode is almost out of reach, "
        "or the optimal loop has a pole on the unit circle. Rescale the plant, or add weight or noise."
    )


def _enormous(A: Array, B: Array, K: Array) -> bool:
    """Say whether the feedback dwarfs the plant, whatever the units, as when it reaches a mode through round-off."""
    feedback, plant = (np.abs(np.linalg.eigvals(M)).max() for M in (np.abs(B) @ np.abs(K), np.abs(A)))
    return bool(feedback > 1e7 * (1 + plant))


def infimum(problem: Problem, gamma: float = 1.0, wording: Wording = CONTROL) -> Solution:
    """Return the stabilising solution, or else the limit of ever better stabilising gains.

    That limit leaves alone the modes on the unit circle that cost nothing. No other state depends on them, so it
    is the stabilising solution of the plant without them.
    """
    try:
        return solve(problem, gamma, wording)
    except NoOptimumError:
        A, B, Q, R, N = problem.without_cross_weight()
        T = modes.without_free_mode(gamma**0.5 * A, Q)
        if T is None:
            raise
    rest = Problem(T.T @ A @ T, T.T @ B, T.T @ Q @ T, R, T.T @ N)
    P = T @ infimum(rest, gamma, wording).P @ T.T if T.size else np.zeros_like(A)
    return improve(problem.discounted(gamma), P)


def _decays(L: Array) -> bool:
    """Say whether the loop dies out within 65,536 steps."""
    for _ in range(16):
        L = L @ L
        L[np.abs(L) < 1e-100] = 0
        if np.abs(L).max() < 1e-6:
            return True
    return False


def backwards(problem: Problem, gamma: float, horizon: int, final: Array) -> list[Solution]:
    """Return each step's optimal gain over a finite horizon, with the value P of the step after it."""
    s, P = problem.discounted(gamma), final
    steps: list[Solution] = []
    with np.errstate(over="ignore", invalid="ignore"):
        while len(steps) < horizon:
            steps.append(improve(s, P))
            L, Q_K = close_loop(s, steps[-1].K)
            P = propagate(Q_K, 1, L.T, P)
            if not np.isfinite(P).all():
                raise PrecisionError(f"The optimal cost over {horizon} steps overflows float64.")
            if np.array_equal(P := (P + P.T) / 2, steps[-1].P):
                steps += steps[-1:] * (horizon - len(steps))
    return steps[::-1]
