"""A policy: its shape, its weights, and their gradient."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pgenvs import checks
from pgenvs.checks import Array
from pgenvs.engine.network import MEMORY_LIMIT, Network
from pgenvs.rollouts.batch import Rollouts, rows
from pgenvs.rollouts.describe import Description
from pgenvs.rollouts.network_policy import NetworkPolicy
from pgenvs.sensors.window import Window

from .encoder import Encoder
from .part import AUTO, Part, build

MOST_INPUTS = 2500
# By default a policy gets as many averages as keep its inputs within this, which a quadratic critic can take.
USUAL_INPUTS = 32


@dataclass
class Policy(Part):
    """The shape of a policy. The default is linear: u = −K·y.

    An agent's own copy, `agent.policy`, also has flat `weights`, in the env's units; and the env's `mask` for them.

    Attributes:
        hidden: The widths of tanh layers.
        history: How many measurements it sees.
        memory: The order of a dynamic controller.
        bias: Whether layers have a constant term. By default they do with hidden layers, with images, or
            where zero is no action that the env takes.
        components: For images: how many principal components of each channel it sees.
        averages: It also sees running averages of past measurements and actions, over 1, 2, 4, … steps: so many.
    """

    hidden: tuple[int, ...] = ()
    history: int = 1
    memory: int = 0
    bias: bool = AUTO
    components: int = 12
    averages: int = 0

    def __post_init__(self) -> None:
        self.hidden = tuple(checks.count("hidden", width) for width in np.atleast_1d(self.hidden).tolist())
        self.history = checks.count("history", self.history)
        self.memory = checks.count("memory", self.memory, 0)
        self.components = checks.count("components", self.components)
        self.averages = checks.count("averages", self.averages, 0, 20)

    def __repr__(self) -> str:
        shown = {
            name: getattr(self, name) for name in ("hidden", "history", "memory", "bias", "components", "averages")
        }
        return f"Policy({', '.join(f'{k}={v!r}' for k, v in shown.items() if v != getattr(Policy, k))})"

    def setup(self, facts: Description) -> None:
        """Size the policy for an env. It starts by doing nothing."""
        shape = facts.observation_space.shape
        self.sees_images = facts.is_image
        if self.sees_images and (shape[2] >= min(shape[:2]) or self.components > shape[0] * shape[1]):
            raise ValueError(
                f"Images must be (height, width, channels), with more pixels than components; got {shape}."
            )
        if not self.sees_images and self.components != Policy.components:
            raise ValueError("The policy would ignore components: they are for images. Leave them out.")
        if self.bias is AUTO:
            self.bias = bool(self.hidden or self.sees_images or facts.rest_action.any())
        inputs = self.components * shape[2] if self.sees_images else facts.observations
        self.network = Network(inputs, facts.actions, self.hidden, self.history, self.memory, self.bias, self.averages)
        self.window = self.network.window
        if self.window.size > MOST_INPUTS:
            raise ValueError(f"A policy can have at most {MOST_INPUTS:,} inputs; this one has {self.window.size:,}.")
        self.weights = np.zeros(self.network.size)
        if self.bias:
            self.network.layers(self.weights)[-1][: facts.actions, -1] = facts.rest_action
        self.encoder: Encoder | None = None
        self.mask = None if facts.mask is None else self._fitted(facts.mask, facts)

    def _fitted(self, mask: Array, facts: Description) -> Array:
        """Return the env's mask for all that the policy sees."""
        if facts.history is None or facts.observations != facts.history * mask.shape[1]:
            raise ValueError(
                "The env's mask is for the plant's own measurements, which a sensor or wrapper has replaced."
            )
        if not self.is_linear or self.memory or self.averages:
            raise ValueError('The env has a mask, which only a gain can obey. Use policy="linear" or "history".')
        return np.tile(mask, facts.history * self.history)

    @property
    def size(self) -> int:
        """The number of weights."""
        return len(self.weights)

    @property
    def is_linear(self) -> bool:
        """Whether actions are a linear function of the env's observations."""
        return not (self.hidden or self.bias or self.sees_images)

    def runnable(self, weights: Array | None = None) -> Any:
        """Return the policy, or a stack of variants of it, in the form that rollouts take."""
        return NetworkPolicy(self.network, self.weights[None] if weights is None else weights)

    @property
    def encode(self) -> Encoder | None:
        """What rollouts apply to observations before the policy sees them."""
        return self.encoder

    def windows(self, batch: Rollouts, window: Window | None = None) -> Array:
        """Return what the policy, or a critic with another window, saw: (episodes, steps + 1, size)."""
        return batch.windows(window or self.window)

    def random_step(self, rng: np.random.Generator) -> Array:
        """Return a step that gives hidden units and memory something to work with, and leaves the action alone."""
        step = np.zeros(self.size)
        *hidden, last = self.network.layers(step)
        for W in (*hidden, last[self.network.actions :]):
            spread = 1.0 if hidden else 0.5  # A linear controller's memory must start stable.
            W[:] = spread / np.sqrt(W.shape[1]) * rng.standard_normal(W.shape)
        return step

    def _inputs(self, batch: Rollouts) -> Array:
        """Return the network's inputs at each step, with the memory that the present weights would have had."""
        net, inputs = self.network, self.windows(batch)[:, :-1]
        if net.memory:
            inputs = np.pad(inputs, ((0, 0), (0, 0), (0, net.memory)))
            for t in range(inputs.shape[1] - 1):
                memory = net.forward(self.weights, inputs[:, t])[-1][:, net.actions :]
                inputs[:, t + 1, self.window.size :] = np.clip(memory, -MEMORY_LIMIT, MEMORY_LIMIT)
        return inputs

    def means(self, batch: Rollouts) -> Array:
        """Return the actions that the policy would now take along recorded episodes."""
        outputs = self.network.forward(self.weights, rows(self._inputs(batch)))[-1]
        return outputs[:, : self.network.actions].reshape(batch.actions.shape, order="F")

    def backpropagate(self, batch: Rollouts, upstream: Array) -> tuple[list[Array], list[Array]]:
        """Return each layer's inputs, and the derivative of Σ upstream·u in its sums, with a row per step."""
        net, episodes = self.network, len(upstream)
        values = net.forward(self.weights, rows(self._inputs(batch)))
        upstream = rows(upstream)
        if net.memory:  # Back through time: the memory that leaves one step enters the next.
            upstream = np.pad(upstream, ((0, 0), (0, net.memory)))
            reads_memory = net.layers(self.weights)[0][:, self.window.size : net.widths[0]]
            for first in range(len(upstream) - episodes, 0, -episodes):
                now = slice(first, first + episodes)
                delta = net.backward(self.weights, [each[now] for each in values], upstream[now])[0]
                before = np.clip(delta @ reads_memory, -MEMORY_LIMIT, MEMORY_LIMIT)
                upstream[first - episodes : first, net.actions :] = before
        return values[:-1], net.backward(self.weights, values, upstream)

    def backward(self, batch: Rollouts, upstream: Array) -> Array:
        """Return the gradient in the weights of Σ upstream·u, for upstream (episodes, steps, inputs)."""
        return self.network.gradient(*self.backpropagate(batch, upstream))

    def act(self, observations: Array, inputs: Array, first: Array) -> Array:
        """Return the mean actions for a batch, and update the policy's `inputs` in place."""
        if self.sees_images and self.encoder is None:  # Untrained.
            return np.zeros((len(observations), self.network.actions))
        self.window.see(inputs, self.encoder(observations) if self.encoder else observations, first)
        actions: Array = self.runnable().act(inputs)
        return actions

    def arrays(self) -> dict[str, Array]:
        encoder = {} if self.encoder is None else {"basis": self.encoder.basis, "offset": self.encoder.offset}
        return {"weights": self.weights, **encoder}

    def restore(self, arrays: dict[str, Array]) -> None:
        self.weights = checks.vector("weights", arrays["weights"], self.size)
        self.encoder = Encoder(arrays["basis"], arrays["offset"]) if "basis" in arrays else None


def usual_averages(facts: Description, inputs: int) -> int:
    """Return how many running averages it takes to make up for the env's sensors, with so many measurements."""
    if not facts.needs_memory:
        return 0
    most = 4 if facts.is_linear else 3
    return int(np.clip((USUAL_INPUTS - inputs) // (inputs + facts.actions), 1 if facts.is_linear else 3, most))


def choose_policy(policy: Any, facts: Description, hidden: tuple[int, ...], network: bool) -> Policy:
    """Return a fresh `Policy` from None, a name, a table of its fields or a `Policy`.

    Args:
        policy: What the user gave.
        facts: The env.
        hidden: The layers of "mlp".
        network: Whether the default is "mlp", and not linear.
    """
    averages = usual_averages(facts, facts.observations)
    named = {
        "linear": Policy(),
        "history": Policy(history=4),
        "dynamic": Policy(memory=min(2 * facts.observations, 8)),
        "mlp": Policy(hidden=hidden, averages=averages),
    }
    if policy is AUTO and facts.mask is not None:
        return Policy(bias=False)
    if policy is AUTO:
        return named["mlp"] if network else Policy(averages=averages)
    if isinstance(policy, str):
        return named[checks.choice("policy", policy, named)]
    if not isinstance(policy, Policy | dict):
        raise ValueError(f"policy must be a name or a Policy (or, for REINFORCE, a torch module); got {policy!r:.60}.")
    return build("policy", policy, Policy)
