"""The oracle: exact cost, gradient and optimum of a linear plant."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import checks
from ..checks import Array
from ..plants.linear import LinearPlant
from ..plants.sources import load_plant
from . import kalman, riccati
from .controllers import CONTROLLERS, DynamicController, Feedback, System, TimeVaryingGain, as_feedback, augment
from .equations import close_loop, slopes
from .evaluate import Evaluator, Sums
from .lyapunov import SOLVED, PrecisionError
from .riccati import Problem
from .sums import COST, SCALARS, STABLE
from .values import Values, finite_values, stationary_values

MAX_HORIZON = 1_000_000
MAX_KRONECKER_STATES = 64


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What the oracle knows of one controller, or of a stack with the same leading axes.

    Where the cost is infinite, every array is filled with inf. For a controller with memory, `P_K` and
    `Sigma_K` are over the plant's state followed by that memory.

    Attributes:
        K: The controller.
        C_K: Its cost.
        P_K: Its value matrix, at step 0 if there is a horizon.
        Sigma_K: The second moment of the state, summed as the criterion sums cost.
        grad_C: The gradient of C_K, in the shape of K; for a `DynamicController`, another one.
        grad_std: The gradient of C_K in each input's `action_std`.
        stable: Whether the closed loop's spectral radius is below 1.
        criterion: "total", "discounted", "average" or "finite-horizon".
    """

    K: Any
    C_K: Any
    P_K: Array
    Sigma_K: Array
    grad_C: Any
    grad_std: Array
    stable: Any
    criterion: str


class Oracle:
    """Exact answers for a linear plant: a `LinearPlant`, or anything else that `load_plant` takes.

    The methods share these options:

        horizon: Sum γᵗ·cost over steps 0..horizon−1, instead of using the plant's criterion.
        action_std: Standard deviation of Gaussian noise added to the action; one number or one per input.
        criterion: "average" asks for the cost per step on a total-cost plant.
    """

    def __init__(self, plant: Any) -> None:
        self.plant: LinearPlant = load_plant(plant)
        self._shape = self.plant.inputs, self.plant.outputs
        self._static = Evaluator(augment(self.plant), self.plant.gamma)
        self._evaluators: dict[tuple[int, bytes], Evaluator] = {(1, b""): self._static}
        self._optimal_costs: dict[int | None, float] = {}

    def evaluate(
        self, K: Any, *, horizon: int | None = None, action_std: Any = 0.0, criterion: str | None = None
    ) -> Evaluation:
        """Evaluate u = −Ky for a gain (inputs, outputs) or a stack of gains, or evaluate a controller."""
        feedback = as_feedback(K, *self._shape)
        name, sums = self._sums(feedback, horizon, action_std, criterion)
        gain, stds = feedback.gain, slice(SCALARS, SCALARS + self._shape[0])
        if gain.ndim > 2 and not feedback.by_time:
            lead, scalars = gain.shape[:-2], sums.scalars
            P, Sigma = (X.reshape(*lead, *X.shape[1:]) for X in sums[:2])
            cost, stable = scalars[:, COST].reshape(lead), (scalars[:, STABLE] == SOLVED).reshape(lead)
            grad, grad_std = sums.grad.reshape(gain.shape), scalars[:, stds].reshape(*lead, self._shape[0])
        else:
            P, Sigma, grad, scalars = sums.P[0], sums.Sigma[0], sums.grad.reshape(gain.shape), sums.scalars[0]
            cost, stable, grad_std = scalars[COST], scalars.item(STABLE) == SOLVED, scalars[stds]
        plain = not isinstance(K, CONTROLLERS) and not isinstance(K, Feedback)
        return Evaluation(gain if plain else K, cost, P, Sigma, _shaped_like(K, grad), grad_std, stable, name)

    def kronecker(self, K: Any) -> Array:
        """Return P_K of one gain in closed form: vec P = (I − γ·Lᵀ ⊗ Lᵀ)⁻¹·vec Q_K, with L = A − BKC.

        It takes states⁶ operations, so it is for learning and checking. `evaluate` gives the same in states³.
        """
        plant = self.plant
        if plant.states > MAX_KRONECKER_STATES:
            raise ValueError(
                f"The Kronecker form is limited to {MAX_KRONECKER_STATES} states; got {plant.states}. Use evaluate."
            )
        L, Q_K = close_loop(plant, checks.matrix("K", K, self._shape, "one row per input") @ plant.C)
        if plant.gamma * np.abs(np.linalg.eigvals(L)).max() ** 2 >= 1:
            return np.full(L.shape, np.inf)
        return np.linalg.solve(np.eye(L.size) - plant.gamma * np.kron(L.T, L.T), Q_K.ravel()).reshape(L.shape)

    def optimum(self, horizon: int | None = None) -> Evaluation:
        """Return the best causal controller and its evaluation.

        With the state in view, `.K` is a gain. Otherwise it is the Kalman filter with LQR: a
        `DynamicController` under the average criterion. With a horizon, or with a filter that has to
        learn x₀, it is a `TimeVaryingGain`.
        """
        plant = self.plant
        if horizon is None:
            steps = [self.riccati]
        else:
            horizon = checks.count("horizon", horizon, 1, MAX_HORIZON)
            steps = self.backwards(horizon)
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
        return riccati.backwards(Problem.of_control(self.plant), self.plant.gamma, horizon)

    def optimal_cost(self, horizon: int | None = None) -> float:
        """Return `optimum(horizon).C_K`, solved once. Without an optimum, return the infimum of stable loops."""
        if horizon not in self._optimal_costs:
            cost = float(self.optimum(horizon).C_K if horizon is not None or self.has_optimum else self._infimum())
            if not np.isfinite(cost):
                raise PrecisionError(
                    "The optimal loop is unstable to within round-off. Add weight to Q, or noise to W."
                )
            self._optimal_costs[horizon] = cost
        return self._optimal_costs[horizon]

    @functools.cached_property
    def has_optimum(self) -> bool:
        """Whether some stable loop is the best. A mode on the unit circle with no cost, or no noise, rules that out."""
        try:
            return self.riccati is not None and (self.plant.sees_state or self.kalman is not None)
        except riccati.NoOptimumError:
            return False

    @functools.cached_property
    def limit(self) -> riccati.Solution:
        """`riccati`, or without an optimum the limit of ever better gains, which does not itself stabilise."""
        return self.riccati if self.has_optimum else riccati.infimum(Problem.of_control(self.plant), self.plant.gamma)

    @functools.cached_property
    def nearby(self) -> "Oracle":
        """This oracle, or without an optimum that of a plant with a little more weight and noise, which has one."""
        plant = self.plant
        if self.has_optimum:
            return self
        noise = _definite(plant.W if plant.W.any() else plant.Sigma0) if plant.V.any() else plant.W
        return Oracle(plant.replace(Q=_definite(plant.Q), W=noise))

    def _infimum(self) -> float:
        """Return the cost that stable loops approach: that of knowing the state, and that of not knowing it."""
        p, (P, K, H) = self.plant, self.limit
        start = 0.0 if p.criterion == "average" else np.sum(P * p.Sigma0) + p.x0_mean @ P @ p.x0_mean
        known = float(start + p.gamma * _noise_weight(p.criterion, p.gamma) * np.sum(P * p.W))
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
        """P*, K* and H = R + γBᵀP*B of state feedback."""
        return riccati.solve(Problem.of_control(self.plant), self.plant.gamma)

    @functools.cached_property
    def kalman(self) -> kalman.KalmanFilter:
        """The Kalman filter that is optimal for the plant's criterion."""
        average = self.plant.criterion == "average"
        return kalman.steady_state(self.plant) if average else kalman.time_varying(self.plant, None)

    def stabilising_controller(self) -> Any:
        """Return a deliberately poor controller that stabilises: a gain, or else a `DynamicController`.

        It is optimal for a problem in which control is 10,000 times dearer.
        """
        plant = self.plant
        Q, R, W = _definite(plant.Q), 1e4 * _definite(plant.R), _definite(plant.W)
        V = 0.0 if plant.sees_state else _definite(plant.V)
        return Oracle(plant.replace(Q=Q, R=R, N=None, W=W, V=V, S=None, gamma=1.0)).optimum().K

    def poles(self, K: Any) -> Array:
        """Return the eigenvalues of the closed loop, largest first; in the end, if K varies with time."""
        feedback = as_feedback(K, *self._shape)
        A, B, C = self._evaluator(feedback).system[:3]
        poles = np.linalg.eigvals(A - B @ (feedback.gain[-1] if feedback.by_time else feedback.gain) @ C)
        return np.take_along_axis(poles, np.argsort(-np.abs(poles), kind="stable"), axis=-1)

    @functools.cached_property
    def optimal_poles(self) -> Array:
        """The poles of the optimal loop, or of the `nearby` one, largest first."""
        return self.poles(self.nearby.optimum().K)

    def values(
        self, K: Any, *, horizon: int | None = None, action_std: Any = 0.0, criterion: str | None = None
    ) -> Values:
        """Return the value, Q and advantage functions of one static gain."""
        K = checks.matrix("K", K, self._shape, "one row per input")
        if self.plant.S.any():
            raise ValueError("With correlated noise (S), y tells of the coming w, so Q(x, u) is not defined.")
        result = self.evaluate(K, horizon=horizon, action_std=action_std, criterion=criterion)
        std = checks.deviations("action_std", action_std, self.plant.inputs)
        if horizon is not None:
            return finite_values(self.plant, K, std, int(horizon))
        return stationary_values(self.plant, K, std, result.P_K, result.Sigma_K, result.criterion == "average")

    def natural_gradient(self, K: Any, **options: Any) -> Any:
        """Return ∇C·Y⁻¹, where Y is the summed second moment of y. For state feedback, Y = Σ_K."""
        return self._preconditioned(K, False, options)

    def gauss_newton(self, K: Any, **options: Any) -> Any:
        """Return (R + γBᵀP_K B)⁻¹·∇C·Y⁻¹. For state feedback, K minus half of it is policy iteration."""
        return self._preconditioned(K, True, options)

    def hessian_vector(self, K: Any, direction: Any, **options: Any) -> Any:
        """Return the derivative of ∇C along `direction`, which has the form of K, to round-off."""
        feedback, along = as_feedback(K, *self._shape), as_feedback(direction, *self._shape).gain
        if along.shape != feedback.gain.shape:
            raise ValueError(f"direction must have the shape of K, {feedback.gain.shape}; got {along.shape}.")
        step = 1e-30 / (np.abs(along).max() or 1.0)
        _, sums = self._sums(feedback._replace(gain=feedback.gain + 1j * step * along), **options)
        product = np.where(np.isinf(sums.grad.real), np.inf, sums.grad.imag / step)
        return _shaped_like(K, product.reshape(along.shape))

    def _preconditioned(self, K: Any, curvature: bool, options: dict[str, Any]) -> Any:
        feedback = as_feedback(K, *self._shape)
        if feedback.by_time:
            raise ValueError("K must not vary with time here.")
        name, sums = self._sums(feedback, **options)
        plant, s = self.plant, self._evaluator(feedback).system
        horizon = options.get("horizon")
        weight = np.sum(plant.gamma ** np.arange(horizon)) if horizon else _noise_weight(name, plant.gamma)
        directions = sums.grad.reshape(-1, *feedback.gain.shape[-2:])
        for P, Sigma, D, gain in zip(*sums[:2], directions, feedback.gain.reshape(directions.shape), strict=True):
            if not np.isfinite(P).all():
                continue
            F = gain @ s.C
            H, E = slopes(s, F, close_loop(s, F)[0], plant.gamma * s.B.T @ P)
            if plant.sees_state and gain.shape == self._shape and not horizon:  # Σ cancels, even if singular.
                D[:] = 2 * E
            else:
                D[:] = riccati.solve_scaled(s.C @ Sigma @ s.C.T + weight * s.V, D.T).T
            if curvature:
                D[:] = riccati.solve_scaled(H, D)
        return _shaped_like(K, directions.reshape(feedback.gain.shape))

    def _evaluator(self, feedback: Feedback) -> Evaluator:
        key = feedback.history, feedback.start.tobytes()
        if key not in self._evaluators:
            self._evaluators[key] = Evaluator(augment(self.plant, feedback.history, feedback.start), self.plant.gamma)
        return self._evaluators[key]

    def _sums(
        self, feedback: Feedback, horizon: int | None = None, action_std: Any = 0.0, criterion: str | None = None
    ) -> tuple[str, Sums]:
        gain, evaluator = feedback.gain, self._evaluator(feedback)
        std = checks.deviations("action_std", action_std, self._shape[0])
        name = self._criterion(horizon, std, criterion)
        if len(feedback.start):
            std = np.pad(std, (0, len(feedback.start)))
        if gain.dtype.kind == "c":
            evaluator = Evaluator(System(*(M.astype(complex) for M in evaluator.system)), evaluator.gamma)
        if horizon is not None:
            schedules = gain[None] if feedback.by_time else gain.reshape(-1, 1, *gain.shape[-2:])
            return name, evaluator.finite(schedules, std, checks.count("horizon", horizon, 1, MAX_HORIZON))
        weight = _noise_weight(name, self.plant.gamma)
        if feedback.by_time:
            return name, evaluator.schedule(gain, std, weight)
        return name, evaluator.stationary(gain.reshape(-1, *gain.shape[-2:]), std, weight)

    def _criterion(self, horizon: int | None, std: Array, asked: str | None) -> str:
        own = self.plant.criterion if horizon is None else "finite-horizon"
        if asked is not None and asked != own and (asked, own) != ("average", "total"):
            raise ValueError(f"criterion={asked!r} does not fit: the plant and the horizon make it {own!r}.")
        if (asked or own) == "total" and any(std.tolist()):
            raise ValueError(
                "With action_std > 0 the total cost of an endless episode is infinite. Give horizon= (the "
                'episode length), or criterion="average".'
            )
        return asked or own


def _definite(M: Array) -> Array:
    """Return a positive definite matrix close to the semidefinite M, or I if M is zero."""
    diagonal = np.diag(M)
    return np.asarray(M + 1e-3 * np.diag(np.where(diagonal > 0, diagonal, diagonal.max() or 1e3)))


def _noise_weight(criterion: str, gamma: float) -> float:
    return 1 / (1 - gamma) if criterion == "discounted" else float(criterion == "average")


def _shaped_like(K: Any, gradient: Array) -> Any:
    """Turn a derivative in the static gain, which is minus a dynamic controller's block, into K's form."""
    if isinstance(K, DynamicController):
        return DynamicController.from_block(np.where(np.isinf(gradient), np.inf, -gradient), len(K.A))
    return gradient
