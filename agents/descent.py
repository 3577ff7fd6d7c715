"""What the agents that follow a noisy gradient share: how far to step."""

import math
from typing import Literal, NamedTuple

from pgenvs import checks
from pgenvs.checks import Array

from .base import Agent
from .parts.optimisers import Adam, AdaptiveStep
from .parts.part import AUTO


class Steps(NamedTuple):
    """An algorithm's defaults for the settings of `Descent`, and for `AdaptiveStep`'s `trust` and `most`."""

    step_size: float
    trust: float
    most: float = 3.0
    learning_rate: float | None = None  # With one, the default is Adam.
    decay: float = 0.0


class Descent(Agent):
    """An agent whose `update` finds a direction, and calls `descend`.

    Attributes:
        step_size: α.
        adapt_step: An `AdaptiveStep`. False applies the update exactly as it is written.
        learning_rate: Step with Adam at this rate instead, as networks do by default.
        decay: The exploration, and Adam's rate, shrink by √(1 + updates / decay). 0 leaves them as they are.
    """

    step_size: float = AUTO
    adapt_step: AdaptiveStep | Literal[False] = AUTO
    learning_rate: float = AUTO
    decay: float = AUTO

    def descend(self, direction: Array, explored: float) -> None:
        """Step against a direction, given how far from the policy the batch explored, both in search coordinates."""
        direction = direction * self.coordinates.free
        if self.learning_rate:
            self.move(-self.learning_rate * self.fading * self._adam(direction))
        elif self.adapt_step:
            self.move(self.adapt_step(-self.step_size * direction, explored))
        else:
            self.move(-self.step_size * direction)

    @property
    def fading(self) -> float:
        """The factor that `decay` has reached."""
        return 1 / math.sqrt(1 + self.updates / self.decay) if self.decay else 1.0

    def ignored(self) -> dict[str, str]:
        plain = [] if self.learning_rate is AUTO else ["step_size", "adapt_step"]
        return super().ignored() | dict.fromkeys(plain, "learning_rate asks for Adam")

    def choose_steps(self, usual: Steps) -> None:
        """Fill in the settings that were left open. Giving `step_size` or `adapt_step` asks for plain steps."""
        self.decay = checks.number("decay", self.choose("decay", usual.decay))
        plain = self.given & {"step_size", "adapt_step"} - self._ignored.keys()
        if "learning_rate" in self.given or (usual.learning_rate and not plain):
            rate = self.choose("learning_rate", usual.learning_rate)
            self.learning_rate = checks.number("learning_rate", rate, above=True)
            self._adam = Adam()
        else:
            self.step_size = checks.number("step_size", self.choose("step_size", usual.step_size), above=True)
            self.adapt_step = self.choose_part("adapt_step", AdaptiveStep, trust=usual.trust, most=usual.most)
