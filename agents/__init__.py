"""Agents, from hand-written REINFORCE and ARS to the SB3 baselines. Each loads on first use."""

from typing import TYPE_CHECKING

from pgenvs.lazy import loader

if TYPE_CHECKING:
    from .annealing import DiscountAnnealing
    from .ars import ARS
    from .audited import make_estimator
    from .base import Agent
    from .black_box import BlackBox
    from .descent import Descent
    from .evolution import CMAES, CrossEntropy, Genetic, SimulatedAnnealing
    from .experiments.compare import compare
    from .experiments.report import report
    from .experiments.responses import plot_responses
    from .least_squares import LSPI, Identification
    from .model_based import LBFGS, GaussNewton, GradientDescent, MultiStart, NaturalGradient, PolicyIteration
    from .natural import ACKTR, ActorCritic, NaturalPolicyGradient
    from .parts.policy import Policy
    from .pathwise import Pathwise
    from .registry import load, make_agent
    from .reinforce import REINFORCE
    from .sampling import maximise
    from .sb3.baselines import A2C, PPO, SAC, TRPO
    from .sb3.gap_callback import GapCallback as GapCallback
    from .sb3.vec_env import SB3VecEnv as SB3VecEnv
    from .svpg import SVPG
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
    "Agent",
    "BlackBox",
    "CrossEntropy",
    "Descent",
    "DiscountAnnealing",
    "GaussNewton",
    "Genetic",
    "GradientDescent",
    "Identification",
    "MultiStart",
    "NaturalGradient",
    "NaturalPolicyGradient",
    "Pathwise",
    "Policy",
    "PolicyIteration",
    "SimulatedAnnealing",
    "ZerothOrder",
    "compare",
    "load",
    "make_agent",
    "make_estimator",
    "maximise",
    "plot_responses",
    "report",
]

__getattr__ = loader(
    __name__,
    {
        "annealing": "DiscountAnnealing",
        "ars": "ARS",
        "audited": "make_estimator",
        "sb3.baselines": "A2C PPO SAC TRPO",
        "base": "Agent",
        "descent": "Descent",
        "parts": "parts",
        "black_box": "BlackBox",
        "evolution": "CMAES CrossEntropy Genetic SimulatedAnnealing",
        "experiments.compare": "compare",
        "experiments.responses": "plot_responses",
        "experiments.report": "report",
        "sb3.gap_callback": "GapCallback",
        "least_squares": "LSPI Identification",
        "model_based": "LBFGS GaussNewton GradientDescent MultiStart NaturalGradient PolicyIteration",
        "natural": "ACKTR ActorCritic NaturalPolicyGradient",
        "parts.policy": "Policy",
        "pathwise": "Pathwise",
        "registry": "load make_agent",
        "reinforce": "REINFORCE",
        "sampling": "maximise",
        "svpg": "SVPG",
        "sb3.vec_env": "SB3VecEnv",
        "zeroth_order": "ZerothOrder",
    },
)
