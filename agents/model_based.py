"""Descent on the oracle's exact cost. No step ever leaves the set where that cost is finite."""

import contextlib

import numpy as np

from pgenvs import checks
from pgenvs.checks import Array
from pgenvs.oracles.controllers import Feedback
from pgenvs.oracles.costs import Costs
from pgenvs.oracles.descent import LineSearch, QuasiNewton, anneal, cost_of, gauss_newton
from pgenvs.oracles.oracle import Oracle
from pgenvs.oracles.riccati import NoOptimumError

from .base import SEARCH_PARTS, Agent
from .parts.part import AUTO
from .parts.policy import Policy


class GradientDescent(Agent):
    """K ← K − α·∇C(K), with α halved until the cost falls by enough.

    If the starting gain has infinite cost, discount annealing finds one that has not. Nothing is simulated;
    each update is charged one episode's steps, so that it can be drawn beside the sampling agents.

    Attributes:
        step_size: The first α of each update; by default twice the last one that worked.
        line_search: False takes exactly `step_size` every time, as the lecture does. An α that is too large then
            leaves the stabilising set, which is an error.
        hinf_bound: Descend on the mixed H2/H∞ cost. Every update then ends with an H∞ norm below this.
    """

    step_size: float | None = None
    line_search: bool = True
    hinf_bound: float | None = None

    uses_model = True
    search = LineSearch

    def direction(self, oracle: Costs, K: Feedback, gradient: Array) -> Array:
        return gradient

    def update(self) -> None:
        K = self._anneal(self._start())
        K, self.converged = self._search.step(self.oracle, K) if self.line_search else self._fixed_step(K)
        self.policy.weights = -K.gain.ravel()
        self.num_timesteps += self.horizon

    def _fixed_step(self, K: Feedback) -> tuple[Feedback, bool]:
        """Take the step −α·direction, and say whether it was too small to change K."""
        assert self.step_size is not None
        gain = K.gain - self.step_size * self._search.direction(self.oracle, K, self.oracle.evaluate(K).grad_C)
        if not np.isfinite(cost_of(self.oracle, K._replace(gain=gain))):
            raise ValueError(
                f"step_size={self.step_size:g} is too large: update {self.updates + 1} would make the cost infinite. "
                "Use a smaller one, or line_search=True."
            )
        return K._replace(gain=gain), np.array_equal(gain, K.gain)

    def _start(self) -> Feedback:
        if not self.updates:
            self.move(self.policy.random_step(self.rng))
            self.constrain()
        start: Feedback = self.policy.runnable().as_feedback(self.facts.history)
        return start

    def _anneal(self, K: Feedback) -> Feedback:
        """Find a finite cost by the agent's own steps, or else by stronger ones."""
        with contextlib.suppress(NoOptimumError):
            return anneal(self.oracle, K, self._search)
        try:
            return anneal(self.oracle, K, QuasiNewton(gauss_newton, max_norm=self.max_norm))
        except NoOptimumError as error:
            remedy = "K0" if self.facts.mask is not None else 'policy="dynamic", or K0'
            raise NoOptimumError(f"{error} Try {remedy}.") from None

    def warm_up(self) -> None:
        """It simulates nothing."""

    def ignored(self) -> dict[str, str]:
        return dict.fromkeys(SEARCH_PARTS, "it simulates nothing")

    def make_policy(self) -> Policy:
        if self.policy is AUTO and self.facts.needs_memory and self.facts.mask is None:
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
        if self.hinf_bound is not None:
            self.oracle.optimum(hinf_bound=self.hinf_bound)  # It says so if the bound cannot be met.
            self.oracle = self.oracle.bounded(self.hinf_bound)
        self._search = self.search(self.direction, self.step_size, self.max_norm)


class NaturalGradient(GradientDescent):
    """K ← K − α·∇C(K)·Σ_K⁻¹."""

    def direction(self, oracle: Costs, K: Feedback, gradient: Array) -> Array:
        direction: Array = oracle.natural_gradient(K)
        return direction


class GaussNewton(GradientDescent):
    """K ← K − α·(R + γBᵀP_K B)⁻¹·∇C(K)·Σ_K⁻¹."""

    step_size: float | None = 0.25

    def direction(self, oracle: Costs, K: Feedback, gradient: Array) -> Array:
        direction: Array = oracle.gauss_newton(K)
        return direction


class PolicyIteration(GaussNewton):
    """Gauss-Newton with α = ½, which is K ← (R + γBᵀP_K B)⁻¹·(Nᵀ + γBᵀP_K A)."""

    step_size: float | None = 0.5


class LBFGS(GradientDescent):
    """K ← K − α·H·∇C(K), with H an inverse Hessian from the last 20 steps."""

    search = QuasiNewton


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
        scatter *= self.oracle.free_entries(best)
        self._search.forget()
        try:
            K = self._anneal(best._replace(gain=scatter if self.updates else best.gain))
        except ValueError:
            if self.updates + 1 >= self.starts and not np.isfinite(cost_of(self.oracle, best)):
                raise
            K = best
        for _ in range(self.iterations if np.isfinite(cost_of(self.oracle, K)) else 0):
            K, done = self._search.step(self.oracle, K)
            self.num_timesteps += self.horizon
            if cost_of(self.oracle, K) < cost_of(self.oracle, best):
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
