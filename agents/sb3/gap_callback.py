"""An SB3 callback that logs how far the policy and the critic are from the truth."""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback

from pgenvs import checks
from pgenvs.audit.critic import compare_values
from pgenvs.audit.gap import episode_return, optimality_gap
from pgenvs.audit.linearity import fitted_gain
from pgenvs.audit.reference import our_task
from pgenvs.checks import Array
from pgenvs.oracles.oracle import Oracle
from pgenvs.rollouts import sb3_models
from pgenvs.rollouts.describe import describe
from pgenvs.rollouts.rollout import rollout


class GapCallback(BaseCallback):
    """Logs `pgenvs/gap`, `pgenvs/return`, `pgenvs/linear_gap` and `pgenvs/critic_error` during any SB3 run.

    `gap` is the network's `optimality_gap`, and `return` that of its mean episode.
    `linear_gap` is exact, for the gain that fits the network's actions
    best. `critic_error` compares the critic with that gain's exact value under the model's discount: the RMS
    error over the RMS value, each about its mean, since noise and entropy bonuses only add a constant. The
    last two need a linear env that shows its state, and a model with no memory or frame stack.
    Evaluation takes no training steps.

    Args:
        env: An id or env like the one being trained on. It is not stepped unless you have wrapped it.
        every: Steps between evaluations.
        episodes: Per evaluation.

    Attributes:
        history: A dict per evaluation, with "steps" and the figures.
    """

    def __init__(self, env: Any, every: int = 2048, episodes: int = 64) -> None:
        super().__init__()
        self._facts, self._episodes = describe(env), checks.count("episodes", episodes, 2)
        self._plant = our_task(self._facts, "GapCallback").plant
        self._every = checks.count("every", every)
        self.history: list[dict[str, float]] = []

    def _on_training_start(self) -> None:
        self._due = self.num_timesteps + self._every
        self._earlier = len(self.history)

    def _on_step(self) -> bool:
        if self.num_timesteps >= self._due:
            self._evaluate()
        return True

    def _on_training_end(self) -> None:
        if len(self.history) > self._earlier and self.history[-1]["steps"] == self.num_timesteps:
            del self.history[-1]  # It came before the last update.
        self._evaluate()
        self.logger.dump(self.num_timesteps)  # SB3 writes nothing more.

    def _evaluate(self) -> None:
        env = self._facts.env
        figures = {"gap": float(optimality_gap(env, self.model, episodes=self._episodes).gap)}
        figures["return"] = episode_return(env, self.model, self._episodes)
        oracle = self._facts.oracle
        if oracle and oracle.against == "optimum" and self._facts.shows_state and sb3_models.is_plain(self.model):
            x = rollout(
                env, self.model, self._episodes, seed=0, horizon=min(self._facts.time_limit or 20, 20), record=True
            ).observations
            rows = x.reshape(-1, x.shape[-1])
            K = fitted_gain(env, self.model)
            figures["linear_gap"] = float(optimality_gap(env, K).gap)
            if hasattr(self.model, "gamma"):
                exact = Oracle(self._plant.replace(gamma=getattr(self.model, "gamma", 1.0))).values(K).value(x)
                known = np.isfinite(exact).all()
                figures["critic_error"] = (
                    compare_values(self._cost_to_go(rows).reshape(exact.shape), exact, True).error if known else np.inf
                )
        for name, value in figures.items():
            self.logger.record(f"pgenvs/{name}", value)
        self._due = self.num_timesteps + self._every
        self.history.append({"steps": self.num_timesteps, **figures})

    def _cost_to_go(self, observations: Array) -> Array:
        policy: Any = self.model.policy
        normaliser = self.model.get_vec_normalize_env()
        seen = policy.obs_to_tensor(observations if normaliser is None else normaliser.normalize_obs(observations))[0]
        with torch.no_grad():
            if hasattr(policy, "predict_values"):
                values = policy.predict_values(seen)
            else:
                estimates = policy.critic(seen, policy._predict(seen, deterministic=True))
                values = torch.cat(estimates, dim=1) if isinstance(estimates, tuple) else estimates.flatten(1)
        rewards = values.mean(dim=1).numpy().astype(float)
        return -(rewards if normaliser is None else normaliser.unnormalize_reward(rewards))
