"""A torch module as a policy that REINFORCE can train."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from pgenvs.checks import Array
from pgenvs.rollouts.actors import module_input
from pgenvs.rollouts.batch import Rollouts
from pgenvs.rollouts.describe import Description
from pgenvs.sensors.window import Window

from .policy import Policy

# Steps per pass through the module, which bounds the memory that a CNN needs.
CHUNK = 1024
# How many principal components of each channel the critic sees.
COMPONENTS = 6


class TorchPolicy(Policy):
    """A module from a batch of observations to mean actions, in units of the env's action scale.

    Images arrive as floats in [0, 1], shaped (batch, channels, height, width). Only the critic sees their
    principal components.
    """

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module
        self._parameters = [each for each in module.parameters() if each.requires_grad]
        self._encoded: tuple[Rollouts, Rollouts] | None = None  # The latest batch, and that batch encoded.

    def __repr__(self) -> str:
        return " ".join(repr(self.module).split())

    def setup(self, facts: Description) -> None:
        shape = Policy(components=COMPONENTS) if facts.is_image else Policy()
        shape.setup(facts)
        self.components = shape.components
        self.sees_images, self.network, self.window = shape.sees_images, shape.network, shape.window
        self.encoder = self.mask = None
        if facts.mask is not None:
            raise ValueError("The env has a mask, which only a gain can obey, and not a torch module.")
        self._scale = facts.action_scale
        space = facts.observation_space
        found = tuple(self._forward(np.zeros((2, *space.shape), space.dtype)).shape)
        if found != (2, facts.actions) or not self._parameters:
            raise ValueError(
                f"The module must have weights, and map 2 observations to shape {(2, facts.actions)}; got {found}."
            )

    @property
    def weights(self) -> Array:
        """A flat copy of the module's parameters. Assigning to it changes them."""
        return np.concatenate([each.detach().numpy().ravel() for each in self._parameters], dtype=float)

    @weights.setter
    def weights(self, weights: Array) -> None:
        pieces = torch.tensor(weights).split([each.numel() for each in self._parameters])
        for parameter, piece in zip(self._parameters, pieces, strict=True):
            parameter.data.copy_(piece.view_as(parameter))

    @property
    def is_linear(self) -> bool:
        return False

    def _forward(self, observations: Array) -> Any:
        return self.module(module_input(self.module, observations))

    def runnable(self, weights: Array | None = None) -> Any:
        return self.act

    @property
    def encode(self) -> None:
        return None

    def windows(self, batch: Rollouts, window: Window | None = None) -> Array:
        if self.encoder is None:
            return super().windows(batch, window)
        if self._encoded is None or self._encoded[0] is not batch:
            self._encoded = batch, replace(batch, path=np.stack([self.encoder(episode) for episode in batch.path]))
        return super().windows(self._encoded[1], window)

    def random_step(self, rng: np.random.Generator) -> Array:
        """The module keeps the weights that it came with."""
        return np.zeros(self.size)

    def means(self, batch: Rollouts) -> Array:
        return np.stack([self.act(episode) for episode in batch.observations])

    def backward(self, batch: Rollouts, upstream: Array) -> Array:
        observations, upstream = batch.observations[batch.alive], upstream[batch.alive] * self._scale
        gradient = np.zeros(self.size)
        for first in range(0, len(upstream), CHUNK):
            actions = self._forward(observations[first : first + CHUNK])
            weights = torch.tensor(upstream[first : first + CHUNK], dtype=actions.dtype)
            pieces = torch.autograd.grad(actions, self._parameters, weights, materialize_grads=True)
            gradient += torch.cat([piece.ravel() for piece in pieces]).numpy()
        return gradient

    def act(self, observations: Array, inputs: Any = None, first: Any = None) -> Array:
        with torch.no_grad():
            actions: Array = self._forward(observations).numpy() * self._scale
        return actions

    def arrays(self) -> dict[str, Array]:
        return super().arrays() | module_arrays(self.module)

    def restore(self, arrays: dict[str, Array]) -> None:
        restore_module(self.module, arrays)
        super().restore(arrays | {"weights": self.weights})


def module_arrays(module: torch.nn.Module) -> dict[str, Array]:
    """Return a module's state as arrays."""
    return {f"module.{name}": value.numpy() for name, value in module.state_dict().items()}


def restore_module(module: torch.nn.Module, arrays: dict[str, Array]) -> None:
    """Load what `module_arrays` returned."""
    module.load_state_dict({name: torch.tensor(arrays[f"module.{name}"]) for name in module.state_dict()})
