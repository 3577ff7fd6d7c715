"""PPO, SAC, A2C and TRPO from Stable-Baselines3, as agents. Torch is imported only when one is built."""

import copy
import functools
import importlib
import importlib.util
import inspect
import math
from dataclasses import field
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import VectorEnv

from pgenvs import checks
from pgenvs.checks import Array
from pgenvs.rollouts.batch import Rollouts
from pgenvs.rollouts.describe import vectorised
from pgenvs.rollouts.network_policy import NetworkPolicy

from ..base import Agent, Callback
from ..parts.part import AUTO
from ..parts.policy import Policy, choose_policy, usual_averages
from ..parts.schedules import GrowingDiscount, GrowingHorizon
from . import settings
from .rewards import RewardScale

NEEDS_EXTRA = 'needs Stable-Baselines3. In the pgenvs checkout, run: pip install -c constraints.txt ".[sb3]"'
# On a linear plant the discount looks 1/MARGIN times as far ahead as the loop remembers. That costs about 1% of gap.
MARGIN = 0.15
MOST_GAMMA = 0.999
STOCK_GAMMA = 0.99
# The most by which that lookahead grows in a batch. SAC's critic needs the time.
RISE = 1.15
# An episode is cut at once if one step costs this many times a usual return, before it spoils the critic.
RUNAWAY = 300.0
# The box of a linear actor, in units of the action scale. It is so wide that SB3's clipping never acts.
WIDE = 1e4


def require_extra(what: str, module: str = "stable_baselines3") -> Any:
    """Import a module of the `sb3` extra, or say how to get it."""
    if importlib.util.find_spec(module) is None:
        raise ImportError(f"{what} {NEEDS_EXTRA}")
    return importlib.import_module(module)


class Baseline(Agent):
    """An SB3 algorithm, with the observations and the help that our own agents get.

    On a linear env its actor is linear, with no offset, so it has a `K` or a `controller`, and an exact gap.

    Attributes:
        tuned: True takes the table in `settings.py` for this kind of env. False gives stock SB3, with no help.
        num_envs: Lanes of the native vector env. Any other env is used as it is.
        options: Keywords of the SB3 class, which override the tuned ones.
        model: The SB3 model, which works in the agent's search coordinates. Scoring it scores the agent.
    """

    tuned: Any = True
    num_envs: int = AUTO
    options: dict[str, Any] = field(default_factory=dict)

    package: ClassVar[str] = "stable_baselines3"
    algorithm: ClassVar[str]

    def learn(self, steps: int, callback: Callback | None = None) -> Self:
        """Train for `steps` more steps, rounded up to a whole update. `callback(agent)` follows each update."""
        from .relay import Relay

        if checks.count("steps", steps, 0):
            target = self.num_timesteps + int(steps)
            if not self._warm and self._windowed:
                self.warm_up()
            self._warm = True
            Relay(self, callback).run(int(steps), target)
        return self

    def warm_up(self) -> None:
        if not self.updates:  # A loaded agent has its parts already.
            super().warm_up()

    def after_update(self) -> None:
        """Take over the linear actor's weights, and let the parts learn from the episodes that have ended."""
        self.updates += 1
        self._copy_gain()
        if self.tuned and (batch := self._episodes.take_batch()) is not None:
            self.adapt(self.grow_horizon.cut(batch, self.discount) if self.grow_horizon else batch)
        if self.tuned:
            self._episodes.refresh()

    def adapt(self, batch: Rollouts) -> None:
        """Refresh the coordinates and the reward's scale, and rewrite the networks so that they mean the same."""
        from . import networks

        model, reward_scale = self.model, self.rewards.scale
        if self._windowed:
            old, new = copy.copy(self.coordinates), self.coordinates
            super().adapt(batch)
            if self.rewards.fitted:
                matrix = np.linalg.solve(new.matrix.T, old.matrix.T).T
                networks.change_inputs(model.policy, matrix, old.whiten(new.mean))
            if self.is_linear and self.burn_in:
                networks.scale_actions(model, old.scale / new.scale)
            if model._last_obs is not None:
                model._last_obs = model.env.normalize_obs(model.env.get_original_obs())
        self._pass_on_discount()
        fitted = self.rewards.fitted
        self.rewards.fit(batch, self.first_counted(batch), self.discount)
        if fitted:
            networks.scale_values(model.policy, reward_scale / self.rewards.scale)

    def _pass_on_discount(self) -> None:
        self.model.gamma = self.discount
        if hasattr(self.model, "rollout_buffer"):
            self.model.rollout_buffer.gamma = self.discount

    @property
    def episode_steps(self) -> int:
        """SB3 does not weight steps by γᵗ, so here an unstable loop's episodes end before they have grown much."""
        steps, rate = super().episode_steps, self.grow_discount and self.grow_discount.rate
        if self.grow_horizon and rate and rate > 1:
            return min(steps, math.ceil(math.log(self.grow_horizon.runaway, rate)))
        return steps

    def runs_away(self, rewards: Array) -> bool:
        """Say whether these rewards show a linear plant that is blowing up."""
        return bool(self.grow_horizon and self.facts.is_linear and -rewards.min() > RUNAWAY * self.rewards.scale)

    # Acting.

    def choose_actions(self, windows: Array, deterministic: bool) -> Array:
        """Return SB3's own actions for a batch of what the policy sees."""
        seen = self.model.env.normalize_obs(windows) if self.tuned else windows
        actions: Array = self.model.predict(seen, deterministic=deterministic)[0]
        return actions

    def to_env(self, actions: Array) -> Array:
        """Turn SB3's actions into the env's."""
        from .networks import EDGE, REACH

        if not self.is_linear:
            return self._middle + self._half * actions if self.tuned else actions
        if self.algorithm == "SAC":
            actions = REACH * np.arctanh(np.clip(actions, -EDGE, EDGE, dtype=float))
        scaled: Array = self.coordinates.scale * actions
        return scaled

    def _copy_gain(self) -> None:
        from .networks import REACH, gain

        if self.is_linear:
            layer = gain(self.model.policy)
            pace = layer.pace * (REACH if self.algorithm == "SAC" else 1)
            self.policy.weights = self.coordinates.to_weights(pace * layer.weight.detach().double().numpy().ravel())

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Array, Any]:
        if self._windowed:
            return super().predict(observation, state, episode_start, deterministic)
        space = self.facts.action_space
        actions = self._act(observation, deterministic)
        return np.clip(actions.astype(space.dtype), space.low, space.high), None

    def act(self, observations: Array, inputs: Array, first: Array, deterministic: bool) -> Array:
        if self.is_linear and deterministic:
            return super().act(observations, inputs, first, deterministic)
        self.policy.window.see(inputs, observations, first)
        return self._act(inputs, deterministic).reshape(len(inputs), -1)

    def _act(self, seen: Any, deterministic: bool) -> Array:
        if deterministic:
            return self.to_env(self.choose_actions(seen, True))
        with self._action_generators.in_use():
            return self.to_env(self.choose_actions(seen, False))

    @property
    def network_policy(self) -> NetworkPolicy | None:
        return super().network_policy if self.is_linear else None

    # Building.

    @property
    def _windowed(self) -> bool:
        """Whether SB3 sees the policy's whitened window, and not the env's observations as they are."""
        return bool(self.tuned) and not self.facts.is_image

    @functools.cached_property
    def is_linear(self) -> bool:
        """Whether the actor is a plain gain."""
        return self._windowed and self.facts.looks_linear and self.policy.is_linear

    def ignored(self) -> dict[str, str]:
        ignored = dict.fromkeys(["K0", "max_norm", "grow_batch"], "SB3 has no such thing")
        if "gamma" in self.options:
            ignored |= dict.fromkeys(["gamma", "grow_discount"], "options has a gamma")
        if not self.facts.is_linear:
            ignored["burn_in"] = "the env's episodes may end at any time"
        if not self._windowed:
            reason = "SB3's CNN sees the images as they are" if self.tuned else "tuned=False gives stock SB3"
            ignored |= dict.fromkeys(["policy", "whiten", "grow_horizon", "burn_in", "grow_discount"], reason)
        if not self.tuned:
            ignored["horizon"] = "tuned=False gives stock SB3"
        if not isinstance(self.env, VectorEnv) and self.facts.bare:
            return ignored
        return ignored | {"num_envs": "an env that is a vector env, wrapped or someone else's is used as it is"}

    def setup_policy(self) -> None:
        if self._windowed:
            super().setup_policy()

    @property
    def _own_networks(self) -> bool:
        """Whether `options` builds the networks. If not, its `policy_kwargs` join the tuned ones."""
        shaping = self.options.get("policy_kwargs", {}).keys() - {"log_std_init", "optimizer_class", "optimizer_kwargs"}
        return bool(shaping or "policy" in self.options or self.options.get("use_sde"))

    def make_policy(self) -> Policy:
        facts = self.facts
        if self._own_networks:
            policy = self.choose("policy", Policy(bias=True, averages=usual_averages(facts, facts.observations)))
        else:
            policy = self.policy
        chosen = choose_policy(
            policy, facts, settings.NETWORK[self.algorithm]["hidden"], network=not facts.looks_linear
        )
        if self._own_networks and (chosen.hidden or not chosen.bias):
            raise ValueError(f"{self.algorithm} would ignore the policy's layers: options builds the networks.")
        if chosen.memory:
            raise ValueError(f"{self.algorithm} cannot train a policy with memory. Give it averages or a history.")
        if not facts.looks_linear or chosen.hidden:
            chosen.bias = True  # SB3's own layers always have one.
        return chosen

    def choose_parts(self) -> None:
        if self.tuned is True:
            kind = settings.IMAGE if self.facts.is_image else settings.LINEAR if self.is_linear else settings.NETWORK
            self.tuned = copy.deepcopy(kind[self.algorithm])
        if self.tuned is not False and not isinstance(self.tuned, dict):
            raise ValueError(f"tuned must be True, False or a table of settings; got {self.tuned!r:.60}.")
        # SB3 bootstraps at the time limit, so it needs a discount below 1.
        endless = self.gamma == 1 and "gamma" not in self.given
        if "gamma" in self.options or endless:
            stock = {"gamma": MOST_GAMMA if self.tuned else STOCK_GAMMA}
            self.gamma = (stock | (self.tuned or {}) | self.options)["gamma"]
        self.grow_discount = self.choose_part(
            "grow_discount", GrowingDiscount, self.is_linear, margin=MARGIN * endless, most=self.gamma, rise=RISE
        )
        usual = self.facts.criterion is not None
        self.grow_horizon = self.choose_part("grow_horizon", GrowingHorizon, usual, ramp=0)  # It bootstraps instead.
        super().choose_parts()

    def setup(self) -> None:
        kind = getattr(require_extra(self.algorithm, self.package), self.algorithm)
        from .episodes import Normaliser, TrainingEpisodes, channels_first
        from .generators import Generators

        facts, space = self.facts, self.facts.action_space
        if not space.is_bounded():
            raise ValueError(f"{self.algorithm} needs finite action bounds; got {space}.")
        if facts.is_image and sorted(facts.observation_space.shape)[1] < 36:
            raise ValueError(f"{self.algorithm}'s CnnPolicy needs images of at least 36×36.")
        for key in self.options:
            checks.choice(f"option of {self.algorithm}", key, inspect.signature(kind).parameters)
        self._middle = (space.high.astype(float) + space.low).ravel() / 2
        self._half = (space.high.astype(float) - space.low).ravel() / 2
        self.rewards = RewardScale(centred=self.is_linear)
        envs = self._vec_env()
        if self.tuned:
            bound = WIDE if self.is_linear and self.algorithm != "SAC" else 1.0
            self._episodes = TrainingEpisodes(envs, self, Box(-bound, bound, space.shape, np.float32))
            envs = Normaliser(channels_first(self._episodes), self)
        self.generators, self._action_generators = Generators(), Generators()
        with self._action_generators.in_use():
            importlib.import_module("torch").manual_seed(int(self._action_rng.integers(2**31)))
        with self.generators.in_use():
            self.model = kind(env=envs, seed=int(self.rng.integers(2**31)), **self._keywords())
        if facts.mask is not None:
            self._obey_mask()

    def _obey_mask(self) -> None:
        from .networks import gain

        if not self.is_linear:
            raise ValueError(f"The env has a mask, which only {self.algorithm}'s tuned, linear actor can obey.")
        layer = gain(self.model.policy)
        layer.mask = layer.weight.new_tensor(self.policy.mask)

    def _vec_env(self) -> Any:
        from stable_baselines3.common.vec_env import DummyVecEnv

        from .vec_env import SB3VecEnv

        if "num_envs" in self._ignored:
            return SB3VecEnv(self.env) if isinstance(self.env, VectorEnv) else DummyVecEnv([lambda: self.env])
        self.num_envs = checks.count("num_envs", self.choose("num_envs", (self.tuned or {}).get("num_envs", 1)))
        return SB3VecEnv(vectorised(self.facts, self.num_envs))

    def _keywords(self) -> dict[str, Any]:
        """Return the keywords of the SB3 class."""
        from torch import nn

        from .networks import LinearActorCritic, LinearSAC

        tuned = copy.deepcopy(self.tuned or {})
        keywords: dict[str, Any] = {"policy": "CnnPolicy" if self.facts.is_image else "MlpPolicy", "device": "cpu"}
        keywords |= {key: value for key, value in tuned.items() if key not in ("num_envs", "hidden", "anneal")}
        keywords |= {"gamma": self.gamma, "policy_kwargs": tuned.get("policy_kwargs", {})}
        network: Any = keywords["policy_kwargs"]
        if self.is_linear:
            keywords |= {"policy": LinearSAC if self.algorithm == "SAC" else LinearActorCritic}
        elif self._windowed:
            hidden, critic = list(self.policy.hidden), list(tuned.get("hidden", ()))
            network.setdefault("net_arch", {"pi": hidden, "qf" if self.algorithm == "SAC" else "vf": critic})
        if isinstance(network.get("activation_fn"), str):
            network["activation_fn"] = getattr(nn, network["activation_fn"])
        if patience := tuned.get("anneal"):
            # By the steps taken, not by the share of the budget: a run must not depend on how it is split up.
            rate = tuned["learning_rate"]
            keywords |= {"learning_rate": lambda _: rate / (1 + (self.num_timesteps / patience) ** 2) ** 0.75}
        options = copy.deepcopy(self.options)
        if not self._own_networks:
            options["policy_kwargs"] = network | options.get("policy_kwargs", {})
        elif "policy" in options:
            options.setdefault("policy_kwargs", {})
        elif self._windowed and "policy_kwargs" not in options:
            network["net_arch"] = list(settings.NETWORK[self.algorithm]["hidden"])
        return keywords | options

    def arrays(self) -> dict[str, Array]:
        from ..parts.torch_policy import module_arrays

        return super().arrays() | module_arrays(self.model.policy) | {"middle": self._middle, "half": self._half}

    def restore(self, arrays: dict[str, Array]) -> None:
        from ..parts.torch_policy import restore_module

        super().restore(arrays)
        restore_module(self.model.policy, arrays)
        self._middle, self._half = arrays["middle"].ravel(), arrays["half"].ravel()
        self._pass_on_discount()


class PPO(Baseline):
    """Proximal policy optimisation."""

    algorithm = "PPO"


class SAC(Baseline):
    """Soft actor-critic."""

    algorithm = "SAC"


class A2C(Baseline):
    """Advantage actor-critic."""

    algorithm = "A2C"


class TRPO(Baseline):
    """Trust-region policy optimisation."""

    algorithm = "TRPO"
    package = "sb3_contrib"
