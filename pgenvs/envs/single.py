"""The single env."""

import warnings
from typing import Any

import gymnasium as gym
import numpy as np

from ..checks import Array
from ..engine.layouts import DIVERGED, RUNNING, TERMINATED
from ..engine.simulator import unchecked_step
from ..kernels.noise import episode_keys
from ..registry import ENVIRONMENTS
from .base import METADATA, EnvBase

LINEAR_STEPS = ENVIRONMENTS["LQR"].steps
# Vector envs and TorchRL batch 0-d arrays rightly, but not NumPy's bool scalars.
_FALSE, _TRUE = np.array(False), np.array(True)


class PlantEnv(EnvBase, gym.Env[Array, Array]):
    """One lane of a plant. `gym.make` passes its keywords here.

    Args:
        problem: The name in the id, such as "LQR", or a subclass of `NonlinearPlant`.
        render_mode: "rgb_array" or "human".
        options: `K` (the gain that `info` describes), `oracle` ("step", "reset" or "off": when its keys are
            in `info`), and the plant's arguments. Linear envs take what `load_plant` does, `action_bound` and `clip`.
    """

    metadata = METADATA

    def __init__(self, problem: Any = "LQR", render_mode: str | None = None, **options: Any) -> None:
        self._build(problem, None, render_mode, options)
        self.observation_space, self.action_space = self._spaces()
        self._action_shape = (self.task.inputs,)
        self._seen, self._state, *numbers = self.task.results
        self._reward, self._regret, self._status = (span.start for span in numbers)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        """Start an episode. `options` takes `x0` for this episode, and the arguments of `set_gain`."""
        x0 = None
        if options:
            self.task.starts(x0 := options.get("x0"), 1)
            self.oracle_info.take_options(options, ("x0",))
        if self.task.dynamics.last_step > LINEAR_STEPS and self.simulator.clock()[1][0] == LINEAR_STEPS:
            # An env cannot see its own time limit, so this is the first sign of it.
            warnings.warn("The time limit seems to cut off the horizon. Give max_episode_steps to match.", stacklevel=2)
        super().reset(seed=int(seed) if isinstance(seed, np.integer) else seed)
        seed = self._fresh_seed(seed)
        keys = self.planned_keys if self.planned_keys is not None or seed is None else episode_keys(seed)
        out = self.simulator.restart(keys, x0=x0)
        return out[self._seen], self._info(out, self.oracle_info.on_reset, RUNNING)

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        """Apply an action. Unless the plant has a condition for it, the episode never terminates."""
        simulator, task = self.simulator, self.task
        if self._keyed_from is None:
            raise gym.error.ResetNeeded("Call env.reset() before env.step().")
        # This is `Simulator.step`, less what one lane does not need: here every 100 ns shows.
        if type(action) is np.ndarray and action.shape == self._action_shape and action.dtype.kind == "f":
            simulator.actions[...] = action
        else:
            simulator.load(action, "action", self._action_shape)
        out = np.empty(simulator.size)
        if failure := unchecked_step()(0, 1, task.program, simulator.blocks, simulator.actions, simulator.regret, out):
            simulator.fail(failure, "action")
        task.simulated += 1
        status = out.item(self._status)
        info = self._info(out, self.oracle_info.on_step, status)
        return out[self._seen], out.item(self._reward), status == TERMINATED, False, info

    def _info(self, out: Array, with_oracle: bool, status: float) -> dict[str, Any]:
        info = self.oracle_info.single() if with_oracle else {}
        if self.simulator.regret:
            info["regret"] = out[self._regret]
        info["state"] = out[self._state]
        info["diverged"] = (_TRUE if status == DIVERGED else _FALSE).copy()
        if self._drawn:
            info["parameters"] = dict(zip(self._drawn, self.simulator.parameters[0], strict=True))
        if self.render_mode == "human":
            self.viewer.show(self.simulator.moment())
        return info

    def render(self) -> Any:
        """Return an RGB frame in "rgb_array" mode. In "human" mode every step draws itself."""
        return self.viewer.frames(self.simulator.moment())[0] if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        """Close the window, if there is one."""
        self.viewer.close()
