"""Settings of the SB3 baselines. `benchmarks/tune_baselines.py` searches for those of linear envs."""

import copy
from typing import Any

_LINEAR_ACTOR = {"log_std_init": -3, "net_arch": {"pi": [], "vf": [128, 128]}}

# "activation" names a class of torch.nn; "anneal" lowers the learning rate as steps accumulate.
LINEAR: dict[str, dict[str, Any]] = {
    "PPO": {
        "num_envs": 16,
        "gamma": 0.9,
        "gae_lambda": 0.3,
        "activation": "SiLU",
        "n_steps": 100,
        "batch_size": 400,
        "n_epochs": 10,
        "learning_rate": 0.001,
        "anneal": True,
        "policy_kwargs": _LINEAR_ACTOR,
    },
    "SAC": {
        "num_envs": 16,
        "gamma": 0.95,
        "learning_rate": 0.004,
        "batch_size": 128,
        "tau": 0.2,
        "ent_coef": 0.001,
        "activation": "GELU",
        "gradient_steps": 2,
        "learning_starts": 320,
        "anneal": True,
        "policy_kwargs": {"net_arch": {"pi": [], "qf": [64, 64]}},
    },
    "A2C": {
        "num_envs": 16,
        "gamma": 0.9,
        "gae_lambda": 0.9,
        "activation": "SiLU",
        "n_steps": 10,
        "learning_rate": 0.0003,
        "normalize_advantage": True,
        "policy_kwargs": _LINEAR_ACTOR | {"log_std_init": -2},
    },
    "TRPO": {
        "num_envs": 16,
        "gamma": 0.95,
        "gae_lambda": 0.6,
        "activation": "SiLU",
        "n_steps": 50,
        "batch_size": 100,
        "learning_rate": 0.01,
        "target_kl": 0.003,
        "policy_kwargs": _LINEAR_ACTOR,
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
