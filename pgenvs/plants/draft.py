"""A linear plant while states are being added to it."""

from typing import Any

import numpy as np
from scipy.linalg import block_diag

from ..checks import Array
from .base import check_size
from .linear import LinearPlant
from .signals import Signal
from .wiring import Front, Wiring

# The parts that a real controller would have to keep for itself, and those that nothing can steer.
_KEPT, _SIGNALS = ("queue", "last input", "integral", "last error"), ("reference", "disturbance")


class Draft:
    """x⁺ = Ax + Bu + G·e and y = Cx + H·e, where e is [w; v; the signals' noise] and has the covariance `noise`.

    Attributes:
        core: The plant that it began as.
        parts: Where each kind of state is.
        tracked, reference: The matrices that give the tracked outputs, and their reference, from the state.
    """

    def __init__(self, core: LinearPlant) -> None:
        n, p = core.states, core.outputs
        self.core, self.parts = core, {"plant": slice(0, n)}
        self.A, self.B, self.C = core.A.copy(), core.B.copy(), core.C.copy()
        self.Q, self.R, self.N, self.Qf = core.Q.copy(), core.R.copy(), core.N.copy(), core.Qf.copy()
        self.G, self.H = np.eye(n, n + p), np.eye(p, n + p, n)
        self.noise = np.block([[core.W, core.S], [core.S.T, core.V]])
        self.mean, self.spread = core.x0_mean, core.Sigma0
        self.tracked = self.reference = np.zeros((0, n))

    def grow(self, name: str, count: int, shown: bool = True) -> slice:
        """Add states that start at zero, and return where they are. Those that are `shown` join the observation."""
        n = len(self.A)
        check_size(f"states, with its {name}", n + count)
        self.A, self.Q, self.Qf, self.spread, self.mean = (
            np.pad(M, (0, count)) for M in (self.A, self.Q, self.Qf, self.spread, self.mean)
        )
        self.B, self.N, self.G = (np.pad(M, ((0, count), (0, 0))) for M in (self.B, self.N, self.G))
        self.C, self.tracked, self.reference = (
            np.pad(M, ((0, 0), (0, count))) for M in (self.C, self.tracked, self.reference)
        )
        if shown:
            self.C, self.H = np.vstack([self.C, np.eye(count, n + count, n)]), np.pad(self.H, ((0, count), (0, 0)))
        self.parts[name] = slice(n, n + count)
        return self.parts[name]

    def add_signal(self, name: str, signal: Signal, shown: bool) -> slice:
        """Add a signal's states and its noise, and return where they are."""
        count = len(signal.A)
        s = self.grow(name, count, shown)
        self.A[s, s], self.mean[s], self.spread[s, s] = signal.A, signal.mean, signal.spread
        self.G = np.hstack([self.G, np.eye(len(self.A))[:, s]])
        self.H, self.noise = np.pad(self.H, ((0, 0), (0, count))), block_diag(self.noise, signal.W)
        return s

    @property
    def weight(self) -> Array:
        """The stage cost is [x; u]ᵀ·weight·[x; u]."""
        return np.block([[self.Q, self.N], [self.N.T, self.R]])

    @weight.setter
    def weight(self, weight: Array) -> None:
        n, weight = len(self.A), (weight + weight.T) / 2
        self.Q, self.N, self.R = weight[:n, :n], weight[:n, n:], weight[n:, n:]

    def _indices(self, names: tuple[str, ...]) -> Array:
        every = np.arange(len(self.A))
        return np.concatenate([every[self.parts.get(name, slice(0))] for name in names])

    def finish(self, mask: Any, recipe: dict[str, Any]) -> LinearPlant:
        """Return the plant."""
        core, G, H = self.core, self.G, self.H
        kept, r, v = self._indices(_KEPT), self._indices(("reference",)), slice(core.states, core.states + core.outputs)
        # Sensor noise enters wherever the measurement does, so its columns say how the measurement is used.
        A, C = self.A[kept], self.C
        front = Front(
            A[:, kept], np.hstack([G[kept, v], A[:, r]]), self.B[kept], C[:, kept], np.hstack([H[:, v], C[:, r]])
        )
        acting = self._indices(("queue",))[-core.inputs :]
        wiring = Wiring(core, self._indices(_SIGNALS), acting, self.tracked, self.reference, front, recipe)
        changes = {name: getattr(self, name) for name in "ABCQRN"} | {"Qf": self.Qf if core.horizon else None}
        changes |= {"W": G @ self.noise @ G.T, "V": H @ self.noise @ H.T, "S": G @ self.noise @ H.T}
        return core.replace(**changes, x0_mean=self.mean, Sigma0=self.spread, mask=mask, wiring=wiring)
