"""Augmented random search (Mania, Guy and Recht)."""

import math
from dataclasses import dataclass

import numpy as np

from pgenvs import checks

from .black_box import BlackBox
from .policy_agent import GradientAgent


@dataclass(eq=False, repr=False, kw_only=True)
class ARS(BlackBox, GradientAgent):
    """θ ← θ − α/(b·σ_C) · Σₖ (C(θ + δvₖ) − C(θ − δvₖ))·vₖ, over the best b of N directions vₖ ~ N(0, I).

    The two episodes of a pair share their start and noise. V2 departs from the paper in three ways: its
    normaliser also decorrelates; it subtracts no mean from a linear policy's inputs, which would make the
    policy affine; and it shapes the search, so a refresh leaves the policy as it is.

    A network on a nonlinear env starts on quarter-length episodes, which grow to full length by update 1,800,
    unless `horizon` is given. Whole episodes from the start often trap a pendulum in spinning.

    Attributes:
        version: "basic" divides by 2δ, as plain random search does. "V1" divides by σ_C, the spread of the
            costs used. "V2" also normalises observations.
        directions: N; by default it grows with the number of weights.
        top: b; all N by default.
        step_size: α. A step never goes further than the perturbations did.
        perturbation: δ, as a share of a brisk action; 0.07 by default, and 0.15 for a network.
        decay: δ shrinks by √(1 + updates / decay), which removes the bias of a finite δ in the end.
    """

    version: str = "V2"
    directions: int | None = None
    top: int | None = None
    step_size: float = 0.3
    perturbation: float | None = None
    decay: float = 300.0

    def _update(self) -> None:
        self._warm_up(normalise=self.version == "V2")
        N, b, size = self._directions, self._top, self.model.size
        delta = self._delta / math.sqrt(1 + self.updates / self.decay)
        if self.model.network.hidden and self.horizon is None and self.sampler.clips:
            self.steps = min(math.ceil(self._full_steps / 4 * (1 + self.updates / 600)), self._full_steps)
        v = self.rng.standard_normal((N, size))
        refresh = self.version == "V2" and self.updates % min(2 + self.updates // 8, 8) == 0
        costs, batch = self._try(delta * np.concatenate([v, -v]), np.arange(2 * N) % N, record=refresh)
        costs = costs.reshape(2, N)
        if b < N:
            best = np.argsort(costs.min(axis=0))[:b]
            costs, v = costs[:, best], v[best]
        spread = 2 * delta if self.version == "basic" else costs.std()
        if spread > 0:
            self._descend((costs[0] - costs[1]) @ v / (b * spread), longest=delta * math.sqrt(size))
        if refresh:
            self._observe(batch)

    def _setup(self) -> None:
        super()._setup()
        checks.choice("version", self.version, ("basic", "V1", "V2"))
        checks.number("decay", self.decay, above=True)
        usual = 0.15 if self.model.network.hidden else 0.07
        self._delta = checks.number(
            "perturbation", usual if self.perturbation is None else self.perturbation, above=True
        )
        self._full_steps = self.steps
        default = 32 if self.model.network.hidden else min(max(self.model.size // 2, 4), 32)
        self._directions = checks.count("directions", default if self.directions is None else self.directions)
        self._top = checks.count("top", self._directions if self.top is None else self.top, 1, self._directions)
