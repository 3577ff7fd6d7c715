"""Policies that the simulator can run by itself: linear controllers and small tanh networks."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np

from ..checks import Array
from ..sensors.window import Window

# Keeps the memory of an unstable controller finite. Its actions have frozen the lane long before.
MEMORY_LIMIT = 1e30


@dataclass(frozen=True)
class Network:
    """The shape of a map from [a `Window`; ξ] to [u; ξ⁺].

    Attributes:
        observations: The length of y.
        actions: The length of u.
        hidden: The widths of the tanh layers; none for a linear map.
        history: How many measurements it sees.
        memory: The length of ξ.
        bias: Whether every layer has a constant input, in its last column.
        averages: How many running averages of the past it sees.
    """

    observations: int
    actions: int
    hidden: tuple[int, ...] = ()
    history: int = 1
    memory: int = 0
    bias: bool = False
    averages: int = 0

    @functools.cached_property
    def window(self) -> Window:
        """What it sees of the episode. A linear controller is not primed, since it would then vary with time."""
        return Window(self.observations, self.actions, self.history, self.averages, primed=self.bias)

    @functools.cached_property
    def widths(self) -> Array:
        """The number of values that enter the first layer, and that leave each layer."""
        return np.array([self.window.size + self.memory, *self.hidden, self.actions + self.memory])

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

    def backward(self, weights: Array, values: list[Array], upstream: Array) -> list[Array]:
        """Return the derivative of Σ upstream·outputs in each layer's sums, given what `forward` returned."""
        deltas = [upstream]
        for W, hidden in zip(self.layers(weights)[:0:-1], values[-2:0:-1], strict=True):
            deltas.insert(0, deltas[0] @ W[:, : hidden.shape[-1]] * (1 - hidden * hidden))
        return deltas

    def gradient(self, values: list[Array], deltas: list[Array]) -> Array:
        """Return the flat gradient in the weights, summed over the rows of `values` and `deltas`."""
        layers = [delta.T @ inputs for delta, inputs in zip(deltas, values, strict=False)]
        if self.bias:
            layers = [np.column_stack([G, np.ones(len(d), d.dtype) @ d]) for G, d in zip(layers, deltas, strict=True)]
        return np.concatenate([G.ravel() for G in layers])
