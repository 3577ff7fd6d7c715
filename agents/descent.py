"""What the agents that follow a noisy gradient share: how far to step."""

import math
from typing import Literal

from pgenvs import checks
from pgenvs.checks import Array

from .base import Agent
from .parts.optimisers import Adam, AdaptiveStep
from .parts.part import AUTO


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

    def choose_steps(self, *, step_size: float, trust: float, learning_rate: float | None, decay: float) -> None:
        """Fill in these defaults. With a `learning_rate` the default is Adam, unless the user asked for plain steps."""
        self.decay = checks.number("decay", self.choose("decay", decay))
        plain = self.given & {"step_size", "adapt_step"} - self._ignored.keys()
        if "learning_rate" in self.given or (learning_rate and not plain):
            self.learning_rate = checks.number("learning_rate", self.choose("learning_rate", learning_rate), above=True)
            self._adam = Adam()
        else:
            self.step_size = checks.number("step_size", self.choose("step_size", step_size), above=True)
            self.adapt_step = self.choose_part("adapt_step", AdaptiveStep, trust=trust)
