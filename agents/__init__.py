"""Agents, from hand-written REINFORCE and ARS to the SB3 baselines. Each loads on first use."""

from typing import TYPE_CHECKING

from pgenvs.lazy import loader

if TYPE_CHECKING:
    from .annealing import DiscountAnnealing
    from .ars import ARS
    from .audited import make_estimator
    from .baselines import A2C, PPO, SAC, TRPO
    from .evolution import CMAES, CrossEntropy, Genetic, SimulatedAnnealing
    from .experiments.compare import compare
    from .gap_callback import GapCallback as GapCallback
    from .least_squares import LSPI, Identification
    from .model_based import LBFGS, GaussNewton, GradientDescent, MultiStart, NaturalGradient, PolicyIteration
    from .natural import ACKTR, ActorCritic, NaturalPolicyGradient
    from .policies import Policy
    from .registry import load, make_agent
    from .reinforce import REINFORCE
    from .svpg import SVPG
    from .vec_env import SB3VecEnv as SB3VecEnv
    from .zeroth_order import ZerothOrder

# GapCallback and SB3VecEnv are public too, but importing them needs the `sb3` extra.
__all__ = [
    "A2C",
    "ACKTR",
    "ARS",
    "CMAES",
    "LBFGS",
    "LSPI",
    "PPO",
    "REINFORCE",
    "SAC",
    "SVPG",
    "TRPO",
    "ActorCritic",
    "CrossEntropy",
    "DiscountAnnealing",
    "GaussNewton",
    "Genetic",
    "GradientDescent",
    "Identification",
    "MultiStart",
    "NaturalGradient",
    "NaturalPolicyGradient",
    "Policy",
    "PolicyIteration",
    "SimulatedAnnealing",
    "ZerothOrder",
    "compare",
    "load",
    "make_agent",
    "make_estimator",
]

__getattr__ = loader(
    __name__,
    {
        "annealing": "DiscountAnnealing",
        "ars": "ARS",
        "audited": "make_estimator",
        "baselines": "A2C PPO SAC TRPO",
        "evolution": "CMAES CrossEntropy Genetic SimulatedAnnealing",
        "experiments.compare": "compare",
        "gap_callback": "GapCallback",
        "least_squares": "LSPI Identification",
        "model_based": "LBFGS GaussNewton GradientDescent MultiStart NaturalGradient PolicyIteration",
        "natural": "ACKTR ActorCritic NaturalPolicyGradient",
        "policies": "Policy",
        "registry": "load make_agent",
        "reinforce": "REINFORCE",
        "svpg": "SVPG",
        "vec_env": "SB3VecEnv",
        "zeroth_order": "ZerothOrder",
    },
)
