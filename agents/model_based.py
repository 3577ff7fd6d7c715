"""Descent on the oracle's exact cost. No step ever leaves the set where that cost is finite."""

from collections import deque

import numpy as np
from scipy.optimize import LbfgsInvHessProduct

from pgenvs import checks
from pgenvs.checks import Array
from pgenvs.oracles.controllers import Feedback
from pgenvs.oracles.lyapunov import PrecisionError
from pgenvs.oracles.oracle import Oracle

from .base import SEARCH_PARTS, Agent
from .parts.part import AUTO
from .parts.policy import Policy

# A step must gain this share of what the slope promises, and that must be more than round-off in the cost.
ARMIJO = 1e-4
ROUND_OFF = 1e-15
# Discount annealing takes a few steps in each of its rounds, with γρ² at this margin below 1.
ANNEALING_ROUNDS = 300
ANNEALING_STEPS = 20
ANNEALING_MARGIN = 0.98


class GradientDescent(Agent):
    """K ← K − α·∇C(K), with α halved until the cost falls by enough.

    If the starting gain has infinite cost, discount annealing finds one that has not. Nothing is simulated;
    each update is charged one episode's steps, so that it can be drawn beside the sampling agents.

    Attributes:
        step_size: The first α of each update; by default twice the last one that worked.
        line_search: False takes exactly `step_size` every time, as the lecture does. An α that is too large then
            leaves the stabilising set, which is an error.
    """

    step_size: float | None = None
    line_search: bool = True

    uses_model = True

    def direction(self, oracle: Oracle, K: Feedback, gradient: Array) -> Array:
        return gradient

    def update(self) -> None:
        K = self._anneal(self._start())
        K, self.converged = self._improve(self.oracle, K) if self.line_search else self._fixed_step(K)
        self.policy.weights = -K.gain.ravel()
        self.num_timesteps += self.horizon

    def _fixed_step(self, K: Feedback) -> tuple[Feedback, bool]:
        """Take the step −α·direction, and say whether it was too small to change K."""
        assert self.step_size is not None
        gain = K.gain - self.step_size * self.direction(self.oracle, K, self.oracle.evaluate(K).grad_C)
        if not np.isfinite(_cost(self.oracle, K._replace(gain=gain))):
            raise ValueError(
                f"step_size={self.step_size:g} is too large: update {self.updates + 1} would make the cost infinite. "
                "Use a smaller one, or line_search=True."
            )
        return K._replace(gain=gain), np.array_equal(gain, K.gain)

    def _improve(self, oracle: Oracle, K: Feedback) -> tuple[Feedback, bool]:
        """Take one step, and say whether none lowers the cost any more."""
        here = oracle.evaluate(K)
        direction = self.direction(oracle, K, here.grad_C)
        slope = float(np.sum(direction * here.grad_C))
        alpha = self.step_size or self._alpha or here.C_K / (slope or 1)
        while alpha * slope > ROUND_OFF * here.C_K:
            trial = K._replace(gain=K.gain - alpha * direction)
            if self._allowed(trial) and _cost(oracle, trial) <= here.C_K - ARMIJO * alpha * slope:
                self._alpha: float = 2 * alpha
                return trial, False
            alpha /= 2
        return K, True

    def _allowed(self, K: Feedback) -> bool:
        return self.max_norm is None or bool(np.linalg.norm(K.gain, 2) <= self.max_norm)

    def _start(self) -> Feedback:
        if not self.updates:
            self.move(self.policy.random_step(self.rng))
            self.constrain()
        start: Feedback = self.policy.runnable().as_feedback(self.facts.history)
        return start

    def _anneal(self, K: Feedback) -> Feedback:
        """Discount until K has finite cost, improve it, discount less, and so on (Perdomo, Umenberger, Simchowitz)."""
        plant = self.oracle.plant
        for _ in range(ANNEALING_ROUNDS):
            if np.isfinite(_cost(self.oracle, K)):
                return K
            radius = abs(self.oracle.poles(K)[0])
            # Noise and weight on everything, or an unstable mode that costs nothing would stay unstable.
            eased = Oracle(
                plant.replace(
                    gamma=min(ANNEALING_MARGIN / radius**2, plant.gamma), Sigma0=_full(plant.Sigma0), Q=_full(plant.Q)
                )
            )
            self._forget()
            for _ in range(ANNEALING_STEPS):
                K, done = self._improve(eased, K)
                if done:
                    break
            self._forget()
        raise ValueError(
            'Discount annealing found no stabilising controller of this form. Try policy="dynamic", or K0.'
        )

    def _forget(self) -> None:
        """Drop what was learnt about the last cost's curvature."""
        self._alpha = 0.0

    def warm_up(self) -> None:
        """It simulates nothing."""

    def ignored(self) -> dict[str, str]:
        return dict.fromkeys(SEARCH_PARTS, "it simulates nothing")

    def make_policy(self) -> Policy:
        if self.policy is AUTO and self.facts.needs_memory:
            # Running averages are fixed filters, which the oracle would not leave alone.
            self.policy = Policy(history=4)
        return super().make_policy()

    def setup(self) -> None:
        name = type(self).__name__
        plant = self.facts.require_oracle(name).plant
        if self.facts.history is None or not self.facts.unchanged:
            raise ValueError(
                f"{name} works on the plant's matrices, so it cannot see through a camera, lidar or wrapper."
            )
        if self.policy.runnable().as_feedback(self.facts.history) is None or self.policy.averages:
            raise ValueError(f'{name} needs a linear controller: policy="linear", "history" or "dynamic".')
        if self.step_size is not None:
            checks.number("step_size", self.step_size, above=True)
        elif not self.line_search:
            raise ValueError("line_search=False needs a step_size.")
        self.oracle = Oracle(plant.replace(gamma=self.gamma))
        self._forget()


def _cost(oracle: Oracle, K: Feedback) -> float:
    try:
        return float(oracle.evaluate(K).C_K)
    except PrecisionError:  # Too close to the edge to step there.
        return np.inf


def _full(M: Array) -> Array:
    full: Array = M + 1e-2 * (np.trace(M) / len(M) or 1) * np.eye(len(M)) * (np.linalg.matrix_rank(M) < len(M))
    return full


class NaturalGradient(GradientDescent):
    """K ← K − α·∇C(K)·Σ_K⁻¹."""

    def direction(self, oracle: Oracle, K: Feedback, gradient: Array) -> Array:
        direction: Array = oracle.natural_gradient(K)
        return direction


class GaussNewton(GradientDescent):
    """K ← K − α·(R + γBᵀP_K B)⁻¹·∇C(K)·Σ_K⁻¹."""

    step_size: float | None = 0.25

    def direction(self, oracle: Oracle, K: Feedback, gradient: Array) -> Array:
        direction: Array = oracle.gauss_newton(K)
        return direction


class PolicyIteration(GaussNewton):
    """Gauss-Newton with α = ½, which is K ← (R + γBᵀP_K B)⁻¹·(Nᵀ + γBᵀP_K A)."""

    step_size: float | None = 0.5


class LBFGS(GradientDescent):
    """K ← K − α·H·∇C(K), with H SciPy's inverse Hessian from the last 20 steps.

    SciPy's own line search cannot step back from an infinite cost, so the search is ours.
    """

    def direction(self, oracle: Oracle, K: Feedback, gradient: Array) -> Array:
        point, slope = K.gain.ravel(), gradient.ravel()
        if self._last is not None and (point - self._last[0]) @ (slope - self._last[1]) > 0:
            self._pairs.append((point - self._last[0], slope - self._last[1]))
        self._last: tuple[Array, Array] | None = point, slope
        if not self._pairs:
            return gradient
        s, y = np.stack(self._pairs, axis=1)
        scale, self._alpha = s[-1] @ y[-1] / (y[-1] @ y[-1]), 1.0
        direction: Array = LbfgsInvHessProduct(s, scale * y).matvec(scale * slope)
        return direction.reshape(gradient.shape)

    def _forget(self) -> None:
        super()._forget()
        self._pairs: deque[tuple[Array, Array]] = deque(maxlen=20)
        self._last = None


class MultiStart(LBFGS):
    """L-BFGS from several random controllers in turn, keeping the best: output feedback has local minima.

    Attributes:
        starts: How many.
        iterations: The most steps from each.
    """

    starts: int = 8
    iterations: int = 200

    def update(self) -> None:
        best = self._start()
        scatter: Array = self.rng.standard_normal(best.gain.shape) * np.maximum(np.abs(best.gain).mean(), 0.1)
        self._forget()
        try:
            K = self._anneal(best._replace(gain=scatter if self.updates else best.gain))
        except ValueError:
            if self.updates + 1 >= self.starts and not np.isfinite(_cost(self.oracle, best)):
                raise
            K = best
        for _ in range(self.iterations if np.isfinite(_cost(self.oracle, K)) else 0):
            K, done = self._improve(self.oracle, K)
            self.num_timesteps += self.horizon
            if _cost(self.oracle, K) < _cost(self.oracle, best):
                best = K
            if done:
                break
        self.policy.weights, self.converged = -best.gain.ravel(), self.updates + 1 >= self.starts

    def setup(self) -> None:
        super().setup()
        if not self.line_search:
            raise ValueError("MultiStart needs its line search, since its starts are random.")
        checks.count("starts", self.starts)
        checks.count("iterations", self.iterations)
