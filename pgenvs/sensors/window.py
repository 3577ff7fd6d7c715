"""What a policy remembers of an episode: its last measurements, and running averages of the past."""

from dataclasses import dataclass

import numpy as np

from ..checks import Array
from ..kernels.jit import kernel


@kernel
def _remember(windows: Array, actions: Array, observations: int, stacked: int, averages: int) -> None:
    for lane in range(len(windows)):
        for k in range(averages):
            rate, own = 0.5**k, windows[lane, stacked + k * (observations + actions.shape[1]) :]
            for i in range(observations):
                own[i] += rate * (windows[lane, i] - own[i])
            for i in range(actions.shape[1]):
                own[observations + i] += rate * (actions[lane, i] - own[observations + i])


@dataclass(frozen=True)
class Window:
    """The vector [yₜ; …; yₜ₋ₕ₊₁; a₀; a₁; …], which is zero before the episode.

    aₖ averages the past measurements and applied actions over about 2ᵏ steps: aₖ⁺ = aₖ + ([y; u] − aₖ)/2ᵏ.
    A few of them span what a Kalman filter knows, where a plain history would need dozens of steps.

    Attributes:
        observations: The length of y.
        actions: The length of u.
        history: h.
        averages: How many aₖ.
        primed: Whether they start at [y₀; 0] instead, so that the first steps show no jump from zero.
    """

    observations: int
    actions: int
    history: int = 1
    averages: int = 0
    primed: bool = False

    @property
    def stacked(self) -> int:
        """The number of entries before the averages."""
        return self.history * self.observations

    @property
    def size(self) -> int:
        """The number of entries."""
        return self.stacked + self.averages * (self.observations + self.actions)

    @property
    def rates(self) -> Array:
        """1/2ᵏ, for each entry of the averages."""
        return np.repeat(0.5 ** np.arange(self.averages), self.observations + self.actions)

    def spread(self, actions: Array) -> Array:
        """Return a window that holds these values wherever it holds actions, and zero elsewhere."""
        return np.concatenate([np.zeros(self.stacked), *[np.zeros(self.observations), actions] * self.averages])

    def see(self, windows: Array, observations: Array, first: Array | bool = False) -> None:
        """Put new measurements into `windows` (lanes, at least size), in place. `first` marks lanes that start."""
        p = self.observations
        if self.history > 1:
            windows[:, p : self.stacked] = windows[:, : self.stacked - p]
        windows[:, :p] = observations.reshape(len(windows), p)
        if self.primed and np.any(first):
            for row in range(self.stacked, self.size, p + self.actions):
                np.copyto(windows[:, row : row + p], windows[:, :p], where=np.reshape(first, (-1, 1)))

    def remember(self, windows: Array, actions: Array) -> None:
        """Add the latest measurements, and the actions that followed them, to the averages, in place."""
        if self.averages:
            _remember(windows, np.ascontiguousarray(actions, float), self.observations, self.stacked, self.averages)

    def along(self, path: Array, actions: Array) -> Array:
        """Return the window at every step of whole episodes: (episodes, steps + 1, size).

        Args:
            path: (episodes, steps + 1, ...) The measurements.
            actions: (episodes, steps, inputs) The actions, as they were applied.
        """
        episodes, moments = path.shape[:2]
        p = self.observations
        path = path.reshape(episodes, moments, p)
        if self.size == p:
            return path
        windows = np.zeros((episodes, moments, self.size), order="F")
        for lag in range(min(self.history, moments)):
            windows[:, lag:, lag * p : (lag + 1) * p] = path[:, : moments - lag]
        if self.averages:
            from scipy.signal import lfilter  # It takes a second to import, and most runs never need it.

            signals = np.concatenate([path[:, :-1].T, actions.T])  # (entries, steps, episodes)
            start = np.zeros_like(signals[:, :1])
            start[:p] = self.primed * signals[:p, :1]
            for k, average in enumerate(np.split(windows.T[self.stacked :], self.averages)):
                average[:, :1] = start
                kept = 1 - 0.5**k
                average[:, 1:] = lfilter([1 - kept], [1, -kept], signals, axis=1, zi=kept * start)[0] if k else signals
        return windows
