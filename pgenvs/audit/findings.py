"""What the gains that a learner reached on the probes mean."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..checks import Array
from ..envs.probes import PROBES

RIGHT, WRONG, OPEN = "right", "wrong", "open"
# A gain is right once it has gone this share of the way from 0, and wrong once it has gone as far the other way.
FAR_ENOUGH = 0.45
# The corners of a box are reached at this share of the way. tanh applied twice stops at 0.76.
CORNER, SHORT_OF_THE_CORNER = 0.87, 0.8
# The filler dilutes a value more than it reverses it, so there the first gain is wrong from here on.
DILUTED = 0.1
# A gain that comes this much closer when the budget doubles is still on its way.
MOVING, MOVING_TO_THE_CORNER = 0.25, 0.03

# Name: what the bug is, and the usual fix.
FINDINGS = {
    "no-learning": (
        "The learner does not learn even a reward that comes at once.",
        "Check the loss's sign, that the optimiser steps, that log-probabilities and advantages have the same shape, "
        "and that the policy that train returns is the trained one, with any normalising of observations.",
    ),
    "reward-timing": (
        "Rewards are credited to the step before or after the one that earned them.",
        "Store each reward with the observation and action that step() was given.",
    ),
    "discount": (
        "The next step does not count by the gamma that was given.",
        "Pass gamma on to the returns, the advantages and the targets, and apply it once per step.",
    ),
    "termination": (
        "A value is bootstrapped after the episode has terminated.",
        "Multiply the next value by (1 - terminated).",
    ),
    "autoreset": (
        "The filler step of next-step autoreset is learnt from. Its action is ignored, and it joins two episodes.",
        "Drop each step that follows a terminated or truncated one, or use same-step autoreset.",
    ),
    "episode-leak": (
        "Advantages or returns run on from one episode into the next.",
        "Cut the recursion at this step's (terminated or truncated), and check that this flag is not off by one.",
    ),
    "truncation": (
        "At a time limit, the value of the final observation is not bootstrapped.",
        "Mask the next value by terminated alone, and take it of the final observation: not of the one before, "
        "nor of the next episode's first.",
    ),
    "action-bounds": (
        "Part of the action box is out of reach.",
        "Map each input as middle + half-width·tanh(·), once, from its own low and high; store the action as sampled.",
    ),
}


@dataclass(frozen=True, eq=False)
class Trial:
    """One call of `train` on a probe, and the gain of each input that it ended with."""

    probe: str
    steps: int
    gains: Array

    @property
    def shares(self) -> Array:
        """The gains as shares of the right ones."""
        shares: Array = self.gains / PROBES[self.probe].expected
        return shares

    @property
    def looks(self) -> str:
        """RIGHT, WRONG or OPEN, on the face of it."""
        least = self.shares.min()
        if self.probe == "ActionBounds":
            return RIGHT if least >= CORNER else WRONG if least <= SHORT_OF_THE_CORNER else OPEN
        wrong = least <= -FAR_ENOUGH or (self.probe == "Autoreset" and _only_first_flips(self.shares))
        return RIGHT if least >= FAR_ENOUGH else WRONG if wrong else OPEN

    def confirms(self, earlier: "Trial") -> bool:
        """Say whether a shorter trial was wrong in the same way, and hardly any worse."""
        moving = MOVING_TO_THE_CORNER if self.probe == "ActionBounds" else MOVING
        worst = int(self.shares.argmin())
        return self.looks == earlier.looks == WRONG and bool(self.shares[worst] - earlier.shares[worst] < moving)


def flips(trial: Trial) -> list[int]:
    """Return the inputs whose gains have the wrong sign."""
    return [index for index, share in enumerate(trial.shares) if share < 0]


def _only_first_flips(shares: Array) -> bool:
    return bool(shares[0] <= DILUTED and shares[-1] >= FAR_ENOUGH)


def meaning(trial: Trial) -> str:
    """Return what a wrong trial's gains are the answer to."""
    first_flips = trial.shares.argmin() == 0
    return {
        "Learning": "it lowers the reward",
        "Truncation": "as if nothing came after the time limit",
        "Termination": "as if the episode went on",
        "Discount": "as if gamma were smaller" if first_flips else "as if gamma were larger",
        "RewardTiming": "as if the last reward were lost" if first_flips else "as if the first reward were lost",
        "EpisodeLeak": "as if the next episode counted",
        "Autoreset": "as if the filler were real"
        if _only_first_flips(trial.shares)
        else "as if the next start counted",
        "ActionBounds": "it stops short of a limit",
    }[trial.probe]


def diagnose(outcomes: Mapping[str, str], last: Mapping[str, Trial]) -> list[str]:
    """Return the findings, the likeliest cause first. One bug can spoil several probes, so the order matters."""
    wrong = {probe for probe, outcome in outcomes.items() if outcome == WRONG}
    learns = outcomes["Learning"] == RIGHT
    late, early = ("RewardTiming" in wrong and flips(last["RewardTiming"]) == which for which in ([0], [1]))
    filler = "Autoreset" in wrong and _only_first_flips(last["Autoreset"].shares)
    # A late reward spoils episodes of one step. A short discount, or an end's flag that is off by one, looks like
    # it on the probe of timing, but does not. An early reward spoils learning, which a long discount does not.
    short_episodes_work = all(outcomes.get(probe) == RIGHT for probe in ("Truncation", "Termination", "Autoreset"))
    candidates = [
        ("reward-timing", early and not learns),
        ("no-learning", not learns),
        ("discount", "Discount" in wrong and last["Discount"].shares.max() >= FAR_ENOUGH),
        ("discount", early and learns),
        ("reward-timing", late and not short_episodes_work and "Discount" not in wrong),
        ("termination", "Termination" in wrong),
        ("autoreset", filler),
        ("episode-leak", "EpisodeLeak" in wrong),
        ("truncation", "Truncation" in wrong),
        ("episode-leak", "Autoreset" in wrong and not filler and "Truncation" not in wrong),
        ("action-bounds", "ActionBounds" in wrong),
        ("discount", "Discount" in wrong),
        ("reward-timing", "RewardTiming" in wrong and not wrong & {"Discount", "EpisodeLeak"}),
    ]
    return list(dict.fromkeys(name for name, found in candidates if found))


def format_gains(gains: Array | tuple[float, ...]) -> str:
    """Return gains as text."""
    return " ".join(f"{gain:+.2f}" for gain in np.asarray(gains))
