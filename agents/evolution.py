"""Population methods. Within a generation every candidate runs the same episodes."""

import functools
import math
from typing import Any

import numpy as np
import scipy.optimize

from pgenvs import checks
from pgenvs.checks import Array

from .black_box import BlackBox
from .parts.part import AUTO


class Population(BlackBox):
    """The settings that the population methods share.

    Attributes:
        population: Candidates per generation; by default it grows with the number of weights.
        episodes: Per candidate.
        spread: The first search radius, as a share of the action scale.
    """

    population: int = AUTO
    episodes: int = 2
    spread: float = 0.25

    def setup(self) -> None:
        super().setup()
        self.population = checks.count("population", self.choose("population", self._default_population()), 5)
        checks.count("episodes", self.episodes)
        # The search's own state is not saved: a loaded agent starts a new search from its policy.
        self._radius = checks.number("spread", self.spread, above=True)
        self._centre = np.zeros(self.policy.size)

    def ignored(self) -> dict[str, str]:
        return super().ignored() | {"grow_batch": "a generation keeps its size"}

    def _default_population(self) -> int:
        return min(max(3 * self.policy.size, 16), 128)

    def _costs(self, points: Array, seed: int | None = None) -> Array:
        """Return each candidate's mean cost over the same few episodes."""
        steps = np.atleast_2d(points) - self._centre
        episodes = np.tile(np.arange(self.episodes), len(steps))
        costs = self.try_steps(np.repeat(steps, self.episodes, axis=0), episodes, seed)
        means: Array = costs.reshape(len(steps), self.episodes).mean(axis=1)
        return means

    def _move_to(self, point: Array) -> None:
        self.move(point - self._centre)
        self._centre = np.array(point)


class CrossEntropy(Population):
    """Refit a Gaussian to the best candidates: θ ← their mean, σ² ← their mean square distance from the old θ.

    Attributes:
        elite: The share that is kept.
    """

    elite: float = 0.25

    def update(self) -> None:
        steps = self._sigma * self.rng.standard_normal((self.population, self.policy.size))
        best = steps[np.argsort(self._costs(self._centre + steps))[: math.ceil(self.elite * self.population)]]
        self._move_to(self._centre + best.mean(axis=0))
        self._sigma: Array = np.sqrt((self._sigma**2 + np.mean(best**2, axis=0)) / 2)

    def setup(self) -> None:
        super().setup()
        checks.number("elite", self.elite, 0, 1, above=True)
        self._sigma = np.full(self.policy.size, self._radius)


class CMAES(Population):
    """Covariance matrix adaptation, by the `cma` package."""

    def _default_population(self) -> int:
        return 8 + int(3 * math.log(self.policy.size))

    @functools.cached_property
    def _strategy(self) -> Any:
        import cma

        options = {"popsize": self.population, "verbose": -9, "seed": np.nan}
        return cma.CMAEvolutionStrategy(
            self._centre, self._radius, options | {"randn": lambda *shape: self.rng.standard_normal(shape)}
        )

    def update(self) -> None:
        candidates = self._strategy.ask()
        self._strategy.tell(candidates, self._costs(np.array(candidates)).tolist())
        self._move_to(self._strategy.mean)
        self.converged = bool(np.max(self._strategy.stds) < 1e-9)


class Genetic(Population):
    """Mutation, crossover and selection, by SciPy's differential evolution, two generations to an update."""

    def update(self) -> None:
        seed = self.new_seed()
        reach = 3 * np.ptp(self._members, axis=0) + 1e-12  # Wide enough that the bounds, which SciPy needs, rarely act.
        result = scipy.optimize.differential_evolution(
            lambda points: self._costs(points.T, seed),
            scipy.optimize.Bounds(self._centre - reach, self._centre + reach),
            strategy="currenttobest1bin",
            init=self._members,
            maxiter=2,
            tol=0,
            polish=False,
            updating="deferred",
            vectorized=True,
            rng=self.rng,
        )
        self._members: Array = result.population
        self._move_to(self._members[np.argsort(result.population_energies)[: self.population // 2]].mean(axis=0))

    def setup(self) -> None:
        super().setup()
        self._members = 2 * self._radius * self.rng.standard_normal((self.population, self.policy.size))


class SimulatedAnnealing(Population):
    """SciPy's generalised annealing, `population` moves to an update, in a box that follows the best point.

    Costs are taken relative to the starting point's, so that the temperature has no units.
    """

    episodes: int = 8

    def update(self) -> None:
        seed, centre = self.new_seed(), self._centre
        before = self._costs(centre, seed)[0]
        result = scipy.optimize.dual_annealing(
            lambda z: 100 * (self._costs(centre + self._radius * z, seed)[0] - before) / (abs(before) or 1),
            [(-1, 1)] * len(centre),
            x0=np.zeros(len(centre)),
            initial_temp=1.0,
            maxfun=self.population,
            no_local_search=True,
            rng=self.rng,
        )
        self._move_to(centre + self._radius * result.x)
        self._radius *= 1.1 if result.fun < -2 else 0.85  # Widen the box after a gain of 2%, and else narrow it.

    def _default_population(self) -> int:
        return 4 * self.policy.size + 1
