"""Descent on the gradient of whole episodes through the simulator, with their noise held fixed."""

from typing import Literal

import numpy as np

from pgenvs import checks
from pgenvs.checks import Array
from pgenvs.rollouts.plan import Plan
from pgenvs.rollouts.routes import compiled_batch, run_gradients

from .descent import Descent, Steps
from .parts.part import AUTO
from .parts.policy import Policy, choose_policy
from .parts.schedules import GrowingHorizon, GrowingWindow

NETWORK_STEPS = Steps(step_size=0.3, trust=1.0, learning_rate=0.02, decay=100.0)
LINEAR_STEPS = NETWORK_STEPS._replace(learning_rate=0.03, decay=30.0)
HIDDEN = (32,)
# A batch is differentiated in so many groups. A group's gradient counts as at most so many times the median length.
GROUPS, LONGEST = 8, 2.0
# The default batch on a nonlinear plant and on a linear one, and the default noise where actions are clipped.
EPISODES, LINEAR_EPISODES, NOISE = 128, 8, 0.3
# Unless episodes run away, the parts learn from one batch in so many.
PAUSE = 8
# On nonlinear plants, episodes reach their full length after so many steps.
RAMP = 2_000_000


def robust_mean(gradients: Array) -> Array:
    """Return the mean of gradients (groups, size), none of which counts as much longer than the median one."""
    lengths = np.linalg.norm(gradients, axis=1)
    usable = np.isfinite(lengths) & (lengths > 0)
    if not usable.any():
        return np.zeros(gradients.shape[1])
    shares = np.minimum(LONGEST * np.median(lengths[usable]) / lengths[usable], 1)
    mean: Array = shares @ gradients[usable] / len(gradients)
    return mean


class Pathwise(Descent):
    """θ ← θ − α·∇θ Σ γᵗ·cost, back-propagated through the plant's own step and sensor. It uses the model.

    Attributes:
        episodes: Per update.
        grow_window: A `GrowingWindow`; by default on nonlinear plants. False back-propagates through whole episodes.
        action_noise: As a share of the action scale. By default there is some where actions are clipped, since an
            action that is always beyond its limit has no gradient.
    """

    episodes: int = AUTO
    grow_window: GrowingWindow | Literal[False] = AUTO
    action_noise: float = AUTO

    uses_model = True

    def update(self) -> None:
        std = self.action_noise * self.fading * self.coordinates.scale if self.action_noise else None
        record = self.updates % PAUSE == 0 or self._runs_away
        plan = self.plan(self.episodes * self.batch_factor(self.episodes), action_std=std, record=record)
        window = self.grow_window.steps(self.horizon) if self.grow_window else plan.horizon
        found = run_gradients(self.facts, self.policy.runnable(), plan, GROUPS, window)
        assert found is not None
        self.count(found[0], plan)
        with np.errstate(over="ignore", invalid="ignore"):
            gradients = self.coordinates.to_search(found[1].sums[:, 0])
            if self.grow_window:
                self.grow_window.fit(np.linalg.norm(gradients, axis=1))
            direction = robust_mean(gradients)
        self.descend(direction / (np.abs(found[0].cost).mean() * len(plan.keys) / len(gradients) or 1.0), 1.0)

    @property
    def _runs_away(self) -> bool:
        return bool(self.grow_horizon and self.grow_horizon.limit <= self.episode_steps) or self.discount < self.gamma

    def make_policy(self) -> Policy:
        return choose_policy(self.policy, self.facts, HIDDEN, network=not self.facts.is_linear)

    def ignored(self) -> dict[str, str]:
        return super().ignored() | {"burn_in": "it differentiates whole episodes"}

    def choose_parts(self) -> None:
        linear = self.facts.is_linear
        self.grow_horizon = self.choose_part("grow_horizon", GrowingHorizon, ramp=0 if linear else RAMP)
        self.grow_batch = self.choose("grow_batch", linear)
        self.grow_window = self.choose_part("grow_window", GrowingWindow, not linear)
        super().choose_parts()

    def setup(self) -> None:
        facts = self.facts
        if compiled_batch(facts, self.policy.runnable(), Plan(np.zeros(1, int), 1)) is None or facts.is_image:
            raise ValueError(
                "Pathwise differentiates a pgenvs plant, so it cannot see through a camera, lidar or wrapper."
            )
        self.episodes = checks.count(
            "episodes", self.choose("episodes", LINEAR_EPISODES if facts.is_linear else EPISODES)
        )
        self.action_noise = checks.number("action_noise", self.choose("action_noise", NOISE * facts.clips))
        self.choose_steps(LINEAR_STEPS if facts.is_linear else NETWORK_STEPS)
