"""The base of our own agents: a policy, and episodes of it that are counted."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pgenvs import checks
from pgenvs.checks import Array
from pgenvs.envs.network import Weighted
from pgenvs.envs.sampler import Rollouts
from pgenvs.kernels.noise import episode_keys
from pgenvs.oracles.controllers import DynamicController, HistoryController

from .base import Agent
from .features import Encoder
from .pace import Pace
from .policies import Model, choose_policy

# Episodes of an env without a time limit are cut here.
LONGEST_EPISODE = 1000


@dataclass(eq=False, repr=False, kw_only=True)
class PolicyAgent(Agent):
    """An agent whose policy is a `Model`.

    Attributes:
        policy: "linear", "history", "dynamic", "mlp" or a `Policy`. By default it is linear, with history if
            the sensors are partial, and a small network on our nonlinear envs.
        horizon: Steps per training episode; the env's time limit by default.
        K0: A gain to start from, instead of zero.
        max_norm: Scale each layer's weights back to this spectral norm after every update.
    """

    policy: Any = None
    horizon: int | None = None
    K0: Any = None
    max_norm: float | None = None

    def _setup(self) -> None:
        limit = self.sampler.horizon
        self.steps = checks.count("horizon", (limit or LONGEST_EPISODE) if self.horizon is None else self.horizon)
        self.steps = min(self.steps, limit or self.steps)
        self.model = self._make_model()
        if self.max_norm is not None:
            checks.number("max_norm", self.max_norm, above=True)
        if self.K0 is not None:
            net = self.model.network
            if net.hidden or self.model.components:
                raise ValueError("K0 needs a linear policy on flat observations.")
            gain = checks.matrix("K0", self.K0, (net.actions, net.observations), "one row per input")
            net.layers(self.model.weights)[0][: net.actions, : net.observations] = -gain

    def _make_model(self) -> Model:
        self.policy = choose_policy(self.policy, self.sampler)
        return Model(self.policy, self.sampler)

    def _new_seed(self) -> int:
        return int(self.rng.bit_generator.random_raw()) >> 1

    def _run(self, noise: Any, weights: Array | None = None, *, seed: int | None = None, **options: Any) -> Rollouts:
        """Run an episode per entry of `noise`; equal entries share their start and noise."""
        keys = episode_keys(self._new_seed() if seed is None else seed, noise)
        policy = self.model.runnable(weights)
        batch = self.sampler.run(policy, keys, self.steps, gamma=self.discount, encode=self.model.encode, **options)
        self.num_timesteps += batch.steps
        return batch

    def _fit_encoder(self, std: Array) -> None:
        """On images, first learn the principal components of what random actions show."""
        if self.model.components and self.model.encoder is None:
            keys, steps = episode_keys(self._new_seed(), np.arange(128)), min(self.steps, 16)
            batch = self.sampler.run(
                lambda images: np.zeros((len(images), len(std))), keys, steps, std=std, record=True
            )
            self.num_timesteps += batch.steps
            self.model.encoder = Encoder.fit(batch.observations[batch.alive], self.model.components, self.rng)

    def _constrain(self) -> None:
        if self.max_norm is not None:
            for W in self.model.network.layers(self.model.weights):
                W /= max(1.0, np.linalg.norm(W, 2) / self.max_norm)

    def _exploration(self) -> Array | float:
        """The standard deviation of a non-deterministic `predict`."""
        return 0.0

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Array, Any]:
        """Return the action for one observation or a batch, and the state to pass to the next call."""
        observation, shape = np.asarray(observation), self.sampler.observation_space.shape
        single = observation.shape == shape
        if not single and observation.shape[1:] != shape:
            raise ValueError(f"observation must have shape {shape}, or be a batch of those; got {observation.shape}.")
        batch = observation[None] if single else observation
        actions, state = self.model.act(batch, state, np.zeros(len(batch), bool) | np.asarray(episode_start, bool))
        if not deterministic:
            actions = actions + self._exploration() * np.random.default_rng().standard_normal(actions.shape)
        space = self.sampler.action_space
        actions = actions.reshape(len(batch), *space.shape)
        if self.sampler.clips:
            actions = np.clip(actions, space.low, space.high).astype(space.dtype)
        return actions[0] if single else actions, state

    @property
    def compiled(self) -> Weighted | None:
        """The policy in the form that `rollout` runs without calling back into Python."""
        policy = self.model.runnable()
        return policy if isinstance(policy, Weighted) and not self.model.components else None

    @property
    def controller(self) -> Any:
        """The policy as a gain, `HistoryController` or `DynamicController`; None if it is none of them."""
        feedback = self.compiled and self.compiled.as_feedback()
        if not feedback or (feedback.history > 1 and len(feedback.start)):
            return None
        if len(feedback.start):
            return DynamicController.from_block(-feedback.gain, len(feedback.start))
        return HistoryController(feedback.gain, feedback.history) if feedback.history > 1 else feedback.gain

    @property
    def K(self) -> Array | None:
        """The gain with action = −K·observation, or None if the policy is not of that form."""
        controller = self.controller
        return controller if isinstance(controller, np.ndarray) else None

    def _arrays(self) -> dict[str, Array]:
        return self.model.arrays()

    def _restore(self, arrays: dict[str, Array]) -> None:
        self.model.restore(arrays)


@dataclass(eq=False, repr=False, kw_only=True)
class GradientAgent(PolicyAgent):
    """An agent that follows a noisy gradient.

    Attributes:
        step_size: α.
        adapt_step: Whether to lengthen steps that agree with the last few and shorten those that do not,
            within a limit on each step's length. False applies the update exactly as it is written.
    """

    step_size: float = 0.3
    adapt_step: bool = True

    def _setup(self) -> None:
        super()._setup()
        checks.number("step_size", self.step_size, above=True)
        self.pace = Pace(self.model.size, 1e-3, 3.0)

    def _descend(self, gradient: Array, longest: float) -> None:
        """Take the step −α·gradient, in search coordinates."""
        step = -self.step_size * gradient
        self.model.move(self.pace(step, longest) if self.adapt_step else step)

    def _arrays(self) -> dict[str, Array]:
        return super()._arrays() | {"pace": np.append(self.pace.trend, self.pace.factor)}

    def _restore(self, arrays: dict[str, Array]) -> None:
        super()._restore(arrays)
        self.pace.trend, self.pace.factor = arrays["pace"][:-1], float(arrays["pace"][-1])
