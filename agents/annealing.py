"""Model-free discount annealing (Perdomo, Umenberger and Simchowitz)."""

from .ars import ARS
from .parts.schedules import GrowingDiscount


class DiscountAnnealing(ARS):
    """ARS with a `GrowingDiscount` on any env, for plants on which the zero gain diverges at once.

    A strong enough discount makes any policy's cost finite, and it weakens as the policy stabilises. On our linear
    envs ARS does that by default.
    """

    def choose_parts(self) -> None:
        self.grow_discount = self.choose_part("grow_discount", GrowingDiscount, margin=0.0, most=self.gamma)
        super().choose_parts()
