"""pgenvs: the reinforcement-learning benchmark that knows the right answer.

Importing it registers the environments. Everything else loads on first use.
"""

import os
from typing import TYPE_CHECKING

from .lazy import loader
from .registry import register, register_all

if TYPE_CHECKING:
    from . import physics, wrappers
    from .audit.critic import audit_critic
    from .audit.gap import optimality_gap
    from .audit.gradient import audit_gradient
    from .audit.learner import audit_learner
    from .audit.reference import optimum, reference_controller, score
    from .audit.robustness import margins, to_statespace
    from .audit.sampled_gradient import reference_gradient
    from .envs.torch_env import TorchEnv as TorchEnv
    from .kernels.threads import set_num_threads
    from .oracles.controllers import DynamicController, HistoryController, TimeVaryingGain
    from .oracles.lyapunov import PrecisionError
    from .oracles.oracle import Oracle
    from .plants.linear import LinearPlant
    from .plants.nonlinear import NonlinearPlant
    from .plants.sources import load_plant
    from .rollouts.rollout import rollout

__version__ = "0.2.0"
# TorchEnv is public too, but importing it needs torch.
__all__ = [
    "DynamicController",
    "HistoryController",
    "LinearPlant",
    "NonlinearPlant",
    "Oracle",
    "PrecisionError",
    "TimeVaryingGain",
    "audit_critic",
    "audit_gradient",
    "audit_learner",
    "load_plant",
    "margins",
    "optimality_gap",
    "optimum",
    "physics",
    "reference_controller",
    "reference_gradient",
    "register",
    "rollout",
    "score",
    "set_num_threads",
    "to_statespace",
    "wrappers",
]

__getattr__ = loader(
    __name__,
    {
        "agents": "agents",
        "audit.critic": "audit_critic",
        "audit.gap": "optimality_gap",
        "audit.gradient": "audit_gradient",
        "audit.learner": "audit_learner",
        "audit.reference": "optimum reference_controller score",
        "audit.robustness": "margins to_statespace",
        "audit.sampled_gradient": "reference_gradient",
        "envs.torch_env": "TorchEnv",
        "rollouts.rollout": "rollout",
        "kernels.threads": "set_num_threads",
        "oracles.controllers": "DynamicController HistoryController TimeVaryingGain",
        "oracles.lyapunov": "PrecisionError",
        "oracles.oracle": "Oracle",
        "plants.linear": "LinearPlant",
        "physics": "physics",
        "plants.nonlinear": "NonlinearPlant",
        "plants.sources": "load_plant",
        "wrappers": "wrappers",
    },
)

# Python started in a clone finds this folder before any installed copy. There, pgenvs.agents lies beside it.
if not os.path.exists(os.path.join(__path__[0], "agents", "__init__.py")):
    __path__.append(os.path.dirname(__path__[0]))

register_all()
