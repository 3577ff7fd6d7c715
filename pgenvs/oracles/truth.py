"""What is known about a plant before it runs. Each kind of plant fills in the same `Truth`."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..checks import Array
from ..kernels import linear
from ..kernels.blas import compress
from ..kernels.lanewise import LaneFunction
from ..kernels.table import Entry
from ..plants import scenes
from ..plants.base import root
from ..plants.catalogue import two_carts
from ..plants.linear import LinearPlant
from ..plants.nonlinear import NonlinearPlant
from .oracle import Oracle
from .riccati import NoOptimumError
from .scales import Scales, linear_scales, nonlinear_scales


@dataclass(frozen=True, eq=False)
class Regret:
    """How much more an action costs than the best one, in all.

    Attributes:
        function: A block function. After `out` it takes each lane's step, its memory, and `scratch` spare rows.
        memory: What each lane remembers at the start of an episode.
    """

    function: "linear.Kernel | PlantRegret"
    memory: Array
    scratch: int


@dataclass(frozen=True, eq=False)
class PlantRegret:
    """(a + Kx)ᵀH(a + Kx), for a plant that is linear in the input a."""

    plant: NonlinearPlant
    K: Array
    H: Array

    def __reduce__(self) -> tuple[Any, ...]:
        return PlantRegret, (self.plant, self.K, self.H)

    @functools.cached_property
    def _function(self) -> LaneFunction:
        to_linear, K, H, d = self.plant.definition().others["to_linear"], self.K, self.H, self.plant.dynamics

        def regret(p: Array, x: Array, u: Array, y: Array) -> Array:
            miss = to_linear(p, x, u, y[:0]) + K @ x
            return np.array([miss @ H @ miss])

        probes = [each[None] for each in (d.nominal, d.start.typical, d.box[1], np.zeros(0))]
        return LaneFunction(regret, probes, ["to_linear"], self.plant.digest)

    @property
    def entry(self) -> Entry:
        """How the engine calls it."""
        return self._function.entry


@dataclass(frozen=True, eq=False)
class Truth:
    """The answers that go with a plant, and the sizes that follow from them.

    Attributes:
        oracle: Of the plant itself if `is_linear`, else of its linearisation, if it has one.
        criterion: How costs add up; see `Description`.
        scene: What cameras and lidar see.
        picture: What `render` shows.
        equivalent: That of the linear problem which a nonlinear plant is exactly, in another input.
    """

    oracle: Oracle | None
    is_linear: bool
    criterion: str
    scales: Scales
    regret: Regret | None
    scene: scenes.Scene
    picture: scenes.Scene
    equivalent: Oracle | None = None


def linear_truth(plant: LinearPlant, box: Array | None) -> Truth:
    """Solve a linear plant. `box` overrides the half-width of its action space."""
    oracle, carts = Oracle(plant), two_carts()
    scales, typical = linear_scales(oracle.nearby, box)
    origin = np.zeros(plant.states)
    scene, picture = (scenes.bars(typical, origin, (origin[:0], origin), line) for line in (False, True))
    if all(
        ours.shape == its.shape and np.allclose(ours, its) for ours, its in ((plant.A, carts.A), (plant.B, carts.B))
    ):
        picture = scenes.carts(typical)
    return Truth(oracle, True, plant.criterion, scales, _linear_regret(oracle), scene, picture)


def _linear_regret(oracle: Oracle) -> Regret | None:
    """Measure from the action of the optimum, or of the limit of stable loops, if there is one."""
    plant, none = oracle.plant, np.zeros(0)
    try:
        control, estimator = oracle.limit, None if plant.sees_state else oracle.kalman
    except NoOptimumError:
        return None
    root_H = root(control.H).T
    matrices = linear.RegretMatrices(compress(root_H), compress(root_H @ control.K), none, none, none, none, none)
    if estimator is not None:
        matrices = matrices._replace(
            A=compress(plant.A),
            B=compress(plant.B),
            minus_C=compress(-plant.C),
            root_H_J=root_H @ estimator.innovation_gain(plant, control, slice(None)),
            L=estimator.predictor_gain,
        )
    memory = none if estimator is None else estimator.start
    return Regret(linear.Kernel(linear.regret, matrices), memory, plant.inputs + plant.outputs + len(memory))


def nonlinear_truth(plant: NonlinearPlant) -> Truth:
    """Solve what can be solved at once of a nonlinear plant."""
    scales, oracle = nonlinear_scales(plant), None
    try:
        oracle = Oracle(plant.linearise())
        oracle.optimum()
    except ValueError:
        if plant.operating_point() is not None:  # A goal that the user named must work.
            raise
        oracle = None
    scene, problem = plant.picture(), plant.linear_problem()
    equivalent = Oracle(problem) if problem else None
    regret = Regret(PlantRegret(plant, *equivalent.riccati[1:]), np.zeros(0), 0) if equivalent else None
    return Truth(oracle, False, "finite-horizon", scales, regret, scene, scene, equivalent)
