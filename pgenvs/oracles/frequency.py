"""The frequency response of a stable system: its peak, and where it crosses an axis.

A grid of frequencies would miss a sharp resonance. So the frequencies of interest come from eigenvalue problems
(Bruinsma and Steinbuch), and the response is then evaluated there and between them.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from ..checks import Array

# A peak is found to this share of itself.
_PRECISION = 1e-11
# An eigenvalue may belong on the unit circle if the log of its size is below this. One too many does no harm.
_NEAR = 0.05
_MOST_ROUNDS = 100
# So many angles are evaluated together.
_AT_ONCE = 16


class Response:
    """G(z) = C(zI − A)⁻¹B + D at z = exp(i·angle). Angles are in radians per step, from 0 to π."""

    def __init__(self, A: Array, B: Array, C: Array, D: Array | None = None) -> None:
        self.A, (units, _) = scipy.linalg.matrix_balance(A, permute=False, separate=True)
        B, C = B / units[:, None], C * units
        even = np.sqrt(np.abs(C).max() / np.abs(B).max()) if B.any() and C.any() else 1.0
        self.B, self.C, self.D = B * even, C / even, np.zeros((len(C), B.shape[1])) if D is None else D
        self._T, U = scipy.linalg.schur(self.A, output="complex")
        self._B, self._C = U.conj().T @ self.B, self.C @ U
        self.radius = np.abs(np.diag(self._T)).max()
        self.landmarks = np.unique([0, np.pi, *np.abs(np.angle(np.diag(self._T)))])

    def __call__(self, angles: Any) -> Array:
        """Return G, with the axes of `angles` in front."""
        z = np.exp(1j * np.ravel(angles))[:, None]
        X = np.zeros((len(self._T), len(z), self.B.shape[1]), complex)
        flat = X.reshape(len(X), -1)
        for i in reversed(range(len(X))):  # Back-substitution, at all the angles at once.
            X[i] = (self._B[i] + (self._T[i, i + 1 :] @ flat[i + 1 :]).reshape(len(z), -1)) / (z - self._T[i, i])
        values: Array = (self._C @ X.transpose(1, 0, 2) + self.D).reshape(*np.shape(angles), *self.D.shape)
        return values

    def scaled(self, factors: Array) -> "Response":
        """Return diag(factors)·G·diag(factors)⁻¹."""
        return Response(self.A, self.B / factors, factors[:, None] * self.C, factors[:, None] * self.D / factors)

    def sizes(self, angles: Array) -> Array:
        """Return the largest singular value at each angle."""
        groups = np.split(angles, range(_AT_ONCE, len(angles), _AT_ONCE))
        return np.concatenate([np.linalg.svd(self(group), compute_uv=False)[:, 0] for group in groups])

    def _angles(self, from_outputs: Array, direct: Array, from_inputs: Array, link: Array) -> Array:
        """Return 0, π and the angles at which x, its adjoint p and some v can solve these, with x⁺ = zx and p⁺ = zp.

        x⁺ = Ax + B·v[:inputs],  p = Aᵀp⁺ + link·v,  0 = from_outputs·x + from_inputs·p⁺ + direct·v
        """
        (n, m), k = self.B.shape, len(direct)
        zero, one = np.zeros((n, n)), np.eye(n)
        left = np.block(
            [
                [self.A, zero, np.pad(self.B, ((0, 0), (0, k - m)))],
                [zero, one, -link],
                [from_outputs, np.zeros((k, n)), direct],
            ]
        )
        right = np.pad(np.block([[one, zero], [zero, self.A.T], [np.zeros((k, n)), -from_inputs]]), ((0, 0), (0, k)))
        return _on_the_circle(left, right)

    def level_crossings(self, level: float) -> Array:
        """Return sorted angles, between any two of which the size is wholly above or wholly below a level."""
        (n, m), p = self.B.shape, len(self.C)
        if not self.D.any():  # Then v can be eliminated.
            left, right = np.eye(2 * n), np.eye(2 * n)
            left[:n, :n], left[:n, n:] = self.A, self.B @ self.B.T / level
            right[n:, :n], right[n:, n:] = self.C.T @ self.C / level, self.A.T
            return _on_the_circle(left, right)
        return self._angles(
            np.vstack([self.C, np.zeros((m, n))]) / level,
            np.block([[self.D / level, -np.eye(p)], [-np.eye(m), self.D.T / level]]),
            np.vstack([np.zeros((p, n)), self.B.T]),
            np.hstack([np.zeros((n, m)), self.C.T / level]),
        )

    def peak(self) -> float:
        """Return the H∞ norm: the largest size at any angle."""
        level = float(self.sizes(np.append(self.landmarks, [0.3, 1, 2])).max())
        for _ in range(_MOST_ROUNDS if level else 0):
            edges = self.level_crossings(level * (1 + _PRECISION))
            if (higher := float(self.sizes((edges[:-1] + edges[1:]) / 2).max())) <= level * (1 + _PRECISION):
                break
            level = higher
        return level

    def axis_crossings(self, part: Callable[[complex], float]) -> list[float]:
        """Return the angles at which `np.real` or `np.imag` of a response with one input and output is zero."""
        sign = 1 if part is np.real else -1  # They are the zeros of G(z) ± G(1/z).
        near = np.union1d(self._angles(self.C, (1 + sign) * self.D, sign * self.B.T, self.C.T), self.landmarks)
        between = np.concatenate([[1e-3 * near[1]], (near[:-1] + near[1:]) / 2, [np.pi - 1e-3 * (np.pi - near[-2])]])

        def value(angle: float) -> float:
            return float(part(self(angle).item()))

        pairs = [(a, b) for a, b in itertools.pairwise(between) if value(a) * value(b) <= 0 and value(a) != value(b)]
        return [scipy.optimize.brentq(value, a, b, xtol=1e-16) for a, b in pairs] + [0.0, np.pi] * (sign < 0)

    def structured_peak(self) -> float:
        """Return the peak of μ for independent complex changes of each channel, by its usual upper bound.

        That is the least size over diagonal scalings, and is exact for up to three channels. Each round finds the
        best scaling at one angle, and rules out all the angles at which that scaling is already low enough.
        """
        if len(self.C) == 1:
            return self.peak()
        level, suspects = 0.0, [(0.0, np.pi)]
        tries = [0.0, np.pi, max(self.landmarks, key=lambda angle: np.abs(np.linalg.eigvals(self(angle))).max())]
        for _ in range(_MOST_ROUNDS):
            if not suspects:
                break
            size, factors = _best_scaling(self(tries.pop() if tries else sum(suspects[0]) / 2))
            level, scaled = max(level, size), self.scaled(factors)
            limit = level * (1 + 1e3 * _PRECISION)
            edges = scaled.level_crossings(limit)
            above = np.column_stack([edges[:-1], edges[1:]])[
                scaled.sizes((edges[:-1] + edges[1:]) / 2) > limit
            ].tolist()
            suspects = [(max(a, c), min(b, d)) for a, b in suspects for c, d in above if max(a, c) < min(b, d)]
            suspects.sort(key=lambda span: -np.abs(np.linalg.eigvals(self(sum(span) / 2))).max())
        return level


def _on_the_circle(left: Array, right: Array) -> Array:
    """Return 0, π, and the angles of a pencil's eigenvalues that are near the unit circle."""
    top, bottom = scipy.linalg.eigvals(left, right, check_finite=False, homogeneous_eigvals=True)
    near = np.abs(np.abs(top) - np.abs(bottom)) < _NEAR * np.abs(bottom)
    return np.unique([0, np.pi, *np.abs(np.angle(top[near] / bottom[near]))])


def _best_scaling(M: Array) -> tuple[float, Array]:
    """Return the least ‖D·M·D⁻¹‖ over positive diagonal D, and that diagonal. The problem is convex in log D."""

    def log_size(logs: Array) -> tuple[float, Array]:
        left, values, right = np.linalg.svd(M * np.exp(logs[:, None] - logs))
        return np.log(values[0]), np.abs(left[:, 0]) ** 2 - np.abs(right[0]) ** 2

    start = -np.log(scipy.linalg.matrix_balance(np.abs(M), permute=False, separate=True)[1][0])
    bounds = np.column_stack([start - 12, start + 12])  # For a triangular M the best scaling is infinite.
    found = scipy.optimize.minimize(log_size, start, jac=True, bounds=bounds, options={"ftol": 1e-15, "gtol": 1e-10})
    return float(np.exp(found.fun)), np.exp(found.x)
