"""Model-free discount annealing (Perdomo, Umenberger and Simchowitz)."""

from dataclasses import dataclass

import numpy as np

from pgenvs.envs.sampler import Rollouts

from .ars import ARS

_LADDER = 1 / (1 + np.exp(-np.linspace(-9, 7, 161)))


@dataclass(eq=False, repr=False, kw_only=True)
class DiscountAnnealing(ARS):
    """ARS on the discounted cost, for plants on which the zero gain diverges at once.

    A strong enough discount makes any policy's cost finite. This agent uses the weakest discount under which
    its recent episodes' costs still fade out, and so moves towards the env's as the policy stabilises.
    """

    def _observe(self, batch: Rollouts) -> None:
        costs, steps = np.abs(batch.costs).mean(axis=0), np.arange(batch.costs.shape[1])
        half, target = len(steps) // 2, self._target
        # Costs that do not grow are as good as it gets on a noisy plant.
        calm = costs.max() <= 3 * costs[: max(half // 4, 2)].max()
        weighted = np.maximum(_LADDER[:, None] ** steps, 1e-200) * costs
        early = weighted[:, : min(4, half)].sum(axis=1)
        fading = _LADDER[weighted.sum(axis=1) <= 8 * early]
        self.discount = target if calm else min(fading.max(initial=_LADDER[0]), target)
        super()._observe(batch)

    def _setup(self) -> None:
        super()._setup()
        if self.version != "V2":
            raise ValueError('Discount annealing needs version="V2".')
        self._target = self.discount
