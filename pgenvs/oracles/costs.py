"""The exact cost of any linear controller: its derivatives, values, poles and margins."""

import functools
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .. import checks
from ..checks import Array
from ..plants.linear import MAX_HORIZON, LinearPlant
from ..plants.plant_set import PlantSet
from ..plants.sources import is_system, load_plant
from . import mixed, riccati
from .averaging import MeanEvaluator
from .controllers import (
    CONTROLLERS,
    ONE_CONTROLLER,
    DynamicController,
    Feedback,
    as_feedback,
    augment,
    from_system,
    is_dynamic,
    without,
)
from .equations import close_loop, slopes
from .evaluate import Evaluator, Sums
from .lyapunov import SOLVED
from .margins import Margins, worst_margins
from .sums import COST, SCALARS, STABLE
from .values import Values, finite_values, stationary_values

MAX_KRONECKER_STATES = 64
# The mixed cost takes as long as a horizon of so many steps.
_MIXED_ROUNDS = 1500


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
        grad_C: The gradient of C_K, in the shape of K; for a `DynamicController`, another one. It is 0 off a mask.
        grad_std: The gradient of C_K in each input's `action_std`.
        stable: Whether the closed loop's spectral radius is below 1.
        criterion: "total", "discounted", "average", "finite-horizon" or "mixed".
        C_each: For a set of plants, each one's cost, along the last axis. The other figures are means over them.
    """

    K: Any
    C_K: Any
    P_K: Array
    Sigma_K: Array
    grad_C: Any
    grad_std: Array
    stable: Any
    criterion: str
    C_each: Any = None

    @property
    def C_worst(self) -> Any:
        """The cost on the worst plant."""
        return self.C_K if self.C_each is None else self.C_each.max(axis=-1)


class Costs:
    """The part of `Oracle` that is about a given controller.

    The methods share these options:

        horizon: Sum γᵗ·cost over steps 0..horizon−1, instead of using the plant's criterion.
        action_std: Standard deviation of Gaussian noise added to the action; one number or one per input.
        criterion: "average" asks for the cost per step on a total-cost plant.
        hinf_bound: Use the mixed H2/H∞ cost of `mixed.py` instead.

    Attributes:
        hinf_bound: If set, every cost is the mixed one. See `bounded`.
        nanoseconds: A rough time for one evaluation.
    """

    def __init__(self, plant: Any, hinf_bound: float | None = None) -> None:
        self.plant: Any = load_plant(plant)
        self.hinf_bound = hinf_bound
        self._several = isinstance(self.plant, PlantSet)
        rounds = 5 if hinf_bound is None else _MIXED_ROUNDS
        self.nanoseconds = len(self.plant.members) * (self.plant.horizon or rounds) * (600 + self.plant.states**3 / 10)
        self._shape = self.plant.inputs, self.plant.outputs
        self._mask, self._horizon = self.plant.mask, self.plant.horizon
        self._evaluators: dict[tuple[int, bytes], Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.plant, self.hinf_bound)

    def feedback(self, K: Any) -> Feedback:
        """Check any linear controller against the plant."""
        return as_feedback(K if type(K) is np.ndarray else from_system(K, self.plant.dt), *self._shape)

    def free_entries(self, K: Feedback) -> Any:
        """Return where a controller may be non-zero. A mask holds for each past measurement too."""
        if self._mask is None:
            return True
        return np.pad(np.tile(self._mask, K.history), (0, len(K.start)), constant_values=True)

    def evaluate(
        self,
        K: Any,
        *,
        horizon: int | None = None,
        action_std: Any = 0.0,
        criterion: str | None = None,
        hinf_bound: float | None = None,
    ) -> Evaluation:
        """Evaluate u = −Ky for a gain (inputs, outputs) or a stack of gains, or evaluate a controller."""
        feedback = self.feedback(K)
        name, sums = self._sums(feedback, horizon, action_std, criterion, hinf_bound)
        gain, stds = feedback.gain, slice(SCALARS, SCALARS + self._shape[0])
        if gain.ndim > 2 and not feedback.by_time:
            lead = gain.shape[:-2]
            P, Sigma, scalars = (X.reshape(*lead, *X.shape[1:]) for X in (sums.P, sums.Sigma, sums.scalars))
            cost, stable, grad_std = scalars[..., COST], scalars[..., STABLE] == SOLVED, scalars[..., stds]
        else:
            P, Sigma, scalars = sums.P[0], sums.Sigma[0], sums.scalars[0]
            cost, stable, grad_std = scalars[COST], scalars.item(STABLE) == SOLVED, scalars[stds]
        grad, each = sums.grad.reshape(gain.shape), scalars[..., -len(self.plant.members) :] if self._several else None
        if type(K) is np.ndarray or not (isinstance(K, (*CONTROLLERS, Feedback)) or is_system(K)):
            return Evaluation(gain, cost, P, Sigma, grad, grad_std, stable, name, each)
        return Evaluation(K, cost, P, Sigma, _shaped_like(K, feedback, grad), grad_std, stable, name, each)

    def _one_plant(self, what: str) -> LinearPlant:
        if self._several:
            raise ValueError(f"{what} is that of one plant. Ask pgenvs.Oracle of one of plant.members.")
        plant: LinearPlant = self.plant
        return plant

    def _gain(self, K: Any) -> Array:
        gain = self.feedback(K).gain
        if gain.shape != self._shape:
            raise ValueError(f"K must be one gain of shape {self._shape}, with no memory; got {gain.shape}.")
        return gain

    def kronecker(self, K: Any) -> Array:
        """Return P_K of one gain in closed form: vec P = (I − γ·Lᵀ ⊗ Lᵀ)⁻¹·vec Q_K, with L = A − BKC.

        It takes states⁶ operations, so it is for learning and checking. `evaluate` gives the same in states³.
        """
        plant = self._one_plant("The Kronecker form")
        if plant.states > MAX_KRONECKER_STATES:
            raise ValueError(
                f"The Kronecker form is limited to {MAX_KRONECKER_STATES} states; got {plant.states}. Use evaluate."
            )
        L, Q_K = close_loop(plant, self._gain(K) @ plant.C)
        if plant.gamma * np.abs(np.linalg.eigvals(L)).max() ** 2 >= 1:
            return np.full(L.shape, np.inf)
        return np.linalg.solve(np.eye(L.size) - plant.gamma * np.kron(L.T, L.T), Q_K.ravel()).reshape(L.shape)

    def _steps(self, horizon: int | None) -> int | None:
        """Return how many steps count: no more than the plant's own horizon."""
        if horizon is None:
            own: int | None = self._horizon
            return own
        return min(checks.count("horizon", horizon, 1, MAX_HORIZON), self._horizon or MAX_HORIZON)

    @functools.cached_property
    def loop(self) -> Self:
        """The oracle of `LinearPlant.bare_loop`."""
        return type(self)([each.bare_loop() for each in self.plant.members])

    def bounded(self, hinf_bound: float) -> Self:
        """Return the oracle whose cost is the mixed one."""
        if self.plant.signals or any(each.V.any() for each in self.plant.members):
            raise ValueError(
                "The mixed cost has no term for sensor noise, a reference or a disturbance signal. Leave those out, "
                "or see margins for the norm alone."
            )
        return type(self)(self.loop.plant, checks.number("hinf_bound", hinf_bound, above=True))

    def _systems(self, K: Any) -> tuple[list[Any], Array]:
        feedback = self.feedback(K)
        if feedback.gain.ndim > 2:
            raise ValueError(ONE_CONTROLLER)
        evaluator = self.loop._evaluator(feedback)
        return [each.system for each in (evaluator.members if self._several else [evaluator])], feedback.gain

    def margins(self, K: Any) -> Margins:
        """Return the H∞ norm and the margins of a controller."""
        return worst_margins(self.plant.members, *self._systems(K))

    def hinf_norm(self, K: Any) -> float:
        """Return `margins(K).hinf_norm` alone."""
        systems, gain = self._systems(K)
        return max(mixed.hinf_norm(s, gain) for s in systems)

    def eased(self, gamma: float) -> Self:
        """Return an oracle with at least this discount, on which any unstable mode has a cost."""
        members = self.plant.members
        return type(self)([p.replace(gamma=min(gamma, p.gamma), Sigma0=_full(p.Sigma0), Q=_full(p.Q)) for p in members])

    def poles(self, K: Any) -> Array:
        """Return the eigenvalues of the closed loop, largest first; in the end, if K varies with time.

        They are those of every plant, and not those of a reference or a disturbance.
        """
        feedback = self.feedback(K)
        evaluator, gain = self._evaluator(feedback), feedback.gain[-1] if feedback.by_time else feedback.gain
        A, B, C = (evaluator.stack if self._several else evaluator.system)[:3]
        loops = without(self.plant.signals, A - B @ gain[..., None, :, :] @ C)
        poles = np.linalg.eigvals(loops).reshape(*gain.shape[:-2], -1)
        return np.take_along_axis(poles, np.argsort(-np.abs(poles), kind="stable"), axis=-1)

    def values(
        self, K: Any, *, horizon: int | None = None, action_std: Any = 0.0, criterion: str | None = None
    ) -> Values:
        """Return the value, Q and advantage functions of one static gain."""
        K, horizon = self._gain(K), self._steps(horizon)
        if self._one_plant("A value function").S.any():
            raise ValueError("With correlated noise (S), y tells of the coming w, so Q(x, u) is not defined.")
        result = self.evaluate(K, horizon=horizon, action_std=action_std, criterion=criterion)
        std = checks.deviations("action_std", action_std, self.plant.inputs)
        if horizon is not None:
            return finite_values(self.plant, K, std, horizon)
        return stationary_values(self.plant, K, std, result.P_K, result.Sigma_K, result.criterion == "average")

    def natural_gradient(self, K: Any, **options: Any) -> Any:
        """Return ∇C·Y⁻¹, where Y is the summed second moment of y. For state feedback, Y = Σ_K."""
        return self._preconditioned(K, False, options)

    def gauss_newton(self, K: Any, **options: Any) -> Any:
        """Return (R + γBᵀP_K B)⁻¹·∇C·Y⁻¹. For state feedback, K minus half of it is policy iteration."""
        return self._preconditioned(K, True, options)

    def hessian_vector(self, K: Any, direction: Any, **options: Any) -> Any:
        """Return the derivative of ∇C along `direction`, which has the form of K, to round-off."""
        feedback, along = self.feedback(K), self.feedback(direction).gain
        if options.get("hinf_bound", self.hinf_bound) is not None:
            raise ValueError("There is no Hessian of the mixed cost. Take differences of its gradient.")
        if along.shape != feedback.gain.shape:
            raise ValueError(f"direction must have the shape of K, {feedback.gain.shape}; got {along.shape}.")
        step = 1e-30 / (np.abs(along).max() or 1.0)
        _, sums = self._sums(feedback._replace(gain=feedback.gain + 1j * step * along), **options)
        product = np.where(np.isinf(sums.grad.real), np.inf, sums.grad.imag / step)
        return _shaped_like(K, feedback, product.reshape(along.shape))

    def metrics(self, K: Any, **options: Any) -> tuple[Array, Array]:
        """Return H = R + γBᵀP_K B and Y, for a controller of finite cost. For a set, they are of the mean plant."""
        feedback = self.feedback(K)
        name, sums = self._sums(feedback, **options)
        return self._metrics(feedback, name, sums.P[0], sums.Sigma[0], options)[:2]

    def _metrics(
        self, K: Feedback, name: str, P: Array, Sigma: Array, options: dict[str, Any]
    ) -> tuple[Array, Array, Array]:
        """Return H, Y and E."""
        s, gamma, horizon = self._evaluator(K).system, self.plant.gamma, self._steps(options.get("horizon"))
        weight = np.sum(gamma ** np.arange(horizon)) if horizon else noise_weight(name, gamma)
        if self.hinf_bound is not None:
            P = mixed.worst_case(P, mixed.entry(s), self.hinf_bound)[0]
        H, E = slopes(s, F := K.gain @ s.C, close_loop(s, F)[0], gamma * s.B.T @ P)
        return H, s.C @ Sigma @ s.C.T + weight * s.V, E

    def _preconditioned(self, K: Any, curvature: bool, options: dict[str, Any]) -> Any:
        feedback = self.feedback(K)
        if feedback.by_time:
            raise ValueError("K must not vary with time here.")
        oracle = self if (bound := options.pop("hinf_bound", None)) is None else self.bounded(bound)
        name, sums = oracle._sums(feedback, **options)
        directions = sums.grad.reshape(-1, *feedback.gain.shape[-2:])
        for P, Sigma, D, gain in zip(*sums[:2], directions, feedback.gain.reshape(directions.shape), strict=True):
            if not np.isfinite(P).all():
                continue
            H, Y, E = oracle._metrics(feedback._replace(gain=gain), name, P, Sigma, options)
            if self._mask is not None:  # The same equations H·D·Y = ∇C, for the free entries alone.
                rows, columns = np.nonzero(self.free_entries(feedback))
                metric = (H if curvature else np.eye(len(H)))[np.ix_(rows, rows)] * Y[np.ix_(columns, columns)]
                D[rows, columns] = riccati.solve_scaled(metric, D[rows, columns, None])[:, 0]
                continue
            cancels = oracle.plant.sees_state and gain.shape == self._shape and not self._several  # Even a singular Σ.
            D[:] = 2 * E if cancels and name != "finite-horizon" else riccati.solve_scaled(Y, D.T).T
            if curvature:
                D[:] = riccati.solve_scaled(H, D)
        return _shaped_like(K, feedback, directions.reshape(feedback.gain.shape))

    def _evaluator(self, feedback: Feedback) -> Any:
        key = feedback.history, feedback.start.tobytes()
        if key not in self._evaluators:
            each = [self._new_evaluator(plant, feedback) for plant in self.plant.members]
            self._evaluators[key] = MeanEvaluator(each) if self._several else each[0]
        return self._evaluators[key]

    def _new_evaluator(self, plant: LinearPlant, feedback: Feedback) -> Evaluator:
        system = augment(plant, feedback.history, feedback.start)
        if self.hinf_bound is not None:
            return mixed.MixedEvaluator(system, self.hinf_bound)
        final = np.pad(plant.Qf, (0, len(system.A) - plant.states)) if plant.horizon else 0.0
        return Evaluator(system, plant.gamma, final, plant.signals)

    def _sums(
        self,
        feedback: Feedback,
        horizon: int | None = None,
        action_std: Any = 0.0,
        criterion: str | None = None,
        hinf_bound: float | None = None,
    ) -> tuple[str, Sums]:
        if hinf_bound is not None:
            return self.bounded(hinf_bound)._sums(feedback, horizon, action_std, criterion)
        gain, evaluator, horizon = feedback.gain, self._evaluator(feedback), self._steps(horizon)
        std = checks.deviations("action_std", action_std, self._shape[0])
        name = self._criterion(horizon, std, criterion)
        if self.hinf_bound is not None:
            if horizon or std.any() or feedback.by_time:
                raise ValueError("The mixed cost is that of a fixed controller, with no horizon and no action_std.")
            name = "mixed"
        if len(feedback.start):
            std = np.pad(std, (0, len(feedback.start)))
        if gain.dtype.kind == "c":
            evaluator = evaluator.complex()
        weight = noise_weight(name, self.plant.gamma)
        if horizon is not None:
            schedules = gain[None] if feedback.by_time else gain.reshape(-1, 1, *gain.shape[-2:])
            sums = evaluator.finite(schedules, std, horizon, horizon == self._horizon)
        elif feedback.by_time:
            sums = evaluator.schedule(gain, std, weight)
        else:
            sums = evaluator.stationary(gain.reshape(-1, *gain.shape[-2:]), std, weight)
        if self._mask is not None:
            sums.grad[~self.free_entries(feedback) & np.isfinite(sums.grad)] = 0
        return name, sums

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


def noise_weight(criterion: str, gamma: float) -> float:
    """Return h of `equations.py`."""
    return 1 / (1 - gamma) if criterion == "discounted" else float(criterion == "average")


def _shaped_like(K: Any, feedback: Feedback, gradient: Array) -> Any:
    """Turn a derivative in the static gain, which is minus a dynamic controller's block, into K's form."""
    if is_dynamic(K):
        return DynamicController.from_block(np.where(np.isinf(gradient), np.inf, -gradient), len(feedback.start))
    return gradient


def _full(M: Array) -> Array:
    full: Array = M + 1e-2 * (np.trace(M) / len(M) or 1) * np.eye(len(M)) * (np.linalg.matrix_rank(M) < len(M))
    return full
