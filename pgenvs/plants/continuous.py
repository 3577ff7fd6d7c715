"""Sampling a continuous-time plant."""

import math

import numpy as np
from scipy.linalg import expm, matrix_balance

from ..checks import Array


def _flow_and_integral(F: Array, M: Array, dt: float) -> tuple[Array, Array]:
    """Return exp(F·dt) and the integral of exp(Fs)·M·exp(Fs)ᵀ over [0, dt].

    Van Loan's block exponential holds exp(−F·dt), which overflows for a stiff plant. So it is taken over a
    short time, which is then doubled.
    """
    n = len(F)
    F, (scale, _) = matrix_balance(F, permute=False, separate=True)
    M = M / np.outer(scale, scale)
    size = np.abs(M).max() or 1.0
    doublings = math.ceil(math.log2(max(np.linalg.norm(F, 1) * dt, 1.0)))
    block = expm(np.block([[-F, M / size], [np.zeros((n, n)), F.T]]) * (dt / 2**doublings))
    integral = block[n:, n:].T @ block[:n, n:]
    for level in range(doublings, 0, -1):
        flow = expm(F * (dt / 2**level))  # Afresh: squaring would lose the digits of the slow modes.
        integral = integral + flow @ integral @ flow.T
    return scale[:, None] * expm(F * dt) / scale, size * np.outer(scale, scale) * (integral + integral.T) / 2


def sample(plant: dict[str, Array], dt: float) -> dict[str, Array]:
    """Return the matrices that change when the input is held for `dt`.

    The cost is the exact integral over a period, which in general has a cross term. Process noise is
    integrated exactly, and sensor noise is averaged over the period.
    """
    A, B, Q, R, N, W, V, S = (plant[name] for name in "ABQRNWVS")
    n, m = B.shape
    held = np.block([[A, B], [np.zeros((m, n + m))]])
    with np.errstate(over="ignore", invalid="ignore"):
        flow, cost = _flow_and_integral(held.T, np.block([[Q, N], [N.T, R]]), dt)
    if not np.isfinite(cost).all():
        raise ValueError(f"dt={dt:g} is too long: the state overflows within one period. Use a shorter dt.")
    sampled = {"A": flow.T[:n, :n], "B": flow.T[:n, n:], "Q": cost[:n, :n], "N": cost[:n, n:], "R": cost[n:, n:]}
    sampled["V"] = V / dt
    if W.any():
        summed = np.pad(A, (0, len(V)))  # Extra states that integrate the sensor noise.
        _, noise = _flow_and_integral(summed, np.block([[W, S], [S.T, V]]), dt)
        sampled |= {"W": noise[:n, :n], "S": noise[:n, n:] / dt if S.any() else S}
    return {name: np.ascontiguousarray(M) for name, M in sampled.items()}
