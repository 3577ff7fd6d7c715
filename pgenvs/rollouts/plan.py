"""Which episodes to run, and what to keep of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..checks import Array


@dataclass(frozen=True, eq=False)
class Plan:
    """An episode per key. Equal keys share their start and their noise.

    Attributes:
        keys: From `episode_keys`.
        horizon: The most steps per episode.
        gamma: The discount in `Rollouts.cost`.
        std: The exploration noise of each input, if there is any.
        x0: One start state, or one per episode.
        record: Whether to keep every step.
        regret: Whether to keep every step's cost and regret.
        encode: Applied to each batch of observations, before the policy and the record see them.
        watch: Called with each batch of observations, and the actions that a policy in Python chose for them.
    """

    keys: Array
    horizon: int
    gamma: float = 1.0
    std: Array | None = None
    x0: Any = None
    record: bool = False
    regret: bool = False
    encode: Callable[[Array], Array] | None = None
    watch: Callable[[Array, Array], None] | None = None
