"""The shapes that a policy can have, and a policy's weights with the coordinates in which agents search."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from pgenvs import checks
from pgenvs.checks import Array
from pgenvs.envs.network import Network, Weighted
from pgenvs.envs.sampler import Rollouts, Sampler
from pgenvs.sensors.history import windows

from .features import Encoder, Whitener

MAX_INPUTS = 2500


@dataclass(frozen=True)
class Policy:
    """The shape of a policy. The default is linear: u = −K·y.

    Attributes:
        hidden: The widths of tanh layers.
        history: How many measurements it sees.
        memory: The order of a dynamic controller.
        bias: Whether layers have a constant term. By default they do with hidden layers or images.
        components: For images: how many principal components of each channel it sees.
    """

    hidden: tuple[int, ...] = ()
    history: int = 1
    memory: int = 0
    bias: bool | None = None
    components: int = 12

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "hidden", tuple(checks.count("hidden", w) for w in np.atleast_1d(self.hidden).tolist())
        )
        for name, least in (("history", 1), ("memory", 0), ("components", 1)):
            object.__setattr__(self, name, checks.count(name, getattr(self, name), least))


def choose_policy(policy: Any, sampler: Sampler) -> Policy:
    """Turn None, a name or a table of `Policy`'s fields into a `Policy` for this env."""
    task, image = sampler.unwrapped.task, len(sampler.observation_space.shape) == 3
    linear = task is None or task.is_linear
    sees_state = task is None or getattr(task.plant, "sees_state", getattr(task.plant, "observe", "") == "state")
    partial = (sampler.history == 1 and not sees_state) or (sampler.history is None and not image and not linear)
    if policy is None:
        policy = "mlp" if not linear else "history" if partial else "linear"
    if isinstance(policy, str):
        named = {
            "linear": Policy(),
            "history": Policy(history=4),
            "dynamic": Policy(memory=min(2 * sampler.observations, 8)),
            "mlp": Policy(hidden=(16,), history=3 if partial else 1),
        }
        return named[checks.choice("policy", policy, named)]
    if isinstance(policy, dict):
        return Policy(
            **{checks.choice("policy field", k, [f.name for f in fields(Policy)]): v for k, v in policy.items()}
        )
    if not isinstance(policy, Policy):
        raise ValueError(f"policy must be a name or a Policy (or, for REINFORCE, a torch module); got {policy!r:.60}.")
    return policy


def action_scale(sampler: Sampler) -> Array:
    """Return the size of a brisk action. A linear env's box is five times that; other boxes are real limits."""
    space = sampler.action_space
    half = (space.high.astype(float) - space.low).ravel() / 2
    return np.where(np.isfinite(half) & (half > 0), half / (1 if sampler.clips else 5), 1.0)


class Model:
    """A policy's weights, in the env's own units.

    Agents take their steps in search coordinates, where inputs are white and actions have unit scale.
    `unfold` turns such a step into a change of the weights, so refreshing the normaliser never changes the
    policy, and a linear policy stays exactly −K·y.
    """

    def __init__(self, policy: Policy, sampler: Sampler) -> None:
        shape = sampler.observation_space.shape
        self.components = policy.components if len(shape) == 3 else 0
        if self.components and (shape[2] >= min(shape[:2]) or self.components > shape[0] * shape[1]):
            raise ValueError(
                f"Images must be (height, width, channels), with more pixels than components; got {shape}."
            )
        observations = self.components * shape[2] if self.components else sampler.observations
        bias = bool(policy.hidden or self.components) if policy.bias is None else policy.bias
        self.network = Network(observations, sampler.actions, policy.hidden, policy.history, policy.memory, bias)
        self.window = observations * policy.history
        if self.window > MAX_INPUTS:
            raise ValueError(f"A policy can have at most {MAX_INPUTS:,} inputs; this one would have {self.window:,}.")
        self.size, self.scale = self.network.size, action_scale(sampler)
        self.weights = np.zeros(self.size)
        self.whitener = Whitener(np.zeros(self.window), np.eye(self.window))
        self.moments: Array | None = None
        self.encoder: Encoder | None = None
        self._unbounded = not sampler.clips and not bias

    def runnable(self, weights: Array | None = None) -> Any:
        """Return the policy, or a stack of variants, for the sampler."""
        return Weighted(self.network, self.weights[None] if weights is None else weights)

    @property
    def encode(self) -> Encoder | None:
        """What the sampler applies to observations before the policy sees them."""
        return self.encoder

    def inputs(self, batch: Rollouts) -> Array:
        """Return the measurements that the policy saw at every step: (episodes, steps + 1, window)."""
        return windows(batch.path.reshape(*batch.path.shape[:2], -1), self.network.history)

    def observe(self, batch: Rollouts, discount: float, floor: float, peak: bool = False) -> None:
        """Refresh the normaliser, giving this batch half the say.

        Args:
            batch: Recorded episodes.
            discount: Weights later steps less.
            floor: See `Whitener.from_moments`.
            peak: Scale inputs by the step at which they are largest, instead of by their mean over time.
        """
        x = self.inputs(batch).T[:, :-1]
        weight = batch.alive.T * discount ** np.arange(x.shape[1])[:, None]
        total = weight.sum()
        if self._unbounded:  # An episode that blows up must not shrink every later step to nothing.
            squares = x * x
            early = squares[:, : self.network.history + 4].mean(axis=(1, 2))
            growth = (1 / (early + 1e-250)) @ squares.reshape(len(x), -1) / (100 * len(x))
            weight = weight / np.maximum(growth, 1).reshape(weight.shape)
        x = x * np.sqrt(weight)
        flat = x.reshape(len(x), -1)
        moments = np.zeros((self.window + 1, self.window))
        moments[1:] = flat @ flat.T / total
        if self.network.bias:
            moments[0] = flat @ np.sqrt(weight).ravel() / total
        elif peak:
            power = (1 / (moments[1:].diagonal() + 1e-300)) @ np.einsum("ite,ite->it", x, x)
            moments *= power.max() / max(power.sum(), 1e-300) * total / x.shape[2]
        self.moments = moments if self.moments is None else (self.moments + moments) / 2
        self.whitener = Whitener.from_moments(self.moments[0], self.moments[1:], floor)

    def randomise(self, rng: np.random.Generator) -> None:
        """Give hidden units and memory something to work with. The action stays as it is."""
        step, m = np.zeros(self.network.size), self.network.actions
        *hidden, last = self.network.layers(step)
        for W in (*hidden, last[m:]):
            W[:] = rng.standard_normal(W.shape) / np.sqrt(W.shape[1]) * (1 if hidden else 0.5)
        self.weights = self.weights + self.unfold(step)

    def unfold(self, steps: Array) -> Array:
        """Turn steps (..., size) in search coordinates into changes of the weights."""
        changes = steps.copy()
        layers = self.network.layers(changes)
        first = layers[0][..., : self.window]
        first[:] = first @ self.whitener.matrix
        if self.network.bias:
            layers[0][..., -1] -= first @ self.whitener.mean
        layers[-1][..., : self.network.actions, :] *= self.scale[:, None]
        return changes

    def move(self, step: Array) -> None:
        """Take a step in search coordinates."""
        self.weights = self.weights + self.unfold(step)

    def _unrolled(self, batch: Rollouts, weights: Array) -> Array:
        """Return the network's inputs at each step, with the memory that these weights would have had."""
        net, y = self.network, self.inputs(batch)[:, :-1]
        if net.memory:
            y = np.pad(y, ((0, 0), (0, 0), (0, net.memory)))
            for t in range(y.shape[1] - 1):
                y[:, t + 1, self.window :] = np.clip(net.forward(weights, y[:, t])[-1][:, net.actions :], -1e6, 1e6)
        return y

    def means(self, batch: Rollouts) -> Array:
        """Return the actions that the policy would now take along recorded episodes."""
        return self.network.forward(self.weights, self._unrolled(batch, self.weights))[-1][..., : self.network.actions]

    def factors(self, batch: Rollouts, upstream: Array, weights: Array | None = None) -> list[tuple[Array, Array]]:
        """Backpropagate Σ upstream·u, through time if there is memory.

        Returns:
            For each layer, (δ, input) with one row per step, in search coordinates: its gradient is δᵀ·input.
        """
        net, weights = self.network, self.weights if weights is None else weights
        y, layers = self._unrolled(batch, weights), net.layers(weights)

        def backward(values: list[Array], delta: Array) -> list[Array]:
            deltas = [delta]
            for W, hidden in zip(layers[:0:-1], values[-2:0:-1], strict=True):
                deltas.insert(0, deltas[0] @ W[:, : hidden.shape[-1]] * (1 - hidden**2))
            return deltas

        if net.memory:
            upstream = np.pad(upstream, ((0, 0), (0, 0), (0, net.memory)))
        values = net.forward(weights, y) if net.hidden else [y, upstream]
        for t in range(y.shape[1] - 1, 0, -1) if net.memory else ():
            delta = backward([each[:, t] for each in values], upstream[:, t])[0]
            upstream[:, t - 1, net.actions :] = np.clip(delta @ layers[0][:, self.window : net.widths[0]], -1e30, 1e30)
        *deltas, last = (delta.reshape(-1, delta.shape[-1]) for delta in backward(values, upstream))
        first, *inputs = (each.reshape(-1, each.shape[-1]) for each in values[:-1])
        inputs.insert(0, np.hstack([self.whitener(first[:, : self.window]), first[:, self.window :]]))
        if net.bias:
            inputs = [np.pad(each, ((0, 0), (0, 1)), constant_values=1) for each in inputs]
        return list(zip([*deltas, last * np.concatenate([self.scale, np.ones(net.memory)])], inputs, strict=True))

    def gradient(self, batch: Rollouts, upstream: Array, weights: Array | None = None) -> Array:
        """Return the gradient of Σ upstream·u over the batch's actions, in search coordinates."""
        return np.concatenate([(delta.T @ x).ravel() for delta, x in self.factors(batch, upstream, weights)])

    def act(self, observations: Array, state: Any, fresh: Array) -> tuple[Array, Any]:
        """Return the actions for a batch, and the policy's memory if it has any."""
        policy, net = self.runnable(), self.network
        inputs = policy.first_inputs(len(observations))
        if state is not None:
            inputs[~fresh] = state[0][~fresh]
        if self.components and self.encoder is None:  # Untrained.
            return np.zeros((len(observations), net.actions)), None
        actions = policy.act(self.encoder(observations) if self.encoder else observations, inputs)
        return actions, (inputs,) if net.memory or net.history > 1 else None

    def arrays(self) -> dict[str, Array]:
        """Return what a file must hold."""
        arrays = {"weights": self.weights, "mean": self.whitener.mean, "whitening": self.whitener.matrix}
        arrays |= {} if self.moments is None else {"moments": self.moments}
        return arrays | ({"basis": self.encoder.basis, "offset": self.encoder.offset} if self.encoder else {})

    def restore(self, arrays: dict[str, Array]) -> None:
        """Take over what `arrays` returned."""
        self.weights = checks.vector("weights", arrays["weights"], self.network.size)
        self.whitener, self.moments = Whitener(arrays["mean"], arrays["whitening"]), arrays.get("moments")
        self.encoder = Encoder(arrays["basis"], arrays["offset"]) if "basis" in arrays else None
