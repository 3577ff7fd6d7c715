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
from ..plants.nonlinear import NonlinearPlant
from .oracle import Oracle
from .riccati import NoOptimumError
from .scales import Scales, linear_scales, nonlinear_scales, widest

# Of a set of plants, so many give the sizes of states and actions.
_SIZED_PLANTS = 8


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
        saturates: Whether a linear plant's actions are clipped to its box. Its oracle then holds only near zero.
    """

    oracle: Oracle | None
    is_linear: bool
    criterion: str
    scales: Scales
    regret: Regret | None
    scene: scenes.Scene
    picture: scenes.Scene
    equivalent: Oracle | None = None
    saturates: bool = False

    @property
    def is_exact(self) -> bool:
        """Whether the oracle is that of what is simulated."""
        return self.is_linear and not self.saturates


def linear_truth(plant: Any, box: Array | None, saturates: bool = False) -> Truth:
    """Solve a linear plant, or a set of them. `box` overrides the half-width of its action space."""
    oracle, carts, first = Oracle(plant), two_carts(), plant.members[0]
    some = np.unique(np.linspace(0, len(plant.members) - 1, _SIZED_PLANTS).astype(int)).tolist()
    found = [linear_scales(oracle.unconstrained(i, sensors=plant.mask is None).nearby, box) for i in some]
    scales, typical = widest([each[0] for each in found]), np.max([each[1] for each in found], axis=0)
    origin = np.zeros(plant.states)
    scene, picture = (scenes.bars(typical, origin, (origin[:0], origin), line) for line in (False, True))
    if all(
        ours.shape == its.shape and np.allclose(ours, its) for ours, its in ((first.A, carts.A), (first.B, carts.B))
    ):
        picture = scenes.carts(typical)
    regret = _linear_regret(oracle) if oracle.against == "optimum" and not plant.horizon else None
    criterion = "terminal" if plant.horizon else plant.criterion
    return Truth(oracle, True, criterion, scales, regret, scene, picture, saturates=saturates)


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
