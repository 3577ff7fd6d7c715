"""The callback through which SB3's training loop keeps a `Baseline` up to date."""

import contextlib
from typing import TYPE_CHECKING

from stable_baselines3.common.callbacks import BaseCallback

from ..base import Callback

if TYPE_CHECKING:
    from .baselines import Baseline


class _Finished(Exception):
    """Stops SB3 between two updates. Returning False would waste a step, and lose its observation."""


class Relay(BaseCallback):
    """After each update, tells the agent and the user's callback, and stops at the agent's own count of steps."""

    def __init__(self, agent: "Baseline", callback: Callback | None) -> None:
        super().__init__()
        self._agent = agent
        self._callback = callback
        self._updated = False

    def run(self, steps: int, target: int) -> None:
        """Train until the agent has counted `target` steps, of which about `steps` are to come."""
        self._target = target
        with contextlib.suppress(_Finished), self._agent.generators.in_use():
            self._agent.model.learn(steps, self, reset_num_timesteps=False)

    def _on_step(self) -> bool:
        if not self._agent.tuned:  # Otherwise `TrainingEpisodes` counts.
            self._agent.num_timesteps += self.training_env.num_envs
        return True

    def _on_rollout_start(self) -> None:
        agent = self._agent
        if self._updated:
            agent.after_update()
            stop = False
            if self._callback is not None:
                with agent.generators.in_use():  # The user's own generators.
                    stop = self._callback(agent) in (False,)
            if stop or agent.num_timesteps >= self._target:
                raise _Finished
        self._updated = True

    def _on_training_end(self) -> None:
        self._on_rollout_start()
