"""Policies that the simulator can run by itself: linear controllers and small tanh networks."""

import functools
import itertools
from dataclasses import dataclass, field

import numpy as np

from ..checks import Array
from ..oracles.controllers import Feedback

# Keeps the memory of an unstable controller finite. Its actions have frozen the lane long before.
MEMORY_LIMIT = 1e30


@dataclass(frozen=True)
class Network:
    """The shape of a map from [yₜ; …; yₜ₋ₕ₊₁; ξ] to [u; ξ⁺].

    Attributes:
        observations: The length of y.
        actions: The length of u.
        hidden: The widths of the tanh layers; none for a linear map.
        history: How many measurements it sees.
        memory: The length of ξ.
        bias: Whether every layer has a constant input, in its last column.
    """

    observations: int
    actions: int
    hidden: tuple[int, ...] = ()
    history: int = 1
    memory: int = 0
    bias: bool = False

    @functools.cached_property
    def widths(self) -> Array:
        """The number of values that enter the first layer, and that leave each layer."""
        return np.array([self.history * self.observations + self.memory, *self.hidden, self.actions + self.memory])

    @functools.cached_property
    def shapes(self) -> list[tuple[int, int]]:
        """Each layer's matrix."""
        return [(after, before + self.bias) for before, after in itertools.pairwise(self.widths.tolist())]

    @functools.cached_property
    def size(self) -> int:
        """The number of weights."""
        return sum(rows * columns for rows, columns in self.shapes)

    def layers(self, weights: Array) -> list[Array]:
        """Return views of flat weights (..., size) as matrices."""
        views, first = [], 0
        for rows, columns in self.shapes:
            views.append(weights[..., first : first + rows * columns].reshape(*weights.shape[:-1], rows, columns))
            first += rows * columns
        return views

    def forward(self, weights: Array, inputs: Array) -> list[Array]:
        """Return the inputs, and what leaves each layer. A stack of weights has one row per row of inputs."""
        values = [inputs]
        for depth, W in enumerate(self.layers(weights)):
            matrix = W[..., : values[-1].shape[-1]]
            out = values[-1] @ matrix.T if W.ndim == 2 else (matrix @ values[-1][..., None])[..., 0]
            if self.bias:
                out += W[..., -1]
            values.append(np.tanh(out) if depth < len(self.hidden) else out)
        return values


@dataclass(frozen=True)
class Weighted:
    """A network with weights (rows, size): one row, a row per episode, or with `by_time` a row per step."""

    network: Network
    weights: Array
    by_time: bool = False
    start: Array = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def from_feedback(cls, feedback: Feedback) -> "Weighted":
        """Convert a linear controller."""
        (rows, columns), k = feedback.gain.shape[-2:], len(feedback.start)
        network = Network((columns - k) // feedback.history, rows - k, history=feedback.history, memory=k)
        return cls(network, -feedback.gain.reshape(-1, rows * columns), feedback.by_time, feedback.start)

    def as_feedback(self, history: int = 1) -> Feedback | None:
        """Return the linear controller that this is, if it is one, on an env that stacks `history` measurements."""
        net = self.network
        if net.hidden or net.bias or min(history, net.history) > 1:
            return None
        gain = -net.layers(self.weights)[0]
        start = self.start if len(self.start) else np.zeros(net.memory)
        return Feedback(gain if self.by_time or len(gain) > 1 else gain[0], history * net.history, start, self.by_time)

    def first_inputs(self, lanes: int) -> Array:
        """Return the network's inputs before an episode."""
        inputs = np.zeros((lanes, self.network.widths[0]))
        inputs[:, inputs.shape[1] - len(self.start) :] = self.start
        return inputs

    def act(self, observations: Array, inputs: Array, step: int = 0, episodes: slice = slice(None)) -> Array:
        """Return the actions at this step, and update `inputs` in place for the next."""
        net, weights = self.network, self.weights
        window = net.history * net.observations
        if net.history > 1:
            inputs[:, net.observations : window] = inputs[:, : window - net.observations]
        inputs[:, : net.observations] = observations.reshape(len(inputs), -1)
        chosen = weights[min(step, len(weights) - 1)] if self.by_time or len(weights) == 1 else weights[episodes]
        out = net.forward(chosen, inputs)[-1]
        if net.memory:
            inputs[:, window:] = np.clip(out[:, net.actions :], -MEMORY_LIMIT, MEMORY_LIMIT)
        return out[:, : net.actions]
