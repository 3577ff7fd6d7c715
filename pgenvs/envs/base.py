"""What the single and the vector env share."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from .. import checks
from ..checks import Array
from ..engine.simulator import Simulator
from ..engine.task import Task
from ..kernels.noise import checked_seed
from ..oracles.oracle import Oracle
from ..sensors.viewer import FRAMES_PER_SECOND, Viewer
from .info import OracleInfo
from .problems import make_task

METADATA: dict[str, Any] = {"render_modes": ["rgb_array", "human"], "render_fps": FRAMES_PER_SECOND}


class EnvBase:
    """The task, its oracle and its spaces.

    Attributes:
        plant: What is simulated.
        simulator: The state of the lanes.
        planned_keys: While a rollout sets this, `reset` starts these episodes, whatever the seed.
    """

    planned_keys: Array | None = None
    np_random: np.random.Generator

    def _build(self, problem: Any, lanes: int | None, render_mode: str | None, options: dict[str, Any]) -> None:
        if render_mode is not None:
            checks.choice("render_mode", render_mode, METADATA["render_modes"])
        mode, K = options.pop("oracle", None), options.pop("K", None)
        self.task = problem if isinstance(problem, Task) else make_task(problem, options)
        self.plant: Any = self.task.plant
        self.oracle_info = OracleInfo(self.task.truth, mode, K, lanes, getattr(self.plant, "usual_steps", 0))
        self.simulator = Simulator(self.task, lanes or 1, regret=mode != "off")
        self.viewer = Viewer(self.task.truth.picture)
        self.render_mode = render_mode
        mask = self.plant.mask if self.task.truth.is_linear else None
        # What agents must know, in a form that passes through every wrapper and vector env.
        self.metadata = METADATA | {
            "gamma": self.plant.gamma,
            "criterion": self.task.truth.criterion,
            "unbounded_actions": not self.task.dynamics.clips,
            "partial_sensors": not self.plant.sees_state,
            "uncertain": bool(self.task.dynamics.ranges),
            "mask": None if mask is None else mask.tolist(),
        }
        self._drawn = tuple(self.task.dynamics.ranges)
        self._keyed_from: np.random.Generator | None = None

    def _spaces(self) -> tuple[Box, Box]:
        """Return new observation and action spaces for one lane."""
        low, high = (end.astype(np.float32) for end in self.task.truth.scales.box)
        return Box(-np.inf, np.inf, (self.task.outputs,), np.float64), Box(low, high, dtype=np.float32)

    @property
    def oracle(self) -> Oracle:
        """The exact oracle of a linear plant."""
        if not self.task.truth.is_exact:
            raise AttributeError("Only linear envs that do not clip have an exact oracle. Others have local_oracle.")
        return self.local_oracle

    @property
    def local_oracle(self) -> Oracle:
        """The oracle of the linearisation at the goal, for state feedback u = −K·(x − goal)."""
        if self.task.truth.oracle is None:
            raise AttributeError("This plant has no smooth goal with a stabilising optimum, so no local oracle.")
        return self.task.truth.oracle

    @property
    def linearisation(self) -> Any:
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
