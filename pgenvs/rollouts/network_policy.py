"""A network with its weights: the form of policy that runs in compiled code."""

from dataclasses import dataclass, field

import numpy as np

from ..checks import Array
from ..engine.network import MEMORY_LIMIT, Network
from ..oracles.controllers import Feedback


@dataclass(frozen=True)
class NetworkPolicy:
    """A network with weights (rows, size): one row, a row per episode, or with `by_time` a row per step."""

    network: Network
    weights: Array
    by_time: bool = False
    start: Array = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def from_feedback(cls, feedback: Feedback) -> "NetworkPolicy":
        """Convert a linear controller."""
        (rows, columns), k = feedback.gain.shape[-2:], len(feedback.start)
        network = Network((columns - k) // feedback.history, rows - k, history=feedback.history, memory=k)
        return cls(network, -feedback.gain.reshape(-1, rows * columns), feedback.by_time, feedback.start)

    @property
    def first_memory(self) -> Array:
        """ξ₀."""
        return self.start if len(self.start) else np.zeros(self.network.memory)

    def as_feedback(self, history: int = 1) -> Feedback | None:
        """Return the linear controller that this is, if it is one, on an env that stacks `history` measurements."""
        net, window = self.network, self.network.window
        if net.hidden or net.bias or min(history, net.history) > 1:
            return None
        blocks, start = net.layers(self.weights)[0], self.first_memory
        if net.averages:  # They join the controller's state, ahead of its memory.
            picks = np.eye(blocks.shape[-1])
            y = np.broadcast_to(picks[: net.observations], (len(blocks), net.observations, len(picks)))
            u, memory = np.split(blocks, [net.actions], axis=1)
            rates = window.rates[:, None]
            averages = (1 - rates) * picks[window.stacked : window.size] + rates * np.hstack([y, u] * net.averages)
            blocks = np.hstack([u, averages, memory])
            start = np.concatenate([np.zeros(len(rates)), start])
        gain = -blocks if self.by_time or len(blocks) > 1 else -blocks[0]
        return Feedback(gain, history * net.history, start, self.by_time)

    def first_inputs(self, lanes: int) -> Array:
        """Return the network's inputs before an episode."""
        inputs = np.zeros((lanes, self.network.widths[0]))
        inputs[:, self.network.window.size :] = self.first_memory
        return inputs

    def act(self, inputs: Array, step: int = 0, episodes: slice = slice(None)) -> Array:
        """Return the actions at this step, and update the memory in `inputs`. The caller keeps up their window."""
        net, weights = self.network, self.weights
        chosen = weights[min(step, len(weights) - 1)] if self.by_time or len(weights) == 1 else weights[episodes]
        out = net.forward(chosen, inputs)[-1]
        if net.memory:
            inputs[:, net.window.size :] = np.clip(out[:, net.actions :], -MEMORY_LIMIT, MEMORY_LIMIT)
        return out[:, : net.actions]
