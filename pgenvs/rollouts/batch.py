"""What a batch of episodes leaves behind."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..checks import Array
from ..sensors.window import Window


@dataclass(frozen=True, eq=False)
class Rollouts:
    """A batch of episodes. From `path` on, the fields are None unless they were recorded.

    After an episode that ended early, its recorded steps are zero.

    Attributes:
        cost: (episodes,) Σ γᵗ·cost.
        diverged: (episodes,) Whether the lane froze.
        terminated: (episodes,) Whether the env ended the episode by itself.
        lengths: (episodes,) Steps in each episode.
        steps: Steps simulated in all.
        path: (episodes, steps + 1, ...) Every observation, with the one after the last action.
        actions: (episodes, steps, inputs) What the policy chose, before any clipping.
        costs: (episodes, steps) Undiscounted.
        exploration: (episodes, steps, inputs) The noise within `actions`, if there was any.
        regrets: (episodes, steps) If asked for.
        limits: The lowest and the highest action, if the env clips.
    """

    cost: Array
    diverged: Array
    terminated: Array
    lengths: Array
    steps: int
    path: Any = None
    actions: Any = None
    costs: Any = None
    exploration: Any = None
    regrets: Any = None
    limits: tuple[Array, Array] | None = None
    _windows: dict[Window, Array] = field(default_factory=dict, init=False, repr=False)

    @property
    def observations(self) -> Any:
        """(episodes, steps, ...) The observation on which each action was chosen."""
        return None if self.path is None else self.path[:, :-1]

    @property
    def alive(self) -> Array:
        """(episodes, steps) Whether each recorded step took place."""
        return (np.arange(self.costs.shape[1])[:, None] < self.lengths).T

    @property
    def applied(self) -> Array:
        """(episodes, steps, inputs) The actions after clipping."""
        return clipped(self.actions, self.limits)

    def windows(self, window: Window) -> Array:
        """Return what a policy with this window saw at each step: (episodes, steps + 1, size)."""
        if window not in self._windows:
            self._windows[window] = window.along(self.path, self.applied)
        return self._windows[window]

    def first(self, steps: int, gamma: float) -> "Rollouts":
        """Return the recorded episodes as if a time limit had cut them after `steps`."""
        if steps >= self.costs.shape[1]:
            return self
        records = {name: getattr(self, name) for name in ("actions", "costs", "exploration", "regrets")}
        return replace(
            self,
            cost=self.costs[:, :steps] @ gamma ** np.arange(steps),
            terminated=self.terminated & (self.lengths <= steps),
            lengths=np.minimum(self.lengths, steps),
            path=self.path[:, : steps + 1],
            **{name: record[:, :steps] for name, record in records.items() if record is not None},
        )


def clipped(actions: Array, limits: tuple[Array, Array] | None) -> Array:
    """Return actions (..., inputs) within their limits, if they have any."""
    return actions if limits is None else np.minimum(np.maximum(actions, limits[0]), limits[1])


def rows(record: Array) -> Array:
    """Return a record (episodes, steps, ...) with a row per step. For compiled rollouts this copies nothing."""
    return record.reshape(-1, *record.shape[2:], order="F")
