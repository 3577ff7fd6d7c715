"""The mixed H2/H∞ cost, which is also the risk-sensitive one (Zhang, Hu and Başar).

The loop is x⁺ = Lx + Dd, where DDᵀ = W, and z is such that zᵀz is the stage cost. With the bound γ, and L, Q_K, H
and E as in `equations.py`:

    P̃  = P + PD(γ²I − DᵀPD)⁻¹DᵀP           the value, if the disturbance does its worst
    P  = Q_K + LᵀP̃L
    C  = −γ²·log det(I − DᵀPD/γ²)          finite only if the H∞ norm from d to z is below γ
    L̃  = L + D(γ²I − DᵀPD)⁻¹DᵀPL           the loop under that disturbance
    Δ  = D(I − DᵀPD/γ²)⁻¹Dᵀ + L̃ΔL̃ᵀ
    ∇C = 2EΔCᵀ                             with P̃ in place of P in E

As γ grows, these become the average cost and its gradient.
"""

import contextlib
import warnings

import numpy as np
import scipy.linalg

from ..checks import Array
from ..plants.base import root
from . import riccati
from .controllers import System
from .equations import close_loop, propagate, slopes
from .evaluate import Evaluator, Sums, mark_infinite
from .frequency import Response
from .lyapunov import INFINITE, SOLVED, is_stable, solve_value
from .sums import COST, FINITE, STABLE

# The least norm is found to this share of itself.
_PRECISION = 1e-9
# Poles this far inside the unit circle need no closer look.
_CLEARLY = 1e-3


def hinf_norm(s: System, K: Array) -> float:
    """Return the H∞ norm from d to z under the gain K; inf if the loop is not stable."""
    L, Q_K = close_loop(s, K @ s.C)
    if not np.isfinite(Q_K).all():
        return np.inf
    response = Response(L, entry(s), root(Q_K).T)
    return response.peak() if response.radius < 1 - _CLEARLY or is_stable(L) else np.inf


def entry(s: System) -> Array:
    """Return D."""
    D = root(s.W)
    return D[:, D.any(axis=0)]


def worst_case(P: Array, D: Array, bound: float) -> tuple[Array, Array]:
    """Return P̃, and I − DᵀPD/γ²."""
    room = np.eye(D.shape[1]) - D.T @ P @ D / bound**2
    return P + P @ D @ np.linalg.solve(room, D.T @ P) / bound**2, room


def _game(A: Array, B: Array, D: Array, Q: Array, R: Array, N: Array, bound: float) -> Array | None:
    """Return the value matrix of the game between the inputs and the disturbance, or None if none is found."""
    weight = scipy.linalg.block_diag(R, -np.eye(D.shape[1]))
    with contextlib.suppress(np.linalg.LinAlgError, ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore", scipy.linalg.LinAlgWarning)
        cross = np.pad(N, ((0, 0), (0, D.shape[1])))
        P: Array = scipy.linalg.solve_discrete_are(A, np.hstack([B, D / bound]), Q, weight, s=cross)
        return P if np.linalg.eigvalsh(worst_case(P, D, bound)[1])[0] > 0 else None
    return None


class MixedEvaluator(Evaluator):
    """Gives the mixed cost in place of the average cost, and Δ in place of Σ."""

    def __init__(self, system: System, bound: float) -> None:
        super().__init__(system, 1.0)
        self.bound, self._D = bound, entry(system)

    def stationary(self, gains: Array, std: Array, h: float) -> Sums:
        out, s, D = self.empty(gains), self.system, self._D
        for g, K in enumerate(gains):
            L, Q_K = close_loop(s, F := K @ s.C)
            out.scalars[g, [FINITE, STABLE]] = INFINITE, SOLVED if is_stable(L) else INFINITE
            P = _game(L, L[:, :0], D, Q_K, L[:0, :0], L[:, :0], self.bound) if is_stable(L) else None
            if P is None:
                continue
            worst, room = worst_case(P, D, self.bound)
            spread = D @ np.linalg.solve(room, D.T)
            Delta = solve_value((L + spread @ P @ L / self.bound**2).T, spread)
            # A solution with these properties proves the bound. Past it, the solver returns something that is none.
            size = np.sqrt(np.abs(np.diag(P)) + 1e-12 * np.abs(P).max())
            if Delta is None or np.any(np.abs(propagate(Q_K, 1, L.T, worst) - P) > 1e-7 * np.outer(size, size)):
                continue
            out.P[g], out.Sigma[g], out.grad[g] = P, Delta, 2 * slopes(s, F, L, s.B.T @ worst)[1] @ Delta @ s.C.T
            cost = -(self.bound**2) * np.log1p(-np.linalg.eigvalsh(D.T @ P @ D) / self.bound**2).sum()
            out.scalars[g, [COST, FINITE]] = cost, SOLVED
        mark_infinite(out)
        return out


def best_gain(s: System, bound: float) -> Array | None:
    """Return the state feedback of least mixed cost, or None if no gain keeps the norm below the bound."""
    P = _game(s.A, s.B, entry(s), s.Q, s.R, s.N, bound)
    if P is None:
        return None
    K = riccati.improve(riccati.Problem.of_control(s), worst_case(P, entry(s), bound)[0]).K
    return K if hinf_norm(s, K) <= bound * (1 + _PRECISION) else None


def least_norm(s: System, K: Array) -> tuple[float, Array]:
    """Return the least H∞ norm of any state feedback, and a gain that has it, by bisection from a stabilising gain."""
    low, high = 0.0, hinf_norm(s, K)
    floor = _PRECISION * high
    while high - low > _PRECISION * high and high > floor:
        middle = (low + high) / 2
        if (better := best_gain(s, middle)) is None:
            low = middle
        else:
            K, high = better, min(middle, hinf_norm(s, better))
    return hinf_norm(s, K), K
