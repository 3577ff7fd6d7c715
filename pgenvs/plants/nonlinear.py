"""`NonlinearPlant`: the class that every nonlinear plant, ours or a user's, is written as."""

import dataclasses
import functools
import inspect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, dataclass_transform

import numpy as np

from .. import checks
from ..checks import Array
from ..fingerprint import Fingerprint
from ..kernels.lanewise import Checked
from . import equilibria
from .base import Dynamics, Start, check_size
from .compiling import Definition, compile_plant, rest_action
from .linear import LinearPlant
from .maths import wrap
from .parameters import LanePlant, NonNegative, checked_numbers, checked_ranges
from .scenes import Capsule, Drawing, Scene, bars

# A lane freezes at so many times the size of its start, or of 1.
FAR = 1e5
# A plant is checked at the corners of its ranges, up to so many of them.
_MOST_CORNERS = 256
_MISTAKES = {
    **dict.fromkeys(["__init__", "__post_init__"], "annotated parameters, check(self) and properties"),
    **dict.fromkeys(["terminate", "terminated", "done"], "terminates(self, x)"),
    **dict.fromkeys(["observe", "sensor", "observation"], "sense(self, x, w)"),
    "render": "scene(self, x)",
    "reset": "start(self)",
}


def _refuse_change(plant: Any, name: str, value: Any) -> None:
    raise AttributeError(f"A plant cannot set self.{name}: all lanes share it. Make whatever changes a part of x.")


@dataclass_transform(kw_only_default=True, eq_default=False, frozen_default=True)
@dataclass(frozen=True, kw_only=True, eq=False)
class NonlinearPlant:
    """x⁺ = f(x, u, w) and y = g(x, w), as methods on the state of one lane.

    A subclass annotates its parameters, as in a dataclass, and they become keywords of `gym.make`. It writes
    `start`, `limits` and `step`, and whichever other methods it needs. They are ordinary Python, on flat arrays
    x, u and w, and must be pure. w holds `noises` standard normals, times `noise`.

    Attributes:
        observe: "sensors" for what `sense` gives, or "state" for the whole state without noise.
        noise: Scales every process and sensor noise; 0 turns them off.
        gamma: Discount per step.
        randomise: A range (low, high) for some parameters, from which each episode draws its own. The plant
            itself then has the middle of each.
        termination_cost: Added to the cost of a step after which the episode `terminates`.
    """

    observe: str = "sensors"
    noise: NonNegative = 1.0
    gamma: float = 1.0
    randomise: Any = field(default_factory=dict)
    termination_cost: float = 0.0

    # The length of w. A step gets the same w as the measurement before it, so give each its own entries.
    noises: ClassVar[int] = 0
    # The episode length that holds where no time limit is known.
    usual_steps: ClassVar[int] = 200
    # Which states are angles.
    angles: ClassVar[tuple[int, ...]] = ()
    # Whether actions are clipped to `limits`. If not, those only give the action space.
    clips: ClassVar[bool] = True
    # Whether small changes have small effects. Contact breaks that, and leaves nothing to linearise.
    smooth: ClassVar[bool] = True
    # Where the lidar stands (x, y) and its field of view in degrees, and the fewest pixels that show the scene.
    lidar: ClassVar[tuple[float, float, float]] = (-1.0, 1.0, 90.0)
    min_size: ClassVar[int] = 16

    # What a subclass writes.

    def start(self) -> tuple[Any, Any]:
        """Return the middle and the half-width of the box from which x₀ is drawn."""
        raise NotImplementedError(f"{type(self).__name__} needs a method start.")

    def limits(self) -> tuple[Any, Any]:
        """Return the lowest and the highest action. Actions are clipped to them."""
        raise NotImplementedError(f"{type(self).__name__} needs a method limits.")

    def step(self, x: Array, u: Array, w: Array) -> tuple[Any, Any]:
        """Return the next state, and the cost of this step."""
        raise NotImplementedError(f"{type(self).__name__} needs a method step.")

    def sense(self, x: Array, w: Array) -> Any:
        """Return the measurement."""
        return self.show_state(x)

    def show_state(self, x: Array) -> Any:
        """Return the observation of observe="state"."""
        return x

    def read_state(self, y: Array) -> Array | None:
        """Undo `show_state` for observations (episodes, outputs). Without this a filter estimates the state."""
        return None if self.writes("show_state") else y

    def terminates(self, x: Array) -> Any:
        """Say whether an episode ends when a step leads to x."""
        return False

    def scene(self, x: Array) -> Sequence[Capsule]:
        """Return the shapes that cameras and lidar see, in the square [−1, 1]². By default there is a bar per state."""
        raise NotImplementedError

    def operating_point(self) -> tuple[Any, Any] | None:
        """Return a rough guess (x, u) of the equilibrium to hold; None for the origin, if that is one.

        If u is None, it is found too. Otherwise it stays, and x is refined.
        """
        return None

    def linear_problem(self) -> LinearPlant | None:
        """Return the linear problem that this one is exactly, in another input, if there is one. It has the same x."""
        return None

    def to_linear(self, x: Array, u: Array) -> Any:
        """Return the input of `linear_problem` that an action amounts to."""
        raise NotImplementedError

    def from_linear(self, x: Array, a: Array) -> Any:
        """Return the action that amounts to an input of `linear_problem`."""
        raise NotImplementedError

    def check(self) -> None:
        """Raise a ValueError if the parameters do not fit together."""

    def steer(self, x: Array, local: Array) -> Array:
        """Return the reference controller's actions at states x (episodes, states), given those of the local LQR."""
        return local

    # What follows from those.

    def __init_subclass__(cls) -> None:
        """Make a subclass a dataclass too. It may give an inherited parameter a new default without annotating it."""
        for wrong, right in _MISTAKES.items():
            if inspect.isfunction(vars(cls).get(wrong)):
                raise TypeError(f"{cls.__name__} has a method {wrong}, which pgenvs would not use. Write {right}.")
        inherited = {name: each.type for name, each in cls.__dataclass_fields__.items() if name in vars(cls)}
        cls.__annotations__ = inherited | inspect.get_annotations(cls)
        for name in cls.__annotations__:
            if isinstance(default := vars(cls).get(name), np.ndarray | list | dict):
                setattr(cls, name, field(default_factory=default.copy))
        if cls.__annotations__:
            dataclass(frozen=True, kw_only=True, eq=False)(cls)
        cls.__setattr__ = _refuse_change  # type: ignore[method-assign]

    def __post_init__(self) -> None:
        checks.choice("observe", self.observe, ("sensors", "state"))
        checks.number("gamma", self.gamma, 0, 1, above=True)
        vars(self).update(checked_numbers(self))
        vars(self).update(randomise=checked_ranges(self.randomise or {}, self.parameter_names()))
        middles = {name: (low + high) / 2 for name, (low, high) in self.randomise.items()}
        vars(self).update({name: middles[name] for name in middles.keys() & self.own_numbers()})
        self.check()
        self._corners()

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def own_numbers(self) -> list[str]:
        """Return the names of the real numbers that a subclass adds."""
        return [name for name in checked_numbers(self) if name not in NonlinearPlant.__dataclass_fields__]

    def parameter_names(self) -> list[str]:
        """Return those that `randomise` can draw."""
        return self.own_numbers()

    def _corners(self) -> list["NonlinearPlant"]:
        """Return the plant at the ends of its ranges, which must all be possible."""
        names = [name for name in self.randomise if name in self.own_numbers()]
        ends = [self.randomise[name] for name in names]
        corners = [*itertools.islice(itertools.product(*ends), _MOST_CORNERS), [high for _, high in ends]]
        try:
            return [dataclasses.replace(self, randomise={}, **dict(zip(names, c, strict=True))) for c in corners if c]
        except ValueError as error:
            raise ValueError(f"A range in randomise is impossible. {error}") from None

    def writes(self, method: str) -> bool:
        """Say whether this plant has its own version of a method."""
        return getattr(type(self), method) is not getattr(NonlinearPlant, method)

    @property
    def sees_state(self) -> bool:
        """Whether the observation tells the whole state."""
        return self.observe == "state" or not self.writes("sense")

    @functools.cached_property
    def dynamics(self) -> Dynamics:
        """The compiled form."""
        definition = self.definition()
        if self.termination_cost and definition.terminates is None:
            raise ValueError("termination_cost is given, but this plant never terminates. Leave it out.")
        return compile_plant(definition, self.noise, self.randomise, self.termination_cost)

    def definition(self) -> Definition:
        """Return the methods above as functions of a lane's drawn parameters."""
        kind, plant, corners = type(self), LanePlant(self, NonlinearPlant), self._corners() or [self]
        step, sense, show_state, terminates = kind.step, kind.sense, kind.show_state, kind.terminates
        middle, half_width = _pair("start", self.start())
        n = len(middle)
        check_size("states", n)
        boxes = np.array([checked_limits(*_pair("limits", each.limits())) for each in corners])
        varies, shifts = np.ptp(boxes, axis=0).any(), np.ptp([_pair("start", c.start()) for c in corners], axis=0).any()

        def lane_step(p: Array, x: Array, u: Array, w: Array) -> Any:
            return step(plant(p), x, u, w)

        def clipped_step(p: Array, x: Array, u: Array, w: Array) -> Any:
            return step(plant(p), x, np.clip(u, *map(np.asarray, plant(p).limits())), w)

        def start_box(p: Array, x: Array, u: Array, w: Array) -> Any:
            return np.concatenate([np.asarray(part) + np.zeros(n) for part in plant(p).start()])

        observation = None
        if not self.sees_state:
            observation = Checked("sense", lambda p, x, u, w: sense(plant(p), x, w), (None,))
        elif self.writes("show_state"):
            observation = Checked("show_state", lambda p, x, u, w: show_state(plant(p), x), (None,))
        others = {}
        if self.writes("linear_problem"):
            to_linear, from_linear, m = kind.to_linear, kind.from_linear, len(boxes[0, 0])
            others["to_linear"] = Checked("to_linear", lambda p, x, u, w: to_linear(plant(p), x, u), (m,))
            others["from_linear"] = Checked("from_linear", lambda p, x, a, w: from_linear(plant(p), x, a), (m,))
        ending = Checked("terminates", lambda p, x, u, w: terminates(plant(p), x), (1,))
        return Definition(
            step=Checked("step", clipped_step if varies and self.clips else lane_step, (n, 1)),
            names=("step", "step"),
            sense=observation,
            terminates=ending if self.writes("terminates") else None,
            start_box=Checked("start", start_box, (2 * n,)) if shifts else None,
            others=others,
            start=Start(mean=middle, factor=np.zeros((n, n)), half_width=half_width),
            limits=(boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)),
            clips=self.clips,
            noises=checks.count("noises", self.noises, 0),
            author=kind,
            digest=self.digest,
        )

    def digest(self) -> str:
        """Return text that changes with the plant's code, its parameters, or anything that they read."""
        return Fingerprint(type(self), tuple(self.__getstate__().items())).digest

    def picture(self) -> Scene:
        """Return what cameras and lidar see."""
        example = self.dynamics.nominal, self.dynamics.start.mean
        if self.writes("scene"):
            return Scene(self._drawing, example, self.lidar, self.min_size)
        goal = self.equilibrium[0] if self.operating_point() and self.equilibrium else np.zeros(len(example[1]))
        start = dataclasses.replace(self.dynamics.start, mean=example[1] - goal)
        return bars(start.typical, goal, example)

    def _drawing(self) -> Drawing:
        plant = LanePlant(self, NonlinearPlant)
        return lambda p, x: plant(p).scene(x)

    @property
    def state_limit(self) -> Array:
        """A lane freezes beyond ± this."""
        return FAR * np.maximum(self.dynamics.start.typical, 1)

    @property
    def reach(self) -> Any:
        """For each state, the size that the plant itself never lets it pass, or inf. A grid then ends there."""
        return np.inf

    def costs(self, x: Array, u: Array) -> Array:
        """Return the cost of a step without noise, for states and actions in rows."""
        return self.dynamics.apply("step", x, u, np.zeros((len(x), self.dynamics.noises)))[:, -1]

    @functools.cached_property
    def equilibrium(self) -> tuple[Array, Array] | None:
        """The goal state and the action that holds it, if there is one."""
        return equilibria.find(self.dynamics, self.operating_point()) if self.smooth else None

    @property
    def idle_action(self) -> Array:
        """The action without feedback: that of the goal, or else of rest."""
        return self.equilibrium[1] if self.equilibrium else rest_action(*self.dynamics.box)

    def error(self, x: Array) -> Array:
        """Return x (episodes, states) less the goal, with angles wrapped."""
        error: Array = x - (self.equilibrium[0] if self.equilibrium else 0.0)
        error[:, list(self.angles)] = wrap(error[:, list(self.angles)])
        return error

    def linearise(self, *, sensors: bool = False) -> LinearPlant:
        """Return the linear-quadratic problem in x − goal and u − the goal's action.

        Args:
            sensors: Whether to include C and V. Without them the controller sees the state.
        """
        if self.equilibrium is None:
            raise ValueError("This plant has no smooth goal to linearise at.")
        start = self.error(self.dynamics.start.mean[None])[0]
        return equilibria.linearise(self.dynamics, *self.equilibrium, sensors, x0_mean=start, gamma=self.gamma)


def _pair(name: str, result: Any) -> tuple[Array, Array]:
    """Return what `start` or `limits` gave as two vectors. One number may stand for either."""
    if not isinstance(result, tuple) or len(result) != 2:
        raise ValueError(f"{name} must return a tuple of two vectors; got {result!r:.60}.")
    size = max(checks.real_array(f"What {name} returns", each).size for each in result)
    first, second = (checks.vector(f"Each vector that {name} returns", each, size) for each in result)
    return first, second


def checked_limits(low: Array, high: Array) -> tuple[Array, Array]:
    """Refuse an action box that is empty."""
    if not len(low) or np.any(low >= high):
        raise ValueError(f"Each input's lower limit must lie below its upper limit; got {low} and {high}.")
    return low, high
