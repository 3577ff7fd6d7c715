"""What `optimality_gap` returns."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Gap:
    """A policy's excess cost, as a share of the optimal cost. A stack of gains gives arrays.

    Attributes:
        gap: (C − C_opt) / |C_opt|; inf if the cost is infinite or an episode diverged.
        stderr: Its standard error; 0 if it comes from the oracle.
        exact: Whether the policy is known to be a linear controller. One that is code never is.
        settled: Whether what the sampled steps leave out is negligible. If not, the true gap is larger.
        stable: Whether the loop is stable; when sampled, whether the regret was seen to settle. On a nonlinear env,
            whether no episode diverged.
        against: What C_opt is: the "optimum"; a "bound" on it, that of seeing the state or of having no limits, so that
            the true gap is at most this; or the "best known" controller's cost, so that the true gap is at least this.
    """

    gap: Any
    stderr: float
    exact: bool
    settled: bool
    stable: Any
    against: str = "optimum"
