"""Settings of the SB3 baselines. `benchmarks/tune_baselines.py` searches for those of linear envs."""

import copy
from typing import Any

LINEAR: dict[str, dict[str, Any]] = {
    "PPO": {"num_envs": 16},
    "SAC": {"num_envs": 16},
    "A2C": {"num_envs": 16},
    "TRPO": {"num_envs": 16},
}

# Elsewhere: SB3's defaults, spread over several lanes.
GENERAL: dict[str, dict[str, Any]] = {
    "PPO": {"num_envs": 16, "n_steps": 256, "batch_size": 256, "learning_rate": 1e-3, "gamma": 0.97, "policy_kwargs": {"log_std_init": -1}},
    "SAC": {"num_envs": 4, "gradient_steps": 2, "learning_rate": 1e-3, "buffer_size": 100_000},
    "A2C": {"num_envs": 16, "gamma": 0.97, "policy_kwargs": {"log_std_init": -1}},
    "TRPO": {"num_envs": 16, "n_steps": 256, "gamma": 0.97, "policy_kwargs": {"log_std_init": -1}},
}


def baseline_settings(name: str, linear: bool) -> dict[str, Any]:
    """Return a fresh copy."""
    return copy.deepcopy((LINEAR if linear else GENERAL)[name])
