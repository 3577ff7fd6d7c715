"""The oracle: exact cost, gradient and optimum of a linear plant."""

import functools
import pickle
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from ..checks import Array
from ..plants.shaping import LASTING_GAMMA
from . import kalman, mixed, riccati
from .best_known import search_best
from .controllers import (
    DynamicController,
    Feedback,
    TimeVaryingGain,
    augment,
)
from .costs import Costs, Evaluation, noise_weight
from .lyapunov import PrecisionError
from .riccati import NoOptimumError, Problem

# A cost below this share of its first step's terms is zero.
_ROUND_OFF = 1e-11


class Oracle(Costs):
    """Exact answers for a linear plant or a list of them: anything that `load_plant` takes.

    `Costs` has what concerns a given controller. This adds the best one.

    Attributes:
        against: What `optimum` gives: the "optimum", or with a mask or several plants the "best known" controller.
    """

    def __init__(self, plant: Any, hinf_bound: float | None = None) -> None:
        super().__init__(plant, hinf_bound)
        self.against = "best known" if self._several or self._mask is not None else "optimum"
        self._optimal_costs: dict[int | None, float] = {}

    def optimum(self, horizon: int | None = None, *, hinf_bound: float | None = None) -> Evaluation:
        """Return the best causal controller and its evaluation.

        With the state in view, `.K` is a gain. Otherwise it is the Kalman filter with LQR: a
        `DynamicController` under the average criterion. With a horizon, or with a filter that has to
        learn x₀, it is a `TimeVaryingGain`. With a mask or several plants, it is the best that a search finds.
        """
        if hinf_bound is not None:
            return self._mixed_optimum(horizon, hinf_bound)
        plant, horizon = self.plant, self._steps(horizon)
        if self.against != "optimum":
            shorter = {"horizon": horizon, "Qf": None}
            return self.evaluate(
                _best_known(plant if horizon == self._horizon else plant.replace(**shorter)), horizon=horizon
            )
        steps = [self.riccati] if horizon is None else self.backwards(horizon)
        K: Any
        if plant.sees_state:
            K = steps[0].K if horizon is None else TimeVaryingGain(np.stack([step.K for step in steps]))
        elif horizon is None and plant.criterion == "average":
            K = DynamicController.from_block(self.kalman.block(plant, steps[0], 0), plant.states)
        else:
            estimator = self.kalman if horizon is None else kalman.time_varying(plant, horizon)
            steps = steps if horizon else steps * len(estimator.filter_gain)
            blocks = [estimator.block(plant, step, t) for t, step in enumerate(steps)]
            K = TimeVaryingGain(-np.stack(blocks), estimator.start)
        if plant.sees_state and horizon is None:  # Newton's P has digits that a fresh solve would lose.
            return replace(self.evaluate(K), P_K=self.riccati.P.copy())
        return self.evaluate(K, horizon=horizon)

    def backwards(self, horizon: int) -> list[riccati.Solution]:
        """Return each step's K* and H of state feedback over a horizon, with the P of the step after it."""
        plant = self._one_plant("The Riccati equation")
        return riccati.backwards(Problem.of_control(plant), plant.gamma, horizon, plant.Qf * (horizon == plant.horizon))

    def least_hinf_norm(self) -> tuple[float, Array]:
        """Return the least H∞ norm that any controller has, and a gain that has it. It needs the state in view."""
        loop = self.loop
        if loop.against != "optimum" or not loop.plant.sees_state:
            raise ValueError("The least H∞ norm is known only for one plant, with no mask, and y = x.")
        return mixed.least_norm(augment(loop.plant), loop.nearby.riccati.K)

    def _mixed_optimum(self, horizon: int | None, bound: float) -> Evaluation:
        oracle = self.bounded(bound)
        if oracle.against != "optimum" or not oracle.plant.sees_state:
            K = _best_known(oracle.plant, bound)
        elif (K := mixed.best_gain(augment(oracle.plant), bound)) is None:
            least = self.least_hinf_norm()[0]
            if bound > least * (1 + 1e-6):
                oracle.loop.optimum()  # It says what is amiss.
            raise ValueError(f"hinf_bound={bound:g} cannot be met: the least H∞ norm of any controller is {least:.7g}.")
        return self.evaluate(K, horizon=horizon, hinf_bound=bound)

    def unconstrained(self, index: int = 0, sensors: bool = True) -> "Oracle":
        """Return the oracle of one of the plants without its mask, and with its final cost spread over all time."""
        plant = self.plant.members[index]
        if plant.horizon:
            gamma = min(plant.gamma, LASTING_GAMMA if plant.signals else 1)
            plant = plant.replace(Q=plant.Q + plant.Qf / plant.horizon, Qf=None, horizon=None, gamma=gamma)
        plant = plant if sensors else plant.with_full_state()
        plant = plant if plant.mask is None else plant.replace(mask=None)
        return self if plant is self.plant else Oracle(plant)

    def optimal_cost(self, horizon: int | None = None) -> float:
        """Return `optimum(horizon).C_K`, solved once. Without an optimum, return the infimum of stable loops."""
        if horizon not in self._optimal_costs:
            reached = horizon is not None or self.against != "optimum" or self.has_optimum
            cost = float(self.optimum(horizon).C_K if reached else self._infimum())
            if self.plant.signals:
                cost = self._checked_for_signals(cost, horizon)
            if not np.isfinite(cost):
                raise PrecisionError(
                    "The optimal loop is unstable to within round-off. Add weight to Q, or noise to W."
                )
            self._optimal_costs[horizon] = cost
        return self._optimal_costs[horizon]

    def _checked_for_signals(self, cost: float, horizon: int | None) -> float:
        """Return 0 for a cost that is only round-off, and warn if the discount hides a drift."""
        if not (horizon or self._horizon) and (radius := abs(self.optimal_poles[0])) > 1 + 1e-9:
            warnings.warn(
                f"With gamma={self.plant.gamma:g} the best controller has a pole at {radius:.6g}, which the discount "
                "hides. Give a gamma nearer 1; or if it has an integral that nothing calls for, leave that out.",
                stacklevel=2,
            )
        start = augment(self.plant.members[0])
        return cost if cost > _ROUND_OFF * np.sum(np.abs(start.Q * start.M0)) else 0.0

    @functools.cached_property
    def has_optimum(self) -> bool:
        """Whether some stable loop is the best. A mode on the unit circle with no cost, or no noise, rules that out."""
        try:
            if self.against != "optimum" or self._horizon:
                return self.optimum() is not None
            return self.riccati is not None and (self.plant.sees_state or self.kalman is not None)
        except NoOptimumError:
            return False

    @functools.cached_property
    def limit(self) -> riccati.Solution:
        """`riccati`, or without an optimum the limit of ever better gains, which does not itself stabilise."""
        return self.riccati if self.has_optimum else riccati.infimum(Problem.of_control(self.plant), self.plant.gamma)

    @functools.cached_property
    def nearby(self) -> "Oracle":
        """This oracle, or without an optimum that of a plant with a little more weight and noise, which has one."""
        plant = self.plant
        if self.against != "optimum" or self.has_optimum:
            return self
        noise = _definite(plant.W if plant.W.any() else plant.Sigma0) if plant.V.any() else plant.W
        return Oracle(plant.replace(Q=_definite(plant.Q), W=noise))

    def _infimum(self) -> float:
        """Return the cost that stable loops approach: that of knowing the state, and that of not knowing it."""
        p, (P, K, H) = self.plant, self.limit
        start = 0.0 if p.criterion == "average" else np.sum(P * p.Sigma0) + p.x0_mean @ P @ p.x0_mean
        known = float(start + p.gamma * noise_weight(p.criterion, p.gamma) * np.sum(P * p.W))
        if p.sees_state:
            return known
        if p.criterion != "average":
            return float(self.optimum().C_K)  # Which says why there is none.
        Pi = riccati.infimum(Problem.of_filtering(p), wording=riccati.FILTER).P
        # Knowing x and the coming w, the best action is −[K F]·[x; w]. The sensors reveal only part of those.
        F = riccati.solve_scaled(H, p.B.T @ P)
        revealed = p.C @ Pi @ K.T + p.S.T @ F.T
        missed = K @ Pi @ K.T - revealed.T @ riccati.solve_scaled(p.C @ Pi @ p.C.T + p.V, revealed)
        return known + float(np.sum(H * missed))

    @functools.cached_property
    def riccati(self) -> riccati.Solution:
        """P*, K* and H = R + γBᵀP*B of state feedback, with no mask and no end."""
        return riccati.solve(Problem.of_control(self._one_plant("The Riccati equation")), self.plant.gamma)

    @functools.cached_property
    def kalman(self) -> kalman.KalmanFilter:
        """The Kalman filter that is optimal for the plant's criterion."""
        plant = self._one_plant("A Kalman filter")
        return kalman.steady_state(plant) if plant.criterion == "average" else kalman.time_varying(plant, plant.horizon)

    def stabilising_controller(self) -> Any:
        """Return a deliberately poor controller that stabilises: a gain, or else a `DynamicController`.

        It is optimal for a problem in which control is 10,000 times dearer.
        """
        poor = []
        for plant in (self.loop if self.plant.signals else self).plant.members:
            Q, R, W = _definite(plant.Q), 1e4 * _definite(plant.R), _definite(plant.W)
            V = 0.0 if plant.sees_state else _definite(plant.V)
            poor.append(plant.replace(Q=Q, R=R, N=None, W=W, V=V, S=None, gamma=1.0, horizon=None, Qf=None))
        return Oracle(poor).optimum().K

    @functools.cached_property
    def optimal_poles(self) -> Array:
        """The poles of the optimal loop, or of the `nearby` one, largest first."""
        return self.poles(self.nearby.optimum().K)


def _definite(M: Array) -> Array:
    """Return a positive definite matrix close to the semidefinite M, or I if M is zero."""
    diagonal = np.diag(M)
    return np.asarray(M + 1e-3 * np.diag(np.where(diagonal > 0, diagonal, diagonal.max() or 1e3)))


def _best_known(plant: Any, hinf_bound: float | None = None) -> Any:
    """Return the gain or the `DynamicController` that a search finds."""
    found = _search(pickle.dumps(plant), hinf_bound)
    if isinstance(found, str):
        raise NoOptimumError(found)
    return DynamicController.from_block(-found.gain, len(found.start)) if len(found.start) else found.gain.copy()


@functools.lru_cache(maxsize=8)
def _search(pickled: bytes, hinf_bound: float | None) -> Feedback | str:
    """A comparison makes its env many times, so the last searches are kept, by all that the plant holds."""
    try:
        return search_best(Oracle(pickle.loads(pickled), hinf_bound))
    except NoOptimumError as error:
        return str(error)
