"""The settings that REINFORCE takes when it is given none, for each kind of problem."""

from typing import NamedTuple

from pgenvs.rollouts.describe import Description

from .descent import Steps
from .parts.critics import Critic, ExactCritic
from .parts.policy import Policy
from .parts.quadratic_critic import QuadraticCritic

STEP_SIZE = 0.4


class Usual(NamedTuple):
    """The defaults for one kind of problem. The less exact the critic, the later it takes over, by a larger λ."""

    noise: float  # σ, as a share of the action scale.
    lam: float
    episodes: tuple[int, int] = (8, 32)  # Per update: half the number of weights, kept within this range.
    adapt_noise: bool = False
    loudness: tuple[float, float] = (1.0, 25.0)  # The range of the factor by which `AdaptiveNoise` raises σ.
    step_size: float = STEP_SIZE


EXACT = Usual(noise=0.3, lam=0.3, adapt_noise=True)  # A linear loop whose state the critic sees.
# A linear loop with partial sensors. There the best policy depends on σ, so σ stays within a narrow range.
SENSED = Usual(noise=0.3, lam=0.95, adapt_noise=True, loudness=(3.0, 5.0))
ROUGH = Usual(noise=0.8, lam=0.8)  # Any other policy on a linear plant.
COMPROMISE = Usual(noise=0.15, lam=0.95, adapt_noise=True)  # See `Description.compromises`.
UNCERTAIN = Usual(noise=0.3, lam=1.0, episodes=(32, 32), adapt_noise=True)  # The critic cannot tell the plants apart.
CLIPPED = Usual(noise=0.3, lam=0.8)  # The action scale is a real limit.
# A linear loop with limits. Its values are no quadratic, and long steps wander off to gains that saturate, which feel
# almost no gradient back.
SATURATED = Usual(noise=0.3, lam=0.95, step_size=0.1)
NO_BASELINE = Usual(noise=2.0, lam=1.0, episodes=(64, 64))  # The signal is faint.

LINEAR_STEPS = Steps(step_size=STEP_SIZE, trust=0.7)
NETWORK_STEPS = LINEAR_STEPS._replace(learning_rate=0.007, decay=100.0)
MODULE_STEPS = LINEAR_STEPS._replace(learning_rate=1e-3)
# A policy that feeds back on its own actions can ring, so its steps must be short beside its noise.
RINGING_TRUST = 0.15


def usual_for(facts: Description, policy: Policy, estimator: str, critic: Critic | None) -> Usual:
    """Return the row of defaults that suits an env, a policy and an estimator."""
    if estimator in ("trajectory", "cost-to-go", "q"):
        return NO_BASELINE._replace(noise=CLIPPED.noise) if facts.clips else NO_BASELINE
    if facts.clips:
        plain_gain = policy.is_linear and not (policy.averages or policy.memory)
        return SATURATED if facts.looks_linear and plain_gain else CLIPPED
    if facts.compromises:
        return UNCERTAIN if facts.uncertain else COMPROMISE
    sees_all = isinstance(critic, QuadraticCritic) and critic.sees_only(policy.window)
    exact = facts.looks_linear and policy.is_linear and not policy.memory
    exact = exact and (sees_all or isinstance(critic, ExactCritic))
    if facts.partial_sensors:
        return SENSED if exact and policy.averages else ROUGH._replace(lam=SENSED.lam)
    return EXACT if exact else ROUGH
