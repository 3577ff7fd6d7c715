"""The equations of the controller u = −Ky + σε on a linear plant. This is the only place that holds them.

With F = KC, and h the total weight of the noise (0, 1/(1 − γ) or 1):

    L   = A − BF                           the closed loop
    Q_K = Q + FᵀRF − NF − FᵀNᵀ             its cost per step
    U   = KVKᵀ + diag(σ²)                  the noise in the action
    W_K = W + BUBᵀ − BKSᵀ − SKᵀBᵀ          the noise in the state
    P   = Q_K + γLᵀPL                      the value matrix
    Σ   = M₀ + γh·W_K + γLΣLᵀ              the summed second moment; M₀ drops out of the average cost
    H   = R + γBᵀPB
    E   = RF − Nᵀ − γBᵀPL
    C   = tr(Q_K·Σ) + h·tr(RU)
    ∇C  = 2EΣCᵀ + 2h(HKV − γBᵀPS)

Each function is plain NumPy when Python calls it, and is also compiled into the kernels of `sums.py`.
`form(out, A, (-1, B, F))` is A − BF. A kernel cannot allocate, so it says in `into` where each result goes.
The functions also take complex numbers, which gives Hessian-vector products by the complex step.
"""

from typing import Any, NamedTuple

from ..checks import Array
from ..kernels.blas import form, symmetrise


class Results(NamedTuple):
    """Room for the matrices above, and for the products on the way to them. Python needs none."""

    L: Any = None
    Q_K: Any = None
    W_K: Any = None
    E: Any = None
    wide: Any = None  # (inputs, states)
    U: Any = None
    H: Any = None
    KV: Any = None


_FRESH = Results()


def close_loop(s: Any, F: Array, into: Results = _FRESH) -> tuple[Array, Array]:
    """Return L and Q_K. `s` is anything with the plant's matrices."""
    L = form(into.L, s.A, (-1, s.B, F))
    RF = form(into.wide, (s.R, F))
    Q_K = form(into.Q_K, s.Q, (F.T, RF), (-2, s.N, F))
    symmetrise(Q_K)
    return L, Q_K


def loop_noise(s: Any, K: Array, variances: Array, into: Results = _FRESH) -> tuple[Array, Array]:
    """Return U and W_K, given diag(σ²)."""
    KV = form(into.KV, (K, s.V))
    U = form(into.U, variances, (KV, K.T))
    through_B = form(into.wide, (U, s.B.T), (-2, K, s.S.T))
    W_K = form(into.W_K, s.W, (s.B, through_B))
    symmetrise(W_K)
    return U, W_K


def slopes(s: Any, F: Array, L: Array, BP: Array, into: Results = _FRESH) -> tuple[Array, Array]:
    """Return H and E, given BP = γBᵀP. The advantage of adding d to the action is dᵀHd − 2dᵀEx."""
    H = form(into.H, s.R, (BP, s.B))
    E = form(into.E, (s.R, F), (-1, s.N.T), (-1, BP, L))
    return H, E


def propagate(M: Array, gamma: float, L: Array, X: Array, spare: Any = None, out: Any = None) -> Array:
    """Return M + γLXLᵀ: one step forwards for Σ, and with Lᵀ one step backwards for P. `out` may be X."""
    LX = form(spare, (gamma, L, X))
    return form(out, M, (LX, L.T))


def add_gradient(s: Any, H: Array, E: Array, BP: Array, Sigma: Array, h: float, grad: Array, into: Results) -> None:
    """Add ∇C to `grad`. This is for kernels, after `loop_noise` if h > 0."""
    E_Sigma = form(into.wide, (E, Sigma))
    form(grad, grad, (2, E_Sigma, s.C.T))
    if h > 0:
        form(grad, grad, (2 * h, H, into.KV), (-2 * h, BP, s.S))
