"""Augmented random search (Mania, Guy and Recht)."""

import math

import numpy as np

from pgenvs import checks
from pgenvs.checks import Array

from .black_box import BlackBox
from .descent import Descent, Steps
from .parts.part import AUTO
from .zeroth_order import paired_differences

STEPS = Steps(step_size=0.3, trust=1.0, decay=300.0)
NETWORK_STEPS = STEPS._replace(learning_rate=0.025, decay=100.0)
# On a linear plant a pair's noise cancels, so δ can become small. Steps shrink with δ, so their factor may grow more.
LINEAR_LOOP_STEPS = STEPS._replace(decay=20.0, most=10.0)
# δ. A larger one traps a network in a greedy policy, and makes a policy that sees its past actions ring.
DELTA, NETWORK_DELTA, RINGING_DELTA = 0.07, 0.06, 0.03
# A network with one action may have to swing far from rest, and small steps find only a greedy way to do it.
# With the full state the boost is left out: it traps one pendulum in ten in spinning.
BOOST = 2.5
# A perturbation moves each action by δ·√inputs, which is kept within this share of the action scale.
ACTION_CHANGE = 0.14
# The range of N, which is half the number of weights.
LEAST_DIRECTIONS, MOST_DIRECTIONS = 4, 32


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
        boost: A factor on δ and on Adam's rate. It is dropped if the first episodes run away, since a plant that
            starts in balance needs small steps.
    """

    version: str = "V2"
    directions: int = AUTO
    top: int = AUTO
    perturbation: float = AUTO
    boost: float = AUTO

    def update(self) -> None:
        growth = self.batch_factor(2 * self.directions)
        N, b = growth * self.directions, growth * self.top
        delta = self.perturbation * self.fading
        v = self.rng.standard_normal((N, self.policy.size))
        ahead, behind = self.try_steps(delta * np.concatenate([v, -v]), np.arange(2 * N) % N).reshape(2, N)
        direction = ars_direction(ahead, behind, v, b, 2 * delta if self.version == "basic" else None)
        self.descend(direction, explored=delta * math.sqrt(self.policy.size))

    @property
    def fading(self) -> float:
        ran_away = self.grow_horizon and self.grow_horizon.first != math.inf
        return super().fading * (1.0 if ran_away else self.boost)

    def ignored(self) -> dict[str, str]:
        plain = checks.choice("version", self.version, ("basic", "V1", "V2")) != "V2"
        return super().ignored() | ({"whiten": 'only version="V2" whitens'} if plain else {})

    def choose_parts(self) -> None:
        if self.policy.hidden:  # Adam's momentum already averages over batches, and a network needs many updates.
            self.grow_batch = self.choose("grow_batch", False)
        super().choose_parts()

    def setup(self) -> None:
        policy = self.policy
        linear_loop = self.facts.looks_linear and not policy.averages
        self.choose_steps(NETWORK_STEPS if policy.hidden else LINEAR_LOOP_STEPS if linear_loop else STEPS)
        delta = min(RINGING_DELTA if policy.averages else DELTA, ACTION_CHANGE / math.sqrt(policy.window.size))
        delta = self.choose("perturbation", NETWORK_DELTA if policy.hidden else delta)
        self.perturbation = checks.number("perturbation", delta, above=True)
        as_tuned = self.grow_horizon and not self.given & {"perturbation", "learning_rate", "step_size", "adapt_step"}
        swings = policy.hidden and policy.averages and self.facts.actions == 1 and as_tuned
        self.boost = checks.number("boost", self.choose("boost", BOOST if swings else 1.0), above=True)
        usual = MOST_DIRECTIONS if policy.hidden else int(np.clip(policy.size // 2, LEAST_DIRECTIONS, MOST_DIRECTIONS))
        self.directions = checks.count("directions", self.choose("directions", usual))
        self.top = checks.count("top", self.choose("top", self.directions), 1, self.directions)
