"""Augmented random search (Mania, Guy and Recht)."""

import math

import numpy as np

from pgenvs import checks
from pgenvs.checks import Array

from .black_box import BlackBox
from .descent import Descent
from .parts.part import AUTO
from .zeroth_order import paired_differences


def ars_direction(ahead: Array, behind: Array, v: Array, top: int, spread: float | None = None) -> Array:
    """Return 1/(b·σ_C) · Σₖ (C₊ − C₋)·vₖ, over the b directions whose better side cost least.

    Args:
        ahead, behind: (N,) C₊ and C₋, the costs a little way along each direction and against it.
        v: (N, size) The directions.
        top: b.
        spread: What to divide by in place of σ_C, the standard deviation of the costs that are used.
    """
    if top < len(v):
        best = np.argsort(np.minimum(ahead, behind))[:top]
        ahead, behind, v = ahead[best], behind[best], v[best]
    return paired_differences(ahead, behind, v, spread or float(np.concatenate([ahead, behind]).std()) or 1.0)


class ARS(BlackBox, Descent):
    """θ ← θ − α/(b·σ_C) · Σₖ (C(θ + δvₖ) − C(θ − δvₖ))·vₖ, over the best b of N directions vₖ ~ N(0, I).

    The two episodes of a pair share their start and noise. V2 departs from the paper in three ways: its
    normaliser also decorrelates; it subtracts no mean from a linear policy's inputs, which would make the
    policy affine; and it shapes the search, so a refresh leaves the policy as it is.

    Attributes:
        version: "basic" divides by 2δ, as plain random search does. "V1" divides by σ_C, the spread of the
            costs used. "V2" also whitens observations.
        directions: N; by default it grows with the number of weights.
        top: b; all N by default.
        perturbation: δ, as a share of the action scale. As it decays, the bias of a finite δ goes.
    """

    version: str = "V2"
    directions: int = AUTO
    top: int = AUTO
    perturbation: float = AUTO

    def update(self) -> None:
        growth = self.batch_factor(2 * self.directions)
        N, b = growth * self.directions, growth * self.top
        delta = self.perturbation * self.fading
        v = self.rng.standard_normal((N, self.policy.size))
        ahead, behind = self.try_steps(delta * np.concatenate([v, -v]), np.arange(2 * N) % N).reshape(2, N)
        direction = ars_direction(ahead, behind, v, b, 2 * delta if self.version == "basic" else None)
        self.descend(direction, explored=delta * math.sqrt(self.policy.size))

    def ignored(self) -> dict[str, str]:
        plain = checks.choice("version", self.version, ("basic", "V1", "V2")) != "V2"
        return super().ignored() | ({"whiten": 'only version="V2" whitens'} if plain else {})

    def choose_parts(self) -> None:
        if self.policy.hidden:  # Adam's momentum already averages over batches, and a network needs many updates.
            self.grow_batch = self.choose("grow_batch", False)
        super().choose_parts()

    def setup(self) -> None:
        policy = self.policy
        if policy.hidden:
            self.choose_steps(step_size=0.3, trust=1.0, learning_rate=0.025, decay=100.0)
        else:
            self.choose_steps(step_size=0.3, trust=1.0, learning_rate=None, decay=300.0)
        # A perturbation moves each action by δ·√inputs. A linear policy that sees its past actions can ring.
        linear = min(0.03 if policy.averages else 0.07, 0.14 / math.sqrt(policy.window.size))
        delta = 0.06 if policy.hidden else linear
        self.perturbation = checks.number("perturbation", self.choose("perturbation", delta), above=True)
        usual = 32 if policy.hidden else int(np.clip(policy.size // 2, 4, 32))
        self.directions = checks.count("directions", self.choose("directions", usual))
        self.top = checks.count("top", self.choose("top", self.directions), 1, self.directions)
