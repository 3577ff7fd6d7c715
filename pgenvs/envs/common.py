"""What the single and the vector env share."""

import dataclasses
import functools
from typing import Any

import numpy as np

from .. import checks
from ..checks import Array
from ..engine.simulator import Simulator
from ..engine.task import Task, make_task
from ..kernels.noise import checked_seed
from ..oracles.oracle import Oracle
from ..plants.linear import LinearPlant
from ..sensors.base import Moment
from .info import OracleInfo

METADATA: dict[str, Any] = {"render_modes": ["rgb_array", "human"], "render_fps": 20}
_RENDER_SIZE = 400


class Common:
    """The task, the oracle and rendering.

    Attributes:
        plant: What is simulated.
        simulator: The state of the lanes.
        planned_keys: While a rollout sets this, `reset` starts these episodes, whatever the seed.
    """

    planned_keys: Array | None = None
    np_random: np.random.Generator
    _window: Any = None

    def _build(self, problem: str | Task, lanes: int | None, render_mode: str | None, options: dict[str, Any]) -> None:
        if render_mode is not None:
            checks.choice("render_mode", render_mode, METADATA["render_modes"])
        mode, K = options.pop("oracle", None), options.pop("K", None)
        self.task = problem if isinstance(problem, Task) else make_task(problem, options)
        self.plant: Any = self.task.plant
        self.oracle_info = OracleInfo(self.task, mode, K, lanes)
        self.simulator = Simulator(self.task, lanes or 1, regret=mode != "off")
        self.render_mode, self.metadata = render_mode, METADATA | self.task.metadata()
        self._keyed_from: np.random.Generator | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_window": None}

    @property
    def oracle(self) -> Oracle:
        """The exact oracle of a linear plant."""
        if self.task.oracle is None or not self.task.is_linear:
            raise AttributeError("Only linear envs have an exact oracle. Smooth ones have local_oracle.")
        return self.task.oracle

    @property
    def local_oracle(self) -> Oracle:
        """The oracle of the linearisation at the goal, for state feedback u = −K·(x − goal)."""
        if self.task.oracle is None:
            raise AttributeError("This plant has no smooth goal with a stabilising optimum, so no local oracle.")
        return self.task.oracle

    @property
    def linearisation(self) -> LinearPlant:
        """The plant of `local_oracle`."""
        return self.local_oracle.plant

    def set_gain(self, K: Any, action_std: Any = 0.0, horizon: int | None = None) -> None:
        """Choose the controller that `info` describes. It holds until it is set again, and moves nothing.

        With `action_std` and `horizon`, `grad_C` is the gradient that REINFORCE samples.
        """
        self.oracle_info.set(K=K, action_std=action_std, horizon=horizon)

    def _fresh_seed(self, seed: int | None) -> int | None:
        """Return the seed of new episode keys, or None if each lane's key follows from its last."""
        generator = self.np_random
        if seed is None and generator is not self._keyed_from:
            seed = int(generator.integers(2**63))
        self._keyed_from = generator
        return None if seed is None else checked_seed(seed)

    @functools.cached_property
    def _camera(self) -> Any:
        from ..sensors.camera import MAX_SIZE, Camera

        look = self.task.look
        size = min(max(_RENDER_SIZE, look.min_size), MAX_SIZE)
        return Camera(self.task.dynamics, dataclasses.replace(look, min_size=size), size)

    def _frames(self) -> Array:
        states = self.simulator.states()
        frames: Array = self._camera.read(states, Moment(states, *self.simulator.clock()), None)
        return frames

    def _show(self) -> None:
        """Show the first lane in a window."""
        from matplotlib import pyplot

        frame = self._frames()[0]
        if self._window is None:
            axes = pyplot.figure(figsize=(4, 4)).add_axes((0, 0, 1, 1))
            axes.set_axis_off()
            self._window = axes.imshow(frame)
        self._window.set_data(frame)
        pyplot.pause(1 / METADATA["render_fps"])

    def _close_window(self) -> None:
        if self._window is not None:
            from matplotlib import pyplot

            pyplot.close(self._window.figure)
            self._window = None
