"""REINFORCE (Williams), with every choice of Ψ from the lectures."""

import math
from collections import deque
from typing import Any, Literal

import numpy as np

from pgenvs import checks
from pgenvs.checks import Array
from pgenvs.rollouts.batch import Rollouts

from . import estimators
from .descent import Descent
from .estimators import discounts, policy_gradient
from .parts.critics import Critic, ExactCritic
from .parts.exploration import AdaptiveNoise
from .parts.network_critic import NetworkCritic
from .parts.part import AUTO, build
from .parts.policy import Policy
from .parts.quadratic_critic import QuadraticCritic
from .parts.whitening import Whitening

CRITICS: dict[str, type[Critic]] = {"quadratic": QuadraticCritic, "network": NetworkCritic, "exact": ExactCritic}


class REINFORCE(Descent):
    """θ ← θ − α·mean(γᵗ·Ψₜ·∇log π(uₜ | yₜ)), for a Gaussian policy of spread σ.

    Ψ is divided by its RMS and the step is multiplied by σ², which changes the step's length but not its
    direction, and makes α free of units. `policy` may also be a torch module.

    Attributes:
        estimator: Ψ: "trajectory", "cost-to-go", "baseline", "q", "advantage", "td", "gae" or "occupancy".
        critic: "quadratic", "network", "exact" (which uses the model), or such a part. "fitted" picks the network
            on our nonlinear envs, and the quadratic elsewhere.
        lam: λ of "gae".
        episodes: Per update; by default they grow with the number of weights.
        action_std: σ at the start.
        adapt_noise: An `AdaptiveNoise`; by default for a linear policy on a linear env, unless σ is given.
        reuse: How many earlier batches also count, through importance weights.
    """

    estimator: str = "gae"
    critic: Critic = AUTO
    lam: float = AUTO
    episodes: int = AUTO
    action_std: Array = AUTO
    adapt_noise: AdaptiveNoise | Literal[False] = AUTO
    reuse: int = 0

    def update(self) -> None:
        batch = self.collect(self.batch_size, action_std=self.std)
        direction = self.direction(batch, self.psi(batch))
        self.descend(direction, explored=float(np.linalg.norm(self.std / self.coordinates.scale)))

    def psi(self, batch: Rollouts) -> Array:
        """Return Ψ at the steps that count, scaled so that `policy_gradient` is a mean of terms of unit size."""
        gamma = self.critic.gamma if self.critic else self.discount
        counted = self.counted(batch)
        psi = estimators.PSI[self.estimator](batch, gamma, self.critic, self.lam) * counted
        weights = discounts(batch, self.discount) * counted
        rms = math.sqrt(np.sum((weights * psi) ** 2) / np.sum(weights**2))
        self._psi_unit = rms * weights.sum() / len(psi) or 1.0
        if self.estimator == "occupancy":
            psi = psi * estimators.occupancy(batch, self.discount, self.rng, psi.shape[1])
        scaled: Array = psi / self._psi_unit
        return scaled

    def direction(self, batch: Rollouts, psi: Array) -> Array:
        """Return the direction of increasing cost, in search coordinates."""
        gradient = self.coordinates.to_search(policy_gradient(self.policy, batch, psi, self.std, self.discount))
        if self.reuse:
            gradient = self._with_earlier_batches(gradient, batch)
        scaled: Array = gradient * np.mean(self.std / self.coordinates.scale) ** 2
        return scaled

    def adapt(self, batch: Rollouts) -> None:
        if self.adapt_noise and self._warm:
            self.adapt_noise.fit(batch, self.counted(batch), self.critic)
        super().adapt(batch)
        if self.critic:
            self.critic.fit(batch, self.counted(batch), self.std, self.discount)

    def _with_earlier_batches(self, gradient: Array, batch: Rollouts) -> Array:
        """Average in the gradients of earlier batches. Their weights are rarely huge, so each is capped at this one."""
        gradients = [gradient]
        for old, std in self._earlier:
            seen, psi = estimators.reweighted(self.policy, old, std, self.discount, self.critic)
            found = policy_gradient(self.policy, seen, psi * self.counted(old) / self._psi_unit, std, self.discount)
            found = self.coordinates.to_search(found)
            gradients.append(found * min(1.0, np.linalg.norm(gradient) / (np.linalg.norm(found) or 1.0)))
        self._earlier.append((batch, self.std))
        mean: Array = np.mean(gradients, axis=0)
        return mean

    @property
    def batch_size(self) -> int:
        """`episodes`, or more while they are cut short, so that a batch keeps its number of steps."""
        return self.episodes * self.batch_factor(self.episodes) * self.horizon // self.episode_steps

    @property
    def std(self) -> Array:
        factor = self.adapt_noise.factor * self.coordinates.scale / self.facts.action_scale if self.adapt_noise else 1
        std: Array = self.action_std * factor * self.fading
        return std

    def ignored(self) -> dict[str, str]:
        ignored = super().ignored()
        if checks.choice("estimator", self.estimator, estimators.PSI) != "gae":
            ignored["lam"] = 'only estimator="gae" has a λ'
        if self.estimator in estimators.NO_CRITIC:
            ignored |= dict.fromkeys(["critic", "adapt_noise"], f"estimator={self.estimator!r} has no critic")
        if _is_module(self.policy):
            names = ["K0", "max_norm", "whiten", "step_size", "adapt_step"]
            ignored |= dict.fromkeys(names, "a torch module is trained as it is, by Adam at learning_rate")
        return ignored

    def make_policy(self) -> Policy:
        if _is_module(self.policy):
            from .parts.torch_policy import TorchPolicy

            module: Any = self.policy.module if isinstance(self.policy, TorchPolicy) else self.policy
            return TorchPolicy(module)
        return super().make_policy()

    def choose_parts(self) -> None:
        self.whiten = self.choose_part("whiten", Whitening, peak=False)  # σ sizes its steps, and acts all the time.
        super().choose_parts()

    def setup(self) -> None:
        policy, facts = self.policy, self.facts
        if _is_module(policy):
            self.coordinates.network = None
        self._choose_critic()
        # Without a baseline the signal is faint, so it takes more exploration and more episodes.
        faint = self.estimator in ("trajectory", "cost-to-go", "q")
        self._choose_noise(faint)
        if self.estimator == "gae":  # The further the critic is from being exact, the later it should take over.
            lam = 0.95 if facts.is_linear and facts.partial_sensors else 0.3 if self._exact_critic else 0.8
            self.lam = checks.number("lam", self.choose("lam", lam), 0, 1)
        usual = 64 if faint else int(np.clip(policy.size // 2, 8, 32))
        self.episodes = checks.count("episodes", self.choose("episodes", usual))
        self.choose_steps(
            step_size=0.4 * min(1.0, self.episodes / usual),  # A smaller batch is noisier.
            trust=0.15 if policy.averages or policy.memory else 0.7,  # A policy that feeds back on itself can ring.
            learning_rate=1e-3 if _is_module(policy) else 0.007 if policy.hidden else None,
            decay=100.0 if policy.hidden or facts.criterion == "finite-horizon" else 0.0,
        )
        self._earlier: deque[tuple[Rollouts, Array]] = deque(maxlen=checks.count("reuse", self.reuse, 0))

    @property
    def _exact_critic(self) -> bool:
        """Whether the critic can be the true value, or nearly: the loop is linear, and the critic sees all of it."""
        policy, critic = self.policy, self.critic
        if not (self.facts.looks_linear and policy.is_linear and critic) or policy.memory:
            return False
        return isinstance(critic, ExactCritic) or (
            isinstance(critic, QuadraticCritic) and critic.sees_only(policy.window)
        )

    def _choose_noise(self, faint: bool) -> None:
        facts, exact = self.facts, self._exact_critic and not faint
        # With partial sensors, noise that is too faint teaches nothing, and too loud changes the best policy.
        least, most = (3.0, 5.0) if self.policy.averages else (1.0, 25.0)
        usual = exact and self.action_std is AUTO and isinstance(self.critic, QuadraticCritic)
        self.adapt_noise = self.choose_part("adapt_noise", AdaptiveNoise, usual, least=least, most=most)
        if isinstance(self.critic, NetworkCritic) and (self.estimator in estimators.NEED_Q or self.adapt_noise):
            raise ValueError('A network critic has no Q function. Use critic="quadratic".')
        share = 0.3 if exact or facts.clips else 2.0 if faint else 0.8
        std = self.choose("action_std", share * facts.action_scale)
        self.action_std = checks.deviations("action_std", std, facts.actions)
        if not self.action_std.all():
            raise ValueError("action_std must be above 0: a likelihood ratio needs a random policy.")

    def _choose_critic(self) -> None:
        if self.estimator in estimators.NO_CRITIC:
            return
        value = self.choose("critic", "fitted")
        if value == "fitted":
            nonlinear = self.facts.criterion == "finite-horizon"
            value = "network" if nonlinear and self.estimator not in estimators.NEED_Q else "quadratic"
        if isinstance(value, str):
            value = {"part": CRITICS[checks.choice("critic", value, [*CRITICS, "fitted"])].__name__}
        self.critic = build("critic", value, Critic)
        self.critic.setup(self.facts, self.policy, self.gamma, self.horizon, self.rng)
        self.uses_model = self.uses_model or isinstance(self.critic, ExactCritic)


def _is_module(policy: Any) -> bool:
    return hasattr(getattr(policy, "module", policy), "state_dict")
