"""Episodes' costs, and their pathwise gradients, as functions of a policy's parameters."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import checks
from ..checks import Array
from ..oracles.controllers import is_dynamic
from ..rollouts.actors import is_module
from ..rollouts.describe import Description
from ..rollouts.network_policy import NetworkPolicy
from ..rollouts.plan import Plan
from ..rollouts.rollout import is_controller, runnable
from ..rollouts.routes import run_episodes, run_gradients
from .statistics import mean_and_error

# The pathwise gradient's error is judged from so many groups of episodes. A module's groups are run one by one.
GROUPS, MODULE_GROUPS = 64, 16

# The sum of the gradients of each group of episodes, and the first episode of each group.
Sums = tuple[Array, Array]


class DivergedError(ValueError):
    """Some episodes diverge."""


@dataclass(frozen=True, eq=False)
class Objective:
    """The costs of a plan's episodes. This one can only run them.

    Attributes:
        centre: The policy's parameters.
        build: Returns the policy that has other ones.
        shares: If given, a change of the parameters acts by this share at each step, and by the last for ever.
    """

    facts: Description
    plan: Plan
    centre: Array
    build: Callable[[Array], Any]
    shares: Array | None = None

    @property
    def sizes(self) -> Array:
        """The size of each parameter, or of an average one if that is larger."""
        sizes: Array = np.maximum(np.abs(self.centre), np.abs(self.centre).mean() or 1)
        return sizes

    def run(self, theta: Array) -> tuple[Array, Array]:
        """Return each episode's cost, and whether it diverged."""
        out = run_episodes(self.facts, self.build(theta), self.plan)
        return out.cost, out.diverged

    def costs(self, theta: Array) -> Array:
        """Return each episode's cost."""
        costs, diverged = self.run(theta)
        if diverged.any():
            raise DivergedError("Episodes of this policy diverge, so it has no reference gradient. Shorten horizon.")
        return costs

    def secants(self, along: Array) -> Array:
        """Return each episode's half difference in cost, between the parameters plus and minus a change."""
        secants: Array = (self.costs(self.centre + along) - self.costs(self.centre - along)) / 2
        return secants

    def pathwise(self, theta: Array) -> Sums | None:
        """Return the gradients by back-propagation, if they can be had."""
        return None


@dataclass(frozen=True, eq=False, kw_only=True)
class NetworkObjective(Objective):
    """That of a policy which the engine runs. `sign` is that of the parameters in its weights."""

    sign: int

    def pathwise(self, theta: Array) -> Sums | None:
        found = run_gradients(self.facts, self.build(theta), self.plan, GROUPS)
        if found is None:
            return None
        sums, starts = found[1].sums, found[1].groups
        if self.shares is not None:
            each, sums = sums, np.zeros((len(sums), theta.size // sums.shape[-1], sums.shape[-1]))
            weighted = self.shares[:, None] * each
            np.add.at(sums.swapaxes(0, 1), _rows(len(self.shares), sums.shape[1]), weighted.swapaxes(0, 1))
        return self.sign * sums.reshape(-1, *theta.shape), starts


def _rows(steps: int, length: int) -> Array:
    """Return which of a policy's rows of weights acts at each step."""
    return np.minimum(np.arange(steps), length - 1)


@dataclass(frozen=True, eq=False, kw_only=True)
class ModuleObjective(Objective):
    """That of a torch module, which may return a distribution. `episodes` is a `ModuleEpisodes`."""

    episodes: Any

    def run(self, theta: Array) -> tuple[Array, Array]:
        found: tuple[Array, Array] = self.episodes.costs(theta, self.plan.keys)
        return found

    def _by_group(self, function: Callable[[Array], Array]) -> Sums:
        starts = np.unique(np.linspace(0, len(self.plan.keys), MODULE_GROUPS, endpoint=False).astype(int))
        return np.array([function(keys) for keys in np.split(self.plan.keys, starts[1:])]), starts

    def pathwise(self, theta: Array) -> Sums:
        return self._by_group(functools.partial(self.episodes.gradient, theta))

    def entropy_gradient(self) -> tuple[Array, Array]:
        """Return the gradient of the discounted entropy at the observations as they came, and its standard error."""
        sums = self._by_group(functools.partial(self.episodes.entropy_gradient, self.centre))
        return mean_and_error(*sums, len(self.plan.keys))


def objective_of(
    facts: Description, plan: Plan, policy: Any, parameters: Any, shares: Array | None = None
) -> Objective:
    """Return the objective of any policy that `reference_gradient` takes."""
    if parameters is not None:
        centre = checks.real_array("parameters", parameters)
        return Objective(facts, plan, centre, lambda theta: functools.partial(policy, theta))
    if is_module(policy) and not hasattr(policy, "predict"):
        return _module_objective(facts, plan, policy, shares)
    compiled = runnable(policy, facts)
    if not isinstance(compiled, NetworkPolicy) or (len(compiled.weights) > 1 and not compiled.by_time):
        raise ValueError("policy must be one gain, controller, agent or torch module, or a function with parameters=.")
    sign = -1 if is_controller(policy) and not is_dynamic(policy) else 1
    own = compiled.weights
    shaped = compiled.network.layers(own)[0] if is_controller(policy) else own

    def build(theta: Array) -> NetworkPolicy:
        weights = sign * theta.reshape(own.shape)
        if shares is None:
            return replace(compiled, weights=weights)
        rows = _rows(len(shares), len(own))
        return replace(compiled, weights=own[rows] + shares[:, None] * (weights - own)[rows], by_time=True)

    return NetworkObjective(facts, plan, sign * (shaped if compiled.by_time else shaped[0]), build, shares, sign=sign)


def _module_objective(facts: Description, plan: Plan, module: Any, shares: Array | None) -> Objective:
    from ..envs.torch_env import ModuleEpisodes, flat_parameters, with_parameters

    centre, build = flat_parameters(module), functools.partial(with_parameters, module)
    if not len(centre):
        raise ValueError("This module has no parameters, so it has no gradient.")
    if facts.task is None or not facts.bare or facts.sensors:
        if shares is not None:
            raise ValueError("With a torch module, bootstrap and discount_steps need a pgenvs env without wrappers.")
        return Objective(facts, plan, centre, build)
    episodes = ModuleEpisodes(facts.task, build(centre), plan.horizon, plan.gamma, plan.std, shares)
    return ModuleObjective(facts, plan, centre, build, shares, episodes=episodes)
