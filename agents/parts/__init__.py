"""What agents share: policies, critics, optimisers, and the heuristics that make the defaults work."""

from .critics import ExactCritic
from .exploration import AdaptiveNoise
from .factored_critic import FactoredCritic
from .network_critic import NetworkCritic
from .optimisers import Adam, AdaptiveStep
from .policy import Policy
from .quadratic_critic import QuadraticCritic
from .schedules import GrowingBatch, GrowingDiscount, GrowingHorizon, GrowingWindow
from .whitening import Whitening

__all__ = [
    "Adam",
    "AdaptiveNoise",
    "AdaptiveStep",
    "ExactCritic",
    "FactoredCritic",
    "GrowingBatch",
    "GrowingDiscount",
    "GrowingHorizon",
    "GrowingWindow",
    "NetworkCritic",
    "Policy",
    "QuadraticCritic",
    "Whitening",
]
