"""REINFORCE (Williams), with every choice of Ψ from the lectures.

Start at `update`. The sum over Ψ·∇log π is `estimators.policy_gradient`. `Agent.learn`, in base.py, calls `update` and
then `adapt`, over and over; base.py also has `collect`, `counted` and `coordinates`, and descent.py has `descend`.
"""

import math
from collections import deque
from typing import Any, Literal

import numpy as np

from pgenvs import checks
from pgenvs.checks import Array
from pgenvs.rollouts.batch import Rollouts

from . import estimators
from .descent import Descent, Steps
from .estimators import discounts, policy_gradient
from .parts.critics import Critic, ExactCritic
from .parts.exploration import AdaptiveNoise
from .parts.factored_critic import FactoredCritic
from .parts.network_critic import NetworkCritic
from .parts.part import AUTO, build
from .parts.policy import Policy
from .parts.quadratic_critic import QuadraticCritic
from .parts.whitening import Whitening
from .reinforce_defaults import LINEAR_STEPS, MODULE_STEPS, NETWORK_STEPS, RINGING_TRUST, usual_for

CRITICS: dict[str, type[Critic]] = {
    "quadratic": QuadraticCritic,
    "factored": FactoredCritic,
    "network": NetworkCritic,
    "exact": ExactCritic,
}


class REINFORCE(Descent):
    """θ ← θ − α·mean(γᵗ·Ψₜ·∇log π(uₜ | yₜ)), for a Gaussian policy of spread σ.

    Ψ is divided by its RMS and the step is multiplied by σ², which changes the step's length but not its
    direction, and makes α free of units. `policy` may also be a torch module.

    Attributes:
        estimator: Ψ: "trajectory", "cost-to-go", "baseline", "q", "advantage", "td", "gae" or "occupancy".
        critic: "quadratic", "factored", "network", "exact" (which uses the model), or such a part. "fitted" picks
            the network on our nonlinear envs, the factored one on large linear ones, and the quadratic elsewhere.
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
        self.descend(direction, self.explored)

    def psi(self, batch: Rollouts) -> Array:
        """Return Ψ at the steps that count, scaled so that `policy_gradient` is a mean of terms of unit size."""
        gamma = self.critic.gamma if self.critic else self.discount  # Ψ must use the discount of the critic's fit.
        counted = self.counted(batch)
        psi = estimators.PSI[self.estimator](batch, gamma, self.critic, self.lam) * counted
        weights = discounts(batch, self.discount) * counted
        rms = math.sqrt(np.sum((weights * psi) ** 2) / np.sum(weights**2))
        steps_per_episode = weights.sum() / len(psi)
        self._psi_unit = rms * steps_per_episode if rms else 1.0
        if self.estimator == "occupancy":
            psi = psi * estimators.occupancy(batch, self.discount, self.rng, psi.shape[1])
        scaled: Array = psi / self._psi_unit
        return scaled

    def gradient(self, batch: Rollouts, psi: Array, std: Array) -> Array:
        """Return ĝ in search coordinates, for a batch that explored with this σ."""
        return self.coordinates.to_search(policy_gradient(self.policy, batch, psi, std, self.discount))

    def direction(self, batch: Rollouts, psi: Array) -> Array:
        """Return the direction of increasing cost, in search coordinates."""
        gradient = self.gradient(batch, psi, self.std)
        if self.reuse:
            gradient = self._with_earlier_batches(gradient, batch)
        scaled: Array = gradient * np.mean(self.std / self.coordinates.scale) ** 2
        return scaled

    def adapt(self, batch: Rollouts) -> None:
        """Fit the critic and the other parts, after the update: a critic fitted to the batch it judges adds bias."""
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
            found = self.gradient(seen, psi * self.counted(old) / self._psi_unit, std)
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

    @property
    def explored(self) -> float:
        """The length of σ in search coordinates."""
        return float(np.linalg.norm(self.std / self.coordinates.scale))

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
        policy = self.policy
        if _is_module(policy):
            self.coordinates.network = None
        self._choose_critic()
        usual = usual_for(self.facts, policy, self.estimator, self.critic)
        std = self.choose("action_std", usual.noise * self.facts.action_scale)
        self.adapt_noise = self.choose_part(
            "adapt_noise",
            AdaptiveNoise,
            usual.adapt_noise and self.action_std is AUTO and isinstance(self.critic, QuadraticCritic),
            least=usual.loudness[0],
            most=usual.loudness[1],
        )
        self.action_std = checks.deviations("action_std", std, self.facts.actions)
        if not self.action_std.all():
            raise ValueError("action_std must be above 0: a likelihood ratio needs a random policy.")
        if isinstance(self.critic, NetworkCritic) and (self.estimator in estimators.NEED_Q or self.adapt_noise):
            raise ValueError('A network critic has no Q function. Use critic="quadratic".')
        if self.estimator == "gae":
            self.lam = checks.number("lam", self.choose("lam", usual.lam), 0, 1)
        episodes = int(np.clip(policy.size // 2, *usual.episodes))
        self.episodes = checks.count("episodes", self.choose("episodes", episodes))
        self.choose_steps(self.usual_steps(min(1.0, self.episodes / episodes)))
        self._earlier: deque[tuple[Rollouts, Array]] = deque(maxlen=checks.count("reuse", self.reuse, 0))

    def usual_steps(self, share: float) -> Steps:
        """Return the default steps, for a batch of this share of the usual size. A smaller one is noisier."""
        policy = self.policy
        steps = MODULE_STEPS if _is_module(policy) else NETWORK_STEPS if policy.hidden else LINEAR_STEPS
        if policy.averages or policy.memory:
            steps = steps._replace(trust=RINGING_TRUST)
        if self.facts.criterion == "finite-horizon" or self.facts.compromises:
            steps = steps._replace(decay=NETWORK_STEPS.decay)  # Here noise changes the best policy, so it must fade.
        return steps._replace(step_size=share * usual_for(self.facts, policy, self.estimator, self.critic).step_size)

    def _choose_critic(self) -> None:
        if self.estimator in estimators.NO_CRITIC:
            return
        value = self.choose("critic", "fitted")
        if value is False:
            raise ValueError('To do without a critic, use estimator="cost-to-go".')
        if value is True or value == "fitted":
            nonlinear = self.facts.criterion == "finite-horizon"
            factors = FactoredCritic.suits(self.facts) and self.policy.window.size == self.facts.observations
            value = "factored" if factors else "quadratic"
            value = "network" if nonlinear and self.estimator not in estimators.NEED_Q else value
        if isinstance(value, str):
            value = {"part": CRITICS[checks.choice("critic", value, [*CRITICS, "fitted"])].__name__}
        self.critic = build("critic", value, Critic)
        self.critic.setup(self.facts, self.policy, self.gamma, self.horizon, self.rng)
        self.uses_model = self.uses_model or isinstance(self.critic, ExactCritic)


def _is_module(policy: Any) -> bool:
    return hasattr(getattr(policy, "module", policy), "state_dict")
