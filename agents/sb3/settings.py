"""Settings of the SB3 baselines, for each kind of env. `benchmarks/tune_baselines.py` searches around them.

Keys are keywords of the SB3 class, but for these:

    num_envs, hidden: the defaults of `num_envs` and of the policy's layers.
    gamma: the default discount. On linear plants it follows the loop instead, as `GrowingDiscount` says.
    anneal: the learning rate falls once the steps pass this many.
    policy_kwargs["activation_fn"]: may name a class of torch.nn.
"""

from typing import Any

Table = dict[str, dict[str, Any]]

# A linear actor and a quadratic critic, on a linear plant. See networks.py.
LINEAR: Table = {
    "PPO": {
        "num_envs": 16,
        "gae_lambda": 0.7,
        "n_steps": 50,
        "batch_size": 200,
        "n_epochs": 5,
        "max_grad_norm": 100.0,
        "learning_rate": 0.02,
        "anneal": 60_000,
        "policy_kwargs": {"pace": 0.4, "log_std_init": 0.0},
    },
    "SAC": {
        "num_envs": 16,
        "learning_rate": 0.02,
        "batch_size": 256,
        "tau": 0.2,
        "ent_coef": 0.0,
        "gradient_steps": 1,
        "learning_starts": 0,
        "buffer_size": 4000,
        "anneal": 20_000,
        "policy_kwargs": {"pace": 0.4, "log_std_init": 0.0},
    },
    "A2C": {
        "num_envs": 16,
        "gae_lambda": 0.7,
        "n_steps": 5,
        "learning_rate": 0.01,
        "normalize_advantage": True,
        "use_rms_prop": False,
        "anneal": 20_000,
        "policy_kwargs": {"pace": 1.0, "log_std_init": 0.0},
    },
    "TRPO": {
        "num_envs": 16,
        "gae_lambda": 0.7,
        "n_steps": 50,
        "batch_size": 200,
        "learning_rate": 0.02,
        "target_kl": 0.003,
        "policy_kwargs": {"pace": 1.0, "log_std_init": 0.0},
    },
}

# Networks on flat observations.
NETWORK: Table = {
    "PPO": {
        "num_envs": 8,
        "hidden": (64, 64),
        "gamma": 0.95,
        "gae_lambda": 0.8,
        "n_steps": 200,  # Whole episodes: the lanes keep in step, so less would show only one phase of them.
        "batch_size": 200,
        "learning_rate": 2e-3,
        "anneal": 100_000,
        "policy_kwargs": {"log_std_init": -0.3, "activation_fn": "ReLU"},
    },
    "SAC": {
        "num_envs": 16,
        "hidden": (64, 64),
        "gamma": 0.98,
        "gradient_steps": 3,
        "learning_rate": 3e-3,
        "tau": 0.03,
        "ent_coef": "auto_0.01",
        "learning_starts": 800,
        "buffer_size": 200_000,
    },
    "A2C": {"num_envs": 16, "hidden": (64, 64), "gamma": 0.97, "policy_kwargs": {"log_std_init": -1}},
    "TRPO": {"num_envs": 16, "hidden": (64, 64), "gamma": 0.97, "n_steps": 256, "policy_kwargs": {"log_std_init": -1}},
}

# SB3's CNN with its own defaults, spread over several lanes.
IMAGE: Table = {
    "PPO": {"num_envs": 16, "gamma": 0.97, "n_steps": 256, "batch_size": 256, "policy_kwargs": {"log_std_init": -1}},
    "SAC": {"num_envs": 4, "gamma": 0.98, "gradient_steps": 2, "buffer_size": 100_000, "ent_coef": "auto_0.01"},
    "A2C": {"num_envs": 16, "gamma": 0.97, "policy_kwargs": {"log_std_init": -1}},
    "TRPO": {"num_envs": 16, "gamma": 0.97, "n_steps": 256, "policy_kwargs": {"log_std_init": -1}},
}
