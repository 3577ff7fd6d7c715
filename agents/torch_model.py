"""REINFORCE's view of a torch module."""

from typing import Any

import numpy as np
import torch

from pgenvs.checks import Array
from pgenvs.envs.sampler import Rollouts, Sampler

from .policies import Model, Policy

_CHUNK = 1024


class TorchModel(Model):
    """A module from a batch of observations to mean actions, in units of a brisk action.

    Images arrive as floats in [0, 1], shaped (batch, channels, height, width). The inherited linear model
    only supplies the critic's inputs.
    """

    def __init__(self, module: torch.nn.Module, sampler: Sampler, learning_rate: float) -> None:
        super().__init__(Policy(components=6), sampler)
        self.module, self._parameters = module, [p for p in module.parameters() if p.requires_grad]
        space = sampler.observation_space
        found = tuple(self._forward(np.zeros((2, *space.shape), space.dtype)).shape)
        if found != (2, sampler.actions) or not self._parameters:
            raise ValueError(
                f"The module must have weights, and map 2 observations to shape {(2, sampler.actions)}; got {found}."
            )
        self.size = sum(p.numel() for p in self._parameters)
        self._optimiser = torch.optim.Adam(self._parameters, learning_rate)
        self._encoded: dict[int, tuple[Rollouts, Array]] = {}

    def _forward(self, observations: Array) -> Any:
        x = torch.tensor(observations).to(next(self.module.parameters(), torch.zeros(0)).dtype)
        if self.components:
            x = x.permute(0, 3, 1, 2) / (255 if observations.dtype == np.uint8 else 1)
        return self.module(x)

    def runnable(self, weights: Array | None = None) -> Any:
        return lambda observations: self.act(observations, None, np.zeros(0))[0]

    @property
    def encode(self) -> None:
        return None

    def inputs(self, batch: Rollouts) -> Array:
        if self.encoder is None:
            return super().inputs(batch)
        if id(batch) not in self._encoded:
            self._encoded = dict(list(self._encoded.items())[-7:])
            self._encoded[id(batch)] = batch, np.stack([self.encoder(episode) for episode in batch.path])
        return self._encoded[id(batch)][1]

    def randomise(self, rng: np.random.Generator) -> None:
        """The module keeps the weights that it came with."""

    def gradient(self, batch: Rollouts, upstream: Array, weights: Array | None = None) -> Array:
        observations, upstream = batch.observations[batch.alive], upstream[batch.alive] * self.scale
        self._optimiser.zero_grad()
        for first in range(0, len(upstream), _CHUNK):
            actions = self._forward(observations[first : first + _CHUNK])
            actions.backward(torch.tensor(upstream[first : first + _CHUNK], dtype=actions.dtype))
        return np.concatenate(
            [np.zeros(p.numel()) if p.grad is None else p.grad.numpy().ravel() for p in self._parameters]
        )

    def move(self, step: Array) -> None:
        """Let Adam choose the step's length, for the gradient that `gradient` left in the module."""
        self._optimiser.step()

    def act(self, observations: Array, state: Any, fresh: Array) -> tuple[Array, Any]:
        with torch.no_grad():
            return self._forward(observations).numpy() * self.scale, None

    def arrays(self) -> dict[str, Array]:
        return super().arrays() | module_arrays(self.module)

    def restore(self, arrays: dict[str, Array]) -> None:
        super().restore(arrays)
        restore_module(self.module, arrays)


def module_arrays(module: torch.nn.Module) -> dict[str, Array]:
    """Return a module's state as arrays."""
    return {f"module.{name}": value.numpy() for name, value in module.state_dict().items()}


def restore_module(module: torch.nn.Module, arrays: dict[str, Array]) -> None:
    """Load what `module_arrays` returned."""
    module.load_state_dict({name: torch.tensor(arrays[f"module.{name}"]) for name in module.state_dict()})
