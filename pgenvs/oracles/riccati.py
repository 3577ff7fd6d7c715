"""The Riccati equation P = Q + AᵀPA − GᵀH⁻¹G, with H = R + BᵀPB and G = Nᵀ + BᵀPA.

Any stabilising gain is a valid start for Newton's method, which then converges to the stabilising solution.
So a quick solver only has to stabilise; Newton's steps supply the digits.
"""

import contextlib
import functools
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.linalg

from ..checks import Array
from . import modes
from .lyapunov import SMALL, PrecisionError, Schur, is_stable, polish, solve_value


class Solution(NamedTuple):
    """The value matrix, the gain K = H⁻¹G, and H."""

    P: Array
    K: Array
    H: Array


class NoOptimumError(ValueError):
    """The plant can be stabilised, but the cost only approaches its infimum as a pole approaches the unit circle."""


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


def improve(A: Array, B: Array, R: Array, N: Array, P: Array) -> Solution:
    """Return the gain that is best for one step, when the value afterwards is P."""
    BP = B.T @ P
    H = R + BP @ B
    return Solution(P, solve_scaled(H, N.T + BP @ A), H)


def stage_and_loop(A: Array, B: Array, Q: Array, R: Array, N: Array, K: Array) -> tuple[Array, Array]:
    """Return the cost matrix and the dynamics of the loop u = −Kx."""
    NK = N @ K
    return Q + K.T @ R @ K - NK - NK.T, A - B @ K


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


def _starts(A: Array, B: Array, Q: Array, R: Array, N: Array) -> Iterator[Array]:
    """Yield gains that may stabilise, cheapest first."""
    # The last start weights everything, so it stabilises whenever anything does.
    heavier = Q + (np.abs(Q).max() or 1) * np.eye(len(Q)), R + (np.abs(R).max() or 1) * np.eye(len(R))
    for solver, (Q_, R_) in ((_doubling, (Q, R)), (_qz, (Q, R)), (_doubling, heavier)):
        with contextlib.suppress(np.linalg.LinAlgError, ValueError):
            if np.isfinite(P := solver(A, B, Q_, R_, N)).all():
                yield improve(A, B, R_, N, P).K


def _qz(A: Array, B: Array, Q: Array, R: Array, N: Array) -> Array:
    P: Array = scipy.linalg.solve_discrete_are(A, B, Q, R, s=N)
    return P


def _newton(A: Array, B: Array, Q: Array, R: Array, N: Array, K: Array) -> Solution | None:
    """Run policy iteration until P stops changing. None if it cannot converge."""
    last, previous = np.zeros_like(A), np.inf
    for _ in range(100):
        stage, L = stage_and_loop(A, B, Q, R, N, K)
        P = solve_value(L, stage)
        if P is None or not np.isfinite(P).all():
            return None
        solution, change = improve(A, B, R, N, P), np.abs(P - last).max() / (np.abs(P).max() or 1)
        if change < 1e-13 or np.abs(solution.K - K).max() <= 1e-12 * np.abs(K).max() or previous / 1.2 < change < 1e-4:
            best = improve(A, B, R, N, polish(P, functools.partial(_correction, A, B, Q, R, N)))
            # With a pole on the unit circle to within round-off, the last step can cross it.
            return best if len(A) > SMALL or is_stable(A - B @ best.K) else None
        last, previous, K = P, change, solution.K
    return None


def _correction(A: Array, B: Array, Q: Array, R: Array, N: Array, P: Array) -> Array:
    """Return Newton's step from P, with the residual in extended precision."""
    stage, L = stage_and_loop(A, B, Q, R, N, improve(A, B, R, N, P).K.astype(np.longdouble))
    return Schur(L.astype(float)).solve((stage + L.T @ P @ L - P).astype(float), transposed=True)


def _format(mode: complex) -> str:
    return f"{mode.real:.6g}" if abs(mode.imag) < 1e-7 else f"{mode.real:.6g} ± {abs(mode.imag):.6g}j"


def _check_reach(A: Array, B: Array, wording: Wording, gamma: float) -> None:
    """Name a mode that is not stable and that the inputs cannot reach, if there is one."""
    poles = np.linalg.eigvals(A)
    margin, mode = modes.least_reached(A, B, poles[np.abs(poles) > 1 - 1e-12])
    if margin < 1e-11:
        raise ValueError(wording.hidden.format(mode=_format(mode / gamma**0.5)))


def _check_weight(A: Array, B: Array, Q: Array, R: Array, N: Array, wording: Wording, gamma: float) -> None:
    """Name a mode on the unit circle that costs nothing, if there is one."""
    RN = solve_scaled(R, N.T)
    free, weight = A - B @ RN, Q - N @ RN
    weight[np.abs(weight) < 1e-14 * np.abs(Q)] = 0
    margin, mode = modes.least_reached(free.T, weight, modes.on_the_circle(free))
    if margin < 1e-13:
        raise NoOptimumError(wording.marginal.format(mode=_format(mode / gamma**0.5)))


def solve(A: Array, B: Array, Q: Array, R: Array, N: Array, gamma: float = 1.0, wording: Wording = CONTROL) -> Solution:
    """Return the stabilising solution, with A and B scaled by √gamma.

    Raises:
        ValueError: If there is none, naming the mode at fault.
    """
    A, B = A * gamma**0.5, B * gamma**0.5
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", scipy.linalg.LinAlgWarning)
        for attempt, K in enumerate(_starts(A, B, Q, R, N)):
            solution = _newton(A, B, Q, R, N, K)
            # Round-off can fake a solution with a pole that hugs the unit circle or with an enormous P.
            if attempt == 0 or solution is not None:
                sound = solution is not None and _decays(A - B @ solution.K)
                if not sound or (len(A) <= SMALL and solution is not None and _enormous(A, B, solution.K)):
                    _check_reach(A, B, wording, gamma)
                if not sound or len(A) <= SMALL:
                    _check_weight(A, B, Q, R, N, wording, gamma)
            if solution is not None:
                scale = np.sqrt(np.diag(solution.H))
                if not scale.all() or np.linalg.eigvalsh(solution.H / np.outer(scale, scale))[0] < 1e-14:
                    raise ValueError(wording.singular)
                return solution
        _check_reach(A, B, wording, gamma)
        _check_weight(A, B, Q, R, N, wording, gamma)
    raise PrecisionError(
        "float64 cannot give a stabilising solution of this Riccati equation: a mode is almost out of reach, "
        "or the optimal loop has a pole on the unit circle. Rescale the plant, or add weight or noise."
    )


def _enormous(A: Array, B: Array, K: Array) -> bool:
    """Say whether the feedback dwarfs the plant, whatever the units, as when it reaches a mode through round-off."""
    feedback, plant = (np.abs(np.linalg.eigvals(M)).max() for M in (np.abs(B) @ np.abs(K), np.abs(A)))
    return bool(feedback > 1e7 * (1 + plant))


def infimum(
    A: Array, B: Array, Q: Array, R: Array, N: Array, gamma: float = 1.0, wording: Wording = CONTROL
) -> Solution:
    """Return the stabilising solution, or else the limit of ever better stabilising gains.

    That limit leaves alone the modes on the unit circle that cost nothing. No other state depends on them, so it
    is the stabilising solution of the plant without them.
    """
    try:
        return solve(A, B, Q, R, N, gamma, wording)
    except NoOptimumError:
        RN = solve_scaled(R, N.T)
        free, weight, discounted = A - B @ RN, Q - N @ RN, gamma**0.5
        T = modes.without_free_mode(discounted * free, weight)
        if T is None:
            raise
    rest = T.T @ free @ T, T.T @ B, T.T @ weight @ T, R, np.zeros((T.shape[1], len(R)))
    P = T @ infimum(*rest, gamma, wording).P @ T.T if T.size else np.zeros_like(A)
    return improve(discounted * A, discounted * B, R, N, P)


def _decays(L: Array) -> bool:
    """Say whether the loop dies out within 65,536 steps."""
    for _ in range(16):
        L = L @ L
        L[np.abs(L) < 1e-100] = 0
        if np.abs(L).max() < 1e-6:
            return True
    return False


def backwards(A: Array, B: Array, Q: Array, R: Array, N: Array, gamma: float, horizon: int) -> list[Solution]:
    """Return each step's optimal gain over a finite horizon, with the value P of the step after it."""
    A, B, P = A * gamma**0.5, B * gamma**0.5, np.zeros_like(A)
    steps: list[Solution] = []
    with np.errstate(over="ignore", invalid="ignore"):
        while len(steps) < horizon:
            steps.append(improve(A, B, R, N, P))
            stage, L = stage_and_loop(A, B, Q, R, N, steps[-1].K)
            P = stage + L.T @ P @ L
            if not np.isfinite(P).all():
                raise PrecisionError(f"The optimal cost over {horizon} steps overflows float64.")
            if np.array_equal(P := (P + P.T) / 2, steps[-1].P):
                steps += steps[-1:] * (horizon - len(steps))
    return steps[::-1]
