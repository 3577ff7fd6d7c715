"""`Agent`: what every agent shares. A subclass writes `update`."""

import dataclasses
import inspect
import os
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Self, dataclass_transform

import numpy as np

from pgenvs import checks
from pgenvs.checks import Array
from pgenvs.kernels.noise import episode_keys
from pgenvs.oracles.controllers import DynamicController, HistoryController
from pgenvs.rollouts.batch import Rollouts, clipped
from pgenvs.rollouts.describe import describe
from pgenvs.rollouts.network_policy import NetworkPolicy
from pgenvs.rollouts.plan import Plan
from pgenvs.rollouts.routes import run_episodes

from . import saving
from .estimators import discounts
from .parts.encoder import Encoder
from .parts.part import AUTO, IgnoredSettingError, P, Part, build
from .parts.policy import Policy, choose_policy
from .parts.schedules import GrowingBatch, GrowingDiscount, GrowingHorizon
from .parts.whitening import Coordinates, Whitening

Callback = Callable[[Any], bool | None]

# Episodes of an env without a time limit are cut here.
LONGEST_EPISODE = 1000
# The share of each episode that is left out by default, for an average cost with partial sensors.
BURN_IN = 0.4
# The action scale then shrinks to that of the steady state, down to this share.
SMALLEST = 1e-6
# On nonlinear plants, episodes reach their full length after so many steps.
RAMP = 8_000_000
# `Whitening.floor`. A linear plant's faint directions can be trusted more than a nonlinear one's.
LINEAR_FLOOR, FLOOR = 1e-3, 0.03
# `GrowingBatch.share`. A network needs more updates than a gain does.
LINEAR_SHARE, SHARE = 0.01, 0.002
# The settings that shape a search by sampling.
SEARCH_PARTS = ("whiten", "grow_horizon", "grow_batch", "grow_discount", "burn_in")
# Before its first update an agent watches some episodes, with noise of this share of the action scale.
FIRST_NOISE = 0.3
# The images that an encoder is fitted to: short episodes, since a plant's starts differ most.
ENCODER_EPISODES = 128
ENCODER_STEPS = 16
# After so many updates in a row without a step, `learn` gives up.
MOST_IDLE_UPDATES = 1000


@dataclass_transform(kw_only_default=True, eq_default=False)
@dataclass(eq=False, repr=False)
class Agent:
    """A policy, and the loop that trains it.

    Annotated class attributes are settings, as in a dataclass. One that is left at None is chosen to suit the env,
    and then holds the choice. A setting that names a part takes True, False, the part, or a table of its settings.

    Attributes:
        env: An id, an env or a vector env with Box spaces, ours or anyone's.
        seed: Fixes the whole run.
        gamma: The discount; the env's by default.
        policy: "linear", "history", "dynamic", "mlp" or a `Policy`. By default it is linear, or a small network on
            our nonlinear envs, and sees running averages of the past if the sensors are partial.
        horizon: The most steps in a training episode; the env's time limit by default.
        K0: A gain to start from, instead of zero.
        max_norm: Scale each layer's weights back to this spectral norm after every update.
        whiten: A `Whitening`.
        grow_horizon: A `GrowingHorizon`; by default on our envs.
        grow_batch: A `GrowingBatch`; by default on our envs.
        grow_discount: A `GrowingDiscount`; by default on our linear envs.
        burn_in: The share of each episode that does not count. By default there is some for an average cost with
            partial sensors, where the controller that is best for the transient is not best in the long run.
        num_timesteps: Every step simulated so far.
    """

    env: Any
    _: KW_ONLY
    seed: int | None = None
    gamma: float = AUTO
    policy: Policy = AUTO
    horizon: int = AUTO
    K0: Any = None
    max_norm: float | None = None
    whiten: Whitening | Literal[False] = AUTO
    grow_horizon: GrowingHorizon | Literal[False] = AUTO
    grow_batch: GrowingBatch | Literal[False] = AUTO
    burn_in: float = AUTO
    grow_discount: GrowingDiscount | Literal[False] = AUTO

    # Whether it reads the plant's matrices, and so is not to be compared with model-free agents on steps.
    uses_model = False

    def __init_subclass__(cls) -> None:
        """Make a subclass a dataclass too. It may give an inherited setting a new default without annotating it."""
        inherited = {name: "Any" for name in cls.__dataclass_fields__ if name in vars(cls)}
        cls.__annotations__ = inherited | inspect.get_annotations(cls)
        if cls.__annotations__ and "__init__" in vars(cls):
            raise TypeError(f"{cls.__name__} has both settings and an __init__. Write setup(self) in its place.")
        if cls.__annotations__:
            dataclass(eq=False, repr=False, kw_only=True)(cls)

    def __post_init__(self) -> None:
        facts = self.facts = describe(self.env)
        self.env = facts.env
        self.given = {field.name for field in dataclasses.fields(self) if getattr(self, field.name) is not AUTO}
        self._ignored = self.ignored()
        for name, reason in self._ignored.items():
            if name in self.given and not _is_off(getattr(self, name)):
                error = IgnoredSettingError(f"{type(self).__name__} would ignore {name}: {reason}. Leave it out.")
                error.name = name
                raise error
        self.rng = np.random.default_rng(None if self.seed is None else checks.count("seed", self.seed, 0))
        self._action_rng = self.rng.spawn(1)[0]  # Acting must not disturb training.
        self.gamma = checks.number("gamma", self.choose("gamma", facts.gamma), 0, 1, above=True)
        self.horizon = checks.count("horizon", self.choose("horizon", facts.time_limit or LONGEST_EPISODE))
        self.horizon = min(self.horizon, facts.time_limit or self.horizon)
        self.num_timesteps = 0
        self.updates = 0
        self.converged = False
        self._warm = False
        self._latest: Rollouts | None = None
        self.setup_policy()
        self.choose_parts()
        self.setup()

    # What a subclass writes.

    def update(self) -> None:
        """Collect some episodes, and improve the policy once."""
        raise NotImplementedError(f"{type(self).__name__} needs a method update(self).")

    def setup(self) -> None:
        """Check the subclass's own settings, and refuse an env on which it cannot run."""

    def ignored(self) -> dict[str, str]:
        """Return the settings that would have no effect, each with the reason. Giving one is an error."""
        return {}

    # What it calls.

    def collect(
        self,
        episodes: Any,
        *,
        action_std: Any = None,
        weights: Array | None = None,
        seed: int | None = None,
        record: bool = True,
    ) -> Rollouts:
        """Run episodes, and count their steps. A `GrowingHorizon` cuts recorded ones where they ran away.

        Args:
            episodes: How many; or a whole number for each, where equal numbers share their start and noise.
            action_std: The exploration noise.
            weights: (episodes, size) Weights for each episode, in place of the policy's.
            seed: With the same seed, another call gets the same starts and noise.
            record: Whether to keep every step. The parts learn only from recorded episodes.
        """
        plan = self.plan(episodes, action_std=action_std, seed=seed, record=record)
        return self.count(run_episodes(self.facts, self.policy.runnable(weights), plan), plan)

    def plan(self, episodes: Any, *, action_std: Any = None, seed: int | None = None, record: bool = True) -> Plan:
        """Return the episodes that `collect` would run."""
        lanes = episodes if np.ndim(episodes) else range(episodes)
        keys = episode_keys(self.new_seed() if seed is None else seed, lanes)
        std = None if action_std is None else checks.deviations("action_std", action_std, self.facts.actions)
        return Plan(keys, self.episode_steps, self.discount, std, record=record, encode=self.policy.encode)

    def count(self, batch: Rollouts, plan: Plan) -> Rollouts:
        """Count the steps of a batch, and keep it for the parts to learn from. Return it as `collect` does."""
        self.num_timesteps += batch.steps
        if plan.record:
            batch = self._latest = self.grow_horizon.cut(batch, self.discount) if self.grow_horizon else batch
        return batch

    def move(self, step: Array) -> None:
        """Take a step in search coordinates, where inputs are white and actions have unit size."""
        if np.shape(step) != self.policy.weights.shape:
            raise ValueError(f"A step is flat, like policy.weights: {self.policy.weights.shape}; got {np.shape(step)}.")
        self.policy.weights = self.policy.weights + self.coordinates.to_weights(step)

    def new_seed(self) -> int:
        """Return a seed for `collect`."""
        return int(self.rng.bit_generator.random_raw()) >> 1

    def choose(self, name: str, default: Any) -> Any:
        """Return a setting, or `default` if it was left open."""
        return default if getattr(self, name) is AUTO else getattr(self, name)

    def choose_part(self, name: str, kind: type[P], usual: bool = True, **defaults: Any) -> P | Literal[False]:
        """Return the part that a setting asks for. If it was left open, there is one if that is `usual`."""
        value = self.choose(name, usual and name not in self._ignored)
        return value is not False and build(name, value, kind, **defaults)

    @property
    def discount(self) -> float:
        """The discount for now: `gamma`, unless it is still growing."""
        return min(self.grow_discount.gamma, self.gamma) if self.grow_discount else self.gamma

    @property
    def episode_steps(self) -> int:
        """The length of training episodes for now: `horizon`, unless it is still growing."""
        return self.grow_horizon.steps(self.horizon, self.num_timesteps) if self.grow_horizon else self.horizon

    def batch_factor(self, episodes: int) -> int:
        """Return by how much a batch that began with so many episodes has grown."""
        return self.grow_batch.factor(episodes * self.horizon, self.num_timesteps) if self.grow_batch else 1

    def first_counted(self, batch: Rollouts) -> int:
        """Return the first step after the burn-in."""
        return int(self.burn_in * batch.costs.shape[1]) if self.burn_in else 0

    def counted(self, batch: Rollouts) -> Array:
        """Return (episodes, steps): whether each step took place, and after the burn-in."""
        counted = batch.alive
        counted[:, : self.first_counted(batch)] = False
        return counted

    # Training.

    def learn(self, steps: int, callback: Callback | None = None) -> Self:
        """Train for `steps` more steps, rounded up to a whole update.

        Args:
            steps: The budget.
            callback: Called with the agent after each update. If it returns False, training stops.
        """
        target, idle = self.num_timesteps + checks.count("steps", steps, 0), 0
        while self.num_timesteps < target and not self.converged:
            if not self._warm:
                self.warm_up()
                self._warm = True
            self._latest = None
            idle = 0 if self._counted_update() else idle + 1
            if idle == MOST_IDLE_UPDATES:
                raise RuntimeError(f"{type(self).__name__}.update counts no steps. Run episodes with self.collect.")
            self.constrain()
            if self._latest is not None:
                self.adapt(self._latest)
            self.updates += 1
            if callback is not None and callback(self) in (False,):
                break
        return self

    def _counted_update(self) -> int:
        """Update, and return the steps that it took. Our envs count for an update that goes around `collect`."""
        task, before = self.facts.task, self.num_timesteps
        simulated = task.simulated if task else 0
        self.update()
        if task and self.num_timesteps == before:
            self.num_timesteps += task.simulated - simulated
        return self.num_timesteps - before

    def warm_up(self) -> None:
        """Watch the policy with some noise, so that the parts have something to go on."""
        std = FIRST_NOISE * self.coordinates.scale
        if self.policy.sees_images and self.policy.encoder is None:
            keys = episode_keys(self.new_seed(), range(ENCODER_EPISODES))
            plan = Plan(keys, min(self.horizon, ENCODER_STEPS), std=std, record=True)
            batch = run_episodes(self.facts, lambda images: np.zeros((len(images), len(std))), plan)
            self.num_timesteps += batch.steps
            self.policy.encoder = Encoder.fit(batch.observations[batch.alive], self.policy.components, self.rng)
        self.adapt(self.collect(int(np.clip(self.policy.size, 8, 32)), action_std=std))
        if not self.updates:
            self.move(self.policy.random_step(self.rng))

    def adapt(self, batch: Rollouts) -> None:
        """Let the parts learn from the last recorded batch of an update."""
        policy, coordinates = self.policy, self.coordinates
        windows = policy.windows(batch) if self.whiten or self.grow_discount else batch.path
        if self.grow_discount:
            self.grow_discount.fit(windows, batch)
        if self.whiten:
            weights = discounts(batch, self.discount) * self.counted(batch)
            # A network's past actions are its own doing. Magnifying them when they are small would make it ring.
            least = policy.window.spread(coordinates.scale) if policy.hidden else 0.0
            coordinates.mean, coordinates.matrix = self.whiten.fit(
                windows[:, :-1], weights, policy.bias, least, policy.mask
            )
        if self.burn_in and batch.costs.any():  # The action box is sized for the transient.
            # In the steady state, actions are smaller by the root of the ratio of the costs.
            costs = np.abs(batch.costs).mean(axis=0)
            shrunk = self.facts.action_scale * np.sqrt(costs[self.first_counted(batch) :].mean() / costs.max())
            coordinates.scale = np.sqrt(coordinates.scale * np.maximum(shrunk, SMALLEST * self.facts.action_scale))

    def constrain(self) -> None:
        """Bring the policy back within `max_norm`."""
        if self.max_norm is not None:
            for W in self.policy.network.layers(self.policy.weights):
                W /= max(1.0, np.linalg.norm(W, 2) / self.max_norm)

    # Building.

    def make_policy(self) -> Policy:
        """Return the policy that the `policy` setting asks for."""
        return choose_policy(self.policy, self.facts, (12,), network=self.facts.criterion == "finite-horizon")

    def setup_policy(self) -> None:
        """Build the policy and its search coordinates."""
        policy = self.policy = self.make_policy()
        policy.setup(self.facts)
        net, size = policy.network, policy.window.size
        free = True if policy.mask is None else policy.mask.ravel()
        self.coordinates = Coordinates(net, np.zeros(size), np.eye(size), self.facts.action_scale, free)
        if self.max_norm is not None:
            checks.number("max_norm", self.max_norm, above=True)
        if self.K0 is not None:
            if net.hidden or policy.sees_images:
                raise ValueError("K0 needs a linear policy on flat observations.")
            gain = checks.matrix("K0", self.K0, (net.actions, net.observations), "one row per input")
            net.layers(policy.weights)[0][: net.actions, : net.observations] = -gain
            if np.any(policy.weights * np.logical_not(free)):
                raise ValueError("K0 must be zero wherever the env's mask is False.")

    @property
    def _has_offset(self) -> bool:
        return bool(getattr(self.policy, "bias", False))

    def choose_parts(self) -> None:
        """Choose the shared parts. A subclass that needs other defaults sets those first."""
        facts = self.facts
        ours, linear = facts.criterion is not None, facts.is_linear
        floor = LINEAR_FLOOR if linear else FLOOR
        self.whiten = self.choose_part("whiten", Whitening, floor=floor, peak=not self._has_offset)
        if self.whiten and self.whiten.peak and self._has_offset:
            raise ValueError("Whitening would ignore peak: it is for policies without a constant term.")
        self.grow_horizon = self.choose_part("grow_horizon", GrowingHorizon, ours, ramp=0 if linear else RAMP)
        self.grow_batch = self.choose_part("grow_batch", GrowingBatch, ours, share=LINEAR_SHARE if linear else SHARE)
        self.grow_discount = self.choose_part("grow_discount", GrowingDiscount, linear, margin=0.0, most=self.gamma)
        steady = facts.criterion == "average" and facts.partial_sensors and "burn_in" not in self._ignored
        self.burn_in = checks.number("burn_in", self.choose("burn_in", BURN_IN * steady), 0, 0.9)

    # Acting.

    @property
    def std(self) -> Any:
        """The exploration noise of each input, for now."""
        return 0.0

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Array, Any]:
        """Return the action for one observation or a batch, and the state to pass to the next call."""
        facts, policy = self.facts, self.policy
        observation, shape = np.asarray(observation), facts.observation_space.shape
        single = observation.shape == shape
        if not single and observation.shape[1:] != shape:
            raise ValueError(f"observation must have shape {shape}, or be a batch of those; got {observation.shape}.")
        observations = observation[None] if single else observation
        inputs = np.zeros((len(observations), policy.network.widths[0]))
        first = np.full(len(inputs), state is None) | np.asarray(episode_start, bool)
        if state is not None:
            inputs[~first] = state[0][~first]
        actions = clipped(self.act(observations, inputs, first, deterministic), facts.limits)
        policy.window.remember(inputs, actions)
        actions = actions.reshape(len(inputs), *facts.action_space.shape)
        if facts.clips:
            actions = actions.astype(facts.action_space.dtype)
        remembers = inputs.shape[1] > policy.network.observations
        return actions[0] if single else actions, (inputs,) if remembers else None

    def act(self, observations: Array, inputs: Array, first: Array, deterministic: bool) -> Array:
        """Return actions for a batch, before clipping, and update the policy's `inputs` in place."""
        actions = self.policy.act(observations, inputs, first)
        return actions if deterministic else actions + self.std * self._action_rng.standard_normal(actions.shape)

    @property
    def compiled(self) -> NetworkPolicy | None:
        """The form in which `rollout` may run the policy without calling `predict`: none if a user has changed that."""
        ours = all(
            getattr(getattr(self, name), "__module__", "").startswith(__package__) for name in ("predict", "act")
        )
        return self.network_policy if ours and not vars(self).keys() & {"predict", "act"} else None

    @property
    def network_policy(self) -> NetworkPolicy | None:
        """The weights as a network on the env's own observations, if they are one."""
        policy = self.policy.runnable()
        return policy if isinstance(policy, NetworkPolicy) and not self.policy.sees_images else None

    @property
    def controller(self) -> Any:
        """The policy as a gain, `HistoryController` or `DynamicController`; None if it is none of them."""
        feedback = self.network_policy and self.network_policy.as_feedback()
        if not feedback or (feedback.history > 1 and len(feedback.start)):
            return None
        if len(feedback.start):
            return DynamicController.from_block(-feedback.gain, len(feedback.start))
        return HistoryController(feedback.gain, feedback.history) if feedback.history > 1 else feedback.gain

    @property
    def K(self) -> Array | None:
        """A copy of the gain with action = −K·observation, or None if the policy is not of that form."""
        controller = self.controller
        return controller if isinstance(controller, np.ndarray) else None

    # Saving.

    def settings(self) -> dict[str, Any]:
        """Return the settings in use."""
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)[1:]}
        arguments = inspect.getfullargspec(type(self))  # More, if a subclass has an __init__.
        own = arguments.args[2:] + arguments.kwonlyargs  # After self and env.
        values |= {name: getattr(self, name) for name in own if hasattr(self, name)}
        return {name: value for name, value in values.items() if value is not None and name not in self._ignored}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self.settings().items())})"

    def _parts(self) -> dict[str, Part]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Part)}

    def arrays(self) -> dict[str, Array]:
        """Return what the agent has learnt. A subclass with more to keep adds to it, and to `restore`."""
        return {f"{name}.{key}": array for name, part in self._parts().items() for key, array in part.arrays().items()}

    def restore(self, arrays: dict[str, Array]) -> None:
        """Take over what `arrays` returned."""
        for name, part in self._parts().items():
            part.restore(saving.under(name, arrays))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the policy, its parts and the settings to one .npz file."""
        saving.save(self, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], env: Any = None, **settings: Any) -> Self:
        """Read a saved agent, ready to act or to go on learning.

        Args:
            path: What `save` wrote.
            env: An env with the same shapes. By default the saved one is made again, if an id describes it.
            settings: Override the saved ones. Those that are code, such as a torch module, must be given.
        """
        return saving.load(cls, path, env, settings)


def _is_off(setting: Any) -> bool:
    return isinstance(setting, int | float) and not setting
