"""REINFORCE (Williams), with every choice of Ψ from the lectures."""

from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgenvs import checks
from pgenvs.audit.gap import linear_oracle
from pgenvs.checks import Array
from pgenvs.envs.sampler import Rollouts
from pgenvs.oracles.oracle import Oracle

from . import estimators
from .critics import MOST_INPUTS, Critic, ExactCritic, QuadraticCritic
from .policies import Model
from .policy_agent import GradientAgent

FLOOR = 0.001
# The range of the default exploration, as shares of a brisk action.
_CALM, _LOUD = 0.3, 8.0


@dataclass(eq=False, repr=False, kw_only=True)
class REINFORCE(GradientAgent):
    """θ ← θ − α·mean(γᵗ·Ψₜ·∇log π(uₜ | yₜ)), for a Gaussian policy of fixed spread σ.

    Ψ is divided by its RMS and the step is multiplied by σ², which changes the step's length but not its
    direction, and makes α free of units. `policy` may also be a torch module, which is trained with Adam.

    Attributes:
        estimator: Ψ: "trajectory", "cost-to-go", "baseline", "q", "advantage", "td", "gae" or "occupancy".
        critic: "fitted", or "exact" from the oracle, which counts as using the model.
        lam: λ of "gae".
        episodes: Per update; by default they grow with the number of weights.
        action_std: σ. By default it follows the action space, and on linear envs grows while the plant's own
            noise drowns it.
        step_size: α.
        learning_rate: Adam's, for a torch module.
        reuse: How many earlier batches also count, through importance weights.
    """

    estimator: str = "gae"
    critic: str = "fitted"
    lam: float | None = None
    episodes: int | None = None
    action_std: Any = None
    step_size: float = 0.4
    learning_rate: float = 1e-3
    reuse: int = 0

    def _update(self) -> None:
        self._warm_up()
        batch = self._sample()
        self._descend(self._direction(batch, self._psi(batch)), self._longest_step())
        self._adapt_exploration(batch)
        self._learn_from(batch)

    def _psi(self, batch: Rollouts) -> Array:
        """Return γᵗΨₜ over its RMS, weighted so that a sum over the batch is a mean."""
        psi = estimators.PSI[self.estimator](batch, self.discount, self._current_critic(), self._lam)
        weights = estimators.discounts(batch, self.discount)
        size = np.sqrt(np.sum((weights * psi) ** 2) / np.sum(weights**2)) * weights.sum()
        if self.estimator == "occupancy":
            weights = estimators.occupancy(batch, self.discount, self.rng, self.steps)
        self._psi_size = size or 1.0
        weighted: Array = weights * psi / self._psi_size
        return weighted

    def _scores(self, noise: Array) -> Array:
        """Return ∂log π/∂u = ε/σ², times σ² in search coordinates."""
        scores: Array = noise / self.std**2 * np.mean(self.std / self.model.scale) ** 2
        return scores

    def _direction(self, batch: Rollouts, psi: Array) -> Array:
        """Return the direction of increasing cost."""
        gradients = [self.model.gradient(batch, psi[..., None] * self._scores(batch.exploration))]
        for old in self._old:
            noise = old.actions - self.model.means(old)
            # Weights on a long episode are mostly tiny and rarely huge, so an old batch is capped at this one.
            psi = estimators.reweighted(old, noise, self.std, self.discount, self._current_critic())
            psi = psi * estimators.discounts(old, self.discount) / self._psi_size
            gradient = self.model.gradient(old, psi[..., None] * self._scores(noise))
            gradients.append(gradient * min(1.0, np.linalg.norm(gradients[0]) / (np.linalg.norm(gradient) or 1)))
        self._old.append(batch)
        direction: Array = sum(gradients[1:], gradients[0]) / len(gradients)
        return direction

    def _longest_step(self) -> float:
        """A step may move the mean action by most of one σ."""
        return 0.7 * float(np.linalg.norm(self.std / self.model.scale))

    def _sample(self) -> Rollouts:
        return self._run(np.arange(self._episodes), std=self.std, record=True)

    def _warm_up(self) -> None:
        """Before the first update, learn the observations' scale and a first critic."""
        if not self._warm:
            self._fit_encoder(self.std)
            self._learn_from(self._sample())
            if not self.updates:
                self.model.randomise(self.rng)
            self._warm: bool = True

    def _adapt_exploration(self, batch: Rollouts) -> None:
        """Explore harder if the critic cannot explain the TD errors. A linear plant's best gain stays the same."""
        critic = self._fitted
        if (
            self.action_std is None
            and self._simple
            and critic
            and self.updates % 4 == 3
            and len(self.std) <= MOST_INPUTS
        ):
            errors = estimators.td_residual(batch, self.discount, critic)
            drowned = np.median(np.abs(errors - estimators.advantage(batch, self.discount, critic))) > 0.7 * np.median(
                np.abs(errors)
            )
            self.std: Array = np.clip(
                self.std * (1.3 if drowned else 1 / 1.3), _CALM * self.model.scale, _LOUD * self.model.scale
            )

    def _learn_from(self, batch: Rollouts) -> None:
        self.model.observe(batch, self.discount, FLOOR)
        if self._fitted is not None:
            self._fitted.fit(batch)

    def _current_critic(self) -> Critic | None:
        if self._oracle is None:
            return self._fitted
        return ExactCritic(self._oracle.values(self.K, action_std=self.std, horizon=self.steps))

    def _exploration(self) -> Array:
        return self.std

    def _make_model(self) -> Model:
        if hasattr(self.policy, "state_dict"):
            from .torch_model import TorchModel

            if self.K0 is not None or self.max_norm is not None or self.reuse:
                raise ValueError("K0, max_norm and reuse do not apply to a torch module.")
            return TorchModel(self.policy, self.sampler, checks.number("learning_rate", self.learning_rate, above=True))
        return super()._make_model()

    def _setup(self) -> None:
        super()._setup()
        model, net = self.model, self.model.network
        checks.choice("estimator", self.estimator, estimators.PSI)
        # Without a baseline the signal is faint, so it takes more exploration and more episodes.
        faint = self.estimator in ("trajectory", "cost-to-go", "q")
        simple = self._simple = self.K is not None and not self.sampler.clips and not faint
        share = _CALM if simple or self.sampler.clips else 2.0 if faint else 0.8
        self.std = checks.deviations(
            "action_std", share * model.scale if self.action_std is None else self.action_std, net.actions
        )
        if not self.std.all():
            raise ValueError("action_std must be above 0: a likelihood ratio needs a random policy.")
        self._lam: float = checks.number("lam", (0.3 if simple else 0.8) if self.lam is None else self.lam, 0, 1)
        default = 64 if faint else int(np.clip(model.size // 2, 8, 32))
        self._episodes = checks.count("episodes", default if self.episodes is None else self.episodes)
        if self.adapt_step:  # A smaller batch is noisier, so it starts with shorter steps.
            self.pace.factor = min(1.0, self._episodes / default)
            self.pace.most *= self.pace.factor
        self._old: deque[Rollouts] = deque(maxlen=checks.count("reuse", self.reuse, 0))
        self._warm = False
        self._oracle: Oracle | None = None
        self._fitted: QuadraticCritic | None = None
        if checks.choice("critic", self.critic, ("fitted", "exact")) == "exact":
            plant = linear_oracle(self.sampler, 'critic="exact"').plant
            if (
                not (plant.sees_state and self.K is not None and self.sampler.unwrapped.unchanged)
                or self.sampler.unwrapped.sensors
            ):
                raise ValueError('critic="exact" needs a linear policy on an env that shows its state.')
            self._oracle, self.uses_model = Oracle(plant.replace(gamma=self.discount)), True
        elif self.estimator not in estimators.NO_CRITIC:
            self._fitted = QuadraticCritic(self.discount, self.steps, model.inputs)
