"""Settings of the SB3 baselines. `benchmarks/tune_baselines.py` searches for those of linear envs."""

import copy
from typing import Any

_ON_POLICY = {"num_envs": 16, "gamma": 0.95, "gae_lambda": 0.9, "activation": "SiLU"}
_NETS = {"log_std_init": -3, "net_arch": {"pi": [], "vf": [64, 64]}}

LINEAR: dict[str, dict[str, Any]] = {
    "PPO": _ON_POLICY
    | {
        "n_steps": 25,
        "batch_size": 100,
        "n_epochs": 5,
        "learning_rate": 5e-4,
        "max_grad_norm": 5.0,
        "policy_kwargs": _NETS,
    },
    "SAC": {
        "num_envs": 16,
        "gamma": 0.95,
        "learning_rate": 0.003,
        "batch_size": 128,
        "tau": 0.2,
        "ent_coef": 0.0001,
        "activation": "SiLU",
        "gradient_steps": 1,
        "learning_starts": 800,
        "policy_kwargs": {"net_arch": {"pi": [], "qf": [64, 64]}},
    },
    "A2C": _ON_POLICY | {"n_steps": 10, "learning_rate": 1e-3, "policy_kwargs": _NETS},
    "TRPO": _ON_POLICY
    | {
        "gae_lambda": 0.3,
        "activation": "ReLU",
        "n_steps": 100,
        "batch_size": 200,
        "learning_rate": 1e-3,
        "target_kl": 0.003,
        "policy_kwargs": _NETS | {"log_std_init": -2},
    },
}

# Elsewhere: SB3's defaults, spread over several lanes.
GENERAL: dict[str, dict[str, Any]] = {
    "PPO": {
        "num_envs": 16,
        "n_steps": 256,
        "batch_size": 256,
        "learning_rate": 1e-3,
        "gamma": 0.97,
        "policy_kwargs": {"log_std_init": -1},
    },
    "SAC": {"num_envs": 4, "gradient_steps": 2, "learning_rate": 1e-3, "buffer_size": 100_000},
    "A2C": {"num_envs": 16, "gamma": 0.97, "policy_kwargs": {"log_std_init": -1}},
    "TRPO": {"num_envs": 16, "n_steps": 256, "gamma": 0.97, "policy_kwargs": {"log_std_init": -1}},
}


def baseline_settings(name: str, linear: bool) -> dict[str, Any]:
    """Return a fresh copy."""
    return copy.deepcopy((LINEAR if linear else GENERAL)[name])
