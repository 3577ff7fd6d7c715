"""A critic that is a small network, for values that no quadratic fits: swing-up and contact."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pgenvs import checks
from pgenvs.checks import Array
from pgenvs.engine.network import Network
from pgenvs.rollouts.batch import Rollouts, rows
from pgenvs.rollouts.describe import Description

from ..estimators import gae
from .critics import Critic, going
from .optimisers import Adam
from .policy import Policy
from .whitening import Coordinates, Whitening

# Errors beyond this many spreads of the targets count no more than that, so that a rare crash does not swamp the fit.
HUBER = 3.0


@dataclass(kw_only=True)
class NetworkCritic(Critic):
    """V(window) as a tanh network, regressed on λ-returns by Adam, in whitened coordinates.

    Attributes:
        hidden: The widths of its layers.
        most_gamma: Its discount is at most this. An endless horizon would leave its values unbounded.
        lam: λ of its targets.
        learning_rate: Adam's, for targets of unit spread.
        minibatches, minibatch: Adam takes so many steps per batch, each on so many samples.
    """

    hidden: tuple[int, ...] = (32, 32)
    most_gamma: float = 0.98
    lam: float = 0.9
    learning_rate: float = 3e-3
    minibatches: int = 8
    minibatch: int = 256

    saved = ("_weights",)

    def setup(self, facts: Description, policy: Policy, gamma: float, horizon: int, rng: np.random.Generator) -> None:
        super().setup(facts, policy, min(gamma, checks.number("most_gamma", self.most_gamma, 0, 1)), horizon, rng)
        size = self.window.size
        self._rng = rng
        self._network = Network(size, 1, Policy(self.hidden).hidden, bias=True)
        self._coordinates = Coordinates(self._network, np.zeros(size), np.eye(size), np.ones(1))
        self._whitening = Whitening(floor=1e-3, peak=False)
        self._adam = Adam()
        self._weights = np.zeros(self._network.size)

    def _fit(self, batch: Rollouts, counted: Array, std: Any, gamma: float) -> None:
        self.gamma = min(gamma, self.most_gamma)
        net, coordinates, chosen = self._network, self._coordinates, np.flatnonzero(rows(counted))
        targets = rows(self.values(batch)[:, :-1] + gae(batch, self.gamma, self, self.lam))
        windows = self.policy.windows(batch, self.window)[:, :-1]
        coordinates.mean, coordinates.matrix = self._whitening.fit(windows, counted, centre=True)
        coordinates.scale = np.array([np.ptp(np.quantile(targets[chosen], [0.1, 0.9])) / 2 + np.finfo(float).tiny])
        if not self._weights.any():
            step = np.zeros(net.size)
            for W in net.layers(step)[:-1]:
                W[:] = self._rng.standard_normal(W.shape) / np.sqrt(W.shape[1])
            self._weights = coordinates.to_weights(step)
        self._weights[-1] += np.median((targets - rows(self.values(batch)[:, :-1]))[chosen])
        for picks in self._rng.choice(chosen, (self.minibatches, self.minibatch)):
            values = net.forward(self._weights, rows(windows)[picks])
            errors = np.clip((values[-1] - targets[picks, None]) / coordinates.scale, -HUBER, HUBER) / coordinates.scale
            gradient = net.gradient(values, net.backward(self._weights, values, errors))
            self._weights -= self.learning_rate * coordinates.to_weights(self._adam(coordinates.to_search(gradient)))

    def _values(self, batch: Rollouts) -> Array:
        windows = self.policy.windows(batch, self.window)
        single = rows(windows).astype(np.float32)  # Three times as fast, and precise enough for a critic.
        values = self._network.forward(self._weights.astype(np.float32), single)[-1]
        masked: Array = values.reshape(windows.shape[:2], order="F").astype(float) * going(batch)
        return masked
